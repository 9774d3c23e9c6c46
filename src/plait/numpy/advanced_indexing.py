"""Indexing with arrays, and the entry points of all indexing."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.graph import Node
from plait.ir.primitives import BOOL
from plait.numpy import indexing
from plait.numpy.operands import as_array, as_node, assigned, graph
from plait.numpy.ufuncs import elementwise
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.layout import c_order, inverse, iteration_order, permute
from plait.tracing.table import implements


def _entries(x: Any, key: Any) -> tuple[Any, ...]:
    require(isinstance(x, LazyArray), "what is indexed is not an array")
    return key if isinstance(key, tuple) else (key,)


@implements(operator.getitem)
def getitem(x: LazyArray, key: Any, /) -> LazyArray:
    entries = _entries(x, key)
    if all(map(indexing.is_basic, entries)):
        return indexing.read(x, entries)
    base, mask, place = _masked(x, entries)
    rest = _other_axes(base, mask, place)
    inner = iteration_order([permute(base.spacing, rest)])
    covered = tuple(range(place, place + mask.ndim))
    node = ops.compress(graph(), base.node_in(covered + permute(rest, inner)), mask.node)
    # NumPy puts the selected axis outermost in memory, wherever it is in the shape.
    return LazyArray.new(node, (place, *(axis + (axis >= place) for axis in inner)))


@implements(operator.setitem)
def setitem(x: LazyArray, key: Any, value: Any, /) -> None:
    entries = _entries(x, key)
    if all(map(indexing.is_basic, entries)):
        return indexing.assign(x, entries, value)
    base, mask, place = _masked(x, entries)
    source = assigned(value, x.dtype)
    require(source.ndim <= base.ndim - mask.ndim + 1, "the value has too many axes")
    order = (*range(place, place + mask.ndim), *_other_axes(base, mask, place))
    old = base.node_in(order)
    # The value's axes in the order of `old`: the selected one first.
    moved = (place, *(axis for axis in range(base.ndim - mask.ndim + 1) if axis != place))
    values = as_node(source, x.dtype, c_order(len(moved)))
    values = ops.broadcast_to(graph(), values, (1,) * (len(moved) - source.ndim) + source.shape)
    new = _assign_rows(old, mask.node, ops.transpose(graph(), values, moved))
    return base.write(ops.transpose(graph(), new, inverse(order)))


def _assign_rows(old: Node, mask: Node, values: Node) -> Node:
    """`old` after `old[mask] = values`, where `values` has a leading axis for the selected rows."""
    rank = len(mask.shape)
    for have, want in zip(old.shape, mask.shape, strict=False):
        ops.common_size(graph(), have, want)
    row = old.shape[rank:]
    if values.shape[0] == 1:
        chosen = ops.view(graph(), mask, old.shape, sizes.positions(old.shape)[:rank])
        return elementwise("select", chosen, ops.broadcast_to(graph(), values, old.shape), old)
    places = ops.expand(graph(), mask)
    rows = ops.reshape(graph(), old, (sizes.product(old.shape[:rank]), *row))
    values = ops.broadcast_to(graph(), values, places.shape + row)
    return ops.reshape(graph(), graph().add("scatter", rows, values, places, combiner="assign"), old.shape)


def _masked(x: LazyArray, entries: tuple[Any, ...]) -> tuple[LazyArray, LazyArray, int]:
    """For a key of slices and one mask: `x` under the slices, the mask, and the first axis that it covers."""
    advanced = [at for at, entry in enumerate(entries) if not (entry is None or entry is ... or type(entry) is slice)]
    require(len(advanced) == 1, "it indexes with several arrays")
    [at] = advanced
    mask = as_array(entries[at])
    require(mask.dtype == BOOL and mask.ndim, "it indexes with an integer array")
    before, after = entries[:at], entries[at + 1 :]
    base = indexing.view(x, (*before, *[slice(None)] * mask.ndim, *after))
    has_ellipsis = any(entry is ... for entry in before)
    return base, mask, base.ndim - len(after) - mask.ndim if has_ellipsis else len(before)


def _other_axes(base: LazyArray, mask: LazyArray, place: int) -> tuple[int, ...]:
    return (*range(place), *range(place + mask.ndim, base.ndim))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> LazyArray:
    x = as_array(a)
    require(x.ndim, "the array has no axes")
    return LazyArray.new(ops.expand(graph(), as_node(x, BOOL)))


@implements(np.nonzero, "nonzero")
def nonzero(a: Any) -> tuple[LazyArray, ...]:
    """As in NumPy, the results are the columns of one array."""
    x = as_array(a)
    flat: Any = flatnonzero(x)
    if x.ndim == 1:
        return (flat,)
    columns: list[Any] = []
    for length in reversed(x.shape[1:]):
        flat, column = np.divmod(flat, as_array(length))
        columns.append(column)
    table = ops.concatenate(graph(), [column[:, None].node for column in (flat, *reversed(columns))], 1)
    together = LazyArray.new(table)
    return tuple(together[:, axis] for axis in range(x.ndim))
