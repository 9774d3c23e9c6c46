"""Which values are in a table: by comparing with each of a few keys, by a bitmap of a narrow range, or by hashing."""

from __future__ import annotations

import numpy as np

from plait.codegen.algorithms.hashing import HashSet, new_table
from plait.codegen.algorithms.keys import survey, wide_code_of
from plait.codegen.algorithms.loops import UNSIGNED, Array, chunks_for, vectors
from plait.codegen.builder import Builder
from plait.codegen.cpu.routines import Buffer, Chunk, routine
from plait.codegen.cpu.support import pooled_empty
from plait.codegen.values import UINT64, Value, smaller
from plait.ir.primitives import BOOL, INT64

COMPARE_UP_TO = 16  # Keys.
BITS_PER_KEY = 256  # A bitmap may be about as large as the hash table would be.


def member(values: Array, table: Array) -> tuple[Array]:
    """`np.isin`, for values and a table of one dtype. NaN is in no table."""
    out, chunks = pooled_empty(values.shape, BOOL), chunks_for(values.size)
    if len(table) <= COMPARE_UP_TO:
        _compare(chunks, table, values, out)
    elif values.size:
        low, high, _ = survey(table)
        if high - low < max(BITS_PER_KEY * len(table), values.size, 2**16):
            _test_bits(chunks, _bitmap(table, low, high), low, values, out)
        else:
            slots = new_table(table, len(table))
            _insert(chunks_for(len(table)), slots, table)
            _look_up(chunks, slots, values, out)
    return (out,)


def _place(bitmap: Buffer, low: Value, key: Value) -> tuple[Value, Value]:
    """A key's word and bit. The last word stands for everything out of range."""
    offset = wide_code_of(key) - low.to(UINT64)
    return smaller((offset >> 5).to(INT64), bitmap.size - 1), 1 << (offset.to(bitmap.dtype) & 31)


def _bitmap(table: Array, low: int, high: int) -> Array:
    """Each thread fills a row of its own, if that takes little more memory than the table."""
    words = (high - low >> 5) + 2
    rows = pooled_empty((min(chunks_for(len(table), 1), 1 + 4 * len(table) // words), words), UNSIGNED[4])
    _set_bits(len(rows), rows, low, table)
    return rows[0] if len(rows) == 1 else np.bitwise_or.reduce(rows, out=pooled_empty(words, rows.dtype))


@routine
def _compare(b: Builder, chunk: Chunk, table: Buffer, values: Buffer, out: Buffer) -> None:
    for i, lanes in vectors(b, *chunk.span(values.size), 64):
        value, found = values.load(i, lanes), b.variable(b.constant(False, BOOL, lanes))
        with b.loop(0, table.size) as k:
            found.value |= value == table[k]
        out.store(i, found.value)


@routine
def _set_bits(b: Builder, chunk: Chunk, rows: Buffer, low: Value, table: Buffer) -> None:
    bitmap = chunk.row(rows)
    bitmap.fill_bytes(0)
    with b.loop(*chunk.span(table.size)) as i:
        word, bit = _place(bitmap, low, table[i])
        bitmap[word] |= bit


@routine
def _test_bits(b: Builder, chunk: Chunk, bitmap: Buffer, low: Value, values: Buffer, out: Buffer) -> None:
    for i, lanes in vectors(b, *chunk.span(values.size)):
        word, bit = _place(bitmap, low, value := values.load(i, lanes))
        out.store(i, (bitmap[word] & bit != 0) & (word < bitmap.size - 1) & (value == value))


@routine
def _insert(b: Builder, chunk: Chunk, slots: Buffer, table: Buffer) -> None:
    codes = HashSet(slots)
    with codes.each(table, *chunk.span(table.size)) as (_, code, home):
        codes.insert(code, home, patience=2**32)


@routine
def _look_up(b: Builder, chunk: Chunk, slots: Buffer, values: Buffer, out: Buffer) -> None:
    codes = HashSet(slots)
    with codes.each(values, *chunk.span(values.size)) as (i, code, home):
        out[i] = codes.contains(code, home) & (values[i] == values[i])
