"""Small parallel building blocks. Their indices are the algorithms' own, and are not checked."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from plait.codegen.algorithms.loops import UNSIGNED, Array, chunks_for, vectors
from plait.codegen.builder import Builder
from plait.codegen.cpu.lanes import count_lanes, true_lanes
from plait.codegen.cpu.routines import Buffer, Chunk, routine
from plait.codegen.cpu.support import pooled_empty
from plait.codegen.values import Pointer, Value, smaller
from plait.ir.primitives import INT64, DType

AHEAD = 48  # How many elements early a random access is prefetched.


def as_bits(array: Array) -> Array:
    """For code that only moves elements, so that all dtypes of one width share it."""
    return array.view(UNSIGNED[array.itemsize])


@contextmanager
def prefetching(chunk: Chunk, table: Pointer, indices: Buffer, *, write: bool = False) -> Iterator[Value]:
    """A loop over this chunk's part of `indices`, which asks for the elements of `table` that they will name."""
    start, stop = chunk.span(indices.size)
    with table.builder.loop(start, stop) as i:
        table.prefetch(indices[smaller(i + AHEAD, stop - 1)], write=write)
        yield i


@routine
def _take(b: Builder, chunk: Chunk, table: Buffer, indices: Buffer, out: Buffer) -> None:
    with prefetching(chunk, table, indices) as i:
        out[i] = table[indices[i]].to(out.dtype)


def take(table: Array, indices: Array, dtype: DType | None = None) -> Array:
    """`table[indices]`, converted to `dtype` if there is one."""
    out = pooled_empty(len(indices), table.dtype if dtype is None else dtype)
    _take(chunks_for(len(out)), table, indices, out)
    return out


@routine
def _number(b: Builder, chunk: Chunk, table: Buffer, indices: Buffer) -> None:
    with prefetching(chunk, table, indices, write=True) as i:
        table[indices[i]] = i.to(table.dtype)


def number(table: Array, indices: Array) -> Array:
    """Sets `table[indices[i]] = i`, for distinct indices, and gives the table."""
    _number(chunks_for(len(indices)), table, indices)
    return table


@routine
def _copy(b: Builder, chunk: Chunk, source: Buffer | None, out: Buffer, backwards: bool) -> None:
    for i, lanes in vectors(b, *chunk.span(out.size)):
        at = out.size - lanes - i if backwards else i
        part = at + b.vector(range(lanes)) if source is None else source.load(at, lanes)
        out.store(i, part.shuffle(range(lanes)[::-1]) if backwards else part)


def copy(source: Array | None, shape: tuple[int, ...], *, backwards: bool = False) -> Array:
    """A copy of `source`. None stands for the numbers of the elements."""
    out = pooled_empty(shape, INT64 if source is None else source.dtype)
    _copy(
        chunks_for(out.size),
        None if source is None else as_bits(source),
        out if source is None else as_bits(out),
        backwards,
    )
    return out


@routine
def _count_marks(b: Builder, chunk: Chunk, marks: Buffer, counts: Buffer) -> None:
    count = b.variable(0)
    for i, lanes in vectors(b, *chunk.span(marks.size), 64):
        count.value += count_lanes(marks.load(i, lanes))
    counts[chunk.number] = count.value


def marks_before(b: Builder, chunk: Chunk, counts: Buffer) -> Value:
    """How many marks the earlier chunks hold."""
    total = b.variable(0)
    with b.loop(0, chunk.number) as earlier:
        total.value += counts[earlier]
    return total.value


@routine
def _list_marks(b: Builder, chunk: Chunk, marks: Buffer, counts: Buffer, out: Buffer) -> None:
    filled = b.variable(marks_before(b, chunk, counts))
    for i, lanes in vectors(b, *chunk.span(marks.size), 64):
        with true_lanes(marks.load(i, lanes)) as lane:
            out[filled.value] = i + lane
            filled.value += 1


def marked(marks: Array) -> tuple[Array, Array]:
    """Where the booleans `marks` are true, and how many are in each chunk."""
    counts = np.empty(chunks_for(len(marks)), INT64)
    _count_marks(len(counts), marks, counts)
    out = pooled_empty(sum(counts.tolist()), INT64)
    _list_marks(len(counts), marks, counts, out)
    return out, counts
