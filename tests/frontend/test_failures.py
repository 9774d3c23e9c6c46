"""What a call does when plait itself fails or is interrupted, and how it lives with processes."""

import contextlib
import signal
from unittest import mock

import numpy as np
import pytest

import plait
from plait import compiler
from plait.tracing import dispatch, journal
from plait.tracing.array import LazyArray
from plait.tracing.stores import Stores

X = np.arange(6.0)


def step(x):
    x += 1
    return x * 2


def guarded_step(x):
    try:
        x += 1
        id(x)
    except TimeoutError:
        return "caught"


@pytest.fixture
def interrupt():
    """A function that gets a signal, whose handler raises an ordinary exception."""

    def handler(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGUSR1, handler)
    yield lambda *_: signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)


def out_of_memory():
    raise MemoryError


@pytest.fixture
def after_launch(monkeypatch):
    """A list of functions. Each launch ends by removing the last and calling it."""
    events, compile_graph = [], compiler.compile_graph

    def compile_with_events(*request):
        executable = compile_graph(*request)

        def launch(*arguments):
            results = executable.launch(*arguments)
            if events:
                events.pop()()
            return results

        return mock.Mock(launch=launch)

    monkeypatch.setattr(compiler, "compile_graph", compile_with_events)
    return events


@pytest.mark.parametrize("earlier_calls", [0, 1])
@pytest.mark.parametrize("error", [TimeoutError, MemoryError])
def test_a_launch_that_has_written_is_not_run_again(error, earlier_calls, after_launch, interrupt):
    jitted, x = plait.jit(step), X.copy()
    for _ in range(earlier_calls):
        jitted(X.copy())
    after_launch.append(interrupt if error is TimeoutError else out_of_memory)
    with pytest.raises(error):
        jitted(x)
    assert np.array_equal(x, X + 1) and np.array_equal(jitted(x), (X + 2) * 2)


def test_a_forked_path_that_has_written_is_not_run_again(after_launch):
    jitted, x = plait.jit(lambda x, short: step(x) if short else step(x)[1:] + 1), X.copy()
    jitted(X.copy(), False), jitted(X.copy(), True)
    after_launch.append(out_of_memory)
    with pytest.raises(MemoryError):
        jitted(x, True)
    assert np.array_equal(x, X + 1)


@pytest.mark.parametrize("launches_before", [0, 1])
def test_an_interruption_that_the_function_catches_writes_once(launches_before, after_launch, interrupt):
    after_launch += [interrupt, *[lambda: None] * launches_before]
    x = X.copy()
    assert plait.jit(guarded_step, strict=True)(x) == "caught" and np.array_equal(x, X + 1)


def test_a_caught_interruption_is_not_lost_to_a_fresh_start(after_launch, interrupt):
    def f(x):
        try:
            return float(np.exp(x).sum()) + float(np.sin(x).sum())
        except TimeoutError:
            return "caught"

    after_launch += [interrupt, lambda: None]
    assert plait.jit(f)(X) == "caught"


def test_bookkeeping_that_is_interrupted_is_finished(interrupt, monkeypatch):
    settle, events = LazyArray.settle, [interrupt]

    def settle_and_stop(self, launched):
        settle(self, launched=launched)
        if events:
            events.pop()()

    def f(x):
        first, second = x + 1, x + 2
        try:
            id(x)
        except TimeoutError:
            return first + second

    monkeypatch.setattr(LazyArray, "settle", settle_and_stop)
    assert np.array_equal(plait.jit(f, strict=True)(X), 2 * X + 3)


def test_deferred_numpy_calls_that_are_interrupted_are_each_made_once(interrupt, monkeypatch):
    caller, events = journal._caller, [interrupt]

    def call_and_stop(source):
        return lambda *call: (caller(source)(*call), events and events.pop()())

    def f(x):
        try:
            x += 1
            doubled = x * 2
            id(x)
        except TimeoutError:
            return doubled + x

    monkeypatch.setattr(journal, "_caller", call_and_stop)
    assert np.array_equal(plait.jit(f)(X.copy()), 3 * (X + 1))


