"""Generates the fork-join pool, whose state is laid out in `runtime.workers`.

Each thread has a seat; the caller of a job takes seat 0. A job's chunks are dealt out as one contiguous share a seat.
A thread claims from the front of its own share, then from the back of the others'. Only after a claim does it read
which function to run: the job cannot end before that chunk does, so a thread that comes late harms nothing, and
nobody waits for it.

Workers come from CPython's portable thread API and have no interpreter state, so that starting one cannot raise
and the end of the interpreter does not concern them.
"""

from __future__ import annotations

from collections.abc import Callable

from plait.codegen.builder import Builder, Module
from plait.codegen.values import INT32, Operand, Pointer, Value, smaller, where
from plait.ir.primitives import INT64
from plait.runtime import host
from plait.runtime.machine_code import host_features
from plait.runtime.workers import (
    ASLEEP,
    BUSY,
    FLOAT_MODES,
    FRAME,
    FUNCTION,
    JOB,
    LOCK,
    SEAT,
    SEATS,
    SHARE,
    STARTED,
    UNFINISHED,
    WANTED,
)

STATE_SYMBOL = "plait_workers"
_SPINS = 2048  # Of 10 to 40 ns each.
_SPINS_TO_YIELD = 64
_TEAM_MASK = 0xFFFF  # The job word is a serial number above the number of seats that take part.
_MOST_CHUNKS = 2**31 - 1  # A share is its end in the high half of a word, and its start in the low half.


def define_workers(module: Module, attributes: str) -> None:
    """Defines `plait_run(function, frame, chunks)`, to be called with the GIL."""
    with module.function("plait_wake", [INT64], attributes=attributes) as (b, (seat,)):
        _wake(b, seat)
    with module.function("plait_take_part", [INT64] * 2, attributes=attributes) as (b, (seat, team)):
        _take_part(b, seat, team)
    with module.function("plait_work", [INT64], attributes=attributes) as (b, (seat,)):
        _work(b, seat)
    with module.function("plait_run", [INT64] * 3, attributes=attributes) as (b, (function, frame, chunks)):
        _run(b, function, frame, chunks)


def _state(b: Builder, word: Operand = 0) -> Pointer:
    return b.symbol(STATE_SYMBOL).pointer(INT64) + word


def wanted_threads(b: Builder) -> Value:
    return _state(b, WANTED)[0]


def _seat(b: Builder, seat: Operand, word: int) -> Pointer:
    return _state(b, seat * SEAT + (SEATS + word))


def _wait(b: Builder, seat: Operand, ready: Callable[[], Value], *, idle: bool) -> None:
    """Spins, then sleeps, until `ready()`. Whoever makes it so must then wake the seat."""
    asleep, spins = _seat(b, seat, ASLEEP), b.variable(0)
    with b.forever() as waiting:
        waiting.when(ready())
        spins.value += 1
        if "sse2" in host_features():
            b.call("llvm.x86.sse2.pause", returns=None)
        if idle:  # On a busy machine it may have taken the caller's core.
            with b.when(spins.value % _SPINS_TO_YIELD == 1):
                b.call(host.YIELD_FUNCTION, returns=INT32)
        with b.when(spins.value > _SPINS), b.block() as sleep:
            spins.value = 0
            asleep.atomic_store(1)
            with b.when(ready()):
                # If a waker took the flag first, it releases the lock, which must then be taken again.
                sleep.when(asleep.atomic("xchg", 0) == 1)
            b.call("PyThread_acquire_lock", _seat(b, seat, LOCK)[0], b.constant(1, INT32), returns=INT32)


def _wake(b: Builder, seat: Value) -> None:
    asleep = _seat(b, seat, ASLEEP)
    with b.when(asleep.atomic_load() == 1), b.when(asleep.atomic("xchg", 0) == 1):
        b.call("PyThread_release_lock", _seat(b, seat, LOCK)[0], returns=None)


def _take_part(b: Builder, seat: Value, team: Value) -> None:
    # Waking takes a system call, so it spreads as a tree.
    with b.loop(2 * seat + 1, smaller(2 * seat + 3, team)) as child:
        b.call("plait_wake", child, returns=None)
    finished = b.variable(0)
    with b.loop(seat, seat + team) as turn, b.forever() as claiming:
        share, own = _seat(b, where(turn < team, turn, turn - team), SHARE), turn == seat
        bounds = share.atomic_load()
        start, end = bounds & 0xFFFFFFFF, bounds >> 32
        claiming.when(start >= end)
        with b.when(share.compare_and_swap(bounds, where(own, bounds + 1, bounds - 2**32)) == bounds):
            with b.when((seat != 0) & (finished.value == 0)):
                # The caller may flush subnormals, and a result must not depend on which thread made it.
                b.call("fesetenv", _state(b, FLOAT_MODES), returns=INT32)
            b.call(_state(b)[FUNCTION], _state(b)[FRAME], where(own, start, end - 1), returns=None)
            finished.value += 1
    count = finished.value
    with b.when(count > 0), b.when(_state(b, UNFINISHED).atomic("sub", count) == count):
        b.call("plait_wake", 0, returns=None)


def _work(b: Builder, seat: Value) -> None:
    last, job = b.variable(0), b.variable(0)

    def is_needed() -> Value:
        job.value = _state(b, JOB).atomic_load()
        return (job.value != last.value) & (seat < (job.value & _TEAM_MASK))

    with b.forever():
        _wait(b, seat, is_needed, idle=True)
        last.value = job.value
        b.call("plait_take_part", seat, job.value & _TEAM_MASK, returns=None)


def _start_threads(b: Builder, wanted: Value) -> None:
    """Fills seats up to `wanted`, or as far as the system allows."""
    state = _state(b)
    with b.block() as starting, b.loop(state[STARTED], wanted) as seat:
        lock = _seat(b, seat, LOCK)
        with b.when(lock[0] == 0):
            lock[0] = b.call("PyThread_allocate_lock")
            starting.when(lock[0] == 0)
            b.call("PyThread_acquire_lock", lock[0], b.constant(1, INT32), returns=INT32)
        with b.when(seat > 0):
            starting.when(b.call("PyThread_start_new_thread", b.symbol("plait_work"), seat) == -1)
        state[STARTED] = seat + 1


def _run(b: Builder, function: Value, frame: Value, chunks: Value) -> None:
    state = _state(b)
    wanted = smaller(state[WANTED], chunks)
    _start_threads(b, wanted)
    team = smaller(wanted, state[STARTED])
    # The GIL guards BUSY.
    shared = (team > 1) & (state[BUSY] == 0) & (chunks <= _MOST_CHUNKS)
    state[BUSY] |= shared.to(INT64)
    thread = b.call("PyEval_SaveThread")
    with b.when(shared):
        state[FUNCTION], state[FRAME], state[UNFINISHED] = function, frame, chunks
        b.call("fegetenv", _state(b, FLOAT_MODES), returns=INT32)
        with b.loop(0, team) as seat:
            start, end = chunks * seat // team, chunks * (seat + 1) // team
            _seat(b, seat, SHARE).atomic_store(end << 32 | start, "release")
        _state(b, JOB).atomic_store((state[JOB] | _TEAM_MASK) + 1 + team)
        b.call("plait_take_part", 0, team, returns=None)
        _wait(b, 0, lambda: _state(b, UNFINISHED).atomic_load() == 0, idle=False)
    with b.otherwise(), b.loop(0, chunks) as chunk:
        b.call(function, frame, chunk, returns=None)
    b.call("PyEval_RestoreThread", thread, returns=None)
    state[BUSY] &= (~shared).to(INT64)
