"""New arrays, from a shape or a range."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.primitives import FLOAT64, INT64, DType
from plait.ir.sizes import Shape, Size
from plait.numpy.conversion import order_like
from plait.numpy.operands import (
    as_array,
    as_dtype,
    as_int,
    as_length,
    as_node,
    as_operand,
    as_order,
    as_shape,
    as_size,
    graph,
)
from plait.tracing.array import LazyArray
from plait.tracing.context import kind_of, require
from plait.tracing.extents import larger
from plait.tracing.layout import Order, c_order, permute
from plait.tracing.table import implements

MOST_ELEMENTS = 2**40  # NumPy says what is wrong with more, even if the array is never used


def filled(shape: Shape, dtype: DType, order: Order, value: Any = None) -> LazyArray:
    """A new array of `value`, which is broadcast and cast. None leaves the elements unspecified."""
    stored = permute(shape, order)
    if value is None:
        return LazyArray.new(graph().add("empty", shape=stored, dtype=dtype), order)
    operand = as_operand(value)
    if isinstance(operand, LazyArray):
        require(operand.ndim <= len(shape), "the value has too many axes")
    elif kind_of(operand) is float:
        operand = as_array(operand)
    return LazyArray.new(ops.broadcast_to(graph(), as_node(operand, dtype, order), stored), order)


def _new_shape(shape: Any) -> Shape:
    extents = as_shape(shape)
    graph().assume(MOST_ELEMENTS - sizes.product(extents))
    return extents


def _new(value: Any, shape: Any, dtype: Any = None, order: Any = "C") -> LazyArray:
    extents = _new_shape(shape)
    return filled(extents, FLOAT64 if dtype is None else as_dtype(dtype), as_order(order, len(extents)), value)


def _new_like(value: Any, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> LazyArray:
    x = as_array(a)
    extents = x.shape if shape is None else _new_shape(shape)
    require(len(extents) == x.ndim or order == "K", "the rank changes")
    axes = order_like(x, order) if len(extents) == x.ndim else c_order(len(extents))
    return filled(extents, x.dtype if dtype is None else as_dtype(dtype), axes, value)


for _function, _like, _value in (
    (np.empty, np.empty_like, None),
    (np.zeros, np.zeros_like, 0),
    (np.ones, np.ones_like, 1),
):
    implements(_function)(functools.partial(_new, _value))
    implements(_like)(functools.partial(_new_like, _value))


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> LazyArray:
    require(fill_value is not None, "the value is None")
    return _new(fill_value, shape, as_array(fill_value).dtype if dtype is None else dtype, order)


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> LazyArray:
    require(fill_value is not None, "the value is None")
    return _new_like(fill_value, a, dtype, order, shape=shape)


def _assume_exact(dtype: DType, *values: Size) -> None:
    limits = np.iinfo(dtype) if dtype.kind != "f" else None
    high = min(limits.max, 2**62) if limits else 2 ** np.finfo(dtype).nmant
    for value in values:
        graph().assume(high - value)
        graph().assume(value - (max(limits.min, -high) if limits else -high))


def arange(*bounds: Any, dtype: Any = None) -> LazyArray:
    """Integer bounds only."""
    require(np.uint64 not in map(kind_of, bounds), "a uint64 bound gives floats")
    start, stop, step = {1: (0, *bounds, 1), 2: (*bounds, 1), 3: bounds}[len(bounds)]
    first, stride = as_size(start), as_int(step)
    require(stride, "the step is zero")
    if len(bounds) == 1 and isinstance(stop, LazyArray):
        length = as_length(np.maximum(stop, 0))
    else:
        last = as_size(stop)
        for kind in set(map(kind_of, bounds)):  # NumPy finds the length in the types of the bounds
            if issubclass(kind, np.integer) and np.dtype(kind) != INT64:
                _assume_exact(np.dtype(kind), first, last, stride, last - first)
        span = larger(last - first if stride > 0 else first - last, 0)
        if abs(stride) > 1:  # and its quotient is a float
            graph().assume(2**53 - span)
        length = sizes.divide(span + abs(stride) - 1, abs(stride))
    graph().assume(MOST_ELEMENTS - length)
    target: DType = INT64 if dtype is None else as_dtype(dtype)
    require(target.kind != "b", "the dtype is bool")
    if target != INT64:  # NumPy steps in the dtype itself, which agrees with a cast while every value is exact
        _assume_exact(target, first, first + stride * larger(length - 1, 0))
    values = graph().add("iota", shape=(length,), value=first + stride * sizes.position(0, length))
    return LazyArray.new(ops.convert(graph(), values, target))