def test_an_error_after_a_caught_interruption_keeps_the_writes_before_it(interrupt, monkeypatch):
    settle, events = Stores.settle, [interrupt]
    monkeypatch.setattr(Stores, "settle", lambda *args: (settle(*args), events and events.pop()()))

    def f(x):
        assert guarded_step(x) == "caught"
        x += 1
        return {}["missing"]

    x = X.copy()
    with pytest.raises(KeyError):
        plait.jit(f, strict=True)(x)
    assert np.array_equal(x, X + 2)


def test_numpy_takes_over_from_a_launch_that_only_ran_out_of_memory(after_launch):
    after_launch.append(out_of_memory)
    assert np.array_equal(plait.jit(lambda x: x * 2)(X), X * 2) and not after_launch


@pytest.mark.parametrize("place", ["compiler", "rule", "replay"])
def test_a_signal_handlers_exception_is_never_swallowed(place, after_launch, interrupt, monkeypatch):
    jitted = plait.jit(lambda x: x * 2)
    if place == "replay":
        jitted(X)
        after_launch.append(interrupt)
    else:
        monkeypatch.setattr(*{"compiler": (compiler, "compile_graph"), "rule": (dispatch, "prepare")}[place], interrupt)
    with pytest.raises(TimeoutError):
        jitted(X)


@pytest.mark.parametrize("then_raises", [False, True])
def test_a_compiler_error_costs_only_speed_but_strict_shows_it(then_raises, monkeypatch):
    def f(x):
        with contextlib.suppress(Exception):
            id(step(x))
        return 1 / (not then_raises)

    monkeypatch.setattr(compiler, "compile_graph", mock.Mock(side_effect=AssertionError("internal")))
    assert np.array_equal(plait.jit(step)(X.copy()), (X + 1) * 2)
    with pytest.raises(plait.FallbackError) as caught:
        plait.jit(f, strict=True)(X.copy())
    assert isinstance(caught.value.__cause__, AssertionError)


BUSY = """
    import os, signal, threading, time, numpy as np, plait
    @plait.jit
    def f(x, steps):
        for _ in range(steps):
            x += 1
            x[...] = np.sqrt(x * x)
        return x[x > 0].sum()
    def works():
        return f(np.zeros(500_000), 2) == 1_000_000 and plait.jit(lambda x: x - 7, strict=True)(np.ones(3))[0] == -6
    def keep_busy():
        while True:
            f(np.zeros(500_000), 3)
            plait.jit(eval(f"lambda x: x + {time.time_ns()}"))(np.ones(3))
"""


def test_a_child_forked_during_calls_and_compiles_works_and_the_parent_exits(run_python):
    program = """
    assert works()
    threading.Thread(target=keep_busy, daemon=True).start()
    for _ in range(6):
        time.sleep(0.05)
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(not works())
        print(os.waitpid(child, 0)[1], end="")
    """
    assert run_python(BUSY + program, PLAIT_NUM_THREADS="2") == "000000"


def test_ctrl_c_ends_a_call_between_steps_and_later_calls_work(run_python):
    program = """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x = np.zeros(2_000_000)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        f(x, 10**6)
    except KeyboardInterrupt:
        print(x.min() == x.max(), works())
    """
    assert run_python(BUSY + program) == "True True"


def test_it_works_in_spawned_workers_and_at_exit(run_python, tmp_path):
    (tmp_path / "jobs.py").write_text("import plait\n@plait.jit(strict=True)\ndef total(x): return (x * 2).sum()")
    program = f"""
        import atexit, multiprocessing, sys, numpy as np
        sys.path.append({str(tmp_path)!r})
        from jobs import total
        atexit.register(lambda: print(total(np.ones(1_000_000, int))))
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            print(*pool.map(total, [np.ones(3), np.ones(4)]), end=" ")
    """
    assert run_python(program) == "6.0 8.0 2000000"


def test_a_second_process_compiles_nothing(run_python, tmp_path):
    program = """
        import numpy as np, plait
        f = plait.jit(lambda x: np.unique(x[x > 1] * 2).cumsum() if x.any() else x, strict=True)
        print(f(np.arange(5)), plait.stats().compiles > 0)
    """
    outputs = [run_python(program, PLAIT_CACHE_DIR=str(tmp_path), PYTHONHASHSEED=seed) for seed in "12"]
    assert outputs == ["[ 4 10 18] True", "[ 4 10 18] False"]
