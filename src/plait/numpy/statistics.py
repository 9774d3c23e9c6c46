"""Means and variances, with NumPy's own steps and dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir.primitives import FLOAT64
from plait.ir.sizes import Size
from plait.numpy.operands import as_array, as_axes, as_node, as_size, deliver, graph, is_integer
from plait.numpy.reductions import count, reduce
from plait.numpy.ufuncs import apply
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.extents import value_of
from plait.tracing.table import implements


def _average(x: LazyArray, axis: Any, dtype: Any, keepdims: Any, divisor: Size) -> LazyArray:
    """NumPy divides the sum by an int64, so in float64, and casts back."""
    if value_of(divisor) is None:  # a count that turns out to be 0 gives NaN, without NumPy's warning
        graph().assume(divisor)
    else:
        graph().assume(divisor - 1)
    total = reduce(np.add, x, axis, FLOAT64 if dtype is None and x.dtype.kind != "f" else dtype, keepdims=keepdims)
    require(total.dtype.kind == "f", "it averages in an integer dtype")
    quotient = apply(np.divide, total, as_array(divisor))
    return LazyArray.result(as_node(quotient, total.dtype, total.order), total.order)


@implements(np.mean, "mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> LazyArray:
    x = as_array(a)
    return deliver(_average(x, axis, dtype, keepdims, count(x, as_axes(axis, x.ndim))), out)


@implements(np.var, "var")
def var(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0, keepdims: Any = False
) -> LazyArray:
    x = as_array(a)
    require(is_integer(ddof), "`ddof` is not an integer")
    squares = apply(np.square, apply(np.subtract, x, mean(x, axis, dtype, keepdims=True)))
    return deliver(_average(squares, axis, dtype, keepdims, count(x, as_axes(axis, x.ndim)) - as_size(ddof)), out)


@implements(np.std, "std")
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0, keepdims: Any = False
) -> LazyArray:
    return deliver(apply(np.sqrt, var(a, axis, dtype, None, ddof, keepdims)), out)
