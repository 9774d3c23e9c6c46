"""A hash set of codes that all threads share, in which a code's slot never changes.

A bucket is eight slots, compared at once; it fills from the front and spills into the next. Empty slots hold the
filler, which is a code of the set itself, so that no value has to be reserved.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from plait.codegen.algorithms.keys import GOLDEN, code_of
from plait.codegen.algorithms.loops import UNSIGNED, Array, chunks_for, vectors
from plait.codegen.builder import Builder
from plait.codegen.cpu.routines import Buffer, Chunk, routine
from plait.codegen.cpu.support import pooled_empty
from plait.codegen.values import UINT64, Value, intrinsic, smaller, where
from plait.ir.primitives import BOOL, INT64

_BUCKET = 8
_KEYS_PER_BUCKET = 3  # On average, which fills one bucket in eighty.
_BLOCK, _AHEAD = 512, 24


def new_table(keys: Array, capacity: int) -> Array:
    """A table with room for `capacity` codes, which holds that of `keys[0]`. Its last slot is the filler's own."""
    buckets = min(capacity // _KEYS_PER_BUCKET + 1, 2**32 - 1)
    slots = pooled_empty(buckets * _BUCKET + 1, UNSIGNED[keys.itemsize])
    _clear(chunks_for(len(slots)), slots, keys)
    return slots


@routine
def _clear(b: Builder, chunk: Chunk, slots: Buffer, keys: Buffer) -> None:
    filler = code_of(keys[0])
    for i, lanes in vectors(b, *chunk.span(slots.size)):
        slots.store(i, filler.splat(lanes))


def occupied(table: Array) -> Array:
    """Which slots hold a code of the set."""
    marks = pooled_empty(len(table), BOOL)
    _mark_occupied(chunks_for(len(table)), table, marks)
    marks[-1] = True
    return marks


@routine
def _mark_occupied(b: Builder, chunk: Chunk, slots: Buffer, marks: Buffer) -> None:
    filler = slots[slots.size - 1]
    for i, lanes in vectors(b, *chunk.span(slots.size)):
        marks.store(i, slots.load(i, lanes) != filler)


class HashSet:
    """A table, as generated code uses it. Make it outside the loop."""

    def __init__(self, slots: Buffer) -> None:
        self._b, self._slots, self._end = slots.builder, slots, slots.size - 1
        self._filler, self._buckets = slots[self._end], self._end.to(UINT64) // _BUCKET
        # Under a fixed hash, some keys would always crowd one bucket and take quadratic time.
        self._seed = slots.address.to(UINT64)

    def home(self, code: Value) -> Value:
        """The first slot of the bucket where the search for each lane's code starts."""
        mixed = (code.to(UINT64) ^ self._seed) * GOLDEN
        mixed = (mixed ^ mixed >> 32) * GOLDEN
        return ((mixed >> 32) * (self._buckets & 0xFFFFFFFF) >> 32).to(INT64) * _BUCKET

    @contextmanager
    def each(self, keys: Buffer, start: Value, stop: Value) -> Iterator[tuple[Value, Value, Value]]:
        """A loop that gives each key's index, code and home, with that bucket already on its way into the cache."""
        b = self._b
        codes, homes = (b.stack(dtype, _BLOCK + _AHEAD) for dtype in (self._slots.dtype, INT64))
        with b.loop(start, stop, _BLOCK) as block:
            for k, lanes in vectors(b, 0, smaller(_BLOCK + _AHEAD, stop - block), 8):
                code = code_of(keys.load(block + k, lanes))
                codes.store(k, code)
                homes.store(k, self.home(code))
            with b.loop(0, smaller(_BLOCK, stop - block)) as k:
                self._slots.prefetch(homes[k + _AHEAD])
                keys.prefetch(block + k + _BLOCK + _AHEAD)
                yield block + k, codes[k], homes[k]

    def _following(self, bucket: Value) -> Value:
        return where(bucket + _BUCKET < self._end, bucket + _BUCKET, 0)

    def contains(self, code: Value, home: Value) -> Value:
        """For a table that is no longer written and is not full."""
        b = self._b
        bucket, found = b.variable(home), b.variable(False, bool)
        with b.forever() as done:
            found.value = (self._slots.load(bucket.value, _BUCKET) == code).any()
            # In this order, because the first branch is predictable and the second is not.
            done.when(self._slots[bucket.value + _BUCKET - 1] == self._filler)
            done.when(found.value)
            bucket.value = self._following(bucket.value)
        return found.value

    def insert(self, code: Value, home: Value, patience: int) -> Value:
        """The slot that holds `code` from now on, or -1 after `patience` full buckets."""
        b = self._b
        bucket, slot, tries = b.variable(home), b.variable(0), b.variable(0)
        with b.forever() as done:
            held = self._slots.load(bucket.value, _BUCKET)
            matches = (held == code).bitmask()
            slot.value = bucket.value + intrinsic("cttz", matches).to(INT64)
            done.when(matches != 0)
            vacancies = (held == self._filler).bitmask()
            with b.when(vacancies != 0):
                slot.value = bucket.value + intrinsic("cttz", vacancies).to(INT64)
                done.when((self._slots + slot.value).compare_and_swap(self._filler, code) == self._filler)
            with b.otherwise():
                bucket.value, slot.value = self._following(bucket.value), -1
                tries.value += 1
                done.when(tries.value >= patience)
        return where(code == self._filler, self._end, slot.value)
