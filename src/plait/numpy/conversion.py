"""Copies, casts, and arrays made from other objects."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.primitives import BOOL, COMPLEX_DTYPES, DTYPES
from plait.numpy.blocks import fortran_or_c, unwrapped
from plait.numpy.operands import (
    as_array,
    as_dtype,
    as_flag,
    as_int,
    as_node,
    as_operand,
    as_order,
    assigned,
    graph,
    result_dtype,
)
from plait.numpy.queries import writeable
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.layout import Order
from plait.tracing.scalar import compute
from plait.tracing.table import implements

_FLAGS = ("C_CONTIGUOUS", "F_CONTIGUOUS", "ALIGNED", "WRITEABLE", "ENSUREARRAY")
_REQUIREMENTS = {"CONTIGUOUS": "C", "FORTRAN": "F"} | {key: flag[0] for flag in _FLAGS for key in (flag, flag[0])}


def order_like(x: LazyArray, order: Any) -> Order:
    """The memory order that NumPy's `order=` gives a copy of `x`."""
    return x.order if order == "K" else fortran_or_c(x) if order == "A" else as_order(order, x.ndim)


def _conforms(x: LazyArray, dtype: Any, order: Any) -> bool:
    return (dtype is None or x.dtype == as_dtype(dtype)) and (order == "K" or x.is_dense(order_like(x, order)))


@implements(np.array)
def array(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: Any = 0) -> LazyArray:
    require(copy is None or type(copy) is bool, "`copy` is not a bool")
    order = "K" if order is None else order.upper()
    require(order != "A", "the order 'A' does not compile")
    if as_int(ndmin):
        x = array(object, dtype, copy=copy, order=order)
        return x[(None,) * (as_int(ndmin) - x.ndim)] if as_int(ndmin) > x.ndim else x
    is_array = isinstance(object, LazyArray) and not object.is_scalar
    if is_array and not copy and _conforms(object, dtype, order):
        return object  # type: ignore[no-any-return]
    require(copy is not False, "a copy is forbidden")
    x = as_array(object) if dtype is None or isinstance(object, LazyArray) else assigned(object, as_dtype(dtype))
    return x.copy(order_like(x, order), None if dtype is None else as_dtype(dtype))


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> LazyArray:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> LazyArray:
    x = asarray(a, dtype, "C")
    return x if x.ndim else x.reshaped((1,))


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> LazyArray:
    x = asarray(a, dtype, "F")
    return x if x.ndim else x.reshaped((1,))


@implements(np.require)
def _require(a: Any, dtype: Any = None, requirements: Any = None) -> LazyArray:
    """A lazy array is never of a subclass."""
    require(all(name.upper() in _REQUIREMENTS for name in requirements or ()), "a requirement does not compile")
    wanted = {_REQUIREMENTS[name.upper()] for name in requirements or ()}
    orders = wanted & {"C", "F"}
    require(len(orders) < 2, "the requirements contradict each other")
    x = as_array(a)
    require(x.storage.is_aligned, "an array is not aligned")
    if wanted and not orders and dtype is not None and x.dtype != as_dtype(dtype):
        require(x.order == order_like(x, "A"), "the order 'A' does not compile")
    x = asarray(a, dtype, *orders)
    require("W" not in wanted or writeable(x))
    return x


@implements(np.copy)
def copy(a: Any, order: Any = "K") -> LazyArray:
    x = as_array(a)
    return x.copy(order_like(x, order))


@implements("copy")
def _copy_method(a: LazyArray, order: Any = "C") -> LazyArray:
    return LazyArray.result(a.node) if a.is_scalar else copy(a, order)


@implements("astype")
def astype(a: LazyArray, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: Any = True) -> LazyArray:
    target = as_dtype(dtype)
    require(np.can_cast(a.dtype, target, casting), "the cast is not allowed")
    if a.is_scalar:
        return LazyArray.result(as_node(a, target))
    return array(a, target, copy=True if as_flag(copy) else None, order=order)


@implements(np.astype)
def _astype_function(x: LazyArray, dtype: Any, /, *, copy: Any = True) -> LazyArray:
    return astype(x, dtype, copy=copy)


def _scalar_type(kind: type, value: Any, /) -> LazyArray:
    return unwrapped(array(value, kind, copy=None))


for _dtype in DTYPES | COMPLEX_DTYPES:
    implements(_dtype.type)(functools.partial(_scalar_type, _dtype.type))


@implements(np.copyto)
def copyto(dst: LazyArray, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source = as_operand(src)
    require(isinstance(source, LazyArray) or casting not in ("no", "equiv"), "a Python number may not be cast")
    given = source.dtype if isinstance(source, LazyArray) else result_dtype(dst, source)
    require(np.can_cast(given, dst.dtype, casting), "the cast is not allowed")
    node = ops.broadcast_to(graph(), as_node(source, dst.dtype), dst.shape)
    if where is not True:
        mask = as_array(where)
        require(mask.dtype == BOOL, "`where` is not a mask")
        node = graph().add("select", ops.broadcast_to(graph(), mask.node, dst.shape), node, dst.node)
    dst.write(node)


@implements("view")
def view(a: LazyArray, /, dtype: Any = ...) -> LazyArray:
    """The elements must keep their width. The first argument may also be a class of arrays."""
    target = a.dtype if dtype is ... or dtype is np.ndarray else as_dtype(dtype)
    same_width = target.itemsize == a.dtype.itemsize and "c" not in (target.kind, a.storage.dtype.kind)
    require(target == a.dtype or (same_width and target != BOOL), "the view changes the elements' width")
    result = a.view(a.shape, sizes.positions(a.shape), a.strides, np.ndarray.view, target)
    result.dtype = target
    result.writeable &= a.storage.dtype != BOOL or target == BOOL  # it could store a byte other than 0 or 1
    return result


@implements("fill")
def fill(a: LazyArray, value: Any, /) -> None:
    source = assigned(value, a.dtype)
    require(source.is_scalar, "the value is not a scalar")
    a.write(source.node)


def _to_python(convert: Any, x: LazyArray, /) -> Any:
    require(x.size == 1 and (convert is operator.truth or not x.ndim), "the array is not a single number")
    require(convert is not operator.index or x.dtype.kind in "iu", "the array does not hold an integer")
    return compute(convert, x.element())


for _convert in (int, float, operator.truth, operator.index):
    implements(_convert)(functools.partial(_to_python, _convert))
implements(bool)(functools.partial(_to_python, operator.truth))


@implements("item")
def item(a: LazyArray, /) -> Any:
    require(a.size == 1, "the array is not a single number")
    return compute({"b": bool, "f": float, "c": complex}.get(a.dtype.kind, int), a.element())
