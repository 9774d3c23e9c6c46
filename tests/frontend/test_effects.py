"""Effects happen once a call and in order, and no stand-in gets out."""

import sys
import traceback
import types

import numpy as np
import pytest
from differential import agrees_on, forced

import plait

X = np.arange(6.0)
strict = plait.jit(strict=True)


def is_real(value, expected):
    return type(value) is np.ndarray and np.array_equal(value, expected)


def test_prints_and_stores_happen_on_every_call(capsys):
    log, state = [], types.SimpleNamespace(calls=0)

    @strict
    def f(x):
        x += 1
        print(x.sum(), len(x))
        log.append({"x": (x * 2, len(x))})
        state.calls += 1
        x += 1

    x = X.copy()
    f(x), f(x)
    assert capsys.readouterr().out == "21.0 6\n33.0 6\n"
    assert is_real(log[1]["x"][0], (X + 3) * 2) and type(log[1]["x"][1]) is int and state.calls == 2


def test_a_local_list_stays_real_after_it_gets_out():
    kept = []

    @strict
    def f(x):
        items = [x + 1]
        kept.append(items)
        items.append(x + 2)
        items[0] = x + 3

    f(X)
    assert is_real(kept[0][0], X + 3) and is_real(kept[0][1], X + 2)


def test_a_long_chain_of_local_objects_gets_out():
    def chain(x):
        print(end="")
        y, link = x * 2, None
        for _ in range(sys.getrecursionlimit()):
            link = [y, link]
        return link

    link = plait.jit(chain, strict=True)(np.ones(3))
    while link:
        y, link = link
        assert type(y) is np.ndarray


def test_a_result_whose_parts_are_shared_many_times_over():
    @plait.jit(strict=True)
    def nested(x):
        part = [x * 2]
        for _ in range(60):
            part = [part, part]
        return part

    for _ in range(2):
        first, second = nested(np.ones(3))
        assert first is second
    assert plait.stats(nested).traces == 1


def test_closures_generators_and_iterators_outlive_the_call():
    @strict
    def f(x):
        y, n = x * 2, len(x)

        def later(z=y + 1):
            return y, z, n

        return later, (y + i for i in range(2)), zip([y], [n], strict=False), {"y": y}.values(), y.sum

    for _ in range(2):
        later, stream, pairs, view, method = f(X)
        assert all(map(is_real, later()[:2], (X * 2, X * 2 + 1))) and type(later()[2]) is int
        assert [is_real(item, X * 2 + i) for i, item in enumerate(stream)] == [True, True]
        assert type(pairs) is zip and is_real(next(pairs)[0], X * 2)
        assert is_real(*view, X * 2) and method() == 30


def test_foreign_code_may_call_back_and_write():
    @plait.jit
    def f(x):
        y = x * 2

        def bump(_):
            nonlocal y
            y += 1
            y = y * 2
            return 0

        sorted([1, 2], key=bump)
        return y + 1

    assert is_real(f(X), ((X * 2 + 1) * 2 + 1) * 2 + 1)


def test_a_foreign_iterator_sees_earlier_writes():
    def sums(x):
        try:
            yield x.sum()
            yield x.sum()
        finally:
            x[0] = -1

    @plait.jit
    def f(x):
        seen = []
        for total in sums(x):
            x += 1
            seen.append(total)
        return seen

    x = X.copy()
    assert f(x) == [15, 21] and x[0] == -1


def test_a_finalizer_runs_between_the_same_writes():
    def marks(x):
        try:
            yield
        finally:
            x[0] = -1

    class Doubler:
        def __init__(self, x):
            self.x = x

        def __del__(self):
            self.x *= 2

    def f(x):
        for _ in marks(x):
            x += 1
            break
        held = [Doubler(x)]
        x += 1
        held.pop()
        x += 1

    with forced():
        agrees_on(f, [(X,)], strict=False)


def failing_line(function, *args):
    with pytest.raises(ValueError) as caught:
        function(*args)
    return [frame.line for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__][-1]


def test_an_error_is_numpys_at_the_users_line_and_leaves_earlier_writes():
    @strict
    def f(x, y):
        x += 1
        z = x + y
        x += 1
        return z

    f(X.copy(), X)
    x = X.copy()
    assert failing_line(f, x, X[:4]) == "z = x + y" and is_real(x, X + 1)


def test_a_failure_at_run_time_wins_over_all_that_follows():
    log = []

    @strict
    def f(x, floor):
        x += 1
        x[x > floor].max()
        x += 1
        try:
            log.append(1 / (floor - 99))
        except Exception:
            log.append("caught")

    x = X.copy()
    assert failing_line(f, x, 99) == "x[x > floor].max()" and is_real(x, X + 1) and not log


def test_a_failure_at_run_time_wins_over_a_later_python_error():
    jitted = strict(lambda x: (x[x > 99].max(), {}["missing"]))
    with pytest.raises(ValueError, match="zero-size") as caught:
        jitted(X)
    assert caught.value.__context__ is None


def test_a_failure_is_not_caught_by_a_handler_entered_later():
    def careful(x):
        try:
            return float(x.sum())
        except ValueError:
            return 0.0

    with pytest.raises(ValueError, match="zero-size"):
        strict(lambda x: (x[x > 99].max(), careful(x)))(X)


def test_a_missed_replay_writes_nothing():
    @strict
    def f(x):
        x += 1
        if x.sum() > 30:
            x *= 2
        return float(x.min())

    x, expected = X.copy(), X.copy()
    for _ in range(4):
        assert f(x) == f.__wrapped__(expected) and is_real(x, expected)
    assert plait.stats(f).traces == 2
