"""Where an array is not zero."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir import ops
from plait.ir.primitives import BOOL
from plait.numpy.operands import as_array, as_node, graph
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.table import implements


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> LazyArray:
    x = as_array(a)
    return LazyArray.new(ops.expand(graph(), as_node(x if x.ndim else x.reshaped((1,)), BOOL)))


def _coordinates(x: LazyArray) -> list[LazyArray]:
    require(x.ndim, "the array has no axes")
    return [*map(LazyArray.new, ops.coordinates(graph(), as_node(x, BOOL)))]


@implements(np.nonzero, "nonzero")
def nonzero(a: Any) -> tuple[LazyArray, ...]:
    """As in NumPy, the results are the columns of one array."""
    columns = _coordinates(as_array(a))
    if len(columns) == 1:
        return tuple(columns)
    together = LazyArray.new(ops.concatenate(graph(), [column[:, None].node for column in columns], 1))
    return tuple(together[:, axis] for axis in range(len(columns)))


@implements(np.argwhere)
def argwhere(a: Any) -> LazyArray:
    rows = [column[None].node for column in _coordinates(as_array(a))]
    return LazyArray.new(ops.concatenate(graph(), rows, 0), (1, 0))
