"""The steps of a plan that are algorithms rather than kernels. `ir.interpreter` defines what each means.

Each takes C-contiguous arrays and gives new ones. No result depends on the order in which threads run.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.codegen.algorithms.keys import GOLDEN, code_of
from plait.codegen.builder import Module
from plait.codegen.cuda import atomics
from plait.codegen.cuda.kernels import enough_blocks
from plait.codegen.cuda.teams import Running, Team
from plait.codegen.cuda.threads import BLOCK, ENTRY, RELAXED, UINT32, Thread, kernel_in
from plait.codegen.reductions import Reducer
from plait.codegen.values import UINT64, Pointer, Value, high_product, where
from plait.ir.primitives import BOOL, INT64, DType
from plait.runtime.gpu import DeviceArray, Gpu
from plait.runtime.ptx import DeviceFunction

_WORTH_A_SURVEY = 1 << 15  # keys
_FREE = -1  # in a hash table, where all other slots hold the place of a key


class _Routine:
    """A kernel `body(thread, count, *operands)` over `count` elements. It is compiled for each set of dtypes."""

    def __init__(self, body: Callable[..., None]) -> None:
        self.function = functools.cache(functools.partial(self._compile, body))

    @staticmethod
    def _compile(body: Callable[..., None], *dtypes: DType | None) -> DeviceFunction:
        module = Module()
        with kernel_in(module) as thread:
            body(thread, *(thread.word(k) if t is None else thread.memory(k, t) for k, t in enumerate(dtypes)))
        return DeviceFunction(str(module), ENTRY)

    def __call__(self, gpu: Gpu, count: int, *operands: DeviceArray | int) -> None:
        if count:
            function = self.function(None, *(None if isinstance(x, int) else x.dtype for x in operands))
            blocks = min(-(-count // BLOCK), enough_blocks(gpu.multiprocessors))
            words = [x if isinstance(x, int) else x.address for x in operands]
            operator.call(*function.bind(gpu, blocks, BLOCK, [count, *words]))


def _size(array: DeviceArray) -> int:
    return math.prod(array.shape)


@_Routine
def _fill(thread: Thread, count: Value, out: Pointer, value: Value) -> None:
    with thread.across_grid(count) as i:
        out[i] = value.to(out.dtype)


# Sorting


@_Routine
def _survey(thread: Thread, count: Value, keys: Pointer, found: Pointer) -> None:
    """`found` gets the highest code, and the highest complement of one."""
    highest = Reducer("maximum", UINT64)
    ends = [Running(thread.b, highest) for _ in range(2)]
    with thread.across_grid(count) as i:
        code = code_of(keys[i]).to(UINT64)
        for end, value in zip(ends, (code, ~code), strict=True):
            end.absorb((value,))
    for number, end in enumerate(ends):
        [value] = Team(thread, BLOCK).reduce(highest, end.state)
        with thread.b.when(thread.number == 0):
            atomics.combine(found + number, "maximum", value)


@_Routine
def _encode(thread: Thread, count: Value, keys: Pointer, lowest: Value, codes: Pointer) -> None:
    with thread.across_grid(count) as i:
        codes[i] = (code_of(keys[i]).to(INT64) - lowest).to(codes.dtype)


def _sorting_order(gpu: Gpu, keys: DeviceArray) -> DeviceArray:
    """CuPy sorts the keys' codes: of floats, it would tell the zeros apart and put some NaNs first.

    Its radix sort takes a pass for each byte, so many keys get codes no wider than their range.
    """
    count, lowest, width = _size(keys), 0, np.dtype(f"u{keys.dtype.itemsize}")
    if not count:
        return gpu.empty(keys.shape, INT64)
    if count >= _WORTH_A_SURVEY and keys.dtype.kind in "iu":
        _fill(gpu, 2, found := gpu.empty((2,), UINT64), 0)
        _survey(gpu, count, keys, found)
        highest, complement = gpu.download(found)
        lowest, width = int((~complement).astype(INT64)), np.min_scalar_type(int(highest - ~complement))
    if keys.dtype.kind in "iu" and width.itemsize == keys.dtype.itemsize:
        return gpu.argsort(keys)
    _encode(gpu, count, keys, lowest, codes := gpu.empty(keys.shape, width))
    return gpu.argsort(codes)


@_Routine
def _permute(thread: Thread, count: Value, source: Pointer, order: Pointer, length: Value, out: Pointer) -> None:
    with thread.across_grid(count) as i:
        out[i] = source[i - i % length + order[i]]


def sort(gpu: Gpu, keys: DeviceArray, *payloads: DeviceArray, wanted: tuple[bool, ...]) -> list[DeviceArray | None]:
    count, order = _size(keys), _sorting_order(gpu, keys)

    def permuted(source: DeviceArray) -> DeviceArray:
        _permute(gpu, count, source, order, keys.shape[-1], out := gpu.empty(source.shape, source.dtype))
        return out

    moved = (permuted(payload) if needed else None for payload, needed in zip(payloads, wanted[2:], strict=True))
    return [permuted(keys) if wanted[0] else None, order, *moved]


# Searching


@_Routine
def _bisect(
    thread: Thread, count: Value, values: Pointer, table: Pointer, length: Value, right: Value, out: Pointer
) -> None:
    b = thread.b
    with thread.across_grid(count) as i:
        code, low, left = code_of(values[i]), b.variable(0), b.variable(length)
        with b.forever() as found:
            found.when(left.value == 0)
            half = left.value >> 1
            middle = code_of(table[low.value + half])
            later = (middle < code) | ((middle == code) & (right != 0))
            low.value = where(later, low.value + half + 1, low.value)
            left.value = where(later, left.value - half - 1, half)
        out[i] = low.value


def search(gpu: Gpu, table: DeviceArray, values: DeviceArray, *, side: str, **_: Any) -> list[DeviceArray]:
    out = gpu.empty(values.shape, INT64)
    _bisect(gpu, _size(values), values, table, _size(table), int(side == "right"), out)
    return [out]


# Hashing. A slot holds a key's place rather than the key, so no value is set aside to mean "free".


def _new_table(gpu: Gpu, keys: int) -> DeviceArray:
    """At most half full."""
    table = gpu.empty((2 * keys + 1,), UINT32 if keys < 1 << 31 else UINT64)
    _fill(gpu, _size(table), table, _FREE)
    return table


def _probe(code: Value, table: Pointer, slots: Value, is_end: Callable[[Value], Value]) -> Value:
    """The first slot from the code's own at which `is_end` holds."""
    # The address seeds the hash: under a fixed one, some keys would always take quadratic time.
    b, mixed = code.builder, (code.to(UINT64) ^ table.address.to(UINT64)) * GOLDEN
    slot = b.variable(high_product((mixed ^ (mixed >> 32)) * GOLDEN, slots.to(UINT64)).to(INT64))
    with b.forever() as found:
        found.when(is_end(slot.value))
        slot.value = where(slot.value + 1 == slots, 0, slot.value + 1)
    return slot.value


