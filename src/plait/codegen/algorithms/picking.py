"""Finds the keys of a few ranks, by dropping most others and sorting only the candidates that are left."""

from __future__ import annotations

import math

import numpy as np

from plait.codegen.algorithms.keys import code_of, sorted_sample
from plait.codegen.algorithms.loops import LANES, UNSIGNED, Array, chunks_for, vectors
from plait.codegen.algorithms.moves import marked, take
from plait.codegen.algorithms.searching import first_place
from plait.codegen.algorithms.sorting import sort
from plait.codegen.builder import Builder
from plait.codegen.cpu.lanes import count_lanes, true_lanes
from plait.codegen.cpu.routines import Buffer, Chunk, routine
from plait.codegen.cpu.support import pooled_empty
from plait.codegen.values import INT32, Value, larger, smaller
from plait.ir.primitives import BOOL, INT64
from plait.runtime.abi import sort_function

type Parts = tuple[Array | None, ...]
NUMPY_BELOW = 2**11  # Elements.
SAMPLE_FROM, LONG_ROW = 2**14, 2**18  # Elements in a row.
NEAR_AN_END = 6  # Within one part in so many of a row.
DEVIATIONS = 4  # By which a sample may misplace a rank. With more, the row is sorted after all.
_MOST_BOUNDS = 24


def pick(keys: Array, ranks: Array, *, wanted: tuple[bool, bool]) -> Parts:
    """What `sort` gives at `ranks` along the last axis, as `wanted`. The ranks are clipped to that axis."""
    length = keys.shape[-1]
    if not keys.size or not ranks.size:
        return _new_parts(keys, ranks, wanted)
    if len(ranks) == 1 and keys.size < 2 * SAMPLE_FROM and not wanted[1] and (values := _by_partition(keys, ranks)):
        return values
    if NEAR_AN_END * len(ranks) > length or (keys.size < NUMPY_BELOW and not wanted[1]):
        return _by_sorting(keys, ranks, wanted)
    listed = sorted(ranks.tolist())
    if listed[0] < 0 or listed[-1] >= length:
        return pick(keys, ranks.clip(0, length - 1), wanted=wanted)
    depth = min(from_start := listed[-1] + 1, length - listed[0])
    if max(NEAR_AN_END * depth, LANES) <= length < LONG_ROW:
        return _near_an_end(keys, ranks, depth, depth < from_start, wanted)
    if length < SAMPLE_FROM * (1 if keys.ndim == 1 else 4):  # Several rows are sorted side by side.
        return _by_sorting(keys, ranks, wanted)
    if keys.ndim == 1:
        return _by_sampling(keys, ranks, wanted) or _by_sorting(keys, ranks, wanted)
    parts = _new_parts(keys, ranks, wanted)
    for row in np.ndindex(keys.shape[:-1]):
        for part, found in zip(parts, pick(keys[row], ranks, wanted=wanted), strict=True):
            if part is not None:
                part[row] = found
    return parts


def _new_parts(keys: Array, ranks: Array, wanted: tuple[bool, bool]) -> Parts:
    shape = *keys.shape[:-1], len(ranks)
    return pooled_empty(shape, keys.dtype) if wanted[0] else None, pooled_empty(shape, INT64) if wanted[1] else None


def _by_sorting(keys: Array, ranks: Array, wanted: tuple[bool, bool]) -> Parts:
    values, order = sort(keys, wanted=wanted)
    return (
        None if values is None else values.take(ranks, -1, mode="clip"),
        None if order is None else order.take(ranks, -1, mode="clip"),
    )


def _by_partition(keys: Array, ranks: Array) -> Parts | None:
    """NumPy's is vectorized for one rank. None for a zero or a NaN, whose bits depend on the order of ties."""
    rank, parted = min(max(ranks.item(), 0), keys.shape[-1] - 1), keys.copy()
    parted.partition(rank)
    values = parted[..., rank : rank + 1].copy()
    is_settled = keys.dtype.kind != "f" or all(abs(value) > 0 for value in values.ravel().tolist())
    return (values, None) if is_settled else None


# Any ranks in a long vector


def _by_sampling(keys: Array, ranks: Array, wanted: tuple[bool, bool]) -> Parts | None:
    """The candidates lie in ranges around the ranks. None if the sample misled, or they are too many."""
    bounds = _bounds_around(ranks, keys)
    if not 0 < len(bounds) <= _MOST_BOUNDS:
        return None
    marks, reached = pooled_empty(len(keys), BOOL), np.empty((chunks_for(len(keys)), len(bounds)), INT64)
    _mark_ranges(len(reached), keys, bounds, marks, reached)
    edges = np.append(len(keys) - reached.sum(axis=0), [len(keys)] * (len(bounds) % 2)).astype(INT64)
    starts, stops = edges[::2], edges[1::2]
    ends, home = (stops - starts).cumsum(), starts.searchsorted(ranks, "right") - 1
    if 2 * ends[-1] > len(keys) or not ((home >= 0) & (ranks < stops[home])).all():
        return None
    places, _ = marked(marks)
    values, order = pick(take(keys, places), ranks + (ends - stops)[home], wanted=wanted)
    return values, None if order is None else places[order]


