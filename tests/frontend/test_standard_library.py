import functools
import sys
import threading
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from differential import agrees, agrees_on

import plait

X = np.arange(6.0)


def traces_of_further_calls(jitted, *args):
    before = plait.stats(jitted).traces
    for _ in range(3):
        jitted(*args)
    return plait.stats(jitted).traces - before


@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache(2)])
def test_a_cached_function_runs_only_when_it_would(cache):
    calls = []

    @cache
    def window(n):
        calls.append(n)
        return np.full(n, float(len(calls)))

    jitted = plait.jit(lambda x: x * window(len(x)) + 1)
    for _ in range(2):
        assert np.array_equal(jitted(X), X + 1)
    assert (traces_of_further_calls(jitted, X), calls) == (0, [6])
    assert plait.stats(jitted).launches >= 4
    window.cache_clear()
    assert np.array_equal(jitted(X), 2 * X + 1)
    window(6)[:] = 5
    assert np.array_equal(jitted(X), 5 * X + 1)
    assert calls == [6, 6]


def test_a_miss_sees_earlier_writes():
    x = np.zeros(4)
    total = functools.cache(lambda: float(x.sum()))

    def fill(x):
        x += 1
        return x * total()

    assert plait.jit(fill)(x).tolist() == [4] * 4


def test_a_cache_that_always_misses_ends_in_numpy():
    double = functools.cache(lambda n: 2 * n)
    jitted = plait.jit(lambda x, n: x * double(n))
    for n in range(30):
        assert np.array_equal(jitted(X, n), X * 2 * n)
    assert plait.stats(jitted).traces < 12


def test_imports_follow_their_module(monkeypatch):
    def scale(x):
        import os.path

        from settings_of_a_test import factor

        return x * factor + len(os.path.sep)

    module = types.ModuleType("settings_of_a_test")
    module.factor = 2.0
    monkeypatch.setitem(sys.modules, module.__name__, module)
    jitted = agrees(scale, X)
    module.factor = 3.0
    assert np.array_equal(jitted(X), 3 * X + 1)
    monkeypatch.setitem(sys.modules, module.__name__, types.SimpleNamespace(factor=4.0))
    assert np.array_equal(jitted(X), 4 * X + 1)
    monkeypatch.delitem(sys.modules, module.__name__)
    with pytest.raises(ModuleNotFoundError):
        jitted(X)


def test_each_thread_has_its_own_settings():
    local = threading.local()

    @plait.jit
    def scale(x):
        if not hasattr(local, "factor"):
            local.factor = 2
        return x * local.factor + 1

    scale(X), scale(X)
    local.factor = 3
    assert np.array_equal(scale(X), 3 * X + 1)
    assert plait.stats(scale).traces == 2
    with ThreadPoolExecutor(1) as pool:
        assert np.array_equal(pool.submit(scale, X).result(), 2 * X + 1)


def quietly(x, index):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        mean = x[x > 9].mean()
        if len(x) > 6:
            warnings.warn("long", stacklevel=1)
    return x[index] + mean


def test_a_block_of_filters_replays_and_leaves_none_behind():
    filters = warnings.filters[:]
    agrees(quietly, X, np.array([1, 2]))
    with warnings.catch_warnings(action="error"):
        jitted = plait.jit(quietly)
        jitted(np.arange(8.0), np.array([1, 2]))
        with pytest.raises(IndexError):  # NumPy takes the mean after all, under the filters of its line
            jitted(X, np.array([1, 20]))
    assert warnings.filters == filters


def test_an_abandoned_trace_restores_the_filters():
    def count(x):
        with warnings.catch_warnings(action="ignore"):
            return sum(x[i % 6] for i in range(20_000))

    filters = warnings.filters[:]
    assert plait.jit(count)(X) == count(X)
    assert warnings.filters == filters


def test_a_filter_outside_a_block_is_set_by_every_call():
    jitted = plait.jit(lambda x: (warnings.simplefilter("ignore", BytesWarning), x * 2 + 1))
    for _ in range(3):
        with warnings.catch_warnings():
            jitted(X)
            assert warnings.filters[0][2] is BytesWarning


def test_questions_that_validation_asks():
    def validate(x):
        x = np.array(x, copy=np._CopyMode.IF_NEEDED)
        return x, x * 2, [np.iterable(y) for y in (x, x.sum(), np.asarray(x[0]), 1, None, "a", [x])], x.flags.writeable

    agrees(validate, X)
    agrees_on(validate, [(X,), (np.broadcast_to(X, 6),)], strict=False)
    agrees_on(lambda x: np.require(x, None, "W"), [(X,), (np.broadcast_to(X, 6),)], strict=False)


def test_questions_about_options():
    def validate(x, choices, weights):
        answers = choices == "auto", choices != (), hasattr(weights, "dtype"), getattr(x.flags, "writeable", None)
        return x * 2, answers

    agrees(validate, X, [len], None)


def test_spellings_that_libraries_use():
    def scale(*arrays):
        ranks = {x.ndim for x in arrays}
        return None if arrays == () else np.asarray(arrays[0][::2], order="c") * ranks.pop()

    agrees(scale, X, X + 1)
