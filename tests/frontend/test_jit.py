import asyncio
import concurrent.futures
import copy
import functools
import gc
import inspect
import pickle
import sys
import weakref

import cloudpickle
import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back, outcome

import plait
from plait.frontend import jit as jit_module
from plait.frontend.run import run
from plait.tracing.trace import Trace

X = np.arange(6.0)
LARGE = np.ones(2_000_000)


@plait.jit
def decorated(x, by=2):
    """Scales."""
    return x * by


def plain(x):
    return x + 1


class Layer:
    gain = 3

    @plait.jit(strict=True)
    def forward(self, x):
        return decorated(x) * self.gain

    @plait.jit
    @staticmethod
    def negate(x):
        return -x


def test_it_keeps_name_docstring_and_signature():
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Scales.")
    assert str(inspect.signature(decorated)) == "(x, by=2)"
    with pytest.raises(TypeError, match="missing 1 required"):
        decorated()


def test_it_is_the_same_kind_of_function():
    async def coroutine(x):
        return x + 1

    def generator(x):
        yield x + 1

    class Holder:
        bound = plait.jit(X.__add__)
        partial = plait.jit(functools.partial(np.add, 1))

    assert inspect.iscoroutinefunction(plait.jit(coroutine)) and asyncio.run(plait.jit(coroutine)(1)) == 2
    assert inspect.isgeneratorfunction(plait.jit(generator)) and plait.jit(generator)(X).gi_code is generator.__code__
    assert np.array_equal(Holder().bound(1), X + 1) and np.array_equal(Holder().partial(X), X + 1)
    with pytest.raises(plait.FallbackError, match="after the call has ended"):
        plait.jit(generator, strict=True)(X)
    with pytest.raises(TypeError, match="needs a function"):
        plait.jit(Holder)


def test_strict_does_not_vouch_for_code_that_it_cannot_trace():
    with pytest.raises(plait.FallbackError, match="cannot be traced"):
        plait.jit(lambda: eval("X + 1"), strict=True)()


def test_recursion_reaches_the_same_depth():
    def descend(x, depth):
        return descend(x, depth - 1) if depth else x + 1

    depth = sys.getrecursionlimit()
    while isinstance(outcome(descend, (X, depth))[0], type):
        depth -= 1
    assert np.array_equal(plait.jit(descend)(X, depth - 5), X + 1)


def test_methods_and_nested_decoration_make_one_launch():
    layer = Layer()
    for _ in range(3):
        assert np.array_equal(layer.forward(X), X * 6) and np.array_equal(layer.negate(X), -X)
    assert plait.stats(layer.forward)[::2] == (1, 3)


def test_it_pickles():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert np.array_equal(pickle.loads(pickle.dumps(plait.jit(plain)))(X), X + 1)
    twin = pickle.loads(cloudpickle.dumps(plait.jit(lambda x: x - 1, strict=True)))
    assert twin.strict and np.array_equal(twin(X), X - 1)


SENT_BY_VALUE = """
table, calls = np.arange(3.0), np.zeros(1)
def look_up(i): return table[i] * scale
def make(offset):
    @plait.jit(strict=True)
    def f(i, times=1):
        global calls
        calls = calls + 1
        return f(i, times - 1) + offset if times else look_up(i) + calls
    return f
"""


def test_copies_of_a_function_share_a_replay_but_not_their_state():
    copies = []
    for k in range(4):
        exec(SENT_BY_VALUE, scope := {"np": np, "plait": plait, "scale": 10.0 * k, "__name__": "__main__"})
        scope["table"] += k
        copies.append(pickle.loads(cloudpickle.dumps(scope["make"](100.0 * k))))
    for calls in (2, 4):
        assert [f(np.array([1]))[0] for f in copies] == [(1 + k) * 10 * k + 100 * k + calls for k in range(4)]
    assert plait.stats(copies[0]).traces == 1
    copies[0].__wrapped__.__globals__["look_up"] = copies[1].__wrapped__.__globals__["look_up"]
    assert copies[0](np.array([1]))[0] == 20 + 6


def test_a_bound_method_passes_for_pythons_own():
    layer = Layer()
    method = layer.forward
    assert inspect.ismethod(method) and (method.__self__, method.__func__) == (layer, Layer.forward)
    assert method == layer.forward != Layer().forward and len({method, layer.forward}) == 1
    assert weakref.WeakMethod(method)() == method and (method.__name__, method.__module__) == ("forward", __name__)
    assert len(inspect.signature(method).parameters) == 1
    for twin in copy.deepcopy(method), pickle.loads(pickle.dumps(method)), pickle.loads(cloudpickle.dumps(method)):
        assert twin.__self__ is not layer and np.array_equal(twin(X), X * 6)
    apply = plait.jit(lambda function, x: function(x) + 1, strict=True)
    assert all(np.array_equal(apply(Layer().forward, X), X * 6 + 1) for _ in range(3))
    assert plait.stats(apply).traces == 1


