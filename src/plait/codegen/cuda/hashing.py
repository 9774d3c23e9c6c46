"""`member` and `relabel`, as `ir.interpreter` defines them. No result depends on the order in which threads run.

A slot of a hash table holds a key's word, so that a probe reads one sector. The word that means "free" has the last
slot to itself, where any other word says that it is there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait.codegen.algorithms.keys import code_of
from plait.codegen.cuda import atomics, bitmaps
from plait.codegen.cuda.routines import Routine, filled, size_of, take, tiled
from plait.codegen.cuda.sorting import sorting_order
from plait.codegen.cuda.survey import WORTH_A_SURVEY, hashed, survey
from plait.codegen.cuda.teams import COUNTING, Team
from plait.codegen.cuda.threads import BLOCK, RELAXED, UINT32, Thread
from plait.codegen.values import UINT64, Pointer, Value, high_product, where
from plait.ir.primitives import BOOL, INT64
from plait.runtime.gpu import DeviceArray, Gpu

_FREE, _ONES = -1, 0xFF
_SLOTS_FOR_A_KEY = 2.5
_LISTED_AT_ONCE = 8


def _word_of(key: Value) -> Value:
    return (code_of(key) if key.dtype.kind == "f" else key).to(INT64)


def _new_table(gpu: Gpu, keys: int) -> tuple[DeviceArray, int]:
    slots = int(keys * _SLOTS_FOR_A_KEY) + 1
    return filled(gpu, slots + 1, INT64, _ONES), slots


def _probe(word: Value, table: Pointer, slots: Value, read: Callable[[Pointer, Value], Value]) -> tuple[Value, Value]:
    """The word's slot or else a free one, with what `read` found in it. In a full table it may be any other."""
    b, is_apart = word.builder, word == _FREE
    home = where(is_apart, slots, high_product(hashed(word, table), slots.to(UINT64)).to(INT64))
    slot, held, stored = b.variable(home), b.variable(0), where(is_apart, 0, word)
    with b.forever() as found:
        held.value = read(table + slot.value, stored)
        found.when((held.value == stored) | (held.value == _FREE))
        slot.value = where(slot.value + 1 == slots, 0, slot.value + 1)
        found.when(slot.value == home)
    return slot.value, held.value


def _claim(slot: Pointer, word: Value) -> Value:
    """A slot changes only once, so a stale read of it does no harm."""
    held = slot.builder.variable(slot[0])
    with slot.builder.when(held.value == _FREE):
        held.value = slot.compare_and_swap(_FREE, word, RELAXED)
    return held.value


@Routine
def _insert(thread: Thread, count: Value, keys: Pointer, table: Pointer, slots: Value, *slots_of: Pointer) -> None:
    with thread.across_grid(count) as i:
        slot, _ = _probe(_word_of(keys[i]), table, slots, _claim)
        for slot_of in slots_of:
            slot_of[i] = slot.to(slot_of.dtype)


@Routine
def _look_up(thread: Thread, count: Value, values: Pointer, table: Pointer, slots: Value, out: Pointer) -> None:
    with thread.across_grid(count) as i:
        _, held = _probe(_word_of(value := values[i]), table, slots, lambda slot, _: slot[0])
        out[i] = (held != _FREE) & (value == value)


def member(gpu: Gpu, values: DeviceArray, keys: DeviceArray, **_: Any) -> list[DeviceArray]:
    (table, slots), out = _new_table(gpu, size_of(keys)), gpu.empty(values.shape, BOOL)
    _insert(gpu, size_of(keys), keys, table, slots)
    _look_up(gpu, size_of(values), values, table, slots, out)
    return [out]


