"""Sorting and searching, as `ir.interpreter` defines them. Each takes C-contiguous arrays and gives new ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.codegen.algorithms.keys import code_of, precedes
from plait.codegen.cuda.routines import Routine, size_of, tiled
from plait.codegen.cuda.survey import WORTH_A_SURVEY, survey
from plait.codegen.cuda.threads import BLOCK, Thread
from plait.codegen.values import Pointer, Value, smaller, where
from plait.ir.primitives import INT64, DType
from plait.runtime.gpu import DeviceArray, Gpu

_SEARCHES_AT_ONCE = 4


@Routine
def _encode(thread: Thread, count: Value, keys: Pointer, lowest: Value, codes: Pointer) -> None:
    with thread.across_grid(count) as i:
        codes[i] = (code_of(keys[i]).to(INT64) - lowest).to(codes.dtype)


def sorting_order(gpu: Gpu, keys: DeviceArray) -> DeviceArray:
    """CuPy sorts the keys' codes: of floats, it would tell the zeros apart and put some NaNs first.

    Its radix sort takes a pass for each byte, so many keys get codes no wider than their range.
    """
    count, lowest, width = size_of(keys), 0, np.dtype(f"u{keys.dtype.itemsize}")
    if not count:
        return gpu.empty(keys.shape, INT64)
    if count >= WORTH_A_SURVEY and keys.dtype.kind in "iu":
        lowest, span, _ = survey(gpu, keys)
        width = np.min_scalar_type(span)
    if keys.dtype.kind in "iu" and width.itemsize == keys.dtype.itemsize:
        return gpu.argsort(keys)
    _encode(gpu, count, keys, lowest, codes := gpu.empty(keys.shape, width))
    return gpu.argsort(codes)


@Routine
def _permute(thread: Thread, count: Value, source: Pointer, order: Pointer, length: Value, out: Pointer) -> None:
    with thread.across_grid(count) as i:
        out[i] = source[i - i % length + order[i]]


def sort(gpu: Gpu, keys: DeviceArray, *, wanted: tuple[bool, ...]) -> list[DeviceArray | None]:
    """Only the CPU's passes give a sort payloads."""
    order = sorting_order(gpu, keys)
    if not wanted[0]:
        return [None, order]
    _permute(gpu, size_of(keys), keys, order, keys.shape[-1], out := gpu.empty(keys.shape, keys.dtype))
    return [out, order]


def _bisection(*, right: bool) -> Routine:
    @tiled(BLOCK * _SEARCHES_AT_ONCE)
    def bisect(thread: Thread, count: Value, values: Pointer, table: Pointer, length: Value, out: Pointer) -> None:
        """Every search takes the same number of steps, so that several go side by side."""
        b, first = thread.b, thread.block * BLOCK * _SEARCHES_AT_ONCE + thread.number
        places = [smaller(first + k * BLOCK, count - 1) for k in range(_SEARCHES_AT_ONCE)]
        searches = [(values[i], b.variable(0, out.dtype)) for i in places]
        left = b.variable((length + 1).to(out.dtype))  # of the possible answers
        with b.forever() as found:
            found.when(left.value <= 1)
            half = left.value >> 1
            for value, low in searches:
                middle = (table + -1)[low.value + half]
                is_later = ~precedes(value, middle) if right else precedes(middle, value)
                low.value = where(is_later, low.value + half, low.value)
            left.value -= half
        for i, (_, low) in zip(places, searches, strict=True):
            out[i] = low.value

    return bisect


_BISECTIONS = {"left": _bisection(right=False), "right": _bisection(right=True)}


def search(
    gpu: Gpu, table: DeviceArray, values: DeviceArray, *, side: str, dtype: DType = INT64, **_: Any
) -> list[DeviceArray]:
    _BISECTIONS[side](gpu, size_of(values), values, table, size_of(table), out := gpu.empty(values.shape, dtype))
    return [out]
