"""Indexing with arrays, and the entry points of all indexing."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from plait.ir import ops
from plait.ir.graph import Node
from plait.ir.primitives import BOOL, INT64
from plait.ir.sizes import Size
from plait.numpy import indexing, keys
from plait.numpy.blocks import along, replaced
from plait.numpy.operands import as_array, as_axis, as_node, assigned, deliver, graph
from plait.numpy.shapes import flatten
from plait.numpy.ufuncs import elementwise
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.extents import at_least, value_of
from plait.tracing.layout import c_order
from plait.tracing.table import implements


def entries_of(x: Any, key: Any) -> tuple[Any, ...]:
    require(isinstance(x, LazyArray), "what is indexed is not an array")
    return key if isinstance(key, tuple) else (key,)


def is_plain(key: tuple[Any, ...]) -> bool:
    """Whether `key` makes a view with no launch."""
    return all(indexing.is_basic(entry) and not keys.is_pending(entry) for entry in key)


@implements(operator.getitem)
def getitem(x: LazyArray, key: Any, /) -> LazyArray:
    entries = entries_of(x, key)
    # A view must know where it starts, even if that takes a launch. A single element is gathered.
    if is_plain(entries) or (all(map(indexing.is_basic, entries)) and not indexing.selects_element(x, entries)):
        return indexing.read(x, entries)
    node, order = keys.read(keys.select(x, entries))
    return LazyArray.new(node, order) if any(entry is ... for entry in entries) else LazyArray.result(node, order)


@implements(operator.setitem)
def setitem(x: LazyArray, key: Any, value: Any, /) -> None:
    entries = entries_of(x, key)
    if is_plain(entries):
        return indexing.assign(x, entries, value)
    selection, source = keys.select(x, entries), assigned(value, x.dtype)
    if selection.mask is not None and selection.ndim == 1:
        require(source.storage is not x.storage, "NumPy reads the values while it overwrites them")
    elif selection.ndim and isinstance(value, LazyArray):
        while source.ndim > selection.ndim and source.shape[0] == 1:
            source = indexing.view(source, (0,))
    return keys.write(selection, as_node(source, x.dtype))


def with_axis(a: Any, axis: Any) -> tuple[LazyArray, int]:
    """An array and one of its axes. With no axis, the array is flattened."""
    x = as_array(a)
    x = flatten(x) if (axis is None and x.ndim != 1) or not x.ndim else x
    return x, 0 if axis is None else as_axis(axis, x.ndim)


def gather_along(x: LazyArray, index: Node, axis: int) -> Node:
    """`np.take` with indices that are known to be in range."""
    rows = graph().add("gather", x.node_in((axis, *range(axis), *range(axis + 1, x.ndim))), index)
    rank, axes = len(index.shape), c_order(len(rows.shape))
    return ops.transpose(graph(), rows, axes[rank : rank + axis] + axes[:rank] + axes[rank + axis :])


@implements(np.take, "take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> LazyArray:
    x, taken = with_axis(a, axis)
    index = _within(as_node(keys.as_indices(indices), INT64), x.shape[taken], mode)
    return deliver(LazyArray.result(gather_along(x, index, taken)), out)


def _within(index: Node, extent: Size, mode: Any) -> Node:
    require(mode in ("raise", "wrap", "clip"), f"the mode {mode!r} does not compile")
    if mode == "raise" or 0 in index.shape:
        return ops.checked_index(graph(), index, extent)
    graph().assume(extent - 1)
    if mode == "wrap":
        return elementwise("remainder", index, ops.size_value(graph(), extent))
    from_start = ops.insert_common(graph(), "maximum", index, 0)
    return elementwise("minimum", from_start, ops.size_value(graph(), extent - 1))


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> LazyArray:
    """The condition may be shorter than the axis, or longer if the rest of it is false."""
    mask, (x, taken) = as_array(condition), with_axis(a, axis)
    require(mask.ndim == 1, "the condition is not a vector")
    index = ops.expand(graph(), as_node(mask, BOOL))
    if not _fits(mask.size, x.shape[taken]):
        index = ops.checked_index(graph(), index, x.shape[taken], wrap=False)
    elif mask.size != x.shape[taken]:
        x = along(x, taken, slice(mask.size))
    return deliver(LazyArray.new(gather_along(x, index, taken)), out)


def _fits(length: Size, room: Size) -> bool:
    return value_of(room - length) is not None and at_least(room, length)


@implements("compress")
def _compress_method(a: LazyArray, condition: Any, axis: Any = None, out: Any = None) -> LazyArray:
    return compress(condition, a, axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> LazyArray:
    mask, x = as_array(condition), as_array(arr)
    gaps = [value_of(have - want) for have, want in zip(mask.shape, x.shape, strict=False)]
    if mask.ndim == x.ndim > 1 and all(gap == 0 for gap in gaps):  # flattening both would hide that they match
        return x[mask.copy(mask.order, BOOL)]
    return compress(with_axis(mask, None)[0], x)


def key_along(shape: tuple[Size, ...], indices: LazyArray, axis: int) -> tuple[LazyArray, ...]:
    """The key that takes `indices` along `axis`, and keeps its place along the others."""
    require(indices.dtype.kind in "iu" and indices.ndim == len(shape), "the indices do not match the array")

    def counting(at: int) -> LazyArray:
        column = replaced((1,) * len(shape), at, shape[at])
        return LazyArray.new(ops.reshape(graph(), ops.arange(graph(), shape[at]), column))

    return tuple(indices if at == axis else counting(at) for at in range(len(shape)))


@implements(np.take_along_axis)
def take_along_axis(arr: LazyArray, indices: LazyArray, axis: Any = -1) -> LazyArray:
    require(arr.ndim, "the array has no axes")
    x, taken = with_axis(arr, axis)
    return x[key_along(x.shape, indices, taken)]


@implements(np.put_along_axis)
def put_along_axis(arr: LazyArray, indices: LazyArray, values: Any, axis: Any) -> None:
    arr[key_along(arr.shape, indices, as_axis(axis, arr.ndim))] = values
