"""Means and variances, with NumPy's own steps and dtypes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.ir.primitives import FLOAT64
from plait.numpy.blocks import spread, unwrapped
from plait.numpy.operands import (
    as_array,
    as_axes,
    as_flag,
    as_node,
    as_operand,
    as_sequence,
    as_size,
    check,
    deliver,
    graph,
    is_integer,
)
from plait.numpy.reductions import UNSET, count, reduce
from plait.numpy.selection import where as choose
from plait.numpy.ufuncs import apply
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.extents import equal, value_of
from plait.tracing.table import implements


def _degrees_of_freedom(x: LazyArray, axis: Any, keepdims: Any, where: Any, ddof: Any = 0) -> Any:
    """Where the data decides that there are none, the result is NumPy's, without its warning."""
    if where is not True:
        counted = reduce(np.add, spread(where, x.shape, x.order), axis, keepdims=keepdims)
        return np.maximum(counted - as_operand(ddof), 0)
    total = count(x, as_axes(axis, x.ndim))
    if not is_integer(ddof):
        return np.maximum(as_array(total) - as_operand(ddof), 0)
    divisor = total - as_size(ddof)
    graph().assume(divisor if value_of(divisor) is None else divisor - 1)
    return as_array(divisor)


def _average(x: LazyArray, axis: Any, dtype: Any, keepdims: Any, where: Any, divisor: LazyArray) -> LazyArray:
    """NumPy divides the sum by an int64, so in float64, and casts back."""
    wide = FLOAT64 if dtype is None and x.dtype.kind in "biu" else dtype
    total = reduce(np.add, x, axis, wide, keepdims=keepdims, where=where)
    require(total.dtype.kind in "fc", "it averages in an integer dtype")
    quotient = apply(np.divide, total, divisor)
    return LazyArray.result(as_node(quotient, total.dtype, total.order), total.order)


@implements(np.mean, "mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> LazyArray:
    x = as_array(a)
    return deliver(_average(x, axis, dtype, keepdims, where, _degrees_of_freedom(x, axis, keepdims, where)), out)


def variance(
    x: LazyArray,
    axis: Any,
    dtype: Any,
    ddof: Any,
    keepdims: Any,
    where: Any,
    center: Any,
    correction: Any,
    *,
    skips_nan: bool = False,
) -> LazyArray:
    if correction is not UNSET:
        require(type(ddof) is int and not ddof, "`ddof` and `correction` are both given")
        ddof = correction
    deviations: Any = x - (mean(x, axis, dtype, keepdims=True, where=where) if center is None else as_operand(center))
    require(deviations.ndim == x.ndim, "the mean has too many axes")
    deviations = deviations.copy(x.order, x.dtype) if skips_nan else deviations
    is_complex = deviations.dtype.kind == "c"
    squares = np.square(np.real(deviations)) + np.square(np.imag(deviations)) if is_complex else np.square(deviations)
    divisor = _degrees_of_freedom(x, axis, keepdims, where, ddof)
    result = _average(squares, axis, dtype, keepdims, where, divisor)
    return unwrapped(choose(divisor > 0, result, np.nan).copy(result.order)) if skips_nan else result


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = UNSET,
) -> LazyArray:
    return deliver(variance(as_array(a), axis, dtype, ddof, keepdims, where, mean, correction), out)


@implements(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **keywords: Any) -> LazyArray:
    return deliver(apply(np.sqrt, var(a, axis, dtype, None, *args, **keywords)), out)


def _as_method(rule: Any, a: LazyArray, /, *args: Any, **keywords: Any) -> Any:
    require("correction" not in keywords, "only the function takes `correction`")
    return rule(a, *args, **keywords)


implements("var")(functools.partial(_as_method, var))
implements("std")(functools.partial(_as_method, std))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False) -> Any:
    x = as_array(a)
    axes = as_axes(None if axis is None else as_sequence(axis), x.ndim)
    if weights is None:
        result = mean(x, axes, keepdims=keepdims)
        total = as_array(count(x, axes)).copy((), result.dtype)
        graph().assume(result.size - 1)
    else:
        given = _lined_up(as_array(weights), x, axis, axes)
        dtype = np.result_type(x.dtype, given.dtype, *[FLOAT64] * (x.dtype.kind in "biu"))
        total = reduce(np.add, given, axes, dtype, keepdims=keepdims)
        check(total != 0)
        result = reduce(np.add, apply(np.multiply, x, given, dtype=dtype), axes, keepdims=keepdims) / total
    if not as_flag(returned):
        return result
    fits = total.ndim == result.ndim and all(map(equal, total.shape, result.shape))
    return result, unwrapped(total) if fits else spread(total, result.shape)


def _lined_up(weights: LazyArray, x: LazyArray, axis: Any, axes: tuple[int, ...]) -> LazyArray:
    """Weights have the shape of `x`, or of the axes that are averaged."""
    covered = range(x.ndim) if weights.ndim == x.ndim else axes
    require(axis is not None or weights.ndim == x.ndim, "the weights need an axis")
    for have, at in zip(weights.shape, covered, strict=True):
        graph().equate(have, x.shape[at])
    ordered = weights.transposed(sorted(range(weights.ndim), key=covered.__getitem__))
    return ordered.reshaped(tuple(length if at in covered else 1 for at, length in enumerate(x.shape)))
