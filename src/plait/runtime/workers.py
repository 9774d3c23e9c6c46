"""The state that the worker threads share. `codegen.cpu.workers` generates the code that runs on it."""

from __future__ import annotations

import ctypes
import operator

from plait.runtime import host
from plait.runtime.settings import MOST_THREADS, settings

# The state is an array of int64. Words that different threads write lie on different pairs of cache lines.
LINE = 16
WANTED, STARTED, BUSY = range(3)  # Threads asked for; threads that exist, with the caller; whether a job is running.
JOB, FUNCTION, FRAME, FLOAT_MODES = range(LINE, LINE + 4)  # The last is a `fenv_t`, with the rest of the line.
UNFINISHED = 2 * LINE
SEATS = 3 * LINE  # From here on, each thread has a line for its share of the chunks and one for sleeping.
SEAT = 2 * LINE
SHARE, ASLEEP, LOCK = 0, LINE, LINE + 1
_BYTES = 8 * (SEATS + SEAT * MOST_THREADS)

# Never freed: workers outlive the interpreter.
_calloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("PyMem_RawCalloc", ctypes.pythonapi))
STATE_ADDRESS: int = (_calloc(_BYTES + 8 * LINE, 1) + 8 * LINE - 1) & -(8 * LINE)
_wanted = ctypes.c_int64.from_address(STATE_ADDRESS + 8 * WANTED)


def num_threads() -> int:
    """How many threads a large kernel runs on, the calling one included."""
    if not _wanted.value:
        set_num_threads(settings().num_threads)
    return _wanted.value


def set_num_threads(count: int) -> None:
    """Sets how many threads later kernels run on, the calling one included. Results do not depend on it."""
    if not 1 <= operator.index(count) <= MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MOST_THREADS}, not {count}")
    _wanted.value = operator.index(count)


def _forget_workers() -> None:
    ctypes.memset(STATE_ADDRESS + 8 * STARTED, 0, _BYTES - 8 * STARTED)


host.in_forked_child(_forget_workers)
