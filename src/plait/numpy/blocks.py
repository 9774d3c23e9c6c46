"""What compositions share: slicing and joining along one axis, coordinates, and lookups that need no check."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from plait.ir import ops, sizes
from plait.ir.primitives import INT64, DType
from plait.ir.sizes import Shape, Size
from plait.numpy.operands import as_array, as_node, graph
from plait.tracing.array import LazyArray
from plait.tracing.layout import Order, c_order, permute
from plait.tracing.scalar import compute


def along(x: LazyArray, axis: int, key: Any) -> LazyArray:
    """`x[:, ..., :, key]`, with `key` on `axis`."""
    return x[(slice(None),) * axis + (key,)]


def replaced(items: Shape, axis: int, item: Size) -> Shape:
    return (*items[:axis], item, *items[axis + 1 :])


def remapped(x: LazyArray, axis: int, length: Size, source: Callable[[Size], Size]) -> LazyArray:
    """A new array whose element `i` along `axis` is `x`'s element `source(i)`, which must exist."""
    order = x.order
    node, place = x.node_in(order), order.index(axis)
    shape = replaced(node.shape, place, length)
    at = sizes.positions(shape)
    return LazyArray.new(ops.view(graph(), node, shape, replaced(at, place, source(at[place]))), order)


def stretch(x: LazyArray, axis: int, start: Size, length: Size) -> LazyArray:
    """A copy of `length` elements from `start` on. Unlike a slice, it decides nothing about its bounds."""
    return remapped(x, axis, length, lambda at: start + at)


def cycled(values: LazyArray, length: Size) -> LazyArray:
    """The elements of `values`, repeated or cut to make a vector of `length`."""
    flat = values.reshaped((values.size,))
    graph().assume(flat.size - 1)
    return flat if flat.size == length else remapped(flat, 0, length, lambda at: sizes.remainder(at, flat.size))


def joined(parts: Sequence[LazyArray], axis: int, order: Order, dtype: DType | None = None) -> LazyArray:
    """The concatenation, laid out in `order`."""
    nodes = [as_node(part, dtype or parts[0].dtype, order) for part in parts]
    return LazyArray.new(ops.concatenate(graph(), nodes, order.index(axis)), order)


def spread(value: Any, shape: Shape, order: Order | None = None, dtype: DType | None = None) -> LazyArray:
    """A new array of `shape`, filled by broadcasting."""
    x, order = as_array(value), order or c_order(len(shape))
    return LazyArray.new(ops.broadcast_to(graph(), as_node(x, dtype or x.dtype, order), permute(shape, order)), order)


def coordinate(shape: Shape, axis: int) -> LazyArray:
    """Each element's position along `axis`."""
    return LazyArray.new(graph().add("iota", shape=shape, value=sizes.positions(shape)[axis]))


def on_axis(vector: LazyArray, axis: int, rank: int) -> LazyArray:
    """A view of `vector` that lies along `axis` of `rank` axes."""
    return vector.reshaped(replaced((1,) * rank, axis, vector.size))


def looked_up(table: LazyArray, *indices: LazyArray) -> LazyArray:
    """`table[indices]`, with an unspecified value wherever an index is out of range."""
    nodes = [as_node(index, INT64) for index in indices]
    shape = ops.broadcast_shapes(graph(), *(node.shape for node in nodes))
    return LazyArray.new(graph().add("gather", table.node, *(ops.broadcast_to(graph(), at, shape) for at in nodes)))


def fortran_or_c(x: LazyArray) -> Order:
    """NumPy's order "A": Fortran's for an array that is contiguous in that order alone."""
    forward = c_order(x.ndim)
    return forward[::-1] if x.ndim > 1 and x.is_dense(forward[::-1]) and not x.is_dense(forward) else forward


def unwrapped(x: LazyArray) -> LazyArray:
    """A new array as a ufunc would give it: with no axes, a NumPy scalar."""
    return x if x.ndim else LazyArray.result(x.node)


def calculate(operation: Callable[..., Any], *operands: Any) -> Any:
    """An operator on arrays or numbers. Python numbers give a Python number, which stays weak."""
    return operation(*operands) if any(isinstance(x, LazyArray) for x in operands) else compute(operation, *operands)
