"""Views that change the shape or the order of the axes."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.sizes import Size
from plait.numpy.conversion import asarray
from plait.numpy.operands import as_array, as_axes, as_axis, as_int, as_sequence, as_shape, as_size, graph, is_integer
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.extents import at_least, equal, extent, value_of
from plait.tracing.layout import c_order
from plait.tracing.table import Attribute, implements


@implements(np.reshape)
def reshape(a: Any, /, shape: Any) -> LazyArray:
    x, new = as_array(a), [as_size(size) for size in as_sequence(shape)]
    unknown = [axis for axis, size in enumerate(new) if not at_least(size, 0)]
    require(len(unknown) < 2, "several dimensions are unknown")
    for axis in unknown:
        others = sizes.product(new[:axis] + new[axis + 1 :])
        graph().assume(others - 1)
        new[axis] = sizes.divide(x.size, others)
    return x.reshaped(tuple(new))


@implements("reshape")
def _reshape_method(a: LazyArray, first: Any, /, *rest: Any) -> LazyArray:
    return reshape(a, (first, *rest) if rest else first)


@implements(np.ravel, "ravel")
def ravel(a: Any) -> LazyArray:
    x = as_array(a)
    return x.reshaped((x.size,)) if x.is_dense(c_order(x.ndim)) else flatten(x)


@implements("flatten")
def flatten(a: LazyArray) -> LazyArray:
    return LazyArray.new(ops.flatten(graph(), a.node))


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
    x = as_array(a)
    dropped = [at for at in as_axes(axis, x.ndim) if equal(x.shape[at], 1)]
    require(axis is None or len(dropped) == len(as_sequence(axis)), "an axis is not of length 1")
    return x.reshaped(tuple(size for at, size in enumerate(x.shape) if at not in dropped)) if dropped else x


@implements(np.atleast_1d)
def atleast_1d(array: Any, /) -> LazyArray:
    x = asarray(array)
    return x if x.ndim else x.reshaped((1,))


@implements(np.atleast_2d)
def atleast_2d(array: Any, /) -> LazyArray:
    x = atleast_1d(array)
    return x if x.ndim > 1 else x[None, :]


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> LazyArray:
    x, new = asarray(array), tuple(map(extent, as_shape(shape)))
    added = len(new) - x.ndim
    require(added >= 0, "the array has too many axes")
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
    return m[tuple(slice(None, None, -1 if at in flipped else None) for at in range(m.ndim))]


@implements(np.split)
def split(ary: LazyArray, indices_or_sections: Any, axis: Any = 0) -> list[LazyArray]:
    along = as_axis(axis, ary.ndim)
    if is_integer(indices_or_sections):
        sections, length = as_int(indices_or_sections), ary.shape[along]
        require(0 < sections <= 256, "there are too many sections")
        part = sizes.divide(length, sections)
        graph().equate(part * sections, length)
        require(value_of(part * sections - length) in (0, None), "the sections are not equal")
        cuts = [part * at for at in range(1, sections)]
    else:
        require(isinstance(indices_or_sections, list | tuple), "the cuts are an array")
        cuts = list(indices_or_sections)
    return [ary[(slice(None),) * along + (slice(*ends),)] for ends in itertools.pairwise([None, *cuts, None])]
