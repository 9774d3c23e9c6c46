"""Elementwise ufuncs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from plait import compiler
from plait.ir import ops
from plait.ir.graph import Node
from plait.ir.primitives import BOOL, INT64, DType
from plait.numpy import complex_arithmetic
from plait.numpy.operands import (
    Operand,
    as_array,
    as_dtype,
    as_node,
    as_operand,
    as_order,
    check,
    deliver,
    graph,
    promotion_type,
    result_order,
)
from plait.numpy.releases import SINCE_2_6
from plait.tracing.array import LazyArray
from plait.tracing.context import Declined, kind_of, require
from plait.tracing.layout import Order, c_order, inverse
from plait.tracing.table import implements

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def apply(
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: Any = True,
) -> LazyArray:
    require(order in ("K", "C", "F") and type(subok) is bool, "the order or `subok` does not compile")
    require(len(args) == ufunc.nin or out is None, "`out` is given twice")
    operands = [as_operand(x) for x in args[: ufunc.nin]]
    [target] = args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,))
    require(target is None or isinstance(target, LazyArray), "`out` is not an array")
    require(where is True or target is not None, "`where` without `out` leaves elements unset")
    loop = _loop(ufunc, operands, target.dtype if target is not None else None, dtype, casting)
    asked, order = order, result_order(operands if target is None else [target, *operands])
    if asked != "K" and target is None:
        order = as_order(asked, len(order))
    if ufunc is np.power:
        node = _power(operands[0], operands[1], loop[0], order)
    else:
        node = elementwise(ufunc.__name__, *(as_node(x, kind, order) for x, kind in zip(operands, loop, strict=True)))
    if target is None:
        return LazyArray.result(node, order)
    if order != c_order(len(order)) and node.shape:
        node = ops.transpose(graph(), node, inverse(order))
    if where is not True:
        mask = as_array(where)
        require(mask.dtype == BOOL, "`where` is not a mask")
        node = elementwise("select", mask.node, ops.convert(graph(), node, target.dtype), target.node)
    target.write(node)
    return target  # type: ignore[no-any-return]


def elementwise(op: str, *nodes: Node) -> Node:
    """`op` on nodes that already have the dtypes of one of its loops."""
    dtypes = [node.dtype for node in nodes]
    if op != "select" and not compiler.supports(op, dtypes):
        raise Declined(f"{op} does not compile for {dtypes[0]}")
    return ops.insert_common(graph(), op, *nodes, dtypes=dtypes)


def _loop(ufunc: np.ufunc, operands: list[Operand], out: DType | None, dtype: Any, casting: Any) -> tuple[DType, ...]:
    """The dtypes that NumPy would convert the operands to."""
    given = [promotion_type(x) for x in operands]
    if ufunc in _COMPARISONS and dtype is None and int in map(kind_of, operands):
        # NumPy compares with any Python int exactly. One that does not fit is compared in 64 bits.
        kinds = [kind for kind in given if isinstance(kind, np.dtype)]
        number = next(x for x in operands if kind_of(x) is int)
        if not kinds or (kinds[0].kind in "iu" and not _fits(number, kinds[0])):
            given = [INT64 if kind is int else kind for kind in given]
    signature: Any = {} if dtype is None else {"signature": (None,) * ufunc.nin + (as_dtype(dtype),)}
    *loop, result = ufunc.resolve_dtypes((*given, out), casting=casting, **signature)
    as_dtype(result)
    return tuple(as_dtype(kind.str) for kind in loop)


def _fits(number: Any, dtype: DType) -> bool:
    if isinstance(number, int):
        return bool(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max)
    return dtype == INT64 or (number.has_value and number.fits(dtype))


def _power(base: Operand, exponent: Any, dtype: DType, order: Order) -> Node:
    """With a single exponent of 2, 0.5 or -1, NumPy's loop squares, takes the root or divides."""
    x = as_node(base, dtype, order)
    if dtype.kind == "c":
        return complex_arithmetic.power(x, exponent)
    exact = {2: "square", 0.5: "sqrt", -1: "reciprocal"} if dtype.kind == "f" else {2: "square"}
    if not isinstance(exponent, LazyArray):
        for special, op in exact.items():
            if exponent == special:
                return elementwise(op, x)
        require(dtype.kind == "f" or exponent >= 0, "an integer has a negative exponent")
    elif dtype.kind == "i" and not (exponent.dtype.kind in "bu" and np.can_cast(exponent.dtype, dtype)):
        check(exponent.copy(exponent.order, dtype) >= 0)
    y = as_node(exponent, dtype, order)
    result = elementwise("power", x, y)
    if isinstance(exponent, LazyArray) and dtype.kind == "f" and exponent.size == 1:
        for special, op in exact.items():
            is_special = elementwise("equal", y, ops.literal(graph(), special, dtype))
            result = elementwise("select", is_special, elementwise(op, x), result)
    return result


for _ufunc in vars(np).values():
    if isinstance(_ufunc, np.ufunc) and _ufunc.nout == 1 and not _ufunc.signature:
        implements(_ufunc)(functools.partial(apply, _ufunc))


def two_results(rule: Callable[..., tuple[Any, Any]]) -> Callable[..., tuple[Any, Any]]:
    """Gives `out=` to the rule of a ufunc with two results."""

    def with_out(*args: Any, out: Any = (None, None)) -> tuple[Any, Any]:
        first, second = rule(*args)
        require(isinstance(out, tuple) and len(out) == 2, "`out` is not a pair")
        # The second write must not decline once the first is made.
        for result, target in zip((first, second), out, strict=True):
            if target is not None:
                deliver(result, target.copy(target.order))
                target.write(target.node)
        return deliver(first, out[0]), deliver(second, out[1])

    return with_out


@implements(divmod)
def _divmod(x: Any, y: Any, /) -> tuple[LazyArray, LazyArray]:
    return apply(np.floor_divide, x, y), apply(np.remainder, x, y)


implements(np.divmod)(two_results(_divmod))


@implements("outer")
def outer(ufunc: np.ufunc, a: Any, b: Any, /, **keywords: Any) -> LazyArray:
    require(ufunc.nin == 2 and ufunc.nout == 1 and not ufunc.signature, "the ufunc is not binary")
    left, right = map(as_operand if SINCE_2_6 else as_array, (a, b))  # there a Python number stays weak
    if isinstance(left, LazyArray) and isinstance(right, LazyArray) and left.ndim:
        left = left.reshaped(left.shape + (1,) * right.ndim)
    return apply(ufunc, left, right, **keywords)
