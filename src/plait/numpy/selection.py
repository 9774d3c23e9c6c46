"""Choosing between values, element by element."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir.primitives import BOOL
from plait.numpy.masks import nonzero
from plait.numpy.operands import as_array, as_dtype, as_node, as_operand, result_dtype, result_order
from plait.numpy.ufuncs import apply, elementwise
from plait.tracing.array import LazyArray
from plait.tracing.context import kind_of, require
from plait.tracing.table import implements


def where(condition: Any, x: Any, y: Any) -> LazyArray:
    mask, chosen, otherwise = as_array(condition), as_operand(x), as_operand(y)
    dtype, order = as_dtype(result_dtype(chosen, otherwise)), result_order([mask, chosen, otherwise])
    nodes = as_node(mask, BOOL, order), as_node(chosen, dtype, order), as_node(otherwise, dtype, order)
    return LazyArray.new(elementwise("select", *nodes), order)


@implements(np.where)
def _where(condition: Any, /, *choices: Any) -> Any:
    return where(condition, *choices) if choices else nonzero(condition)


def clip(a: Any, a_min: Any, a_max: Any, out: Any = None) -> LazyArray:
    x, low, high = as_array(a), a_min, a_max
    if x.dtype.kind in "iu":  # a Python int beyond the dtype's range is no bound
        low = None if kind_of(low) is int and low <= int(np.iinfo(x.dtype).min) else low
        high = None if kind_of(high) is int and high >= int(np.iinfo(x.dtype).max) else high
    if low is None and high is None:
        return apply(np.positive, x, out=out)
    if low is None or high is None:
        return apply(np.minimum, x, high, out=out) if low is None else apply(np.maximum, x, low, out=out)
    operands = x, as_operand(low), as_operand(high)
    dtype, order = as_dtype(result_dtype(*operands)), result_order(operands)
    value, floor, ceiling = (as_node(operand, dtype, order) for operand in operands)
    clipped = LazyArray.result(elementwise("minimum", elementwise("maximum", value, floor), ceiling), order)
    if out is not None:
        require(isinstance(out, LazyArray) and np.can_cast(dtype, out.dtype, "same_kind"), "`out` does not fit")
        out.write(clipped.node)
    return clipped if out is None else out


@implements(np.clip)
def _clip_function(
    a: Any, a_min: Any = ..., a_max: Any = ..., out: Any = None, *, min: Any = ..., max: Any = ...
) -> LazyArray:
    if a_min is ... and a_max is ...:
        return clip(a, None if min is ... else min, None if max is ... else max, out)
    require(min is ... and max is ..., "the bounds are given twice")
    return clip(a, a_min, a_max, out)


@implements("clip")
def _clip_method(a: LazyArray, min: Any = None, max: Any = None, out: Any = None) -> LazyArray:
    return clip(a, min, max, out)
