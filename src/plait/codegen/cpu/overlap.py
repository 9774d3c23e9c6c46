"""Runs the stretches of a plan, each color on a thread of its own.

The threads last for one call, so calls share nothing and a fork leaves nothing stale. They run a stretch as any Python
thread would: with the GIL, which kernels and libraries release. The GIL also guards all the state here.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from plait.codegen.builder import Builder, Module
from plait.codegen.cpu.linker import UNOPTIMIZED, Linker
from plait.codegen.cpu.support import ensure_support
from plait.codegen.cpu.workers import STATE_SYMBOL
from plait.codegen.values import INT32, Operand, Pointer, Value, larger
from plait.ir.plan import Stretch
from plait.ir.primitives import INT64
from plait.runtime import abi
from plait.runtime.loader import define_symbol
from plait.runtime.workers import WANTED

# The words of a job. A record for each color follows them.
_FUNCTION, _CONTEXT, _TABLE, _STRETCHES, _COLORS, _OUTCOME, _RECORDS = range(7)
# The words of a record: its job, the color whose thread runs it, how far that has come, and an exception's three parts.
_JOB, _RUNNER, _ENDED, _ASLEEP, _LOCK, _ERROR = range(6)
_RECORD = _ERROR + 3


def overlap(b: Builder, function: Value, context: Pointer, stretches: Sequence[Stretch], threaded: Value) -> Value:
    """Runs `i64 function(context, number)` for each stretch but the first, which must have run. Needs the GIL.

    Once one gives other than 0 no more are begun. This gives the largest answer, with the exception if one was set.
    """
    _load()
    colors = 1 + max(stretch.color for stretch in stretches)
    table = np.zeros((len(stretches), 1 + colors), INT64)  # its color, then the stretch of each color that it waits for
    for row, stretch in zip(table, stretches, strict=True):
        row[0] = stretch.color
        row[[1 + stretches[earlier].color for earlier in stretch.after]] = stretch.after
    job = b.stack(INT64, _RECORDS + colors * _RECORD)
    job[_FUNCTION], job[_CONTEXT], job[_TABLE] = function, context.address, b.table(table).address
    job[_STRETCHES], job[_COLORS] = len(stretches), colors
    return b.call("plait_overlap", job, threaded.to(INT64))


@functools.cache
def _load() -> None:
    """The code is never unloaded, since a thread is still in it when its call returns."""
    module = Module()
    with module.function("plait_serve", [INT64] * 2, attributes=UNOPTIMIZED) as (b, (job, record)):
        _serve(b, job.pointer(INT64), record.pointer(INT64))
    with module.function("plait_color", [INT64], attributes=UNOPTIMIZED) as (b, (record,)):
        before = b.call("PyGILState_Ensure", returns=INT32)
        b.call("plait_serve", record.pointer(INT64)[_JOB], record, returns=None)
        b.call("PyGILState_Release", before, returns=None)
    with module.function("plait_overlap", [INT64] * 2, INT64, UNOPTIMIZED) as (b, (job, threaded)):
        _overlap(b, job.pointer(INT64), threaded != 0)
    ensure_support()
    abi.keep_forever(library := Linker().link(module))
    define_symbol("plait_overlap", library.address("plait_overlap"))


def _record(job: Pointer, color: Operand) -> Pointer:
    return job + (_RECORDS + color * _RECORD)


def _overlap(b: Builder, job: Pointer, threaded: Value) -> None:
    job[_OUTCOME], colors, own = 0, job[_COLORS], _record(job, 0)
    b.call("memset", own, b.constant(0, INT32), colors * _RECORD * INT64.itemsize)
    with b.loop(0, colors) as color:
        _record(job, color)[_JOB], _record(job, color)[_RUNNER] = job.address, own.address
    # A thread that starts while the interpreter ends would never get the GIL.
    allowed = (b.symbol(STATE_SYMBOL).pointer(INT64)[WANTED] >= colors) & (
        b.call("Py_IsInitialized", returns=INT32) != 0
    )
    with b.when(threaded & allowed):
        _start_threads(b, job)
    b.call("plait_serve", job, own, returns=None)
    with b.loop(colors - 1, -1, -1) as color:  # the caller's own exception prevails: it may be Ctrl-C
        record = _record(job, color)
        with b.when(record[_ERROR] != 0):
            b.call("PyErr_Restore", *(record[_ERROR + part] for part in range(3)), returns=None)
        with b.when(record[_LOCK] != 0):
            b.call("PyThread_release_lock", record[_LOCK], returns=None)
            b.call("PyThread_free_lock", record[_LOCK], returns=None)
    b.leave(job[_OUTCOME])


def _start_threads(b: Builder, job: Pointer) -> None:
    """The caller runs the colors for which the system has no thread."""
    with b.block() as starting, b.loop(0, job[_COLORS]) as color:
        record = _record(job, color)
        record[_LOCK] = lock = b.call("PyThread_allocate_lock")
        starting.when(lock == 0)
        b.call("PyThread_acquire_lock", lock, b.constant(1, INT32), returns=INT32)
        with b.when(color > 0):
            starting.when(b.call("PyThread_start_new_thread", b.symbol("plait_color"), record) == -1)
            record[_RUNNER] = record.address


def _serve(b: Builder, job: Pointer, own: Pointer) -> None:
    """The last stretch is the caller's, and follows all others. So the job outlives every use of it."""
    colors = job[_COLORS]
    with b.loop(1, job[_STRETCHES]) as number:
        row = job[_TABLE].pointer(INT64) + number * (colors + 1)
        record = _record(job, row[0])
        with b.when(record[_RUNNER] == own.address):
            with b.loop(0, colors) as color, b.forever() as waiting:
                waiting.when(_record(job, color)[_ENDED] >= row[1 + color])
                _sleep(b, own)
            with b.when(job[_OUTCOME] == 0):
                outcome = b.call(job[_FUNCTION], job[_CONTEXT], number)
                job[_OUTCOME] = larger(job[_OUTCOME], outcome)
                b.call("PyErr_Fetch", *(own + (_ERROR + part) for part in range(3)), returns=None)
            record[_ENDED] = number
            with b.loop(0, colors) as color:
                _wake(b, _record(job, color))


def _sleep(b: Builder, record: Pointer) -> None:
    record[_ASLEEP], lock = 1, record[_LOCK]
    thread = b.call("PyEval_SaveThread")
    b.call("PyThread_acquire_lock", lock, b.constant(1, INT32), returns=INT32)
    b.call("PyEval_RestoreThread", thread, returns=None)


def _wake(b: Builder, record: Pointer) -> None:
    with b.when(record[_ASLEEP] != 0):
        record[_ASLEEP] = 0
        b.call("PyThread_release_lock", record[_LOCK], returns=None)