def _bounds_around(ranks: Array, keys: Array) -> Array:
    """Rising codes at which ranges start and stop in turn. The last range may have no end."""
    sample = sorted_sample(keys, int(len(keys) ** (2 / 3)) // 2 + 1)
    size, bounds = len(sample), list[int]()
    for expected in np.flatnonzero(np.bincount(ranks * size // len(keys))).tolist():
        margin = int(DEVIATIONS * (math.sqrt(expected * (size - expected) / size) + 1))
        start = int(sample[expected - margin]) if expected >= margin else 0
        stop = int(sample[expected + margin]) + 1 if expected + margin < size else 1 << 64
        if bounds and start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], stop)
        else:
            bounds += start, stop
    return np.array([bound for bound in bounds if not bound >> 8 * keys.itemsize], sample.dtype)


@routine
def _mark_ranges(b: Builder, chunk: Chunk, keys: Buffer, bounds: Buffer, marks: Buffer, reached: Buffer) -> None:
    """Also counts the keys that reach each bound."""
    counts = Buffer(b.stack(INT64, _MOST_BOUNDS).address, INT64, bounds.size)
    counts.fill_bytes(0)
    for i, lanes in vectors(b, *chunk.span(keys.size)):
        keys.prefetch(i + 512)
        code, inside = code_of(keys.load(i, lanes)), b.variable(0, UNSIGNED[2])
        with b.loop(0, bounds.size) as k:
            reaches = code >= bounds[k]
            counts[k] += count_lanes(reaches)
            inside.value ^= reaches.bitmask().to(UNSIGNED[2])
        marks.store(i, inside.value & b.vector([1 << lane for lane in range(lanes)], UNSIGNED[2]) != 0)
    counts.copy_to(chunk.row(reached), bounds.size)


# The first or last few of each row


def _near_an_end(keys: Array, ranks: Array, depth: int, last: bool, wanted: tuple[bool, bool]) -> Parts:
    length = keys.shape[-1]
    rows, parts = keys.size // length, _new_parts(keys, ranks, wanted)
    chunks, code = min(rows, chunks_for(keys.size)), UNSIGNED[max(keys.itemsize, 4)]
    scratch = pooled_empty((chunks, 4 * (length + LANES)), code)
    _pick_in_rows(chunks, keys, length, ranks, depth, last, scratch, sort_function(scratch.dtype), *parts)
    return parts


@routine
def _pick_in_rows(
    b: Builder,
    chunk: Chunk,
    keys: Buffer,
    length: Value,
    ranks: Buffer,
    depth: Value,
    last: bool,
    scratch: Buffer,
    sort: Value,
    values: Buffer | None,
    positions: Buffer | None,
) -> None:
    """Each group of a row has a best key. The `depth` best of those set a limit that so many keys are sure to meet."""
    own = chunk.row(scratch)
    codes, candidates, ties, order = (own + k * (own.size // 4) for k in range(4))
    groups = smaller(2 * depth + (LANES - 1), length) & -LANES

    def code_at(at: Value, lanes: int = 1) -> Value:
        return code_of(row.load(at, lanes)).to(codes.dtype)

    with b.loop(*chunk.share(keys.size // length)) as number:
        row = keys + number * length
        with b.loop(0, groups, LANES) as group:
            best = b.variable(b.constant(0 if last else -1, codes.dtype, LANES))
            with b.loop(group, length - (LANES - 1), groups) as i:
                row.prefetch(i + length)
                best.value = (larger if last else smaller)(best.value, code_at(i, LANES))
            codes.store(group, best.value)
        b.call(sort, codes, groups, 0, returns=INT32)
        limit, count = codes[groups - depth if last else depth - 1], b.variable(0)
        for i, lanes in vectors(b, 0, length):
            with true_lanes(code_at(i, lanes) >= limit if last else code_at(i, lanes) <= limit) as lane:
                at = count.value
                codes[at], candidates[at], ties[at] = code_at(i + lane), (i + lane).to(codes.dtype), 0
                count.value = at + 1
        b.call(sort, codes, count.value, 0, returns=INT32)
        with b.loop(0, count.value) as k:
            first = first_place(codes, count.value, code_at(candidates[k].to(INT64)))
            order[first + ties[first].to(INT64)] = candidates[k]
            ties[first] += 1
        with b.loop(0, ranks.size) as k:
            # The bounds matter only if another thread changes the keys or the ranks meanwhile.
            rank = larger(ranks[k] - (length - count.value if last else 0), 0)
            position = smaller(order[smaller(rank, length - 1)], (length - 1).to(order.dtype)).to(INT64)
            if values is not None:
                values[number * ranks.size + k] = row[position]
            if positions is not None:
                positions[number * ranks.size + k] = position
