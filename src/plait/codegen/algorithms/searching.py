"""Binary search, for many values at once, in the part of the table that a directory points to.

The directory cuts the table's range into cells. A cell's entry says where its keys start in the table and how many
halvings cover them. Whatever the table holds, every position is clamped before it is read.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from plait.codegen.algorithms.keys import code_of, precedes, wide_code_of
from plait.codegen.algorithms.loops import Array, bit_length, chunks_for, vectors
from plait.codegen.builder import Builder
from plait.codegen.cpu.routines import Buffer, Chunk, routine
from plait.codegen.cpu.support import pooled_empty
from plait.codegen.values import UINT64, Pointer, Value, larger, smaller, where
from plait.ir.primitives import FLOAT64, INT64, DType

SEARCH_LANES = 32  # Enough to overlap the waits for memory.
NUMPY_BELOW = 128  # Values.
COUNT_UP_TO = 64  # Keys. So few are all compared with each value.

# An entry's fields. A run is a cell with one key many times over: one step tells on which side of it a value falls.
_STEPS, _IS_RUN, _START_SHIFT = 63, 64, 7
_HUGE = 1e300


def search(table: Array, values: Array, *, side: str, dtype: DType = INT64) -> tuple[Array]:
    """`np.searchsorted`, for a table and values of one dtype."""
    if values.size < NUMPY_BELOW or not len(table):
        return (np.asarray(table.searchsorted(values, "right" if side == "right" else "left"), dtype),)
    return (positions(table, values, pooled_empty(values.shape, dtype), right=side == "right"),)


def positions(table: Array, values: Array, out: Array, *, right: bool) -> Array:
    """Fills `out`, of any integer dtype, with where the values belong in a table that is not empty."""
    if len(table) <= COUNT_UP_TO:
        _compare_with_all(chunks_for(2 * values.size), table, values, out, right)
    else:
        _search(chunks_for(4 * values.size), table, _directory_for(table, values.size), values, out, right)
    return out


def _directory_for(table: Array, searches: int) -> Array:
    """A directory of a table that is not empty, as fine as so many searches can pay for."""
    cells = 1 << max(1, min(max(4 * len(table), 2**12), searches // 32).bit_length() - 1)
    directory = pooled_empty(cells + 1, INT64)
    _fill_directory(chunks_for(16 * cells), table, directory)
    return directory


class _Scale(NamedTuple):
    """Puts keys into cells, in order.

    The bits of a positive float grow in step with it within each doubling, and with its logarithm beyond. So those of
    the distance from `low`, plus the median's distance, spread even keys and long tails alike.
    """

    low: Value
    bias: Value
    shift: Value
    last_cell: Value

    @staticmethod
    def fit(table: Buffer, cells: Value) -> _Scale:
        # The outermost keys are often far from the rest: 0, an infinity, NaN. The end cells take all that lies beyond.
        inset = (table.size > 2).to(INT64)
        low, median, high = table[inset], table[table.size >> 1], table[table.size - 1 - inset]
        span = _distance(low, high)
        bias = larger(larger(_distance(low, median), span * 2.0**-64), 1 / _HUGE)
        extent, cell_bits = (span + bias).view(UINT64) - bias.view(UINT64), bit_length(cells - 1)
        shift = larger(bit_length(extent), cell_bits) - cell_bits
        return _Scale(low, bias, shift, extent >> shift)

    def cell_of(self, key: Value) -> Value:
        offset = (_distance(self.low, key) + self.bias).view(UINT64) - self.bias.view(UINT64)
        return smaller(offset >> self.shift, self.last_cell)


def _distance(low: Value, key: Value) -> Value:
    """About how far `key` lies above `low`: a finite float64, at least 0, that never falls as `key` grows."""
    if key.dtype.kind != "f":
        return (larger(wide_code_of(key), wide_code_of(low)) - wide_code_of(low)).to(FLOAT64)
    start, end = (larger(smaller(x.to(FLOAT64), _HUGE), -_HUGE) for x in (low, key))
    return larger(end - start, 0.0)


def first_place(table: Pointer, length: Value, key: Value) -> Value:
    """Where `key` first stands, or belongs, in a table that is in order."""
    whole = Buffer(table.address, table.dtype, length)
    return _halve(whole, length.like(0), bit_length(length).to(INT64), lambda other: precedes(other, key))


def _halve(table: Buffer, start: Value, steps: Value, comes_before: Callable[[Value], Value]) -> Value:
    """The position of the first key that does not come before, if that is less than `2**steps` after `start`."""
    b, length = table.builder, table.size
    position, half = b.variable(start), b.variable((1 << steps >> 1).splat(start.lanes))
    with b.forever() as done:
        done.when((half.value == 0).all())
        beyond = position.value + half.value
        position.value = where(comes_before(table[smaller(beyond - 1, length - 1)]), beyond, position.value)
        half.value >>= 1
    return smaller(position.value, length)


@routine
def _fill_directory(b: Builder, chunk: Chunk, table: Buffer, entries: Buffer) -> None:
    scale = _Scale.fit(table, entries.size - 1)

    def start_of(cell: Value) -> Value:
        wanted = cell.to(UINT64)
        return _halve(table, cell.like(0), bit_length(table.size).to(INT64), lambda key: scale.cell_of(key) < wanted)

    # The entry after the last cell marks the table's end.
    first, stop = chunk.span(scale.last_cell.to(INT64) + 2)
    with b.loop(first, stop, 16) as cell:
        cells = cell + b.vector(range(16))
        entries.store(cell, start_of(cells), cells < stop)
    end = b.variable(start_of(stop))
    with b.loop(stop - 1, first - 1, -1) as cell:
        start = entries[cell]
        length = larger(end.value, start) - start
        fields = b.variable(bit_length(length).to(INT64))
        with b.when(length > 3), b.when(code_of(table[start]) == code_of(table[end.value - 1])):
            fields.value = _IS_RUN | 1
        entries[cell], end.value = start << _START_SHIFT | fields.value, start


@routine
def _search(
    b: Builder, chunk: Chunk, table: Buffer, directory: Buffer, values: Buffer, out: Buffer, right: bool
) -> None:
    scale = _Scale.fit(table, directory.size - 1)
    for i, lanes in vectors(b, *chunk.span(values.size), SEARCH_LANES):
        value = values.load(i, lanes)
        entry = directory[cell := scale.cell_of(value)]
        start, in_run = entry >> _START_SHIFT, entry & _IS_RUN != 0
        found = _halve(table, start, entry & _STEPS, functools.partial(_comes_before, value=value, right=right))
        position = b.variable(found)
        with b.when(in_run.any()):
            position.value = where(in_run & (found > start), directory[cell + 1] >> _START_SHIFT, found)
        out.store(i, position.value.to(out.dtype))


@routine
def _compare_with_all(b: Builder, chunk: Chunk, table: Buffer, values: Buffer, out: Buffer, right: bool) -> None:
    narrow = np.dtype(f"i{table.dtype.itemsize}")  # As wide as the result of a comparison.
    codes, certain = b.stack(narrow, COUNT_UP_TO), b.variable(0, narrow)
    with b.loop(0, table.size) as k:
        # `key <= value` as `key - 1 < value`, where LLVM would move the test for NaN into the innermost loop.
        codes[k] = (code := _signed_code_of(table[k])) - int(right)
        certain.value += (codes[k] > code).to(narrow)
    for i, lanes in vectors(b, *chunk.span(values.size)):
        values.prefetch(i + 512)
        code, count = _signed_code_of(values.load(i, lanes)), b.variable(certain.value.splat(lanes))
        with b.loop(0, table.size) as k:
            count.value += (codes[k] < code).to(narrow)
        out.store(i, count.value.to(out.dtype))


def _signed_code_of(key: Value) -> Value:
    """Vectors of signed numbers compare in fewer steps."""
    return (code_of(key) ^ 1 << 8 * key.dtype.itemsize - 1).to(f"i{key.dtype.itemsize}")


def _comes_before(key: Value, value: Value, right: bool) -> Value:
    return ~precedes(value, key) if right else precedes(key, value)
