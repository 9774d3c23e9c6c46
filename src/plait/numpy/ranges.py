"""Evenly spaced numbers, and grids of coordinates."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from plait.ir.primitives import FLOAT64
from plait.numpy.blocks import joined, on_axis, spread, unwrapped
from plait.numpy.conversion import asarray
from plait.numpy.creation import arange
from plait.numpy.operands import (
    as_array,
    as_dtype,
    as_flag,
    as_int,
    as_length,
    as_node,
    as_operand,
    as_shape,
    as_size,
    check,
    is_integer,
    result_dtype,
)
from plait.numpy.releases import SINCE_2_6
from plait.numpy.selection import where
from plait.numpy.ufuncs import apply
from plait.numpy.windows import broadcast_arrays
from plait.tracing.array import LazyArray
from plait.tracing.context import kind_of, require
from plait.tracing.extents import at_least, larger
from plait.tracing.layout import c_order
from plait.tracing.scalar import compute
from plait.tracing.table import implements


def as_number(value: Any) -> Any:
    """A number that Python can calculate with. One that is still pending costs a launch."""
    require(not isinstance(value, LazyArray) or not value.ndim, "a number is needed")
    return value.element() if isinstance(value, LazyArray) else value


def steps_between(start: Any, stop: Any, step: Any) -> Any:
    return compute(math.ceil, compute(operator.truediv, compute(operator.sub, stop, start), step))


@implements(np.arange)
def any_range(*bounds: Any, dtype: Any = None, **named: Any) -> LazyArray:
    require(bounds or "stop" in named, "there is no stop")
    start, stop, step = _bounds(*bounds, **named)
    if all(map(is_integer, (start, stop, step))):
        return arange(*((start, stop, step) if named else bounds), dtype=dtype)
    start, stop, step = map(as_number, (start, stop, step))
    target = FLOAT64 if dtype is None else as_dtype(dtype)
    require(
        target.kind == "f" and any(issubclass(kind_of(x), float | np.floating) for x in (start, stop, step)),
        "the range is not of floats",
    )
    require(compute(math.isfinite, step), "the step is not finite")
    count = steps_between(start, stop, step)
    require(count != 0 or not (start < stop if step > 0 else start > stop), "the number of steps underflows")
    at = arange(larger(as_size(count), 0))
    # NumPy stores the first two values, and steps by their difference in the result's dtype.
    first, second = (as_array(x).copy((), target) for x in (start, compute(operator.add, start, step)))
    rest = first + at.copy((0,), target) * (second - first)
    return where(at == 0, first, where(at == 1, second, rest))


def _bounds(start: Any = None, stop: Any = None, step: Any = None) -> tuple[Any, Any, Any]:
    if stop is None:
        start, stop = None, start
    return 0 if start is None else start, stop, 1 if step is None else step


@implements(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, retstep: Any = False, dtype: Any = None, axis: Any = 0
) -> Any:
    ends = as_operand(start), as_operand(stop)
    working = as_dtype(result_dtype(*ends, 1.0))
    first, last = (
        x.copy(x.order, working) if isinstance(x, LazyArray) else LazyArray.result(as_node(x, working)) for x in ends
    )
    count, closed = as_length(num), as_flag(endpoint)
    span = last - first
    if SINCE_2_6:  # equal infinities are no distance apart
        span = unwrapped(where(first == last, 0, span).copy(c_order(span.ndim)))
    at = on_axis(arange(count), 0, span.ndim + 1)
    ramp = at.copy(at.order, working)
    if at_least(count - closed, 1):
        gaps = as_operand(count - closed)
        step = span / gaps
        offsets = ramp * step
        # If any step is zero, NumPy divides last, in case it underflowed.
        if span.ndim:
            offsets = where(np.any(step == 0), ramp / gaps * span, offsets)
        else:
            check((step != 0) | (span == 0))
        y: Any = (where(at == count - 1, last, offsets + first) if closed else offsets + first).copy(offsets.order)
    else:
        step, y = math.nan, ramp * span + first
    if as_int(axis):
        y = np.moveaxis(y, 0, axis)
    if dtype is not None:
        y = asarray(np.floor(y) if as_dtype(dtype).kind in "iu" else y, dtype)
    return (y, step) if as_flag(retstep) else y


@implements(np.logspace)
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None, axis: Any = 0
) -> LazyArray:
    require(not as_array(base).ndim, "the base is an array")
    return asarray(apply(np.power, base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    require(isinstance(dimensions, tuple | list) and dimensions, "the dimensions are not a sequence")
    shape = as_shape(dimensions)
    ramps = [on_axis(arange(length, dtype=dtype), axis, len(shape)) for axis, length in enumerate(shape)]
    return tuple(ramps) if as_flag(sparse) else dense_grid(ramps)


def dense_grid(ramps: list[LazyArray]) -> LazyArray:
    """One array of an open grid's coordinates, along a new first axis."""
    shape = (1, *(ramp.size for ramp in ramps))
    return joined([spread(ramp, shape) for ramp in ramps], 0, c_order(len(shape)))


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> tuple[LazyArray, ...]:
    require(indexing in ("xy", "ij"), "the indexing is unknown")
    require(as_flag(copy) or not as_flag(sparse), "the type of the result depends on NumPy's version")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grid = tuple(on_axis(asarray(x), axis, len(xi)) for x, axis in zip(xi, axes, strict=True))
    grid = grid if as_flag(sparse) else broadcast_arrays(*grid)
    return tuple(x.copy(c_order(x.ndim)) for x in grid) if as_flag(copy) else grid


@implements(np.ix_)
def ix_(*args: Any) -> tuple[LazyArray, ...]:
    vectors = [asarray(x) for x in args]
    require(all(x.ndim == 1 for x in vectors), "an index is not a vector")
    require(all(isinstance(x, LazyArray) or len(x) for x in args), "an index is an empty list")
    chosen: list[Any] = [np.flatnonzero(x) if x.dtype == bool else x for x in vectors]
    return tuple(on_axis(x, axis, len(args)) for axis, x in enumerate(chosen))
