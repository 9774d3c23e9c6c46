"""Arrays that are shifted, extended or repeated.

On an outer axis, a shift is an index map, which fuses and costs nothing in the inner loop. On the innermost axis
the pieces are joined instead, and `compiler.joins` decides where an index map is worth breaking up vector loads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.sizes import Size
from plait.numpy.blocks import along, fortran_or_c, joined, remapped, replaced, spread, stretch
from plait.numpy.operands import (
    as_array,
    as_axis,
    as_length,
    as_sequence,
    as_shape,
    as_size,
    assigned,
    graph,
    require_wide,
)
from plait.numpy.order_statistics import median
from plait.numpy.ranges import linspace
from plait.numpy.shapes import ravel
from plait.tracing.array import LazyArray
from plait.tracing.context import Declined, require
from plait.tracing.extents import at_least, smaller, value_of
from plait.tracing.journal import leaves
from plait.tracing.layout import Order, c_order
from plait.tracing.table import implements


def _is_negative(at: Size) -> Size:
    """1 or 0."""
    return sizes.maximum(-at, 0) - sizes.maximum(-at - 1, 0)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> LazyArray:
    x = as_array(a)
    if axis is None:
        require(x.ndim, "the array has no axes")
        return roll(ravel(x), shift, 0).reshaped(x.shape)
    shifts, axes = as_sequence(shift), as_sequence(axis)
    shifts, axes = shifts * len(axes) if len(shifts) == 1 else shifts, axes * len(shifts) if len(axes) == 1 else axes
    totals: list[Size] = [0] * x.ndim
    for amount, rolled in zip(shifts, axes, strict=True):
        totals[as_axis(rolled, x.ndim)] += as_size(amount)
    order = x.order
    result = x.copy(order)
    for rolled in order:
        if totals[rolled] != 0 and x.shape[rolled] not in (0, 1):
            result = _rolled(result, rolled, totals[rolled], order)
    return result


def _rolled(x: LazyArray, axis: int, shift: Size, order: Order) -> LazyArray:
    length, forward = x.shape[axis], at_least(shift, 0)
    distance = shift if forward else -shift
    if value_of(length) is None:
        distance = sizes.minimum(sizes.remainder(distance, length), length)
    elif not at_least(length, distance):
        distance = sizes.remainder(distance, length)
    moved = distance if forward else length - distance  # from the end to the start
    if axis == order[-1]:
        # As arrays, the two pieces would each be specialized to a length of 0 or 1.
        node, pieces = x.node_in(order), []
        for start, count in ((length - moved, moved), (0, length - moved)):
            shape = (*node.shape[:-1], count)
            pieces.append(ops.view(graph(), node, shape, ops.box((0,) * (x.ndim - 1) + (start,), shape)))
        return LazyArray.new(ops.concatenate(graph(), pieces, x.ndim - 1), order)
    return remapped(x, axis, length, lambda at: at - moved + length * _is_negative(at - moved))


# Which of `n` elements lies `d` places before the first, from 0 on. Past the last one, it is the mirror image.
_BEFORE: dict[str, Callable[[Size, Size], Size]] = {
    "edge": lambda d, n: 0,
    "reflect": lambda d, n: d + 1,
    "symmetric": lambda d, n: d,
    "wrap": lambda d, n: n - 1 - d,
}
# The same for any position `i` that is at most one period outside.
_ANYWHERE: dict[str, Callable[[Size, Size], Size]] = {
    "edge": lambda i, n: sizes.maximum(i, 0) - sizes.maximum(i - n + 1, 0),
    "reflect": lambda i, n: i + 2 * sizes.maximum(-i, 0) - 2 * sizes.maximum(i - n + 1, 0),
    "symmetric": lambda i, n: i + sizes.maximum(-2 * i - 1, 0) - sizes.maximum(2 * (i - n) + 1, 0),
    "wrap": lambda i, n: i + n * (_is_negative(i) - _is_negative(n - 1 - i)),
}
_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": median}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **keywords: Any) -> LazyArray:
    x = as_array(array)
    require(x.ndim, "the array has no axes")
    require(as_array(pad_width).dtype.kind == "i", "the widths are not signed integers")
    order = fortran_or_c(x)
    widths = [(as_length(before), as_length(after)) for before, after in _pairs(pad_width, x.ndim)]
    result = x.copy(order)
    if mode in _BEFORE:
        require(
            keywords in ({}, {"reflect_type": "even"} if mode in ("reflect", "symmetric") else {}),
            "the reflection is odd, or a keyword does not fit",
        )
        for axis in order:
            result = _continued(result, axis, widths[axis], mode, order)
        return result
    keyword, default, border = _border_maker(mode)
    require(keywords.keys() <= {keyword}, "a keyword does not fit the mode")
    for axis, settings in enumerate(_pairs(keywords.get(keyword, default), x.ndim)):
        before, after = (border(result, axis, widths[axis][end], settings[end], end) for end in (0, 1))
        result = joined([before, result, after], axis, order, x.dtype)
    return result


def _pairs(value: Any, rank: int) -> list[tuple[Any, Any]]:
    """A setting for both ends of each axis."""
    require(not any(isinstance(x, LazyArray) and x.ndim for x in leaves(value)), "a setting is an array")
    rows = as_sequence(value)
    if not any(isinstance(row, tuple | list) for row in rows):
        rows = (rows,)
    require(len({len(row) for row in rows}) == 1 and len(rows[0]) in (1, 2), "the settings are not pairs")
    require(len(rows) in (1, rank), "the settings do not match the axes")
    return [(row[0], row[-1]) for row in rows] * (rank // len(rows))


def _continued(x: LazyArray, axis: int, widths: tuple[Size, Size], mode: str, order: Order) -> LazyArray:
    """`x` with copies of its own elements at both ends of `axis`."""
    (before, after), length = widths, x.shape[axis]
    if widths == (0, 0):
        return x
    graph().assume(length - 1)
    mode = "edge" if length == 1 else mode
    if mode != "edge" and not all(at_least(length - (mode == "reflect"), width) for width in widths):
        period = {"wrap": length, "reflect": 2 * length - 2, "symmetric": 2 * length}[mode]
        start = period - sizes.remainder(before, period)
        return remapped(
            x, axis, before + length + after, lambda at: _ANYWHERE[mode](sizes.remainder(at + start, period), length)
        )
    if axis != order[-1]:
        return remapped(x, axis, before + length + after, lambda at: _ANYWHERE[mode](at - before, length))
    head = remapped(x, axis, before, lambda at: _BEFORE[mode](before - 1 - at, length))
    tail = remapped(x, axis, after, lambda at: length - 1 - _BEFORE[mode](at, length))
    return joined([head, x, tail], axis, order)


def _border_maker(mode: Any) -> tuple[str, Any, Callable[..., LazyArray]]:
    """A mode's keyword, the default of that, and what makes the border at end 0 or 1 of an axis."""
    if mode == "constant":
        return "constant_values", 0, _constant
    if mode == "linear_ramp":
        return "end_values", 0, _ramp
    if mode in _STATISTICS:
        return "stat_length", None, functools.partial(_statistic, _STATISTICS[mode])
    raise Declined(f"the mode {mode!r} does not compile")