def test_a_function_of_main_needs_no_source_and_travels_by_value(run_python):
    program = """
        import sys, cloudpickle, pickle, numpy as np, plait
        assert not {"llvmlite", "bytecode"} & set(sys.modules)
        @plait.jit(strict=True)
        def f(x): return x * 2
        assert pickle.loads(pickle.dumps(f)) is f
        data = cloudpickle.dumps(f)
        del f
        g = pickle.loads(data)
        print(g(np.ones(3)), g(np.ones(4)), plait.stats(g).traces, plait.stats().launches)
    """
    assert run_python(program) == "[2. 2. 2.] [2. 2. 2. 2.] 1 2"


def test_it_can_be_disabled(run_python):
    program = "import numpy as np, plait; print(plait.jit(lambda x: x + 1, strict=True)(np.ones(1)), *plait.stats())"
    assert run_python(program, PLAIT_DISABLE="1") == "[2.] 0 0 0 0"


def test_strict_names_the_fallback_and_cannot_be_swallowed():
    @plait.jit(strict=True)
    def f(x):
        try:
            return np.trim_zeros(x + 1)
        except BaseException:
            return None

    with pytest.raises(plait.FallbackError, match=r"test_jit.py:\d+: trim_zeros"):
        f(X)


def test_library_calls_are_no_fallbacks():
    jitted = plait.jit(lambda x, rng: np.linalg.inv(x @ x) + rng.random(9), strict=True)
    report = plait.explain(jitted, np.eye(9), np.random.default_rng(0))
    assert sorted(report.library_calls) == ["inv", "matmul", "random"] and not report.fallbacks


def test_explain_reports_lines_and_leaves_the_arguments():
    def f(x):
        x += 1
        return np.trim_zeros(x) * 2

    x = X.copy()
    report = plait.explain(plait.jit(f, strict=True), x)
    first = f.__code__.co_firstlineno
    assert np.array_equal(x, X) and report.level == "retrace" and "trim_zeros" in str(report)
    assert [[line for _, line in kernel.sources] for kernel in report.kernels] == [[first + 1], [first + 2]]
    assert [fallback.source.line for fallback in report.fallbacks] == [first + 2]


def test_dead_temporaries_are_not_results():
    def f(x):
        parts = [x + 1, x + 2]
        total = {"sum": parts[0] * parts[1]}
        return total["sum"].sum()

    assert plait.explain(f, LARGE).peak_bytes < LARGE.nbytes / 10


def logged(x, log):
    y = (x * 2 + 1) * (x - 3)
    log.append(y[0])
    return y


@pytest.mark.parametrize(("x", "level", "traces"), [(X, "numpy", 1), (LARGE, "retrace", 3)])
def test_retracing_happens_only_where_it_pays(x, level, traces):
    jitted, log = plait.jit(logged), []
    for _ in range(3):
        assert np.array_equal(jitted(x, log), logged(x, []))
    assert (plait.explain(logged, x, []).level, plait.stats(jitted).traces, len(log)) == (level, traces, 3)


def test_a_small_call_does_not_decide_for_a_large_one():
    jitted = plait.jit(logged)
    jitted(X, []), jitted(LARGE, [])
    assert plait.stats(jitted).launches == 1


def test_numbers_from_foreign_code_are_not_compiled_in():
    jitted = plait.jit(lambda x, rng: x[rng.integers(2, 4) :] * rng.random() + int(rng.integers(5, 99)), strict=True)
    rng = np.random.default_rng(0)
    jitted(X, rng)
    compiles = plait.stats().compiles
    for _ in range(10):
        jitted(X, rng)
    assert plait.stats().compiles == compiles


@pytest.mark.parametrize("with_effect", [False, True])
def test_a_scalar_loop_runs_as_numpy(with_effect):
    def running_total(x, log):
        if with_effect:
            log.append(1)
        parts = []
        for i in range(1, len(x)):
            x[i] += x[i - 1]
            parts.append([x[i]])
        return parts[-1]

    jitted = agrees_on(running_total, [(np.ones(3000), [])], strict=False)
    assert plait.stats(jitted).traces == 1
    assert plait.explain(running_total, np.ones(3000), []).level == "numpy"


