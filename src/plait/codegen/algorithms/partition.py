"""Deals columns into buckets by their keys, so that each bucket fits a core's cache. Equal keys keep their order.

`moves` has a source and a target for each column; a source of None stands for the elements' numbers. The result is the
start and stop of each bucket that still needs sorting.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.codegen.algorithms.keys import keys_of, sorted_sample
from plait.codegen.algorithms.loops import UNSIGNED, Array, chunks_for, index_dtype, vectors
from plait.codegen.algorithms.searching import positions
from plait.codegen.algorithms.slots import Slots
from plait.codegen.builder import Builder
from plait.codegen.cpu.lanes import true_lanes
from plait.codegen.cpu.routines import Buffer, Chunk, routine
from plait.codegen.cpu.support import pooled_empty
from plait.codegen.values import Pointer, Value
from plait.ir.primitives import INT64
from plait.runtime.workers import num_threads

MOST_BUCKETS = 2048
CACHED_BYTES = 2**23  # Of targets that can take writes in any order.
_SAMPLES_PER_BUCKET = 16


def partition_by_sample(keys: Array, buckets: int, moves: Sequence[Array | None]) -> Array:
    """Balanced whatever the distribution. A key that is frequent in the sample gets a bucket to itself."""
    picks = sorted_sample(keys, min(buckets, MOST_BUCKETS) * _SAMPLES_PER_BUCKET)[::_SAMPLES_PER_BUCKET]
    frequent = picks[1:][picks[1:] == picks[:-1]]
    splitters = np.sort(np.concatenate([picks, frequent[~frequent != 0] + 1]))
    splitters = splitters[np.append(True, splitters[1:] != splitters[:-1])]
    homes = positions(keys_of(splitters, keys.dtype), keys, pooled_empty(len(keys), UNSIGNED[2]), right=True)
    bounds = _bounds(_deal_out(homes, 0, _count(homes, 0, len(splitters) + 1), moves))
    # The first bucket has no known start, and the last ends where the codes wrap around.
    has_one_code = np.append(False, np.append(splitters[1:], splitters.dtype.type(0)) - splitters == 1)
    return bounds[~has_one_code]


def partition_by_top_bits(slots: Slots, buckets: int, moves: Sequence[Array | None]) -> tuple[Array, Array] | None:
    """Also gives the low bits of the dealt slots, by which the buckets are to be sorted. None if they are uneven."""
    homes = slots.of_keys
    shift = (slots.total // min(buckets, MOST_BUCKETS)).bit_length()
    counts = _count(homes, shift, (slots.total - 1 >> shift) + 1)
    if counts.sum(axis=0).max() > len(homes) // min(buckets // 4, 8 * num_threads()):
        return None
    low_bits = pooled_empty(len(homes), UNSIGNED[2] if shift <= 16 else homes.dtype)
    return _bounds(_deal_out(homes, shift, counts, [homes, low_bits, *moves])), low_bits


def sort_by_counting(slots: Slots, moves: Sequence[Any]) -> bool:
    """Gives each slot a bucket, which leaves nothing to sort. False if the cache could not hold so many."""
    homes, chunks = slots.of_keys, chunks_for(len(slots.of_keys), 1)
    if slots.total <= MOST_BUCKETS:
        _deal_out(homes, 0, _count(homes, 0, slots.total), moves)
        return True
    if slots.total * chunks > len(homes) or sum(target.nbytes for target in moves[1::2]) > CACHED_BYTES:
        return False
    # Such short buckets share cache lines, so threads divide the targets between them, not the sources.
    _counts_to_cursors(1, counts := _count(homes, 0, slots.total), slots.total)
    shares = np.array([len(homes) * k // chunks for k in range(chunks + 1)], counts.dtype)
    _collect(chunks, homes, counts[0].searchsorted(shares), counts[0], *moves)
    return True


def _count(homes: Array, shift: int, buckets: int) -> Array:
    """How many elements each chunk has for each bucket."""
    counts = pooled_empty((chunks_for(len(homes), 1 + (buckets <= MOST_BUCKETS)), buckets), index_dtype(len(homes)))
    _count_homes(len(counts), homes, shift, counts)
    return counts


def _deal_out(homes: Array, shift: int, counts: Array, moves: Sequence[Array | None]) -> Array:
    """Gives the end of each bucket."""
    _counts_to_cursors(1, counts, counts.shape[1])
    _deal(len(counts), homes, shift, counts, *moves)
    return counts[-1, :]


def _bounds(ends: Array) -> Array:
    bounds = np.zeros((len(ends), 2), INT64)
    bounds[1:, 0], bounds[:, 1] = ends[:-1], ends
    return bounds


@routine
def _counts_to_cursors(b: Builder, chunk: Chunk, counts: Buffer, buckets: Value) -> None:
    total = b.variable(0, counts.dtype)
    with b.loop(0, buckets) as bucket, b.loop(bucket, counts.size, buckets) as at:
        counts[at], total.value = total.value, total.value + counts[at]


@routine
def _count_homes(b: Builder, chunk: Chunk, homes: Buffer, shift: Value, counts: Buffer) -> None:
    sizes = chunk.row(counts)
    sizes.fill_bytes(0)
    with b.loop(*chunk.span(homes.size)) as i:
        sizes[homes[i].to(INT64) >> shift] += 1


@routine
def _deal(b: Builder, chunk: Chunk, homes: Buffer, shift: Value, cursors: Buffer, *moves: Buffer) -> None:
    cursor = chunk.row(cursors)
    with b.loop(*chunk.span(homes.size)) as i:
        place = _move(i, cursor + (homes[i].to(INT64) >> shift), moves)
        for target in moves[1::2]:
            target.prefetch(place + 64 // target.dtype.itemsize, write=True)


@routine
def _collect(b: Builder, chunk: Chunk, homes: Buffer, edges: Buffer, cursors: Buffer, *moves: Buffer) -> None:
    """Each chunk looks through all homes for those between its edges."""
    first, count = edges[chunk.number], edges[chunk.number + 1] - edges[chunk.number]
    for i, lanes in vectors(b, 0, homes.size, 64):
        with true_lanes(homes.load(i, lanes) - first.to(homes.dtype) < count.to(homes.dtype)) as lane:
            _move(i + lane, cursors + homes[i + lane], moves)


def _move(i: Value, cursor: Pointer, moves: Sequence[Buffer]) -> Value:
    place = cursor[0]
    cursor[0] = place + 1
    for source, target in zip(moves[::2], moves[1::2], strict=True):
        target[place] = (i if source is None else source[i]).to(target.dtype)
    return place.to(INT64)
