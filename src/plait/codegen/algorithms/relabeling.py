"""Numbers the distinct keys.

Where each key can be given a slot in a table of modest size, directly or by hashing, the slots are tallied and only
the distinct keys are ever sorted. Otherwise all keys are sorted, and their runs numbered.
"""

from __future__ import annotations

from plait.codegen.algorithms.hashing import occupied
from plait.codegen.algorithms.keys import code_of, keys_of
from plait.codegen.algorithms.loops import Array, chunks_for, index_dtype, vectors
from plait.codegen.algorithms.moves import AHEAD, marked, marks_before, number, prefetching, take
from plait.codegen.algorithms.slots import Slots, direct_slots, hashed_slots
from plait.codegen.algorithms.sorting import in_order, sorted_values
from plait.codegen.builder import Builder
from plait.codegen.cpu.routines import Buffer, Chunk, routine
from plait.codegen.cpu.support import pooled_empty
from plait.codegen.values import Value, larger, smaller, where
from plait.ir.primitives import BOOL, INT64, DType

type Parts = tuple[Array | None, Array | None, Array | None, Array | None]
type Wanted = tuple[bool, bool, bool, bool]
SLOTS_FROM = 2**11  # Keys. For fewer, sorting takes fewer steps.


def relabel(keys: Array, *, order: str, wanted: Wanted) -> Parts:
    """The distinct keys, each key's number among them, and where each first appears and how often, as `wanted`.

    The distinct keys are in "sorted" order or that of their "first" appearance. NaNs are one key.
    """
    by_appearance = order == "first"
    needs_positions = by_appearance or wanted[1] or wanted[2]
    # Without positions a sort is twice as quick, and only a table that stays in the cache beats it.
    room = len(keys) if needs_positions else len(keys) // 16
    # The code of a float lacks the sign of a zero, which only the first appearance tells.
    needs_tally = by_appearance or wanted[2] or wanted[3] or keys.dtype.kind == "f"
    if len(keys) >= SLOTS_FROM and (slots := direct_slots(keys, 4 * room) or hashed_slots(keys, room // 4)):
        if slots.table is not None and not needs_tally:
            return _from_table(slots.table, slots.of_keys, keys.dtype, wanted)
        return _from_slots(keys, slots, by_appearance, wanted)
    values, positions = in_order(keys, [keys, None]) if needs_positions else [sorted_values(keys)] * 2
    return _from_runs(values, positions, by_appearance, wanted)


def _from_table(table: Array, slots: Array, dtype: DType, wanted: Wanted) -> Parts:
    used, _ = marked(occupied(table))
    distinct = keys_of(take(table, used), dtype)
    distinct, used = in_order(distinct, [distinct, used])
    # The codes have been read, and a number is no wider than a code.
    numbering = table.view(index_dtype(len(used))) if table.itemsize == 8 else table
    numbers = take(number(numbering, used), slots, INT64) if wanted[1] else None
    return distinct if wanted[0] else None, numbers, None, None


def _from_slots(keys: Array, slots: Slots, by_appearance: bool, wanted: Wanted) -> Parts:
    want_distinct, want_numbers, want_first, want_counts = wanted
    # Each thread tallies into a row of its own, as long as the rows take little more memory than the keys.
    shape = min(chunks_for(len(keys), 1), 1 + 2 * len(keys) // slots.total), slots.total + 15 & -16
    firsts = pooled_empty(shape, index_dtype(len(keys)))
    counts = pooled_empty(shape, firsts.dtype) if want_counts else None
    marks = pooled_empty(shape[1], BOOL)
    _tally(shape[0], slots.of_keys, firsts, counts)
    _merge_rows(chunks_for(firsts.size), firsts, counts, marks)

    used, _ = marked(marks)
    first = take(firsts, used, INT64)
    if by_appearance:
        first, used = in_order(first, [first, used])
    distinct = take(keys, first)
    if not by_appearance and slots.table is not None:
        distinct, used, *moved = in_order(distinct, [distinct, used, *[first] * want_first])
        first = moved[0] if moved else first
    return (
        distinct if want_distinct else None,
        take(number(firsts, used), slots.of_keys, INT64) if want_numbers else None,
        first if want_first else None,
        None if counts is None else take(counts, used, INT64),
    )


@routine
def _tally(b: Builder, chunk: Chunk, slots: Buffer, first_rows: Buffer, count_rows: Buffer | None) -> None:
    """An unused slot's first position is all ones. Going backwards leaves the first in place without a test."""
    firsts, counts = chunk.row(first_rows), None if count_rows is None else chunk.row(count_rows)
    firsts.fill_bytes(0xFF)
    if counts is not None:
        counts.fill_bytes(0)
    start, stop = chunk.span(slots.size)
    with b.loop(stop - 1, start - 1, -1) as i:
        slot, upcoming = slots[i], slots[larger(i - AHEAD, start)]
        firsts.prefetch(upcoming, write=True)
        firsts[slot] = i.to(firsts.dtype)
        if counts is not None:
            counts.prefetch(upcoming, write=True)
            counts[slot] += 1


@routine
def _merge_rows(b: Builder, chunk: Chunk, firsts: Buffer, counts: Buffer | None, marks: Buffer) -> None:
    """Leaves the totals in the top row, and marks the slots in use."""
    with b.loop(*chunk.span(marks.size), 16) as i:
        with b.loop(i + marks.size, firsts.size, marks.size) as below:
            firsts.store(i, smaller(firsts.load(i, 16), firsts.load(below, 16)))
            if counts is not None:
                counts.store(i, counts.load(i, 16) + counts.load(below, 16))
        marks.store(i, firsts.load(i, 16) != -1)


def _from_runs(values: Array, order: Array, by_appearance: bool, wanted: Wanted) -> Parts:
    """From the sorted keys and, unless only the sorted distinct keys and their counts are wanted, their order."""
    want_distinct, want_numbers, want_first, want_counts = wanted
    marks = pooled_empty(len(values), BOOL)
    _mark_runs(chunks_for(len(values)), values, marks)
    starts, runs_by_chunk = marked(marks)
    distinct = take(values, starts) if want_distinct else None
    first = take(order, starts) if want_first or by_appearance else None
    numbers = counts = renumbering = None
    if want_counts:
        counts = pooled_empty(len(starts), INT64)
        _measure_runs(chunks_for(len(starts)), starts, len(values), counts)
    if by_appearance and first is not None:
        (runs,) = in_order(first, [None])
        renumbering = number(pooled_empty(len(runs), index_dtype(len(runs))), runs)
        parts = distinct, first if want_first else None, counts
        distinct, first, counts = (None if part is None else take(part, runs) for part in parts)
    if want_numbers:
        numbers = pooled_empty(len(values), INT64)
        _number_runs(len(runs_by_chunk), marks, runs_by_chunk, renumbering, order, numbers)
    return distinct, numbers, first, counts


@routine
def _mark_runs(b: Builder, chunk: Chunk, values: Buffer, marks: Buffer) -> None:
    marks.store(0, True, (chunk.number == 0) & (marks.size > 0))
    start, stop = chunk.span(values.size)
    for i, lanes in vectors(b, smaller(larger(start, 1), stop), stop):
        marks.store(i, code_of(values.load(i, lanes)) != code_of(values.load(i - 1, lanes)))


@routine
def _number_runs(
    b: Builder, chunk: Chunk, marks: Buffer, runs: Buffer, renumbering: Buffer | None, order: Buffer, numbers: Buffer
) -> None:
    run = b.variable(marks_before(b, chunk, runs) - 1)
    with prefetching(chunk, numbers, order, write=True) as i:
        run.value += marks[i].to(INT64)
        numbers[order[i]] = run.value if renumbering is None else renumbering[run.value].to(INT64)


@routine
def _measure_runs(b: Builder, chunk: Chunk, starts: Buffer, end: Value, counts: Buffer) -> None:
    with b.loop(*chunk.span(starts.size)) as i:
        counts[i] = where(i + 1 < starts.size, starts[smaller(i + 1, starts.size - 1)], end) - starts[i]
