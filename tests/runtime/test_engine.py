import contextlib
import gc
import random
import threading
import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait

import numpy as np
import pytest

import plait
from benchmarks.engine import check_random_tasks


def fail():
    raise KeyError("injected")


@pytest.fixture
def engine():
    with plait.Engine(workers=4) as engine:
        yield engine


@pytest.mark.parametrize("seed", range(4))
def test_random_tasks_from_several_threads_give_the_serial_result(seed):
    check_random_tasks(seed, failures=seed % 2 * 3)


def test_pushes_that_race_keep_each_threads_order(engine):
    variables, logs = [engine.variable() for _ in range(5)], [[] for _ in range(5)]

    def push_all(thread):
        for step in range(500):
            chosen = random.Random(thread * 500 + step).sample(range(5), 2)
            record = lambda step=step, chosen=chosen: [logs[at].append((thread, step)) for at in chosen]  # noqa: E731
            engine.push(record, writes=[variables[at] for at in chosen])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(push_all, range(4)))
    engine.wait_all()
    assert sum(map(len, logs)) == 4000
    for log in logs:
        assert sorted(log, key=lambda entry: entry[0]) == sorted(log)


def test_repeats_are_dropped_and_a_wait_follows_readers_too(engine):
    a, b, log = engine.variable(), engine.variable(), []
    future = engine.push(lambda: log.append("write") or 7, reads=[a, a], writes=[a, b, b], priority=0)
    engine.push(lambda: (threading.Event().wait(0.02), log.append("read")), reads=[b])
    engine.wait(b)
    assert log == ["write", "read"] and future.result() == 7


def test_readers_overlap(engine):
    variable, meeting = engine.variable(), threading.Barrier(4, timeout=20)
    assert {f.result() for f in [engine.push(meeting.wait, reads=[variable]) for _ in range(4)]} == {0, 1, 2, 3}


def test_the_highest_priority_starts_first():
    log, begun, gate = [], threading.Event(), threading.Event()
    with plait.Engine(workers=1) as engine:
        engine.push(lambda: (begun.set(), gate.wait()))
        begun.wait()
        for name, priority in zip("abcd", (0, 5, -1, 5), strict=True):
            engine.push(lambda name=name: log.append(name), priority=priority)
        gate.set()
    assert log == list("bdac")


def test_a_failure_skips_what_depends_on_it_and_reaches_every_wait(engine):
    a, b, c = (engine.variable() for _ in range(3))
    failed = engine.push(fail, reads=[c], writes=[a])
    skipped, spared = engine.push(pytest.fail, reads=[a], writes=[b]), engine.push(int, writes=[c])
    for each in (failed.result, skipped.result, lambda: engine.wait(a), lambda: engine.wait(b), engine.wait_all):
        with pytest.raises(KeyError, match="injected"):
            each()
    assert spared.result() == 0


def test_closing_raises_an_error_that_nobody_saw_and_ends_the_threads():
    before = set(threading.enumerate())
    with pytest.raises(KeyError), plait.Engine(2) as engine:
        engine.push(fail)
    assert set(threading.enumerate()) <= before
    with pytest.raises(RuntimeError, match="closed"):
        engine.push(int)


def test_cancelling_skips_what_depends_on_it(engine):
    gate, a, b = threading.Event(), engine.variable(), engine.variable()
    engine.push(gate.wait, writes=[a])
    cancelled, dependent = engine.push(pytest.fail, reads=[a], writes=[b]), engine.push(pytest.fail, reads=[b])
    assert cancelled.cancel()
    gate.set()
    with pytest.raises(CancelledError):
        dependent.result()


def test_a_wait_that_could_never_end_raises(engine):
    a = engine.variable()
    for stuck in (engine.wait_all, lambda: engine.wait(a), lambda: engine.push(int, writes=[a]).result()):
        assert isinstance(engine.push(stuck, reads=[a]).exception(), plait.DeadlockError)
    assert engine.push(lambda: engine.push(int).result()).result() == 0
    with plait.Engine(1) as single, pytest.raises(plait.DeadlockError, match="every worker"):
        single.push(lambda: single.push(int).result()).result()


def test_a_task_runs_in_the_context_of_its_push(engine):
    with np.errstate(divide="raise"):
        assert engine.push(np.geterr).result()["divide"] == "raise"
    assert engine.push(np.geterr).result()["divide"] == "warn"


def test_ended_tasks_are_freed_without_the_collector(engine):
    variable = engine.variable()
    with contextlib.ExitStack() as stack:
        gc.disable()
        stack.callback(gc.enable)
        futures = [engine.push(int, *([[variable]] if at % 3 else [[], [variable]])) for at in range(100)]
        wait(futures)
        references = list(map(weakref.ref, futures))
        del futures
        engine.close()
        assert not any(reference() for reference in references)


def test_bad_input(engine):
    with pytest.raises(ValueError, match="workers"):
        plait.Engine(0)
    with pytest.raises(TypeError, match="callable"):
        engine.push(3)
    with pytest.raises(TypeError, match="variable"):
        engine.push(int, reads=["a"])
    with pytest.raises(ValueError, match="another engine"):
        engine.wait(plait.Engine(1).variable())


def test_ctrl_c_fork_and_exit(run_python):
    printed = run_python("""
        import logging, os, signal, sys, threading, time, warnings, plait
        warnings.simplefilter("ignore", DeprecationWarning)
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        engine, gate = plait.Engine(2), threading.Event()
        variable = engine.variable()
        blocked = engine.push(gate.wait, writes=[variable])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for attempt in range(50):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001)
                while attempt:
                    engine.push(int, writes=[variable])
                engine.wait_all()
            except KeyboardInterrupt:
                pass
        if not os.fork():
            print(type(blocked.exception()).__name__, engine.push(int).result(), flush=True)
            os._exit(0)
        os.wait()
        gate.set()
        engine.push(lambda: (time.sleep(0.05), print("ran at exit"), 1 / 0), writes=[variable])
    """)
    assert printed.splitlines()[:3] == ["RuntimeError 0", "ran at exit", "a task failed, and no wait raised its error"]
