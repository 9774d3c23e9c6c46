"""Norms of vectors and matrices, with NumPy's own steps."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait.ir.primitives import FLOAT64
from plait.numpy.complex_numbers import imag, real
from plait.numpy.linalg import svdvals
from plait.numpy.operands import as_array, as_axes, as_flag, as_sequence
from plait.numpy.reductions import UNSET, reduce
from plait.numpy.shapes import expand_dims, moveaxis
from plait.numpy.ufuncs import apply
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.layout import c_order
from plait.tracing.table import implements_complex


def _inexact(a: Any) -> LazyArray:
    x = as_array(a)
    return x if x.dtype.kind in "fc" else x.copy(x.order, FLOAT64)


def _extreme(x: LazyArray, axes: Any, *, largest: bool, keepdims: bool = False) -> LazyArray:
    ufunc, initial = (np.maximum, 0) if largest else (np.minimum, UNSET)
    return reduce(ufunc, x, axes, keepdims=keepdims, initial=initial)


def _vector_norm(x: LazyArray, ord: Any, axes: tuple[int, ...], keepdims: bool) -> LazyArray:
    def total(terms: LazyArray) -> LazyArray:
        return reduce(np.add, terms, axes, real(x).dtype, keepdims=keepdims)

    if ord is None or ord == 2:
        squares = apply(np.square, real(x))
        return apply(np.sqrt, total(squares + apply(np.square, imag(x)) if x.dtype.kind == "c" else squares))
    require(not isinstance(ord, str), "the norm is one of matrices")
    magnitudes = apply(np.absolute, x)
    if ord in (math.inf, -math.inf):
        return _extreme(magnitudes, axes, largest=bool(ord > 0), keepdims=keepdims)
    if ord in (0, 1):
        return total(magnitudes if ord == 1 else apply(np.not_equal, x, 0))
    powers = apply(np.power, magnitudes, ord)
    root = apply(np.reciprocal, ord, dtype=magnitudes.dtype)
    return apply(np.power, total(powers.copy(powers.order, magnitudes.dtype)), root)


def _matrix_norm(x: LazyArray, ord: Any, axes: tuple[int, ...]) -> LazyArray:
    if ord is None or ord in ("fro", "f"):
        return _vector_norm(x, 2, axes, keepdims=False)
    if ord in ("nuc", 2, -2):
        values = svdvals(moveaxis(x, axes, (-2, -1)))
        return reduce(np.add, values, -1) if ord == "nuc" else _extreme(values, -1, largest=bool(ord > 0))
    require(ord in (1, -1, math.inf, -math.inf), "there is no such norm of matrices")
    summed, other = axes if ord in (1, -1) else axes[::-1]
    return _extreme(reduce(np.add, apply(np.absolute, x), summed), other - (other > summed), largest=bool(ord > 0))


@implements_complex(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> LazyArray:
    a, keep = _inexact(x), as_flag(keepdims)
    axes = as_axes(axis, a.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return _vector_norm(a, ord, axes, keep)
    require(len(axes) == 2, "it is a norm of neither vectors nor matrices")
    result = _matrix_norm(a, ord, axes)
    return expand_dims(result, axes) if keep else result


@implements_complex(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> LazyArray:
    return norm(x, ord, (-2, -1), keepdims)


@implements_complex(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> LazyArray:
    a = _inexact(x)
    axes = as_axes(axis, a.ndim)
    require(len(as_sequence(axis)) == 1 or a.order == c_order(a.ndim), "NumPy may reorder the array")
    result = _vector_norm(a, ord, axes, keepdims=False)
    return expand_dims(result, axes) if as_flag(keepdims) and axes else result
