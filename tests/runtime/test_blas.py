import os

import pytest

from plait.runtime import blas

pytestmark = pytest.mark.skipif(not blas.can_lend(), reason="this BLAS has no threads to lend")

PRELUDE = """
        import ctypes, os, threading, time
        import numpy as np
        from plait.codegen.cpu.routines import routine
        from plait.runtime import blas
        from plait.runtime.workers import BLAS_RUN, STATE

        @routine
        def meet(b, chunk, arrived, threads):
            threads[chunk.number] = b.call("gettid", returns=np.int32)
            arrived.atomic("add", 1)
            with b.forever() as waiting:
                waiting.when(arrived.atomic_load() >= chunk.total)

        def helper(arrived=None):
            "The other thread that took part in a job."
            meet(2, np.array([0]) if arrived is None else arrived, threads := np.zeros(2, np.int32))
            return "BLAS" if threads.max() in of_blas else "worker"

        of_blas = {*map(int, os.listdir("/proc/self/task"))} - {os.getpid()}
        blas._AWAKE_NANOSECONDS = 10**12
"""


@pytest.fixture
def run(run_python):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("OpenBLAS starts no more threads than there are cores")
    return lambda program, threads="2": run_python(
        PRELUDE + program, PLAIT_NUM_THREADS="2", OPENBLAS_NUM_THREADS=threads
    ).split()


def test_kernels_use_the_threads_of_blas_only_just_after_a_call(run):
    program = """
        print(helper())
        blas.note_call(0)
        print(helper())
        blas._AWAKE_NANOSECONDS = 0
        blas.note_call(0)
        print(helper())
    """
    assert run(program) == ["worker", "BLAS", "worker"]
    assert run(program, threads="1") == ["worker"] * 3


def test_they_get_their_float_modes_back(run):
    program = """
        libc, modes = ctypes.CDLL(None), []
        blas.note_call(0)
        any(libc.fesetround(1 << bit) == 0 for bit in range(32))
        print(helper())
        libc.fesetround(0)
        look = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: modes.append(libc.fegetround()))
        ctypes.CFUNCTYPE(ctypes.c_int)(STATE[BLAS_RUN])(2, look, ctypes.c_void_p(1), 0)
        print(*modes)
    """
    assert run(program) == ["BLAS", "0", "0"]


def test_another_thread_may_call_blas_meanwhile(run):
    program = """
        a, right = np.ones((200, 200)), []
        other = threading.Thread(target=lambda: right.extend((a @ a == 200).all() for _ in range(20)))
        blas.note_call(0)
        other.start()
        print(*{helper() for _ in range(20)})
        other.join()
        print(sum(right))
    """
    assert run(program) == ["BLAS", "20"]


def test_a_fork_waits_for_them(run):
    program = """
        arrived = np.array([-1])
        blas.note_call(0)
        threading.Thread(target=helper, args=(arrived,)).start()
        while arrived[0] < 1:
            time.sleep(0.001)
        threading.Timer(0.05, arrived.fill, [2]).start()
        if os.fork() == 0:
            print(helper(), flush=True)
            os._exit(0)
        print(os.wait()[1])
    """
    assert run(program) == ["worker", "0"]