def _constant(x: LazyArray, axis: int, width: Size, value: Any, end: int) -> LazyArray:
    require(as_array(value).dtype.kind != "f" or x.dtype.kind in "fc", "it pads integers with a float")
    return spread(assigned(value, x.dtype), replaced(x.shape, axis, width), x.order, x.dtype)


def _ramp(x: LazyArray, axis: int, width: Size, value: Any, end: int) -> LazyArray:
    require(x.dtype.kind != "c", "a ramp does not compile for complex numbers")
    require(x.dtype != np.float32, "the type of the end value decides the rounding")
    ramp = linspace(value, along(x, axis, -end), width, endpoint=False, dtype=x.dtype, axis=axis)
    return along(ramp, axis, slice(None, None, -1 if end else 1))


def _statistic(function: Any, x: LazyArray, axis: int, width: Size, count: Any, end: int) -> LazyArray:
    length = x.shape[axis]
    used = length if count is None else smaller(as_length(count), length)
    value = function(stretch(x, axis, length - used if end else 0, used), axis, keepdims=True)
    rounded = np.rint(value) if x.dtype.kind in "iu" and value.dtype.kind == "f" else value
    return spread(rounded, replaced(x.shape, axis, width), x.order, x.dtype)


@implements(np.tile)
def tile(A: Any, reps: Any) -> LazyArray:
    require_wide(reps)
    x, counts = as_array(A), as_shape(reps)
    rank = max(x.ndim, len(counts))
    shape, counts = (1,) * (rank - x.ndim) + x.shape, (1,) * (rank - len(counts)) + counts
    if not any(at_least(count, 2) or not at_least(count, 1) for count in counts):
        return x.copy(x.order).reshaped(shape)
    # Each axis is split in two, so that the copies are written without a division.
    split = tuple(size for pair in zip(counts, shape, strict=True) for size in pair)
    single = x.reshaped(tuple(size for length in shape for size in (1, length)))
    copies = spread(single, split, c_order(len(split)))
    return copies.reshaped(tuple(count * length for count, length in zip(counts, shape, strict=True)))
