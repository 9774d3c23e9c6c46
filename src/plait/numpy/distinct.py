"""The distinct elements of an array, or its distinct rows."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from plait.ir import ops, sizes
from plait.ir.primitives import BOOL, INT64
from plait.numpy.advanced_indexing import with_axis
from plait.numpy.creation import filled
from plait.numpy.joining import concatenate
from plait.numpy.masks import flatnonzero
from plait.numpy.operands import as_array, as_axis, as_flag, graph
from plait.numpy.reductions import reduce
from plait.numpy.scans import accumulate, diff
from plait.numpy.shapes import moveaxis
from plait.numpy.sorting import lexsort
from plait.tracing.array import LazyArray
from plait.tracing.extents import smaller
from plait.tracing.table import implements


def relabel(keys: LazyArray, order: Literal["sorted", "first"]) -> list[LazyArray]:
    """The distinct keys, each key's number among them, and where each first appears and how often."""
    found = graph().add("relabel", keys.node, order=order)
    return [LazyArray.new(graph().add("result", found, position=part)) for part in range(4)]


def _relabel_rows(x: LazyArray) -> list[LazyArray]:
    """Like `relabel` for the rows of `x`, by sorting them. A row that holds a NaN equals no other."""
    count = x.shape[0]
    order = lexsort(x.reshaped((count, sizes.product(x.shape[1:]))).transposed((1, 0))[::-1])
    rows = x[order]
    differs = reduce(np.logical_or, rows[1:] != rows[:-1], tuple(range(1, x.ndim)))
    is_first = concatenate([filled((smaller(count, 1),), BOOL, (0,), True), differs])
    is_first = LazyArray.new(ops.broadcast_to(graph(), is_first.node, (count,)))
    starts, numbers = flatnonzero(is_first), filled((count,), INT64, (0,))
    numbers[order] = accumulate(np.add, is_first) - 1
    counts = ops.broadcast_to(graph(), diff(starts, append=count).node, starts.shape)
    return [LazyArray.new(rows[starts].node), numbers, order[starts], LazyArray.new(counts)]


@implements(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    """With `sorted=False` NumPy leaves the order open, and here it is sorted too."""
    x = as_array(ar)
    as_flag(sorted)
    taken = None if axis is None else as_axis(axis, x.ndim)
    if taken is not None and x.ndim > 1:
        values, numbers, first, counts = _relabel_rows(moveaxis(x, taken, 0))
        values = moveaxis(values, 0, taken)
    else:
        flat, nans_differ = with_axis(x, None)[0], not as_flag(equal_nan) and x.dtype.kind == "f"
        values, numbers, first, counts = _relabel_rows(flat) if nans_differ else relabel(flat, "sorted")
        numbers = numbers if x.ndim == 1 else numbers.reshaped(x.shape)
    extras = (first, return_index), (numbers, return_inverse), (counts, return_counts)
    wanted = [result for result, flag in extras if as_flag(flag)]
    return (values, *wanted) if wanted else values


@implements(np.unique_values)
def unique_values(x: Any) -> Any:
    return unique(x, equal_nan=False)


def _named(function: Any, **wanted: bool) -> None:
    """The array API's spellings give named tuples, whose types NumPy does not export."""
    kind = type(function(np.empty(0)))
    implements(function)(lambda x: kind(*unique(x, equal_nan=False, **wanted)))


_named(np.unique_all, return_index=True, return_inverse=True, return_counts=True)
_named(np.unique_counts, return_counts=True)
_named(np.unique_inverse, return_inverse=True)
