"""Running totals, totals of segments, and differences."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.graph import Node
from plait.ir.primitives import BOOL, INT64, DType
from plait.numpy.advanced_indexing import with_axis
from plait.numpy.blocks import along, replaced
from plait.numpy.creation import filled
from plait.numpy.joining import concatenate
from plait.numpy.keys import as_indices
from plait.numpy.operands import as_array, as_axis, as_dtype, as_flag, as_int, as_node, deliver, graph, result_order
from plait.numpy.reductions import UNSET, accumulator
from plait.numpy.shapes import atleast_1d, broadcast_to
from plait.numpy.ufuncs import apply, elementwise
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.layout import iteration_order
from plait.tracing.table import implements

_MOST_DIFFERENCES = 16


def _accumulator(ufunc: np.ufunc, x: LazyArray, dtype: Any, out: Any) -> tuple[str, DType]:
    if dtype is None and out is not None:
        dtype = ufunc.resolve_dtypes((out.dtype, x.dtype, None))[-1]
    return accumulator(ufunc, x.dtype, None if dtype is None else as_dtype(dtype))


def _deliver(result: LazyArray, out: Any) -> LazyArray:
    """Here NumPy casts to `out` whatever its dtype."""
    return result if out is None else deliver(result.copy(result.order, out.dtype), out)


@implements("accumulate")
def accumulate(ufunc: np.ufunc, array: Any, /, axis: Any = 0, dtype: Any = None, out: Any = None) -> LazyArray:
    x = as_array(array)
    (combiner, wide), order = _accumulator(ufunc, x, dtype, out), result_order([x])
    node = graph().add("scan", as_node(x, wide, order), combiner=combiner, axis=order.index(as_axis(axis, x.ndim)))
    return _deliver(LazyArray.new(node, order), out)


def _running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> LazyArray:
    return accumulate(ufunc, *with_axis(a, axis), dtype, out)


def _cumulative(
    ufunc: np.ufunc, a: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False
) -> LazyArray:
    x = atleast_1d(a)
    require(axis is not None or x.ndim == 1, "an axis is needed")
    if not as_flag(include_initial):
        return _running(ufunc, x, axis, dtype, out)
    totals = _running(ufunc, x, axis, _accumulator(ufunc, x, dtype, out)[1])
    joined = with_axis(x, axis)[1]
    first = filled(replaced(totals.shape, joined, 1), totals.dtype, totals.order, ufunc.identity)
    return _deliver(concatenate([first, totals], joined), out)


implements(np.cumsum, "cumsum")(functools.partial(_running, np.add))
implements(np.cumprod, "cumprod")(functools.partial(_running, np.multiply))
implements(np.cumulative_sum)(functools.partial(_cumulative, np.add))
implements(np.cumulative_prod)(functools.partial(_cumulative, np.multiply))


@implements("reduceat")
def reduceat(
    ufunc: np.ufunc, array: Any, /, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> LazyArray:
    """A segment runs to the next index, or to the end. One that would be empty is its first element alone."""
    x, given = as_array(array), as_indices(indices)
    require(given.ndim == 1 and np.can_cast(given.dtype, INT64), "the indices are not a vector of integers")
    (combiner, wide), reduced = _accumulator(ufunc, x, dtype, out), as_axis(axis, x.ndim)
    order = iteration_order([(*x.spacing[:reduced], 0, *x.spacing[reduced + 1 :])])
    starts = ops.checked_index(graph(), given.node, x.shape[reduced], wrap=False)
    following = _shifted(starts, ops.size_value(graph(), x.shape[reduced]))
    stops = elementwise("maximum", following, ops.insert_common(graph(), "add", starts, 1))
    node = as_node(x, wide, order)
    node = graph().add("reduce_segments", node, starts, stops, combiner=combiner, axis=order.index(reduced))
    return _deliver(LazyArray.new(node, order), out)


def _shifted(vector: Node, last: Node) -> Node:
    """`vector` without its first element, and with `last` appended."""
    [length] = shape = vector.shape
    if length == 0:
        return vector
    following = ops.view(graph(), vector, shape, (sizes.minimum(sizes.position(0, length) + 1, length - 1),))
    is_last = elementwise("equal", ops.arange(graph(), length), ops.size_value(graph(), length - 1))
    return elementwise("select", is_last, last, following)


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = UNSET, append: Any = UNSET) -> LazyArray:
    times, x = as_int(n), as_array(a)
    require(0 <= times <= _MOST_DIFFERENCES and (times or x is a), "the order does not compile")
    if not times:
        return x
    taken = as_axis(axis, x.ndim)
    parts = [as_array(part) for part in (prepend, x, append) if part is not UNSET]
    if len(parts) > 1:
        one_thick = replaced(x.shape, taken, 1)
        x = concatenate([part if part.ndim else broadcast_to(part, one_thick) for part in parts], taken)
    for _ in range(times):
        later, earlier = along(x, taken, slice(1, None)), along(x, taken, slice(-1))
        x = apply(np.not_equal if x.dtype == BOOL else np.subtract, later, earlier)
    return x
