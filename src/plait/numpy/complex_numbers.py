"""The parts of complex numbers, and the list of other functions whose rules hold for them."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plait.ir.pairs import real_dtype
from plait.numpy.creation import filled
from plait.numpy.operands import as_array, as_flag
from plait.numpy.ufuncs import apply
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.layout import c_order
from plait.tracing.table import Attribute, allow_complex, implements_complex


def _component(z: LazyArray, part: int) -> LazyArray:
    return LazyArray.result(z.copy(()).component(part).node) if z.is_scalar else z.component(part)


@implements_complex(np.real, Attribute("real"))
def real(val: Any) -> LazyArray:
    require(isinstance(val, LazyArray), "it is not given an array")
    return _component(val, 0) if val.dtype.kind == "c" else val


@implements_complex(np.imag, Attribute("imag"))
def imag(val: Any) -> LazyArray:
    require(isinstance(val, LazyArray), "it is not given an array")
    if val.dtype.kind == "c":
        return _component(val, 1)
    axes = c_order(val.ndim)
    zeros = filled(val.shape, val.dtype, axes[::-1] if val.ndim > 1 and val.is_dense(axes[::-1]) else axes, 0)
    zeros.is_scalar = val.is_scalar
    return zeros if val.is_scalar else _read_only(zeros)


def _read_only(x: LazyArray) -> LazyArray:
    return np.broadcast_to(x, x.shape)  # type: ignore[type-var, return-value]


@implements_complex("conj", "conjugate")
def conjugate(a: LazyArray, /) -> LazyArray:
    """Unlike the ufunc, the method gives a real array back as it is."""
    return apply(np.conjugate, a) if a.dtype.kind == "c" else a


@implements_complex(np.angle)
def angle(z: Any, deg: Any = False) -> LazyArray:
    x = as_array(z)
    radians = apply(np.arctan2, imag(x) if x.dtype.kind == "c" else 0, real(x))
    return apply(np.multiply, radians, 180 / math.pi) if as_flag(deg) else radians


@implements_complex(np.iscomplex)
def iscomplex(x: LazyArray) -> LazyArray:
    if x.dtype.kind == "c":
        return apply(np.not_equal, imag(x), 0)
    return LazyArray.result(filled(x.shape, np.dtype(bool), c_order(x.ndim), False).node)


@implements_complex(np.isreal)
def isreal(x: LazyArray) -> LazyArray:
    return apply(np.equal, imag(x), 0)


@implements_complex(np.isrealobj)
def isrealobj(x: Any) -> bool:
    return real_dtype(dtype := as_array(x).dtype) == dtype


# Arithmetic declines by itself what has no complex form. The other rules only move elements, or add them.
_OPERATORS = "add sub mul truediv pow iadd isub imul itruediv ipow eq ne neg pos abs getitem setitem truth"
_FUNCTIONS = """
    array asarray asanyarray ascontiguousarray asfortranarray copy astype copyto complex64 complex128
    empty zeros ones full empty_like zeros_like ones_like full_like eye identity
    shape ndim size iscomplexobj isscalar result_type
    reshape ravel transpose swapaxes matrix_transpose moveaxis expand_dims squeeze atleast_1d atleast_2d
    broadcast_to broadcast_arrays meshgrid flip rot90 split array_split roll tile pad
    diag diagflat diagonal fill_diagonal tril triu
    where select choose take compress extract take_along_axis put_along_axis put putmask place
    nonzero flatnonzero argwhere
    concatenate stack hstack vstack column_stack append repeat delete insert
    sum prod mean average var std any all count_nonzero cumsum cumulative_sum diff ediff1d trapezoid
"""
_METHODS = """
    copy astype fill item reshape ravel flatten transpose swapaxes squeeze diagonal take compress repeat nonzero
    sum prod mean var std any all cumsum reduce accumulate reduceat at outer
"""
_ATTRIBUTES = "shape ndim size dtype itemsize nbytes T mT flags.c_contiguous flags.f_contiguous flags.writeable"
allow_complex(
    *(ufunc for ufunc in vars(np).values() if isinstance(ufunc, np.ufunc) and ufunc.nout == 1),
    *(getattr(operator, name) for name in _OPERATORS.split()),
    *(getattr(np, name) for name in _FUNCTIONS.split()),
    *_METHODS.split(),
    *map(Attribute, _ATTRIBUTES.split()),
    *(abs, pow, len, bool, sliding_window_view),
)
