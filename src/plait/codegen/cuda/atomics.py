"""Combines values into memory that other threads combine into as well."""

from __future__ import annotations

import numpy as np

from plait.codegen import elementwise
from plait.codegen.cuda.teams import nothing
from plait.codegen.cuda.threads import BLOCK, RELAXED, UINT32, Thread
from plait.codegen.reductions import Reducer
from plait.codegen.values import UINT64, Pointer, Value
from plait.ir.primitives import BOOL, INT64

_FOR_INTEGERS = {"add": "add", "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_EXTREMES = {"maximum": "max", "fmax": "max", "minimum": "min", "fmin": "min"}

# The hardware's float32 add flushes subnormal operands and results to zero. Beside a term this large a subnormal
# is rounded away in any case, and no sum with it is subnormal.
_SAFE_FROM_FLUSHING = 2.0**-100


def combine(cell: Pointer, combiner: str, value: Value) -> None:
    b, dtype = value.builder, value.dtype
    is_wide_integer = dtype.kind in "iu" and dtype.itemsize >= 4
    if is_wide_integer and combiner in _FOR_INTEGERS:
        cell.atomic(_FOR_INTEGERS[combiner], value, RELAXED)
    elif is_wide_integer and combiner in _EXTREMES:
        seen = cell.atomic_load(RELAXED)
        with b.when(elementwise.apply(combiner, seen, value) != seen):
            cell.atomic("u" * (dtype.kind == "u") + _EXTREMES[combiner], value, RELAXED)
    elif dtype.kind != "f" or combiner != "add":
        _swap_in(cell, combiner, value)
    elif dtype.itemsize == 8:
        cell.atomic("fadd", value, RELAXED)
    else:
        with b.when(abs(value) < _SAFE_FROM_FLUSHING, rare=True):
            _swap_in(cell, combiner, value)
        with b.otherwise():
            cell.atomic("fadd", value, RELAXED)


def _add_by_halves(cell: Pointer, value: Value) -> None:
    """Shared memory adds only 32 bits at once; for more, threads would spin on a compare-and-swap."""
    halves, low = cell.view(UINT32), value.to(UINT32)
    carries = halves.atomic("add", low, RELAXED) + low < low
    with value.builder.when((high := (value >> 32).to(UINT32) + carries.to(UINT32)) != 0):
        (halves + 1).atomic("add", high, RELAXED)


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
            if self._combiner == "add" and value.dtype in (INT64, UINT64):
                _add_by_halves(self._share + offset, value)
            else:
                combine(self._share + offset, self._combiner, value)
        with self._thread.b.otherwise():
            combine(self._memory + offset, self._combiner, value)

    def flush(self) -> None:
        b = self._thread.b
        with b.when(self._fits), b.loop(self._thread.number, self._size, BLOCK) as at:
            value = self._share[at]
            with b.when(_bits(value) != _bits(self._nothing)):
                combine(self._memory + at, self._combiner, value)
