"""Diagonals and triangles of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir import sizes
from plait.ir.sizes import Shape
from plait.numpy.blocks import coordinate, cycled, looked_up
from plait.numpy.conversion import asarray
from plait.numpy.operands import as_array, as_axis, as_dtype, as_order, as_shape, as_size, assigned, require_wide
from plait.numpy.selection import where
from plait.numpy.shapes import flatten
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.extents import extent, larger, smaller
from plait.tracing.table import implements


def _offsets(shape: Shape) -> Any:
    """Which diagonal each element of a matrix lies on."""
    return coordinate(shape, 1) - coordinate(shape, 0)


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> LazyArray:
    chosen: LazyArray = _offsets(as_shape((N, N if M is None else M))) == as_size(k)
    return chosen.copy(as_order(order, 2), as_dtype(dtype))


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> LazyArray:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> LazyArray:
    return asarray(_offsets(as_shape((N, N if M is None else M))) <= as_size(k), as_dtype(dtype))


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> LazyArray:
    x = as_array(m)
    return where(tri(x.shape[-min(x.ndim, 2)], x.shape[-1], k, bool), x, x.dtype.type(0))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> LazyArray:
    x = as_array(m)
    require_wide(k)
    return where(tri(x.shape[-min(x.ndim, 2)], x.shape[-1], as_size(k) - 1, bool), x.dtype.type(0), x)


@implements(np.tril_indices)
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Any, Any]:
    return _coordinates(tri(n, m, k, bool))


@implements(np.triu_indices)
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Any, Any]:
    return _coordinates(~tri(n, m, as_size(k) - 1, bool))


def _coordinates(mask: LazyArray) -> tuple[Any, Any]:
    return coordinate(mask.shape, 0)[mask], coordinate(mask.shape, 1)[mask]


@implements(np.diagonal, "diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> LazyArray:
    x, k = as_array(a), as_size(offset)
    rows, columns = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    require(rows != columns, "the axes are the same")
    starts = {rows: larger(-k, 0), columns: larger(k, 0)}
    length = extent(larger(smaller(*(x.shape[axis] - start for axis, start in starts.items())), 0))
    others = [axis for axis in range(x.ndim) if axis not in starts]
    shape = (*(x.shape[axis] for axis in others), length)
    *outer, step = sizes.positions(shape)
    at = dict(zip(others, outer, strict=True)) | {axis: start + step for axis, start in starts.items()}
    strides = (*(x.strides[axis] for axis in others), x.strides[rows] + x.strides[columns])
    view = x.view(shape, tuple(at[axis] for axis in range(x.ndim)), strides, _real_diagonal, (k, rows, columns))
    view.writeable = False
    return view


def _real_diagonal(array: Any, arguments: tuple[int, int, int]) -> Any:
    return array.diagonal(*arguments)


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> LazyArray:
    x, offset = as_array(v), as_size(k)
    require(x.ndim in (1, 2), "the array is neither a vector nor a matrix")
    if x.ndim == 2:
        return diagonal(x, k)
    require(x.size != 0, "the vector is empty")
    require_wide(k)
    side = x.size + larger(offset, -offset)
    rows = coordinate((side, 1), 0)
    return where(_offsets((side, side)) == offset, looked_up(x, rows - larger(-offset, 0)), x.dtype.type(0))


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> LazyArray:
    return diag(flatten(as_array(v)), k)


@implements(np.fill_diagonal)
def fill_diagonal(a: LazyArray, val: Any) -> None:
    require(a.ndim == 2, "the array is not a matrix")
    target, source = diagonal(a), assigned(val, a.dtype)
    require(source.storage is not a.storage, "NumPy reads the values while it overwrites them")
    target.writeable = a.writeable
    target.write(cycled(source, target.size).node)
