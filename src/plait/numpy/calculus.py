"""Derivatives, integrals and interpolation of sampled functions, with NumPy's order of operations."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from plait.ir import ops
from plait.ir.primitives import FLOAT64
from plait.numpy.blocks import along, calculate, joined, looked_up, on_axis, stretch, unwrapped
from plait.numpy.conversion import asarray
from plait.numpy.operands import as_array, as_axes, as_axis, as_int, as_operand, as_sequence, check, graph, result_dtype
from plait.numpy.releases import SINCE_2_6
from plait.numpy.selection import where
from plait.numpy.shapes import flatten
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.layout import c_order
from plait.tracing.table import implements


def _differences(x: LazyArray, axis: int) -> Any:
    return along(x, axis, slice(1, None)) - along(x, axis, slice(-1))


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> LazyArray:
    middle = _differences(flatten(as_array(ary)), 0)
    parts = [flatten(as_array(part)) for part in (to_begin, middle, to_end) if part is not None]
    require(all(np.can_cast(part.dtype, middle.dtype, "same_kind") for part in parts), "the cast is not allowed")
    return joined(parts, 0, (0,), middle.dtype)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = math.tau) -> LazyArray:
    x, cycle = as_array(p), as_operand(period)
    half = calculate(operator.truediv, cycle, 2)
    least = half if discont is None else as_operand(discont)
    require(x.dtype.kind == "f" and result_dtype(x, cycle, least) == x.dtype, "it changes the dtype")
    require(not (as_array(cycle).ndim or as_array(least).ndim), "a setting is an array")
    at = as_axis(axis, x.ndim)
    steps = _differences(x, at)
    reduced = (steps + half) % cycle - half
    reduced = where((-reduced == half) & (steps > 0), half, reduced)
    corrections: Any = where(abs(steps) < least, 0, reduced - steps)
    order = (*(other for other in x.order if other != at), at) if SINCE_2_6 else x.order
    return joined([along(x, at, slice(1)), along(x, at, slice(1, None)) + np.cumsum(corrections, at)], at, order)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    y, accuracy = as_array(f), as_int(edge_order)
    require(y.ndim and y.dtype.kind != "b" and accuracy in (1, 2), "the array or the edge order does not fit")
    y = asarray(y, FLOAT64) if y.dtype.kind in "iu" else y
    axes, spacings = as_axes(None if axis is None else as_sequence(axis), y.ndim), [*map(as_operand, varargs or [1.0])]
    if len(spacings) == 1 and not as_array(spacings[0]).ndim:
        spacings *= len(axes)
    results = [_derivative(y, at, spacing, accuracy) for at, spacing in zip(axes, spacings, strict=True)]
    return results[0] if len(results) == 1 else tuple(results)


def _derivative(y: LazyArray, axis: int, spacing: Any, accuracy: int) -> LazyArray:
    graph().assume(y.shape[axis] - accuracy - 1)
    if not as_array(spacing).ndim:
        return joined(_evenly_spaced(y, axis, spacing, accuracy), axis, y.order, y.dtype)
    require(spacing.ndim == 1 and spacing.dtype.kind in "iuf", "the coordinates are not a vector of numbers")
    graph().equate(spacing.size, y.shape[axis])
    steps = _steps(spacing)
    even = _evenly_spaced(y, axis, steps[0], accuracy)
    uneven = _unevenly_spaced(y, axis, on_axis(steps, axis, y.ndim), accuracy)
    is_even = np.all(steps == steps[0])
    return joined([where(is_even, *pair) for pair in zip(even, uneven, strict=True)], axis, y.order, y.dtype)


def _steps(coordinates: Any) -> Any:
    if coordinates.dtype.kind == "f":
        return _differences(coordinates, 0)
    if not SINCE_2_6:
        return _differences(asarray(coordinates, FLOAT64), 0)
    wrapped = _differences(asarray(coordinates, np.uint64), 0)
    return where(coordinates[1:] < coordinates[:-1], -asarray(-wrapped, FLOAT64), asarray(wrapped, FLOAT64))


def _ends(y: LazyArray, axis: int, count: int) -> tuple[list[Any], list[Any]]:
    """The first and the last `count` elements along `axis`."""
    first, last = ([stretch(y, axis, start + at, 1) for at in range(count)] for start in (0, y.shape[axis] - count))
    return first, last


def _weighted(weights: Any, values: list[Any]) -> Any:
    return values[0] * weights[0] + values[1] * weights[1] + values[2] * weights[2]


def _evenly_spaced(y: LazyArray, axis: int, step: Any, accuracy: int) -> list[Any]:
    inner = y.shape[axis] - 2
    middle = (stretch(y, axis, 2, inner) - stretch(y, axis, 0, inner)) / calculate(operator.mul, 2.0, step)
    first, last = _ends(y, axis, accuracy + 1)
    if accuracy == 1:
        return [(first[1] - first[0]) / step, middle, (last[1] - last[0]) / step]
    forward, backward = (
        [calculate(operator.truediv, w, step) for w in row] for row in ((-1.5, 2, -0.5), (0.5, -2, 1.5))
    )
    return [_weighted(forward, first), middle, _weighted(backward, last)]


def _unevenly_spaced(y: LazyArray, axis: int, steps: LazyArray, accuracy: int) -> list[Any]:
    inner = y.shape[axis] - 2
    g, h = (stretch(steps, axis, start, inner) for start in (0, 1))
    weights = -h / (g * (g + h)), (h - g) / (g * h), g / (h * (g + h))
    middle = _weighted(weights, [stretch(y, axis, start, inner) for start in range(3)])
    (first, last), (first_steps, last_steps) = _ends(y, axis, accuracy + 1), _ends(steps, axis, accuracy)
    if accuracy == 1:
        return [(first[1] - first[0]) / first_steps[0], middle, (last[1] - last[0]) / last_steps[0]]
    g, h = first_steps
    forward = -(2.0 * g + h) / (g * (g + h)), (g + h) / (g * h), -g / (h * (g + h))
    g, h = last_steps
    backward = h / (g * (g + h)), -(h + g) / (g * h), (2.0 * h + g) / (h * (g + h))
    return [_weighted(forward, first), middle, _weighted(backward, last)]


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    values = as_array(y)
    summed = as_axis(axis, values.ndim)
    if x is not None:
        places = as_array(x)
        require(places.ndim in (1, values.ndim), "the coordinates do not match the values")
        dx = _differences(on_axis(places, summed, values.ndim) if places.ndim == 1 else places, summed)
    sums = along(values, summed, slice(1, None)) + along(values, summed, slice(-1))
    return np.sum(sums * dx / 2.0, axis)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> LazyArray:
    given = [as_array(value) for value in (x, xp, fp)]
    require(all(value.dtype.kind != "c" for value in given), "the numbers are complex")
    at, knots, values = (value.copy(c_order(value.ndim), FLOAT64) for value in given)
    require(knots.ndim == values.ndim == 1, "the samples are not vectors")
    count = ops.common_size(graph(), knots.size, values.size)
    graph().assume(count - 2)
    if period is not None:
        at, knots, values = _periodic(at, knots, values, abs(asarray(period, FLOAT64)))
        left = right = None
    check(knots[1:] >= knots[:-1])  # NumPy's answer for other knots depends on how it searches
    after = LazyArray.new(graph().add("search", knots.node, at.node, side="right"))
    x0, x1, y0, y1 = (looked_up(table, place) for table in (knots, values) for place in (after - 1, after))
    slope = (y1 - y0) / (x1 - x0)
    forward, backward = slope * (at - x0) + y0, slope * (at - x1) + y1
    result = where(np.isnan(forward), where(np.isnan(backward) & (y0 == y1), y0, backward), forward)
    result = where(at == knots[-1], values[-1], where(at == x0, y0, result))
    for outside, chosen, default in ((at < knots[0], left, values[0]), (at > knots[-1], right, values[-1])):
        require(chosen is None or not as_array(chosen).ndim, "a bound is not a number")
        result = where(outside, default if chosen is None else chosen, result)
    return unwrapped(where(np.isnan(at), at, result))


def _periodic(at: Any, knots: Any, values: Any, period: Any) -> tuple[Any, Any, Any]:
    require(not period.ndim, "the period is not a number")
    check(period > 0)
    order = np.argsort(knots % period)
    knots, values = (knots % period)[order], values[order]
    around = joined([knots[-1:] - period, knots, knots[:1] + period], 0, (0,))
    return at % period, around, joined([values[-1:], values, values[:1]], 0, (0,))
