"""Joining arrays, and repeating their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.primitives import INT64
from plait.ir.sizes import Size
from plait.numpy.advanced_indexing import gather_along, with_axis
from plait.numpy.blocks import replaced
from plait.numpy.creation import MOST_ELEMENTS
from plait.numpy.keys import as_indices
from plait.numpy.operands import (
    as_array,
    as_axis,
    as_dtype,
    as_length,
    as_node,
    as_operand,
    deliver,
    graph,
    is_integer,
    result_dtype,
)
from plait.numpy.releases import SINCE_2_6
from plait.numpy.shapes import atleast_1d, atleast_2d, expand_dims
from plait.tracing.array import LazyArray
from plait.tracing.context import kind_of, require
from plait.tracing.extents import equal, value_of
from plait.tracing.layout import Order
from plait.tracing.table import implements

_MOST_ROWS = 32


def few(length: Size) -> int:
    """A short length that the graph is then specialized to, so that a rule can loop over it."""
    value = value_of(length)
    require(value is not None and value <= _MOST_ROWS, "it loops over a long axis")
    graph().equate(length, value or 0)
    return value or 0


def as_arrays(sequence: Any) -> list[LazyArray]:
    """The items of a list or a tuple, or the rows of an array."""
    if isinstance(sequence, LazyArray):
        return [sequence[row] for row in range(few(sequence.shape[0]))]
    require(isinstance(sequence, list | tuple), "it is not given a sequence")
    return [as_array(item) for item in sequence]


def _joined_order(parts: Sequence[LazyArray]) -> Order:
    """An axis moves outside another only if some part prefers that and none objects."""
    order: list[int] = []
    for axis in range(parts[0].ndim):
        place = len(order)
        for at, other in reversed(list(enumerate(order))):
            voters = [x for x in parts if 1 not in (x.shape[axis], x.shape[other])]
            if any(x.spacing[axis] > x.spacing[other] for x in voters):  # then it matters what a mask has left
                voters = [x for x in voters if not (equal(x.shape[axis], 1) or equal(x.shape[other], 1))]
            votes = [x.spacing[axis] > x.spacing[other] for x in voters]
            if not all(votes):
                break
            if votes:
                place = at
        order.insert(place, axis)
    return tuple(order)


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> LazyArray:
    parts = as_arrays(arrays)
    if axis is None:
        kinds = () if isinstance(arrays, LazyArray) else map(kind_of, arrays)
        require({int, float, complex}.isdisjoint(kinds), "a Python number would adopt the others' dtype")
        parts, axis = [with_axis(part, None)[0] for part in parts], 0
    require(len({part.ndim for part in parts}) == 1, "the parts differ in rank")
    require(out is None or dtype is None, "`out` and `dtype` are both given")
    require(out is None or all(part.storage is not out.storage for part in parts), "`out` overlaps a part")
    if dtype is None:
        dtype = np.result_type(*(part.dtype for part in parts)) if out is None else out.dtype
    require(all(np.can_cast(part.dtype, dtype, casting) for part in parts), "the cast is not allowed")
    order = _joined_order(parts)
    nodes = [as_node(part, as_dtype(dtype), order) for part in parts]
    return deliver(LazyArray.new(ops.concatenate(graph(), nodes, order.index(as_axis(axis, len(order)))), order), out)


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind") -> LazyArray:
    parts = as_arrays(arrays)
    added = as_axis(axis, parts[0].ndim + 1)
    return concatenate([expand_dims(part, added) for part in parts], added, out, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> LazyArray:
    parts = list(map(atleast_1d, as_arrays(tup)))
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> LazyArray:
    return concatenate(list(map(atleast_2d, as_arrays(tup))), dtype=dtype, casting=casting)


@implements(np.column_stack)
def column_stack(tup: Any) -> LazyArray:
    return concatenate([part if part.ndim > 1 else atleast_1d(part)[:, None] for part in as_arrays(tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> LazyArray:
    result = concatenate([as_array(arr), as_array(values)], axis)
    if SINCE_2_6 and axis is None:
        require(result.dtype == result_dtype(*map(as_operand, (arr, values))), "NumPy warns that the dtype will change")
    return result


@implements(np.repeat, "repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> LazyArray:
    x, repeated = with_axis(a, axis)
    if is_integer(repeats):
        return _repeat_evenly(x, as_length(repeats), repeated)
    counts = as_indices(repeats)
    require(counts.ndim < 2 and np.can_cast(counts.dtype, INT64), "the counts are not a vector of integers")
    if counts.size == 1:
        return _repeat_evenly(x, as_length(LazyArray.result(as_node(counts.reshaped(()), INT64))), repeated)
    ops.common_size(graph(), x.shape[repeated], counts.size)
    x = LazyArray.new(ops.broadcast_to(graph(), x.node, replaced(x.shape, repeated, counts.size)))
    return LazyArray.new(gather_along(x, ops.expand(graph(), as_node(counts, INT64)), repeated))


def _repeat_evenly(x: LazyArray, times: Size, axis: int) -> LazyArray:
    graph().assume(MOST_ELEMENTS - times)
    graph().assume(MOST_ELEMENTS - times * x.size)
    shape = replaced(x.shape, axis, x.shape[axis] * times)
    at = list(sizes.positions(shape))
    at[axis] = 0 if x.shape[axis] == 1 else sizes.divide(at[axis], times)
    return LazyArray.new(ops.view(graph(), x.node, shape, tuple(at)))
