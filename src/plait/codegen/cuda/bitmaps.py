"""Numbers integers of a small range in order, with no sort: a key's number is the count of the bits before its own.

A cell has a bit for each of 32 codes, and then the number of the bits that are set in all earlier cells.
"""

from __future__ import annotations

from plait.codegen.algorithms.keys import code_of
from plait.codegen.cuda.lookback import LookBack, take_ticket, tree_words
from plait.codegen.cuda.routines import Routine, filled, size_of, tiled
from plait.codegen.cuda.survey import Survey
from plait.codegen.cuda.teams import COUNTING, Team
from plait.codegen.cuda.threads import BLOCK, RELAXED, UINT32, WARP, Thread, count_bits
from plait.codegen.values import UINT64, Pointer, Value, intrinsic, smaller, where
from plait.ir.primitives import INT64
from plait.runtime.gpu import DeviceArray, Gpu

_CODES_FOR_A_KEY = 16  # at most


def suit(keys: DeviceArray, found: Survey) -> bool:
    return keys.dtype.kind in "iu" and found.span < min(_CODES_FOR_A_KEY * size_of(keys), 1 << 31)


def _place(key: Value, lowest: Value, span: Value) -> tuple[Value, Value]:
    """Its cell and its bit. Another stream may have changed the keys since their survey."""
    code = smaller((code_of(key).to(INT64) - lowest).to(UINT64), span.to(UINT64)).to(UINT32)
    return code >> 5, 1 << (code & 31)


@Routine
def _mark(thread: Thread, count: Value, keys: Pointer, lowest: Value, span: Value, cells: Pointer) -> None:
    with thread.across_grid(count) as i:
        cell, bit = _place(keys[i], lowest, span)
        bits = (cells + cell).view(UINT32)
        with thread.b.when(bits[0] & bit == 0):
            bits.atomic("or", bit, RELAXED)


@tiled(BLOCK)
def _count(thread: Thread, count: Value, cells: Pointer, tree: Pointer) -> None:
    tile = take_ticket(thread, tree)
    i = tile * BLOCK + thread.number
    halves = (cells + smaller(i, count - 1)).view(UINT32)
    [in_warp], of_warp = Team(thread, WARP).scan(COUNTING, (where(i < count, count_bits(halves[0]), 0),))
    [before] = LookBack(thread, tree, COUNTING, tile).before_warp(of_warp)
    with thread.b.when(i < count):
        halves[1] = (before + in_warp).to(UINT32)


@Routine
def _list(thread: Thread, count: Value, cells: Pointer, lowest: Value, keys: Pointer) -> None:
    b = thread.b
    with thread.across_grid(count) as i:
        bits, at = b.variable(cells[i].to(UINT32)), b.variable(cells[i] >> 32)
        with b.forever() as done:
            done.when(bits.value == 0)
            code = lowest + i * 32 + intrinsic("cttz", bits.value).to(INT64)
            keys[at.value] = code_of(code.to(keys.dtype)).to(keys.dtype)  # for integers it is its own inverse
            bits.value, at.value = bits.value & (bits.value - 1), at.value + 1


@Routine
def _number(
    thread: Thread, count: Value, keys: Pointer, lowest: Value, span: Value, cells: Pointer, numbers: Pointer
) -> None:
    with thread.across_grid(count) as i:
        cell, bit = _place(keys[i], lowest, span)
        both = cells[cell]
        numbers[i] = (both >> 32) + count_bits(both.to(UINT32) & (bit - 1))


def relabel(gpu: Gpu, keys: DeviceArray, found: Survey, numbers: DeviceArray | None) -> DeviceArray:
    """The distinct keys. It fills `numbers`."""
    count, length = size_of(keys), found.span // 32 + 2  # the last cell stays empty, and gets the total
    cells = filled(gpu, length, INT64, 0)
    _mark(gpu, count, keys, found.lowest, found.span, cells)
    _count(gpu, length, cells, filled(gpu, tree_words(-(-length // BLOCK)), INT64, 0))
    last = gpu.download(cells._replace(address=cells.address + (length - 1) * INT64.itemsize, shape=()))
    if numbers:
        _number(gpu, count, keys, found.lowest, found.span, cells, numbers)
    _list(gpu, length, cells, found.lowest, distinct := gpu.empty((int(last) >> 32,), keys.dtype))
    return distinct
