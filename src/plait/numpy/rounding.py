"""Rounding, tolerances and special values."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from plait.ir.primitives import FLOAT64
from plait.numpy.blocks import calculate, fortran_or_c, unwrapped
from plait.numpy.conversion import array, asarray, view
from plait.numpy.operands import as_array, as_flag, as_int, as_node, as_operand, check, deliver, result_dtype
from plait.numpy.selection import where
from plait.numpy.ufuncs import apply, two_results
from plait.tracing.array import LazyArray
from plait.tracing.context import kind_of, require
from plait.tracing.extents import equal
from plait.tracing.scalar import compute
from plait.tracing.table import implements, implements_complex


@implements(np.round, np.around, "round")
def round_to(a: Any, decimals: Any = 0, out: Any = None) -> LazyArray:
    x, digits = as_array(a), as_int(decimals)
    require(
        x.dtype.kind in "iuf" and abs(digits) <= 22, "it rounds neither integers nor floats, or by an inexact scale"
    )
    if x.dtype.kind != "f" and digits >= 0:
        return deliver(unwrapped(x.copy(x.order)), out)
    if not digits:
        return deliver(apply(np.rint, x), out)
    scale = float(10 ** abs(digits))
    rounded: Any = np.rint(x * scale) / scale if digits > 0 else np.rint(x / scale) * scale
    return deliver(unwrapped(rounded.copy(fortran_or_c(x), x.dtype)), out)


@implements(np.modf)
@two_results
def modf(x: Any, /) -> tuple[Any, Any]:
    number = as_array(x)
    number = asarray(number, np.modf.resolve_dtypes((number.dtype, None, None))[0])
    whole = np.trunc(number)
    return np.copysign(where(np.isinf(number), 0, number - whole), number), whole


@implements(np.frexp)
@two_results
def frexp(x: Any, /) -> tuple[Any, Any]:
    number = as_array(x)
    number = asarray(number, np.frexp.resolve_dtypes((number.dtype, None, None))[0])
    limits = np.finfo(number.dtype)
    is_tiny = abs(number) < limits.smallest_normal
    bits = view(where(is_tiny, number * 2.0**limits.nmant, number), f"i{number.dtype.itemsize}")
    biased = (bits >> limits.nmant) & (2 * limits.maxexp - 1)
    exponent = asarray(biased + limits.minexp - where(is_tiny, limits.nmant, 0), np.int32)
    exponent = unwrapped(where(np.isfinite(number) & (number != 0), exponent, 0))
    return np.ldexp(number, -exponent), exponent


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> LazyArray:
    return apply(np.equal, _real(x), np.inf, out=out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> LazyArray:
    return apply(np.equal, _real(x), -np.inf, out=out)


def _real(value: Any) -> LazyArray:
    x = as_array(value)
    require(x.dtype.kind != "c", "the numbers are complex")
    return x


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> LazyArray:
    result = array(_real(x) if as_flag(copy) else x, copy=as_flag(copy) or None)
    require(as_flag(copy) or (result is x and result.ndim and result.dtype.kind != "c"), "it cannot work in place")
    if result.dtype.kind == "f":
        limit, cleaned = np.finfo(result.dtype).max, result
        for special, given, default in ((np.isnan, nan, None), (isposinf, posinf, limit), (isneginf, neginf, -limit)):
            substitute = LazyArray.new(as_node(as_operand(default if given is None else given), result.dtype))
            cleaned = where(special(result), substitute, cleaned)
        result.write(cleaned.node)
    return unwrapped(result)


def all_equal(a: Any, b: Any, equal_nan: bool) -> np.bool:
    return np.bool(np.array_equal(a, b, equal_nan))


@implements_complex(all_equal)
def _all_equal(a: Any, b: Any, equal_nan: bool) -> Any:
    x, y = as_array(a), as_array(b)
    if x.ndim != y.ndim or not all(map(equal, x.shape, y.shape)):
        return as_array(False)
    return np.all((x == y) | (np.isnan(x) & np.isnan(y)) if equal_nan else x == y)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x, y, relative, absolute = map(as_operand, (a, b, rtol, atol))
    if isinstance(y, LazyArray):
        y = asarray(y, result_dtype(y, 1.0))
    else:
        y = compute(float, y)
        x = x if isinstance(x, LazyArray) else as_array(x).copy((), FLOAT64)
    for tolerance in (relative, absolute):  # NumPy warns of others
        if kind_of(tolerance) in (int, float):
            require(compute(np.isfinite, tolerance), "a tolerance is not finite")
        else:
            check(np.isfinite(as_array(tolerance)))
    allowed = calculate(operator.add, absolute, calculate(operator.mul, relative, calculate(abs, y)))
    close = (abs(apply(np.subtract, x, y)) <= allowed) & apply(np.isfinite, y) | apply(np.equal, x, y)
    return close | (apply(np.isnan, x) & apply(np.isnan, y)) if as_flag(equal_nan) else close
