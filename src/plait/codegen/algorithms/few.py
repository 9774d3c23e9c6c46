"""Keys of which only a few are distinct, such as labels: each is compared with all of those, and none is moved."""

from __future__ import annotations

import numpy as np

from plait.codegen.algorithms.keys import code_of, keys_of, sorted_sample
from plait.codegen.algorithms.loops import Array, chunks_for, vectors
from plait.codegen.algorithms.moves import as_bits
from plait.codegen.builder import Builder
from plait.codegen.cpu.lanes import count_lanes
from plait.codegen.cpu.routines import Buffer, Chunk, routine
from plait.codegen.cpu.support import pooled_empty
from plait.codegen.values import larger, smaller
from plait.ir.primitives import INT64

_MOST_KEYS = 24
_SAMPLE = 256
_BLOCK = 1024


def count_few(keys: Array) -> tuple[Array, Array] | None:
    """The distinct keys in order, and how often each appears. None unless a sample has them all."""
    sample = sorted_sample(keys, _SAMPLE)
    codes = sample[np.append(True, sample[1:] != sample[:-1])]
    if len(codes) > _MOST_KEYS or (len(codes) > 1 and np.bincount(codes.searchsorted(sample)).min() == 1):
        return None  # A key that the sample has just once suggests others that it lacks.
    rows = np.zeros((chunks_for(len(keys)), len(codes)), INT64)
    _count_each(len(rows), keys, codes, rows)
    counts = rows.sum(axis=0)
    return (keys_of(codes, keys.dtype), counts) if counts.sum() == len(keys) else None


def repeated(keys: Array, counts: Array) -> Array:
    """`np.repeat`, for long runs."""
    ends = np.append(0, counts.cumsum())
    out = pooled_empty(int(ends[-1]), keys.dtype)
    _fill_runs(chunks_for(len(out)), as_bits(keys), ends, as_bits(out))
    return out


@routine
def _count_each(b: Builder, chunk: Chunk, keys: Buffer, codes: Buffer, rows: Buffer) -> None:
    counts, (start, stop) = chunk.row(rows), chunk.span(keys.size)
    with b.loop(start, stop, _BLOCK) as block, b.loop(0, codes.size) as k:
        code, count = codes[k], b.variable(0)
        for i, lanes in vectors(b, block, smaller(block + _BLOCK, stop), 32):
            count.value += count_lanes(code_of(keys.load(i, lanes)) == code)
        counts[k] += count.value


@routine
def _fill_runs(b: Builder, chunk: Chunk, keys: Buffer, ends: Buffer, out: Buffer) -> None:
    start, stop = chunk.span(out.size)
    with b.loop(0, keys.size) as k:
        first, key = larger(ends[k], start), keys[k]
        for i, lanes in vectors(b, first, larger(smaller(ends[k + 1], stop), first)):
            out.store(i, key.splat(lanes))
