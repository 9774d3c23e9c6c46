"""Looking values up in a table: where they belong, and whether they are there."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir import ops
from plait.ir.primitives import FLOAT64, INT64
from plait.numpy.operands import as_array, as_dtype, as_flag, as_node, check, graph
from plait.numpy.reductions import reduce
from plait.numpy.releases import SINCE_2_6
from plait.numpy.selection import where
from plait.numpy.ufuncs import elementwise
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.table import implements


@implements(np.searchsorted, "searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> LazyArray:
    require(side in ("left", "right"), f"the side {side!r} does not compile")
    table, values = as_array(a), as_array(v)
    dtype = as_dtype(np.result_type(table.dtype, values.dtype))
    node = as_node(table, dtype)
    if sorter is not None:
        order = as_array(sorter)
        require(order.ndim == 1 and order.dtype.kind in "iu" and order.dtype != np.uint64, "`sorter` is not indices")
        ops.common_size(graph(), order.size, table.size)
        node = graph().add("gather", node, ops.checked_index(graph(), order.node, table.size, wrap=False))
    return LazyArray.result(graph().add("search", node, as_node(values, dtype), side=side))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> LazyArray:
    edges = as_array(bins)
    require(edges.ndim == 1, "the bins are not a vector")
    compared = edges if SINCE_2_6 else edges.copy((0,), FLOAT64)
    rises = reduce(np.logical_and, compared[:-1] <= compared[1:])
    check(rises | reduce(np.logical_and, compared[:-1] >= compared[1:]))
    found = searchsorted(where(rises, edges, edges[::-1]), x, "left" if as_flag(right) else "right")
    return LazyArray.result(as_node(where(rises, found, as_array(edges.size) - found), INT64))


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False, *, kind: Any = None
) -> LazyArray:
    values, table = as_array(element), as_array(test_elements)
    as_flag(assume_unique)
    dtype = as_dtype(np.result_type(values.dtype, table.dtype))
    require(dtype.kind != "f" or "f" in (values.dtype.kind, table.dtype.kind), "it compares signed with uint64")
    require(kind in (None, "sort") or (kind == "table" and dtype.kind != "f"), f"the kind {kind!r} does not compile")
    if kind == "table" and table.dtype.kind == "i" and table.size != 0:  # NumPy refuses a range that overflows
        check(table - reduce(np.minimum, table, None) >= 0)
    node = graph().add("member", as_node(values, dtype), ops.flatten(graph(), as_node(table, dtype)))
    return LazyArray.new(elementwise("logical_not", node) if as_flag(invert) else node)
