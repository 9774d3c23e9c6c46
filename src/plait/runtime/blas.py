"""Shares cores with NumPy's OpenBLAS, by running kernels on its threads while they are awake.

After a call, those threads spin for 2**28 cycles. Workers that were woken then would have to fight them for the cores.
`gotoblas_pthread` hands a function to each of them, through the queue that BLAS's own calls use, so other threads may
call BLAS meanwhile and no setting changes. Only OpenBLAS's build on POSIX threads has it. With any other BLAS,
kernels keep to the workers.
"""

import ctypes
import functools
import importlib
import os
import time

from plait.runtime.workers import BLAS_RUN, BLAS_THREADS, BORROW_UNTIL, BORROWING, STATE

_AWAKE_NANOSECONDS = 50_000_000  # 2**28 cycles take longer at any clock rate
_SHORTEST_THREADED_CALL = 10_000  # nanoseconds


@functools.cache
def can_lend() -> bool:
    """Whether NumPy's BLAS has threads to lend. If so, tells the workers' code how to reach them."""
    # A look-up goes on into the libraries that this one links to.
    library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
    words = {BLAS_RUN: "gotoblas_pthread", BLAS_THREADS: "blas_cpu_number"}
    if found := all(hasattr(library, name) for name in words.values()):
        for word, name in words.items():
            STATE[word] = ctypes.addressof(ctypes.c_char.in_dll(library, name))
    return found


def note_call(started: int) -> None:
    """Says that a call of BLAS or LAPACK has just ended, which began at this `time.monotonic_ns()`."""
    now = time.monotonic_ns()
    if now - started >= _SHORTEST_THREADED_CALL and can_lend():
        STATE[BORROW_UNTIL] = now + _AWAKE_NANOSECONDS


def _give_back() -> None:
    """OpenBLAS ends its threads before a fork, and hangs if one of them is at work."""
    STATE[BORROW_UNTIL] = 0
    while STATE[BORROWING]:
        time.sleep(1e-4)


os.register_at_fork(before=_give_back)
