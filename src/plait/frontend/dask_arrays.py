"""Numbering by first appearance, for more IDs than a machine holds. Only a call with a Dask array imports this.

Each block sends its distinct IDs to the buckets that their hashes choose. A bucket tells each block which of its IDs
no earlier block has. The blocks number those, in order, and the buckets pass the numbers on to the later blocks.

The messages form a grid, with a row for each bucket and a run of columns for each block. A shuffle is then a `rechunk`,
which Dask plans, spills and recovers. It needs every length beforehand, so a first pass over the data counts them.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from plait.frontend.jit import jit
from plait.numpy import extensions

type Array = np.ndarray[Any, Any]

IDS_PER_BUCKET = 1 << 19  # at the least, so that tiny blocks do not make a grid that is mostly padding


class _Block(NamedTuple):
    distinct: Array
    numbers: Array  # of each ID among the distinct ones
    order: Array  # that sorts the distinct ones by bucket
    counts: Array  # for each bucket


def relabel(
    arrays: tuple[Any, ...], inplace: bool, as_ids: Callable[[Any, str], Array], narrowed: Callable[[Array, Any], Array]
) -> tuple[Any, list[Any]]:
    """`ids.relabel`, which lends its checks."""
    if inplace:
        raise TypeError("Dask arrays cannot be relabeled in place")
    parts = [da.asarray(a if hasattr(a, "__dask_graph__") else as_ids(a, "each array")) for a in arrays]
    for part in parts:
        as_ids(np.broadcast_to(np.empty((), part.dtype), [n if n >= 0 else 0 for n in part.shape]), "each array")
    mapping, numbers = _number_by_appearance(parts)
    pairs = zip(numbers, parts, strict=True)
    return mapping, [own.map_blocks(narrowed, part.dtype, meta=np.empty(0, part.dtype)) for own, part in pairs]


def _number_by_appearance(parts: list[Any]) -> tuple[Any, list[Any]]:
    """The distinct IDs of all the parts, and for each part the int64 numbers of its own."""
    dtype = np.result_type(*(part.dtype for part in parts))
    if not (filled := [part for part in parts if part.size]):
        return da.empty(0, dtype=dtype), [part.astype(np.int64) for part in parts]
    keys = da.concatenate(filled).astype(dtype)
    buckets = keys.npartitions
    if not math.isnan(keys.size):
        buckets = min(buckets, math.ceil(keys.size / IDS_PER_BUCKET))
    # A secret odd multiplier spreads any IDs evenly. The results do not depend on it.
    multiplier = np.uint64(random.SystemRandom().getrandbits(64) | 1)
    blocks = _each(_split, "b", object, keys, "b", buckets, None, multiplier, None)
    counts = _each(_counts, "pb", np.int64, blocks, "b", new_axes={"p": buckets}, adjust_chunks={"b": 1}).compute()
    widths = tuple(max(int(width), 1) for width in counts.max(axis=0))
    limit = 8 * max(buckets * max(widths), sum(widths))  # or Dask would merge blocks on the way, to 128 MiB each
    sizes = da.from_array(counts, chunks=(1, -1))

    def send(write: Callable[..., Array], kind: Any, *more: Any) -> Any:
        grid = _each(write, "pb", kind, blocks, "b", *more, new_axes={"p": buckets}, adjust_chunks={"b": widths})
        return grid.rechunk((1, -1), block_size_limit=limit)

    def answer(reply: Callable[..., Array], kind: Any, *more: Any) -> Any:
        grid = _each(reply, "pb", kind, *more, sizes, "pb", np.array(widths), None)
        return grid.rechunk((-1, widths), block_size_limit=limit)

    gathered = send(_write_ids, dtype)
    is_new = _each(_read, "b", bool, blocks, "b", answer(_mark_first, bool, gathered, "pb"), "pb")
    totals = _each(_count_true, "b", np.int64, is_new, "b", adjust_chunks={"b": 1}).rechunk(-1)
    starts = (totals.cumsum(axis=0) - totals).rechunk(1)
    proposed = send(_write_numbers, np.int64, is_new, "b", starts, "b")
    agreed = answer(_repeat_first, np.int64, gathered, "pb", proposed, "pb")
    numbers = _each(_renumber, "b", np.int64, blocks, "b", agreed, "pb")
    mapping = _each(_select, "b", dtype, blocks, "b", is_new, "b", adjust_chunks={"b": math.nan})
    ends = itertools.accumulate(part.npartitions if part.size else 0 for part in parts)
    return mapping, [
        numbers.blocks[end - part.npartitions : end] if part.size else part.astype(np.int64)
        for part, end in zip(parts, ends, strict=True)
    ]


def _each(function: Callable[..., Any], axes: str, dtype: Any, *args: Any, **options: Any) -> Any:
    """Pairs the arguments' blocks by position, whatever their lengths. The first argument gives the result's."""
    if "adjust_chunks" in options and not isinstance(lengths := options["adjust_chunks"]["b"], tuple):
        options["adjust_chunks"] = {"b": lambda _: lengths}
    meta = np.empty((0,) * len(axes), dtype)
    return da.blockwise(function, axes, *args, align_arrays=False, concatenate=True, meta=meta, **options)


# A block's side


def _split(keys: Array, buckets: int, multiplier: np.uint64) -> _Block:
    return _Block(*_sorted_by_bucket(keys, buckets, multiplier))


@jit
def _sorted_by_bucket(keys: Array, buckets: int, multiplier: np.uint64) -> tuple[Array, Array, Array, Array]:
    distinct, numbers = extensions.number_by_appearance(keys)
    mixed = distinct.astype(np.uint64) * multiplier
    bucket = (((mixed ^ mixed >> 32) * multiplier >> 32) * buckets >> 32).astype(np.int64)
    return distinct, numbers, np.argsort(bucket, kind="stable"), np.bincount(bucket, minlength=buckets)


def _counts(block: _Block) -> Array:
    return block.counts[:, None]


def _cells_in_use(block: _Block) -> Array:
    return np.arange(block.counts.max(initial=1)) < block.counts[:, None]


def _write(block: _Block, values: Array) -> Array:
    """The block's columns of a grid, from a value for each distinct ID."""
    used = _cells_in_use(block)
    grid = np.zeros(used.shape, values.dtype)
    grid[used] = values[block.order]
    return grid


