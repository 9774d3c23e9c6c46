"""Choosing among several arrays, and writing under a mask."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir import ops
from plait.ir.primitives import BOOL, INT64, DType
from plait.numpy.blocks import coordinate, cycled, looked_up, unwrapped
from plait.numpy.conversion import asarray
from plait.numpy.flat import bounded
from plait.numpy.operands import as_array, as_dtype, as_node, as_operand, assigned, deliver, graph, result_dtype
from plait.numpy.selection import where
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.extents import equal
from plait.tracing.layout import c_order
from plait.tracing.table import implements

_MOST_CHOICES = 63  # NumPy's limit


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> LazyArray:
    require(isinstance(condlist, list | tuple) and isinstance(choicelist, list | tuple), "it is not given two lists")
    dtype = as_dtype(result_dtype(*map(as_operand, [*choicelist, default])))
    result = asarray(as_array(default), dtype)
    require(condlist, "there are no conditions")
    for condition, choice in reversed([*zip(map(as_array, condlist), map(as_array, choicelist), strict=True)]):
        require(condition.dtype == BOOL and np.can_cast(choice.dtype, dtype, "same_kind"), "the dtypes do not fit")
        result = where(condition, asarray(choice, dtype), result)
    return result.copy(c_order(result.ndim))


@implements(np.choose, "choose")
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> LazyArray:
    index = as_array(a)
    require(np.can_cast(index.dtype, INT64), "the index is not of integers")
    require(out is None or out.is_dense(c_order(out.ndim)), "NumPy may fill `out` as if it were row-major")
    graph().assume(_MOST_CHOICES - (choices.shape[0] if isinstance(choices, LazyArray) else len(choices)))
    if isinstance(choices, LazyArray):
        index, each = bounded(index, choices.shape[0], mode), choices.shape[1:]
        result = looked_up(choices, index, *(coordinate(each, axis) for axis in range(len(each))))
    else:
        operands = [as_operand(choice) for choice in choices]
        index, dtype = bounded(index, len(operands), mode), as_dtype(result_dtype(*operands))
        result = LazyArray.new(as_node(operands[0], dtype))
        for number, operand in enumerate(operands):
            result = where(index == number, LazyArray.new(as_node(operand, dtype)), result)
    return deliver(unwrapped(result.copy(c_order(result.ndim))), out)


def _mask_for(x: LazyArray, mask: Any) -> LazyArray:
    require(isinstance(x, LazyArray) and not x.is_scalar, "the target is not an array")
    return asarray(mask, BOOL).reshaped(x.shape)


def _safely(values: Any, dtype: DType) -> LazyArray:
    source = assigned(values, dtype)
    require(source.is_scalar or np.can_cast(source.dtype, dtype), "the cast is not safe")
    return asarray(source, dtype)


@implements(np.putmask)
def putmask(a: LazyArray, /, mask: Any, values: Any) -> None:
    chosen, source = _mask_for(a, mask), _safely(values, a.dtype)
    if source.size == 1:
        source = source.reshaped(())
    elif source.shape != a.shape:
        source = (source if equal(source.size, a.size) else cycled(source, a.size)).reshaped(a.shape)
    a.write(where(chosen, source, a).node)


@implements(np.place)
def place(arr: LazyArray, mask: Any, vals: Any) -> None:
    chosen, source = _mask_for(arr, mask), _safely(vals, arr.dtype)
    require(source.storage is not arr.storage, "NumPy reads the values while it overwrites them")
    count = ops.total(graph(), chosen.node)["length"]
    if source.shape != (count,):  # which it is for values that the same mask selected, even if there are none
        source = source.reshaped(()) if source.size == 1 else cycled(source, count)
    arr[chosen] = source