def _insert(i: Value, keys: Pointer, table: Pointer, slots: Value) -> tuple[Value, Value]:
    """The slot of the key at `i`, and what was in it. It ends up with the first place of that key."""
    b, code, place = i.builder, code_of(keys[i]), i.to(table.dtype)
    held = b.variable(place)

    def is_own(slot: Value) -> Value:
        held.value = (table + slot).atomic_load(RELAXED)
        with b.when(held.value == _FREE):
            held.value = (table + slot).compare_and_swap(_FREE, place, RELAXED)
        return code_of(keys[where(held.value == _FREE, place, held.value)]) == code

    slot = _probe(code, table, slots, is_own)
    with b.when((held.value != _FREE) & (held.value > place)):
        atomics.combine(table + slot, "minimum", place)
    return slot, held.value


@_Routine
def _insert_all(thread: Thread, count: Value, keys: Pointer, table: Pointer, slots: Value) -> None:
    with thread.across_grid(count) as i:
        _insert(i, keys, table, slots)


@_Routine
def _look_up(
    thread: Thread, count: Value, values: Pointer, keys: Pointer, table: Pointer, slots: Value, out: Pointer
) -> None:
    b = thread.b
    with thread.across_grid(count) as i:
        value = values[i]

        def is_end(slot: Value) -> Value:
            end = b.variable((held := table[slot]) == _FREE)
            with b.when(held != _FREE):
                end.value = keys[held] == value  # never for a NaN
            return end.value

        out[i] = table[_probe(code_of(value), table, slots, is_end)] != _FREE


