"""Sorting. Every kind of sort is the stable one."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir import ops
from plait.ir.graph import Node
from plait.numpy.advanced_indexing import take_along_axis, with_axis
from plait.numpy.joining import as_arrays
from plait.numpy.operands import as_array, as_axis, as_flag, graph
from plait.numpy.ufuncs import elementwise
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.layout import Order, c_order
from plait.tracing.table import implements

_VALUES, _PERMUTATION = range(2)


def _check_kind(kind: Any, order: Any, *flags: Any) -> None:
    require(kind in (None, "quicksort", "mergesort", "heapsort", "stable"), f"the kind {kind!r} does not compile")
    require(order is None, "it sorts by fields")
    for flag in flags:
        if flag is not None:
            as_flag(flag)
            require(kind is None, "`kind` is given with `stable` or `descending`")


def mirrored(x: LazyArray, descending: Any) -> LazyArray:
    """If `descending`, the values whose order is the reverse, with NaN still last. Doing this twice undoes it."""
    if descending is None or not as_flag(descending):
        return x
    return LazyArray.new(elementwise("negative" if x.dtype.kind == "f" else "invert", x.node_in(x.order)), x.order)


def _sorted(x: LazyArray, axis: int, part: int, order: Order) -> Node:
    """One result of sorting along `axis`, with its axes in `order`."""
    rows = (*(other for other in order if other != axis), axis)
    node = graph().add("result", graph().add("sort", x.node_in(rows)), position=part)
    return ops.transpose(graph(), node, [rows.index(each) for each in order])


@implements(np.sort)
def sort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None, descending: Any = None
) -> LazyArray:
    _check_kind(kind, order, stable, descending)
    require(axis is None or as_array(a).ndim, "the array has no axes")
    x, sorted_axis = with_axis(a, axis)
    return mirrored(LazyArray.new(_sorted(mirrored(x, descending), sorted_axis, _VALUES, x.order), x.order), descending)


@implements("sort")
def _sort_in_place(
    a: LazyArray, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None, descending: Any = None
) -> None:
    a.write(sort(a, as_axis(axis, a.ndim), kind, order, stable=stable, descending=descending).node)


@implements(np.argsort, "argsort")
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None, descending: Any = None
) -> LazyArray:
    _check_kind(kind, order, stable, descending)
    x, sorted_axis = with_axis(a, axis)
    return LazyArray.new(_sorted(mirrored(x, descending), sorted_axis, _PERMUTATION, c_order(x.ndim)))


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> LazyArray:
    """One stable sort for each key, the most significant last."""
    first, *others = as_arrays(keys)
    sorted_axis = as_axis(axis, first.ndim)
    permutation = argsort(first, sorted_axis)
    for key in others:
        ops.equate_shapes(graph(), key.shape, first.shape)
        key = LazyArray.new(ops.broadcast_to(graph(), key.node, first.shape))
        refinement = argsort(take_along_axis(key, permutation, sorted_axis), sorted_axis)
        permutation = take_along_axis(permutation, refinement, sorted_axis)
    return permutation.copy(c_order(first.ndim))