@tiled(BLOCK * _LISTED_AT_ONCE)
def _list_taken(thread: Thread, count: Value, table: Pointer, total: Pointer, taken: Pointer, *keys: Pointer) -> None:
    """The slots in use, in no particular order; and their keys, if those are integers."""
    b, first = thread.b, thread.block * BLOCK * _LISTED_AT_ONCE + thread.number
    slots = [first + k * BLOCK for k in range(_LISTED_AT_ONCE)]
    words = [where(slot < count, table[where(slot < count, slot, 0)], _FREE) for slot in slots]
    own = sum(((word != _FREE).to(INT64) for word in words), b.constant(0))
    [before], [in_tile] = Team(thread, BLOCK).scan(COUNTING, (own,))
    start = thread.shared("start", INT64, 1)
    with b.when(thread.number == 0):
        start[0] = total.atomic("add", in_tile, RELAXED)
    thread.wait_for_block()
    at = start[0] + before
    for slot, word in zip(slots, words, strict=True):
        with b.when(word != _FREE):
            taken[at] = slot.to(taken.dtype)
            for out in keys:
                out[at] = where(slot == count - 1, _FREE, word).to(out.dtype)
        at += (word != _FREE).to(INT64)


@Routine
def _note_firsts(thread: Thread, count: Value, labels: Pointer, firsts: Pointer) -> None:
    with thread.across_grid(count) as i:
        atomics.combine(firsts + labels[i], "minimum", i.to(UINT64))


def _first_places(gpu: Gpu, labels: DeviceArray, count: int) -> DeviceArray:
    _note_firsts(gpu, size_of(labels), labels, firsts := filled(gpu, count, UINT64, _ONES))
    return firsts._replace(dtype=INT64)


@Routine
def _rank(thread: Thread, count: Value, order: Pointer, taken: Pointer, number_in: Pointer) -> None:
    with thread.across_grid(count) as number:
        number_in[taken[order[number]]] = number.to(number_in.dtype)


@Routine
def _number(thread: Thread, count: Value, slot_of: Pointer, number_in: Pointer, numbers: Pointer) -> None:
    with thread.across_grid(count) as i:
        numbers[i] = number_in[slot_of[i]].to(INT64)


@Routine
def _tally(thread: Thread, count: Value, numbers: Pointer, counts: Pointer) -> None:
    with thread.across_grid(count) as i:
        (counts + numbers[i]).atomic("add", 1, RELAXED)


def _through_table(gpu: Gpu, keys: DeviceArray, expected: int, order: str, numbers: DeviceArray | None) -> DeviceArray:
    """The distinct keys, of which it sorts no more than one each. It fills `numbers`."""
    count, (table, slots) = size_of(keys), _new_table(gpu, expected)
    narrow = UINT32 if slots < 1 << 31 else INT64
    slot_of, total = gpu.empty((count,), narrow), filled(gpu, 1, INT64, 0)
    taken, listed = (gpu.empty((min(count, slots + 1),), dtype) for dtype in (narrow, keys.dtype))
    by_place = order == "first" or keys.dtype.kind == "f"  # equal floats may differ, and the first stands for all
    _insert(gpu, count, keys, table, slots, slot_of)
    _list_taken(gpu, slots + 1, table, total, taken, *[listed] * (not by_place))
    if (found := gpu.download(total).item()) >= slots:  # the estimate was far out
        return _through_table(gpu, keys, count, order, numbers)
    taken, listed = taken._replace(shape=(found,)), listed._replace(shape=(found,))
    if by_place:
        listed = take(gpu, keys, places := take(gpu, _first_places(gpu, slot_of, slots + 1), taken))
    ranking = sorting_order(gpu, places if order == "first" else listed)
    if numbers:
        _rank(gpu, found, ranking, taken, number_in := table._replace(dtype=narrow))
        _number(gpu, count, slot_of, number_in, numbers)
    return take(gpu, listed, ranking)


def relabel(gpu: Gpu, keys: DeviceArray, *, order: str, wanted: tuple[bool, ...], **_: Any) -> list[DeviceArray | None]:
    count = size_of(keys)
    numbers = gpu.empty((count,), INT64) if any(wanted[1:]) else None
    found = survey(gpu, keys) if count >= WORTH_A_SURVEY else None
    if found and order != "first" and bitmaps.suit(keys, found):
        distinct = bitmaps.relabel(gpu, keys, found, numbers)
    else:
        distinct = _through_table(gpu, keys, min(count, found.distinct) if found else count, order, numbers)
    firsts = _first_places(gpu, numbers, size_of(distinct)) if numbers and wanted[2] else None
    counts = filled(gpu, size_of(distinct), INT64, 0) if wanted[3] else None
    if numbers and counts:
        _tally(gpu, count, numbers, counts)
    return [distinct, numbers, firsts, counts]
