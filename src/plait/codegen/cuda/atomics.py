"""Combines values into memory that other threads combine into as well."""

from __future__ import annotations

import numpy as np

from plait.codegen import elementwise
from plait.codegen.cuda.teams import nothing
from plait.codegen.cuda.threads import BLOCK, RELAXED, Thread
from plait.codegen.reductions import Reducer
from plait.codegen.values import Pointer, Value
from plait.ir.primitives import BOOL

_FOR_INTEGERS = {"add": "add", "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_EXTREMES = {"maximum": "max", "fmax": "max", "minimum": "min", "fmin": "min"}

# The hardware's float32 add flushes subnormal operands and results to zero. Beside a term this large a subnormal
# is rounded away in any case, and no sum with it is subnormal.
_SAFE_FROM_FLUSHING = 2.0**-100


def combine(cell: Pointer, combiner: str, value: Value) -> None:
    b, dtype = value.builder, value.dtype
    if dtype.kind in "iu" and dtype.itemsize >= 4 and combiner in _FOR_INTEGERS | _EXTREMES:
        cell.atomic(_FOR_INTEGERS.get(combiner) or "u" * (dtype.kind == "u") + _EXTREMES[combiner], value, RELAXED)
    elif dtype.kind != "f" or combiner != "add":
        _swap_in(cell, combiner, value)
    elif dtype.itemsize == 8:
        cell.atomic("fadd", value, RELAXED)
    else:
        with b.when(abs(value) < _SAFE_FROM_FLUSHING, rare=True):
            _swap_in(cell, combiner, value)
        with b.otherwise():
            cell.atomic("fadd", value, RELAXED)


def _bits(value: Value) -> Value:
    return value.to(np.uint8) if value.dtype == BOOL else value.view(f"u{value.dtype.itemsize}")


def _swap_in(cell: Pointer, combiner: str, value: Value) -> None:
    """Writes only what changes the cell, so that most steps of a maximum are a plain load."""
    b, dtype, word = value.builder, value.dtype, cell.view(_bits(value).dtype)
    seen = b.variable(word.atomic_load(RELAXED))
    with b.forever() as way_out:
        old = seen.value
        new = _bits(elementwise.apply(combiner, old.to(BOOL) if dtype == BOOL else old.view(dtype), value))
        way_out.when(new == old)
        seen.value = word.compare_and_swap(old, new, RELAXED)
        way_out.when(seen.value == old)


class Target:
    """The array of a scatter. If it is small, each block collects its own share in shared memory first.

    The caller makes all threads of a block wait between `clear`, the calls of `combine`, and `flush`.
    """

    def __init__(self, thread: Thread, name: str, memory: Pointer, combiner: str, size: Value, room: int) -> None:
        self._thread, self._memory, self._combiner, self._size = thread, memory, combiner, size
        self._share = thread.shared(name, memory.dtype, room // memory.dtype.itemsize)
        self._fits = size <= room // memory.dtype.itemsize
        [self._nothing] = nothing(thread.b, Reducer.plain(combiner, memory.dtype))

    def clear(self) -> None:
        b = self._thread.b
        with b.when(self._fits), b.loop(self._thread.number, self._size, BLOCK) as at:
            self._share[at] = self._nothing

    def combine(self, offset: Value, value: Value) -> None:
        with self._thread.b.when(self._fits):
            combine(self._share + offset, self._combiner, value)
        with self._thread.b.otherwise():
            combine(self._memory + offset, self._combiner, value)

    def flush(self) -> None:
        b = self._thread.b
        with b.when(self._fits), b.loop(self._thread.number, self._size, BLOCK) as at:
            value = self._share[at]
            with b.when(_bits(value) != _bits(self._nothing)):
                combine(self._memory + at, self._combiner, value)
