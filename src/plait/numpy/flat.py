"""Elements by their row-major numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.primitives import BOOL, INT64
from plait.ir.sizes import Size
from plait.numpy.blocks import cycled, joined, unwrapped
from plait.numpy.conversion import asarray
from plait.numpy.operands import (
    as_array,
    as_order,
    as_sequence,
    as_shape,
    assigned,
    check,
    graph,
    is_integer,
    result_order,
)
from plait.numpy.selection import clip
from plait.numpy.shapes import flatten
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.layout import c_order
from plait.tracing.table import implements


def bounded(index: LazyArray, length: Size, mode: Any) -> Any:
    """`index` as int64 within `range(length)`, by one of NumPy's modes. To "raise", a negative one is out of range."""
    require(mode in ("raise", "wrap", "clip") and index.dtype.kind in "biu", "the mode or the index does not fit")
    wide = asarray(index, INT64)
    graph().assume(length - 1)
    if mode == "raise":
        check((wide >= 0) & (wide < length))
        return wide
    return wide % length if mode == "wrap" else clip(wide, 0, length - 1)


def _outermost_first(order: Any, rank: int) -> tuple[int, ...]:
    require(rank, "there are no axes")
    return as_order(order, rank)


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> LazyArray:
    shape = as_shape(dims)
    graph().assume(2**62 - sizes.product(shape))
    if isinstance(multi_index, LazyArray):
        graph().equate(multi_index.shape[0], len(shape))
        multi_index = [multi_index[axis] for axis in range(len(shape))]
    modes = as_sequence(mode) if isinstance(mode, tuple | list) else (mode,) * len(shape)
    parts = [
        bounded(as_array(index), length, how) for index, length, how in zip(multi_index, shape, modes, strict=True)
    ]
    number = as_array(0)
    for axis in _outermost_first(order, len(shape)):
        number = number * shape[axis] + parts[axis]
    return number


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> tuple[LazyArray, ...]:
    """As in NumPy, the results are the columns of one array."""
    lengths = as_shape(shape)
    graph().assume(2**62 - sizes.product(lengths))
    outermost, *inner = _outermost_first(order, len(lengths))
    number, found = bounded(as_array(indices), sizes.product(lengths), "raise"), {}
    for axis in reversed(inner):
        quotient = number // lengths[axis]
        number, found[axis] = quotient, number - quotient * lengths[axis]
    found[outermost] = number
    columns = [found[axis] for axis in range(len(lengths))]
    if not number.ndim:
        return tuple(map(unwrapped, columns))
    together = joined([column[..., None] for column in columns], number.ndim, (*result_order([number]), number.ndim))
    return tuple(together[..., axis] for axis in range(len(lengths)))


def read_flat(array: Any, key: Any) -> Any:
    return array.flat[key]


def write_flat(array: Any, key: Any, value: Any) -> None:
    array.flat[key] = value


def _flat_key(key: Any) -> Any:
    if isinstance(key, slice) or is_integer(key):
        return key
    index = as_array(key)
    is_mask = index.dtype == BOOL and index.ndim == 1 and index is key
    require(not isinstance(key, tuple) and (is_mask or index.dtype.kind == "i"), "the key does not compile")
    return index


@implements(read_flat)
def _read_flat(array: LazyArray, key: Any) -> LazyArray:
    chosen = flatten(array)[_flat_key(key)]
    return unwrapped(chosen.copy(c_order(chosen.ndim)))


@implements(write_flat)
def _write_flat(array: LazyArray, key: Any, value: Any) -> None:
    key, source = _flat_key(key), asarray(assigned(value, array.dtype))
    require(source.storage is not array.storage, "NumPy may read the values while it overwrites them")
    require(source.size == 1 or not is_integer(key), "an element is given a sequence")
    in_place = array.is_dense(c_order(array.ndim))
    flat = array.reshaped((array.size,)) if in_place else flatten(array)
    shape = flat[key].shape
    flat[key] = source.reshaped(()) if source.size == 1 else cycled(source, sizes.product(shape)).reshaped(shape)
    if not in_place:
        array.write(ops.reshape(graph(), flat.node, array.shape))


@implements(np.put, "put")
def put(a: LazyArray, ind: Any, v: Any, mode: Any = "raise") -> None:
    index = as_array(ind)
    require(index.dtype.kind == "i" and not a.is_scalar, "the indices are not signed integers")
    _write_flat(a, index if mode == "raise" else bounded(index, a.size, mode), v)
