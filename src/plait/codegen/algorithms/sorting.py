"""A stable sample sort: partition the keys into buckets, then sort each bucket within one core's cache."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.codegen.algorithms.few import count_few, repeated
from plait.codegen.algorithms.keys import code_of
from plait.codegen.algorithms.loops import Array, chunks_for, vectors
from plait.codegen.algorithms.moves import as_bits, copy
from plait.codegen.algorithms.partition import partition_by_sample, partition_by_top_bits, sort_by_counting
from plait.codegen.algorithms.searching import first_place
from plait.codegen.algorithms.segments import sort_columns, sort_values
from plait.codegen.algorithms.slots import direct_slots
from plait.codegen.builder import Builder
from plait.codegen.cpu.lanes import true_lanes
from plait.codegen.cpu.routines import Buffer, Chunk, routine
from plait.codegen.cpu.support import pooled_empty
from plait.codegen.values import Value
from plait.ir.primitives import BOOL, INT64
from plait.runtime.workers import num_threads

NUMPY_BELOW = 128  # Elements.
PARTITION_FROM = 2**16  # Elements in a row.
BUCKET_SIZE = 2**14
_CHECK_ORDER_FROM = 512


def sort(keys: Array, *payloads: Array, wanted: tuple[bool, bool]) -> tuple[Array | None, ...]:
    """The keys in order along the last axis and their stable permutation, as `wanted`, then each payload in that order.

    NaN comes last. Payloads go with one-dimensional keys only, and are at least as long.
    """
    if payloads and (keys.ndim != 1 or any(len(payload) < len(keys) for payload in payloads)):
        raise ValueError("payloads need one-dimensional keys that are no longer than they are")
    want_values, want_order = wanted
    if not want_order and not payloads:
        return sorted_values(keys) if want_values else None, None
    columns = in_order(keys, [*[keys] * want_values, *[None] * want_order, *(x[: len(keys)] for x in payloads)])
    return columns[0] if want_values else None, columns[want_values] if want_order else None, *columns[sum(wanted) :]


def in_order(keys: Array, sources: list[Array | None]) -> list[Array]:
    """Each source in the order of the keys. None stands for the positions."""
    if keys.size == 0 or (keys.size < NUMPY_BELOW and keys.ndim == 1):
        order = keys.argsort(kind="stable")
        return [order if source is None else source.take(order) for source in sources]
    if keys.ndim == 1 and (backwards := _already_in_order(keys)) is not None:
        return [copy(source, keys.shape, backwards=backwards) for source in sources]
    targets = [pooled_empty(keys.shape, INT64 if source is None else source.dtype) for source in sources]
    moves: list[Array | None] = []
    for source, target in zip(sources, targets, strict=True):
        moves += None if source is None else as_bits(source), as_bits(target)
    if keys.shape[-1] < PARTITION_FROM:
        sort_columns(keys, None, moves)
    else:
        for row in np.ndindex(keys.shape[:-1]):
            _sort_long_row(keys[row], [None if column is None else column[row] for column in moves], sources[0] is keys)
    return targets


def _sort_long_row(keys: Array, moves: list[Any], keys_come_first: bool) -> None:
    buckets = len(keys) // BUCKET_SIZE + 4 * num_threads()
    slots = direct_slots(keys, 4 * len(keys))
    if slots and sort_by_counting(slots, moves):
        return
    dealt = slots and partition_by_top_bits(slots, buckets, moves)
    del slots  # Its memory is needed.
    if dealt:
        bounds, dealt_keys = dealt
    elif keys_come_first:
        bounds, dealt_keys = partition_by_sample(keys, buckets, moves), moves[1].view(keys.dtype)
    else:
        dealt_keys = pooled_empty(len(keys), keys.dtype)
        bounds = partition_by_sample(keys, buckets, [as_bits(keys), as_bits(dealt_keys), *moves])
    sort_columns(dealt_keys, bounds, [target for target in moves[1::2] for _ in range(2)])


def sorted_values(keys: Array) -> Array:
    """With NumPy's vectorized sort, on each bucket or row, unless the keys are so narrow that counting beats it."""
    if keys.itemsize == 1 or (keys.itemsize == 2 and keys.ndim == 1 and len(keys) >= PARTITION_FROM):
        return in_order(keys, [keys])[0]
    if keys.size < PARTITION_FROM:
        values = keys.copy()
        values.sort()
    elif keys.ndim == 1 and (backwards := _already_in_order(keys)) is not None:
        return copy(keys, keys.shape, backwards=backwards)
    elif keys.ndim == 1 and (few := count_few(keys)):
        values = repeated(*few)
    elif keys.shape[-1] < PARTITION_FROM or keys.size >= keys.shape[-1] * num_threads():
        values = copy(keys, keys.shape)
        sort_values(values, None)
    else:
        values = pooled_empty(keys.shape, keys.dtype)
        for row in np.ndindex(keys.shape[:-1]):
            moves = as_bits(keys[row]), as_bits(values[row])
            sort_values(values[row], partition_by_sample(keys[row], max(32, 8 * num_threads()), moves))
    if keys.dtype.kind == "f" and keys.size:
        rows = keys.size // keys.shape[-1]
        _restore_ties(min(rows, chunks_for(keys.size)), keys, values, rows)
    return values


def _already_in_order(keys: Array) -> bool | None:
    """False if the keys never fall, True if they always do, and otherwise None."""
    if len(keys) < _CHECK_ORDER_FROM:
        return None
    broken = np.zeros(2, BOOL)
    _check_order(chunks_for(len(keys)), keys, broken)
    falls, holds = broken.tolist()
    return None if falls and holds else bool(falls)


@routine
def _check_order(b: Builder, chunk: Chunk, keys: Buffer, broken: Buffer) -> None:
    some, every = b.variable(False, BOOL), b.variable(True, BOOL)
    with b.block() as settled:
        for i, lanes in vectors(b, *chunk.span(keys.size - 1)):
            falls = code_of(keys.load(i + 1, lanes)) < code_of(keys.load(i, lanes))
            some.value, every.value = some.value | falls.any(), every.value & falls.all()
            settled.when(some.value & ~every.value)
    broken.store(0, True, some.value)
    broken.store(1, True, ~every.value)


@routine
def _restore_ties(b: Builder, chunk: Chunk, keys: Buffer, values: Buffer, rows: Value) -> None:
    """Zeros tie but differ in sign, and NaNs in their bits. Copies them over the sorted rows in their first order."""
    length = keys.size // rows
    with b.loop(*chunk.share(rows)) as row:
        source, target = keys + row * length, values + row * length
        for special in (b.constant(number, keys.dtype) for number in (0.0, np.nan)):
            place, tied = b.variable(first_place(target, length, special)), code_of(special)
            with b.when(place.value < length), b.when(code_of(target[place.value]) == tied):
                for i, lanes in vectors(b, 0, length):
                    with true_lanes(code_of(source.load(i, lanes)) == tied) as lane:
                        target.store(place.value, source[i + lane], place.value < length)
                        place.value += 1
