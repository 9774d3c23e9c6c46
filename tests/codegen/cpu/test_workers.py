from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from plait.codegen.cpu.routines import routine

PRELUDE = """
        import os, threading, time
        import numpy as np
        from plait.codegen.cpu.routines import routine

        @routine
        def meet(b, chunk, arrived):
            "Ends only if each chunk has a thread of its own and `arrived` starts at 0."
            arrived.atomic("add", 1)
            with b.forever() as waiting:
                waiting.when(arrived.atomic_load() >= chunk.total)

        def run_forever():
            arrived = np.array([-10])
            threading.Thread(target=meet, args=(3, arrived), daemon=True).start()
            while arrived[0] < -7:
                time.sleep(0.001)
"""


@routine
def visit(b, chunk, visits):
    (visits + chunk.number).atomic("add", 1)


def each_chunk_runs_once(chunks, calls):
    visits = np.zeros(chunks + 1, np.int64)
    for call in range(1, calls + 1):
        visit(chunks, visits)
        if visits[-1] or (visits[:-1] != call).any():
            return False
    return True


@pytest.mark.parametrize("count", [1, 2, 3, 9])
@pytest.mark.parametrize("chunks", [0, 1, 2, 7, 1000])
def test_each_chunk_runs_once(threads, count, chunks):
    threads(count)
    assert each_chunk_runs_once(chunks, 300)


def test_many_callers_while_the_count_changes(threads):
    def call(chunks):
        threads(1 + chunks % 5)
        return each_chunk_runs_once(chunks, 200)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(call, range(2, 60)))


def test_sleeping_workers_wake_and_idle_ones_use_no_cpu(run_python):
    program = f"""{PRELUDE}
        for _ in range(3):
            meet(6, np.array([0]))
            time.sleep(0.05)
        def states():
            return [open(f"/proc/self/task/{{task}}/stat").read().split()[2] for task in os.listdir("/proc/self/task")]
        while states().count("R") > 1:
            time.sleep(0.01)
        print(len(states()))
    """
    assert run_python(program, PLAIT_NUM_THREADS="6", OPENBLAS_NUM_THREADS="1") == "6"


def test_workers_take_on_the_callers_float_modes(run_python):
    program = f"""{PRELUDE}
        import ctypes

        @routine
        def rounding(b, chunk, arrived, modes):
            modes[chunk.number] = b.call("fegetround", returns=np.int32)
            arrived.atomic("add", 1)
            with b.forever() as waiting:
                waiting.when(arrived.atomic_load() >= chunk.total)

        modes = np.ones(3, np.int32)
        rounding(3, np.array([0]), modes)
        print(len(set(modes)), modes[0])
        any(ctypes.CDLL(None).fesetround(1 << bit) == 0 for bit in range(32))
        rounding(3, np.array([0]), modes)
        print(len(set(modes)), modes[0] != 0)
    """
    assert run_python(program, PLAIT_NUM_THREADS="3").split() == ["1", "0", "1", "True"]


def test_fork_and_exit_during_a_call(run_python):
    program = f"""{PRELUDE}
        run_forever()
        if os.fork() == 0:
            meet(3, np.array([0]))
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(program, PLAIT_NUM_THREADS="3") == "7"


def test_a_caller_runs_alone_when_the_pool_is_busy(run_python):
    program = f"""{PRELUDE}
        run_forever()
        arrived = np.array([5])
        meet(4, arrived)
        print(arrived[0])
    """
    assert run_python(program, PLAIT_NUM_THREADS="3") == "9"


def test_a_call_works_when_no_thread_can_start(run_python):
    program = f"""{PRELUDE}
        threading.stack_size(2**60)
        arrived = np.array([5])
        meet(4, arrived)
        print(arrived[0])
    """
    assert run_python(program, PLAIT_NUM_THREADS="3") == "9"