def test_a_scalar_loop_over_a_large_array_stops_early():
    def count(x):
        return sum(1 for i in range(5000) if x[i] > 0)

    jitted = plait.jit(count)
    assert jitted(LARGE) == jitted(LARGE) == 5000
    assert plait.stats(jitted).traces == 1 and plait.stats(jitted).launches < 12


def test_a_large_array_is_not_copied_to_change_one_element():
    def mark(x, y):
        x[0] = 2
        return y * 2 + 1 if y.any() else y

    jitted = agrees_on(mark, [(np.ones(100), X)], strict=False)
    launches, x = plait.stats(jitted).launches, LARGE.copy()
    assert np.array_equal(jitted(x, X), X * 2 + 1) and x[0] == 2
    assert launches == 4 == plait.stats(jitted).launches


def test_the_pieces_of_a_long_loop_share_kernels():
    def steps(u):
        for i in range(300):
            u[1:] += 0.25 * (u[:-1] - u[1:]) + i
        return u

    jitted = agrees(steps, X)
    assert plait.stats(jitted).launches > 10
    trace = Trace(forced=True, extents_seen={})
    run(trace, steps, (X.copy(),), {})
    assert len(set(trace.launches)) <= 4


def test_a_shrinking_selection_replays():
    def rounds(x):
        count = 0
        while len(x):
            x, count = x[x > 0] - 3, count + len(x)
        return count

    agrees_on(rounds, [(np.arange(n),) for n in (12, 11, 3, 0, 20)])


def test_calls_that_never_repeat_stop_being_traced():
    jitted = plait.jit(lambda x, k: (x + 1, [0] * k))
    for k in range(200):
        assert jitted(X, k)[1] == [0] * k
    assert plait.stats(jitted).traces == jit_module.MOST_PATHS + 1


def test_trailing_dimensions_are_constant_until_they_vary():
    jitted = agrees_on(lambda x: x.sum(1), [(np.ones((n, n + 1)),) for n in range(2, 12)])
    assert plait.stats(jitted).traces == 2


@pytest.mark.parametrize(
    "x",
    [
        np.array(["a", "b"]).astype(object),
        np.arange(3).astype("m8[s]"),
        np.arange(3).astype(">i4"),
        np.arange(3, dtype="f2"),
        np.arange(3).view(np.recarray),
        np.lib.stride_tricks.sliding_window_view(X, 3),
    ],
)
def test_odd_arrays_run_in_numpy(x):
    falls_back(lambda x: (x + x, x[::-1], x.shape), x)


def unaligned(values):
    x = np.zeros(8 * len(values) + 1, np.uint8)[1:].view(np.float64)
    x[:] = values
    return x


def test_an_unaligned_array_is_read_from_a_copy():
    jitted = plait.jit(lambda x: (x[x > 1] * 2, x[1:]), strict=True)
    for x in np.arange(4.0), unaligned([0, 1, 2, 3]), unaligned([3, 2, 1]), np.arange(5.0):
        doubled, view = jitted(x)
        assert np.array_equal(doubled, x[x > 1] * 2) and np.shares_memory(view, x)
    assert plait.stats(jitted).traces == 2


def test_numpy_writes_in_a_call_with_an_unaligned_array():
    def update(target, source):
        target += source
        return source * 2, np.require(source, requirements="A").flags.aligned

    jitted = plait.jit(update)
    for make_target, make_source in [(np.array, np.array), (unaligned, np.array), (np.array, unaligned)] * 2:
        target, source = make_target([1.0] * 50_000), make_source([2.0] * 50_000)
        doubled, is_aligned = jitted(target, source)
        assert is_aligned and (doubled == 4).all() and (target == 3).all()
    assert (jitted(shared := unaligned([1.0] * 50_000), shared)[0] == 4).all()


def test_threads_share_a_function():
    jitted = plait.jit(lambda x, k: x[x > k].sum() * 2 if x.max() > 50 else x + k, strict=True)

    def work(seed):
        x = np.arange(10 + seed * 7, dtype=["i8", "f8"][seed % 2])
        return all(np.array_equal(jitted(x, k), jitted.__wrapped__(x, k)) for k in range(20))

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(12)))


def test_nothing_keeps_arguments_or_results_alive():
    jitted = plait.jit(lambda x, layer: (x * layer.gain)[1:], strict=True)
    x, layer = X.copy(), Layer()
    gc.disable()
    try:
        references = list(map(weakref.ref, (x, layer, jitted(x, layer).base)))
        del x, layer
        assert [reference() is None for reference in references] == [True] * 3
    finally:
        gc.enable()