def member(gpu: Gpu, values: DeviceArray, keys: DeviceArray, **_: Any) -> list[DeviceArray]:
    table, out = _new_table(gpu, _size(keys)), gpu.empty(values.shape, BOOL)
    _insert_all(gpu, _size(keys), keys, table, _size(table))
    _look_up(gpu, _size(values), values, keys, table, _size(table), out)
    return [out]


@_Routine
def _list_distinct(
    thread: Thread, count: Value, keys: Pointer, table: Pointer, slots: Value, slot_of: Pointer, taken: Pointer
) -> None:
    """`taken` gets the number of slots in use, and then those slots, in no particular order."""
    with thread.across_grid(count) as i:
        slot, held = _insert(i, keys, table, slots)
        slot_of[i] = slot
        with thread.b.when(held == _FREE):
            taken[taken.atomic("add", 1, RELAXED) + 1] = slot


@_Routine
def _first_places(thread: Thread, count: Value, taken: Pointer, table: Pointer, out: Pointer) -> None:
    with thread.across_grid(count) as i:
        out[i] = table[taken[i + 1]]


@_Routine
def _distinct_keys(thread: Thread, count: Value, taken: Pointer, table: Pointer, keys: Pointer, out: Pointer) -> None:
    with thread.across_grid(count) as i:
        out[i] = keys[table[taken[i + 1]]]


@_Routine
def _rank(thread: Thread, count: Value, order: Pointer, taken: Pointer, table: Pointer, *arrays: Pointer) -> None:
    """From here on a slot holds its key's number."""
    keys, distinct, firsts = arrays
    with thread.across_grid(count) as number:
        slot = taken[order[number] + 1]
        first = table[slot].to(INT64)
        distinct[number], firsts[number], table[slot] = keys[first], first, number.to(table.dtype)


@_Routine
def _number(thread: Thread, count: Value, table: Pointer, numbers: Pointer, *counts: Pointer) -> None:
    with thread.across_grid(count) as i:
        numbers[i] = number = table[numbers[i]].to(INT64)
        for tally in counts:
            (tally + number).atomic("add", 1, RELAXED)


def relabel(gpu: Gpu, keys: DeviceArray, *, order: str, wanted: tuple[bool, ...], **_: Any) -> list[DeviceArray | None]:
    """Only the distinct keys are sorted."""
    count = _size(keys)
    table, numbers, taken = _new_table(gpu, count), gpu.empty((count,), INT64), gpu.empty((count + 1,), INT64)
    _fill(gpu, 1, taken, 0)
    _list_distinct(gpu, count, keys, table, _size(table), numbers, taken)
    found = int(gpu.download(taken._replace(shape=())))
    distinct, firsts = gpu.empty((found,), keys.dtype), gpu.empty((found,), INT64)
    if order == "first":
        _first_places(gpu, found, taken, table, unordered := gpu.empty((found,), table.dtype))
    else:
        _distinct_keys(gpu, found, taken, table, keys, unordered := gpu.empty((found,), keys.dtype))
    _rank(gpu, found, _sorting_order(gpu, unordered), taken, table, keys, distinct, firsts)
    counts = [gpu.empty((found,), INT64)] if wanted[3] else []
    for tally in counts:
        _fill(gpu, found, tally, 0)
    if wanted[1] or counts:
        _number(gpu, count, table, numbers, *counts)
    return [distinct, numbers, firsts, counts[0] if counts else None]
