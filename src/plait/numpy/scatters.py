"""Combining values into the places that indices name: `ufunc.at` and `bincount`."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.graph import Node
from plait.ir.primitives import FLOAT64, INT64, DType
from plait.ir.sizes import Size
from plait.numpy import indexing, keys
from plait.numpy.advanced_indexing import entries_of, is_plain
from plait.numpy.operands import as_array, as_length, as_node, check, graph
from plait.numpy.reductions import accumulator
from plait.numpy.ufuncs import apply, elementwise
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.table import implements

_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)


@implements("at")
def at(ufunc: np.ufunc, a: LazyArray, indices: Any, b: Any, /) -> None:
    """Unlike in a call of the ufunc, a Python number does not adopt the array's dtype."""
    entries, values = entries_of(a, indices), as_array(b)
    require(not a.is_scalar, "it writes a scalar")
    if is_plain(entries):
        target = indexing.view(a, entries)
        apply(ufunc, target, values, out=target, casting="unsafe")
        return
    loop = ufunc.resolve_dtypes((a.dtype, values.dtype, None))[1]
    require(loop.kind == a.dtype.kind or {loop.kind, a.dtype.kind} == {"i", "u"}, "each step changes the dtype's kind")
    combiner, dtype = accumulator(np.add if ufunc is np.subtract else ufunc, a.dtype, a.dtype)
    require(dtype == a.dtype, "each step changes the dtype")
    node = as_node(values, loop)
    node = elementwise("negative", node) if ufunc is np.subtract else node
    if loop.kind in "fc" and ufunc not in _EXTREMES and not _is_exact(values.node, dtype):
        wide = a.copy(a.order, loop)  # NumPy rounds the totals to the array's dtype, but not the values
        keys.write(keys.select(wide, entries), node, combiner)
        a.write(wide.node)
        return
    narrow = ops.convert(graph(), node, dtype)
    if loop.kind != "f" and ufunc in _EXTREMES and loop != dtype:  # for the other combiners, wrapping commutes
        graph().add("check", elementwise("equal", ops.convert(graph(), narrow, loop), node))
    keys.write(keys.select(a, entries), narrow, combiner)


def _is_exact(values: Node, dtype: DType) -> bool:
    """Whether `values` are known to convert to the float `dtype` as they do in NumPy's loop."""
    if np.result_type(values.dtype, dtype) == dtype:
        return True
    with np.errstate(over="ignore"):
        return (constant := ops.constant_of(values)) is not None and bool(constant.astype(dtype) == constant)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> LazyArray:
    given = keys.as_indices(x)
    require(given.ndim == 1 and np.can_cast(given.dtype, INT64), "it is not given a vector of integers")
    ids = as_node(given, INT64)
    values = ops.full(graph(), ids.shape, 1, INT64)
    if weights is not None:
        factors = as_array(weights)
        require(factors.ndim == 1, "the weights are not a vector")
        if ops.common_size(graph(), given.size, factors.size) != 0:  # with no elements, NumPy gives integers
            graph().assume(given.size - 1)
            values = ops.broadcast_to(graph(), as_node(factors, FLOAT64), ids.shape)
    zeros = ops.full(graph(), (_bins(ids, as_length(minlength)),), 0, values.dtype)
    return LazyArray.new(graph().add("scatter", zeros, values, ids, combiner="add"))


def _bins(ids: Node, least: Size) -> Size:
    """The length of the result. It takes a pass over `ids` unless it follows from how they were made."""
    if ids.shape == (0,) or ops.in_range(ids, least):
        return least
    if (reached := ops.reached_limit(ids)) is not None:
        return sizes.maximum(reached, least)
    check(LazyArray.new(ids) >= 0)
    highest = LazyArray.result(graph().add("reduce", ids, combiner="maximum", axes=(0,)))
    check(highest < np.iinfo(INT64).max)
    return as_length(apply(np.maximum, highest + 1, least))