def _read(block: _Block, grid: Array) -> Array:
    """The inverse of `_write`."""
    values = np.empty(len(block.order), grid.dtype)
    values[block.order] = grid[_cells_in_use(block)]
    return values


def _write_ids(block: _Block) -> Array:
    return _write(block, block.distinct)


def _count_true(is_new: Array) -> Array:
    return np.array([np.count_nonzero(is_new)], np.int64)


def _write_numbers(block: _Block, is_new: Array, start: Array) -> Array:
    """Only the numbers of the new IDs mean anything."""
    return _write(block, start + np.cumsum(is_new) - 1)


def _renumber(block: _Block, grid: Array) -> Array:
    numbers: Array = _read(block, grid)[block.numbers]
    return numbers


def _select(block: _Block, is_new: Array) -> Array:
    return block.distinct[is_new]


# A bucket's side


@jit
def _appearances(keys: Array) -> tuple[Array, Array]:
    """Each key's number, and whether it appears here for the first time."""
    _, numbers = extensions.number_by_appearance(keys)
    return numbers, np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0


def _row_in_use(counts: Array, widths: Array) -> Array:
    return np.repeat(np.tile([True, False], len(widths)), np.stack([counts[0], widths - counts[0]], 1).ravel())[None]


def _mark_first(keys: Array, counts: Array, widths: Array) -> Array:
    row = _row_in_use(counts, widths)
    row[row.copy()] = _appearances(keys[row])[1]
    return row


def _repeat_first(keys: Array, proposed: Array, counts: Array, widths: Array) -> Array:
    used, row = _row_in_use(counts, widths), np.zeros_like(proposed)
    numbers, is_first = _appearances(keys[used])
    row[used] = proposed[used][is_first][numbers]
    return row
