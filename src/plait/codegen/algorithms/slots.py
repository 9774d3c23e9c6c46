"""Two ways to give each key a slot in a small table, such that just the equal keys share one."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from plait.codegen.algorithms.hashing import HashSet, new_table
from plait.codegen.algorithms.keys import sorted_sample, survey, wide_code_of
from plait.codegen.algorithms.loops import Array, chunks_for, index_dtype, vectors
from plait.codegen.builder import Builder
from plait.codegen.cpu.routines import Buffer, Chunk, routine
from plait.codegen.cpu.support import pooled_empty
from plait.codegen.values import UINT64, Value, smaller
from plait.ir.primitives import BOOL

HASH_FROM = 2**13  # Keys. Fewer are sorted sooner than their sample is judged.
_MOST_GAPS = 4
_PATIENCE = 8  # Full buckets in a row, at which a hash table counts as too small.


class Slots(NamedTuple):
    of_keys: Array
    total: int
    table: Array | None = None  # The hash table, if any. Otherwise a greater key has a later slot.


def direct_slots(keys: Array, most: int) -> Slots | None:
    """For keys in a narrow range, or that differ in only a few groups of bits, as packed coordinates do.

    None if that would take more than `most` slots.
    """
    low, high, varying = survey(keys)
    shift = _trailing_zeros(varying)
    fields, count = [(shift, -1)], (high - low >> shift) + 1
    if count > most:
        if 1 << varying.bit_count() > most:
            return None
        fields, low = _fields_covering(varying), 0
        count = sum(mask for _, mask in fields) + 1
        if count > most:
            return None
    slots = pooled_empty(len(keys), index_dtype(count))
    _pack(chunks_for(len(keys)), keys, slots, count, low, *[word for field in fields for word in field])
    return Slots(slots, count)


def _trailing_zeros(bits: int) -> int:
    return max((bits & -bits).bit_length() - 1, 0)


def _fields_covering(varying: int) -> list[tuple[int, int]]:
    """Shifts and masks that move the bits `varying` together by closing the widest gaps."""
    gaps = sorted(
        (gap.span() for gap in re.finditer("(?<=1)0+(?=1)", f"{varying:b}"[::-1])), key=lambda gap: gap[0] - gap[1]
    )
    fields = []
    start = closed = _trailing_zeros(varying)
    for stop, following in [*sorted(gaps[:_MOST_GAPS]), (varying.bit_length(), 0)]:
        fields.append((closed, (1 << stop) - (1 << start) >> closed))
        start, closed = following, closed + following - stop
    return fields + [(0, 0)] * (_MOST_GAPS + 1 - len(fields))


@routine
def _pack(b: Builder, chunk: Chunk, keys: Buffer, slots: Buffer, count: Value, low: Value, *fields: Value) -> None:
    for i, lanes in vectors(b, *chunk.span(keys.size)):
        code = wide_code_of(keys.load(i, lanes)) - low.to(UINT64)
        parts = [
            code >> shift.to(UINT64) & mask.to(UINT64) for shift, mask in zip(fields[::2], fields[1::2], strict=True)
        ]
        # The bound matters only if another thread has changed the keys since the survey.
        slots.store(i, smaller(sum(parts[1:], parts[0]), count.to(UINT64) - 1).to(slots.dtype))


def hashed_slots(keys: Array, most: int) -> Slots | None:
    """For keys of which at most about `most` are distinct. If the sample misled, the table fills and this gives up."""
    # The guess is about twice too high, and a table can take twice its capacity.
    if len(keys) < HASH_FROM or (expected := _expected_distinct(keys)) > 4 * most:
        return None
    table, overflowed = new_table(keys, min(expected, most)), np.zeros(1, BOOL)
    slots = pooled_empty(len(keys), index_dtype(len(table)))
    _insert(chunks_for(len(keys)), table, keys, slots, overflowed)
    return None if overflowed[0] else Slots(slots, len(table), table)


def _expected_distinct(keys: Array) -> int:
    """A generous guess, from how many keys a sample has once, twice and three times.

    This is twice Chao's lower bound, times how far the sample is from what equally frequent keys would give.
    """
    sample = sorted_sample(keys, 8 * int(len(keys) ** 0.5))
    edges = np.concatenate([[True], sample[1:] != sample[:-1], [True]]).nonzero()[0]
    _, once, twice, thrice, *_ = np.bincount(edges[1:] - edges[:-1], minlength=4).tolist()
    unevenness = max(1, 1.5 * once * thrice / (twice + 1) ** 2)
    return len(edges) + 64 + int(unevenness * once * once / (twice + 1))


@routine
def _insert(b: Builder, chunk: Chunk, table: Buffer, keys: Buffer, slots: Buffer, overflowed: Buffer) -> None:
    codes = HashSet(table)
    with b.when(~overflowed[0]), codes.each(keys, *chunk.span(keys.size)) as (i, code, home):
        slot = codes.insert(code, home, _PATIENCE)
        with b.when(slot < 0, rare=True):
            overflowed[0] = True
            b.leave()
        slots[i] = slot.to(slots.dtype)
