"""Views that change the shape or the order of the axes."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.sizes import Size
from plait.numpy.blocks import along
from plait.numpy.conversion import asarray, order_like
from plait.numpy.operands import (
    as_array,
    as_axes,
    as_axis,
    as_int,
    as_sequence,
    as_shape,
    as_size,
    graph,
    is_integer,
    require_wide,
)
from plait.tracing.array import LazyArray
from plait.tracing.context import current, kind_of, require
from plait.tracing.extents import at_least, equal, extent, value_of
from plait.tracing.layout import c_order
from plait.tracing.table import Attribute, implements


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: Any = None) -> LazyArray:
    x, given = as_array(a), list(as_sequence(shape))
    if x.shape and isinstance(x.shape[-1], int):  # to split a constant by symbols would divide at every element
        given = list(itertools.starmap(current().homes.steadied, enumerate(given)))
    new = list(map(as_size, given))
    require(order != "K" and (copy is None or copy is True), "the order or `copy` does not compile")
    if order_like(x, order) != c_order(x.ndim) or (order == "F" and len(new) > 1):
        return transpose(reshape(transpose(x), new[::-1], copy=copy))
    x = x.copy(c_order(x.ndim)) if copy else x
    unknown = [axis for axis, size in enumerate(new) if not at_least(size, 0)]
    require(len(unknown) < 2, "several dimensions are unknown")
    for axis in unknown:
        others = sizes.product(new[:axis] + new[axis + 1 :])
        graph().assume(others - 1)
        new[axis] = sizes.divide(x.size, others)
    return x.reshaped(tuple(new))


@implements("reshape")
def _reshape_method(a: LazyArray, first: Any, /, *rest: Any, order: Any = "C", copy: Any = None) -> LazyArray:
    return reshape(a, (first, *rest) if rest else first, order, copy=copy)


@implements(np.ravel, "ravel")
def ravel(a: Any, order: Any = "C") -> LazyArray:
    x = _read_in(as_array(a), order)
    return x.reshaped((x.size,)) if x.is_dense(c_order(x.ndim)) else flatten(x)


@implements("flatten")
def flatten(a: LazyArray, order: Any = "C") -> LazyArray:
    return LazyArray.new(ops.flatten(graph(), _read_in(a, order).node))


def _read_in(x: LazyArray, order: Any) -> LazyArray:
    """`x` with its axes such that NumPy's `order` is row-major."""
    axes = order_like(x, order)
    require(order != "K" or all(x.spacing[at] or x.shape[at] == 1 for at in axes), "a broadcast axis has no order")
    return x if axes == c_order(x.ndim) else x.transposed(axes)


@implements(np.transpose, np.permute_dims, Attribute("T"))
def transpose(a: Any, axes: Any = None) -> LazyArray:
    x = as_array(a)
    order = c_order(x.ndim)[::-1] if axes is None else as_axes(as_sequence(axes), x.ndim)
    require(len(order) == x.ndim, "the axes do not match the array")
    return x.transposed(order)


@implements("transpose")
def _transpose_method(a: LazyArray, /, *axes: Any) -> LazyArray:
    return transpose(a, axes) if len(axes) > 1 else transpose(a, *axes)


@implements(np.swapaxes, "swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any, /) -> LazyArray:
    x = as_array(a)
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    return x.transposed([{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@implements(np.matrix_transpose, Attribute("mT"))
def matrix_transpose(x: Any, /) -> LazyArray:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: LazyArray, source: Any, destination: Any) -> LazyArray:
    places, moved = (as_axes(as_sequence(axes), a.ndim) for axes in (destination, source))
    given = dict(zip(places, moved, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved)
    return a.transposed([given[at] if at in given else next(others) for at in range(a.ndim)])


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> LazyArray:
    x = as_array(a)
    rank = x.ndim + len(as_sequence(axis))
    added, old = as_axes(as_sequence(axis), rank), iter(x.shape)
    return x.reshaped(tuple(1 if at in added else next(old) for at in range(rank)))


@implements(np.squeeze, "squeeze")
def squeeze(a: Any, axis: Any = None) -> LazyArray:
    x = as_array(a) if issubclass(kind_of(a), np.generic) else asarray(a)  # only NumPy's own numbers stay numbers
    dropped = [at for at in as_axes(axis, x.ndim) if equal(x.shape[at], 1)]
    require(axis is None or len(dropped) == len(as_sequence(axis)), "an axis is not of length 1")
    return x.reshaped(tuple(size for at, size in enumerate(x.shape) if at not in dropped)) if dropped else x


def atleast_1d(array: Any, /) -> LazyArray:
    x = asarray(array)
    return x if x.ndim else x.reshaped((1,))


def atleast_2d(array: Any, /) -> LazyArray:
    x = atleast_1d(array)
    return x if x.ndim > 1 else x[None, :]


def _for_each(rule: Any, first: Any, /, *others: Any) -> Any:
    return tuple(map(rule, (first, *others))) if others else rule(first)


implements(np.atleast_1d)(functools.partial(_for_each, atleast_1d))
implements(np.atleast_2d)(functools.partial(_for_each, atleast_2d))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> LazyArray:
    x, new = asarray(array), tuple(map(extent, as_shape(shape)))
    added = len(new) - x.ndim
    require(added >= 0, "the array has too many axes")
    ops.limit_size(graph(), new)
    at: list[Size] = []
    strides: list[Size] = [0] * added
    for have, stride, want, position in zip(x.shape, x.strides, new[added:], sizes.positions(new)[added:], strict=True):
        if have != 1:
            ops.common_size(graph(), have, want)
        at.append(0 if have == 1 else position)
        strides.append(0 if have == 1 else stride)
    result = x.view(new, tuple(at), tuple(strides), np.broadcast_to, new)
    result.writeable = False
    return result


@implements(np.flip)
def flip(m: LazyArray, axis: Any = None) -> LazyArray:
    flipped = as_axes(axis, m.ndim)
    if m.is_scalar:
        return LazyArray.result(m.node)
    return m[tuple(slice(None, None, -1 if at in flipped else None) for at in range(m.ndim))]


@implements(np.rot90)
def rot90(m: LazyArray, k: Any = 1, axes: Any = (0, 1)) -> LazyArray:
    (first, second), turns = as_axes(as_sequence(axes), m.ndim), as_int(k) % 4
    flipped = flip(m, ((), second, (first, second), first)[turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


def _split(evenly: bool, ary: LazyArray, indices_or_sections: Any, axis: Any = 0) -> list[LazyArray]:
    cut_axis = as_axis(axis, ary.ndim)
    if is_integer(indices_or_sections):
        sections, length = as_int(indices_or_sections), ary.shape[cut_axis]
        require(0 < sections <= 256, "there are too many sections")
        part = sizes.divide(length, sections)
        if evenly:
            require_wide(indices_or_sections)
            graph().equate(part * sections, length)
            require(value_of(part * sections - length) in (0, None), "the sections are not equal")
        longer = 0 if evenly else length - part * sections
        cuts = [part * at + sizes.minimum(at, longer) for at in range(1, sections)]
    else:
        require(isinstance(indices_or_sections, list | tuple), "the cuts are an array")
        cuts = list(indices_or_sections)
    return [along(ary, cut_axis, slice(*ends)) for ends in itertools.pairwise([None, *cuts, None])]


implements(np.split)(functools.partial(_split, True))
implements(np.array_split)(functools.partial(_split, False))
