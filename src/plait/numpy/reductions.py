"""Reductions over any axes."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.graph import Node
from plait.ir.interpreter import identity
from plait.ir.primitives import BOOL, COMBINERS, DType
from plait.ir.sizes import Size
from plait.numpy import complex_arithmetic
from plait.numpy.blocks import along
from plait.numpy.operands import (
    as_array,
    as_axes,
    as_axis,
    as_dtype,
    as_flag,
    as_node,
    assigned,
    deliver,
    graph,
    result_order,
)
from plait.numpy.releases import SINCE_2_6
from plait.numpy.ufuncs import elementwise
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.layout import c_order, permute
from plait.tracing.table import implements

UNSET: Any = object()
_MOST_WRITTEN_OUT = 8
_ON_BOOLEANS = {
    **dict.fromkeys(("add", "maximum", "fmax", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum", "fmin", "bitwise_and"), "logical_and"),
    "bitwise_xor": "logical_xor",
}


@functools.cache
def accumulator(ufunc: np.ufunc, dtype: DType, requested: DType | None = None) -> tuple[str, DType]:
    """The combiner and the dtype in which `ufunc` reduces an array of `dtype`."""
    require(ufunc.__name__ in COMBINERS and ufunc is getattr(np, ufunc.__name__), "the ufunc is not a combiner")
    result = as_dtype(ufunc.reduce(np.ones(2, dtype), dtype=requested).dtype)
    require(result.kind != "c" or ufunc is np.add, "complex numbers are not added")
    return _ON_BOOLEANS.get(ufunc.__name__, ufunc.__name__) if result == BOOL else ufunc.__name__, result


def count(x: LazyArray, axes: tuple[int, ...]) -> Size:
    """How many elements go into each result."""
    return sizes.product(permute(x.shape, axes))


@implements("reduce")
def reduce(
    ufunc: np.ufunc,
    array: Any,
    /,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = UNSET,
    where: Any = True,
) -> LazyArray:
    x, mask = as_array(array), None if where is True else as_array(where)
    axes, order = as_axes(axis, x.ndim), result_order([x, mask])
    if ufunc.__name__ not in COMBINERS:
        require(dtype is None and initial is UNSET and mask is None, "the ufunc is not a combiner")
        return deliver(_by_other_means(ufunc, x, axes, as_flag(keepdims)), out)
    requested = None if dtype is None else as_dtype(dtype)
    in_tree = ufunc is np.multiply and (requested or x.dtype).kind == "c"
    combiner, wide = ("multiply", requested or x.dtype) if in_tree else accumulator(ufunc, x.dtype, requested)
    if ufunc.identity is None and initial is UNSET:
        require(mask is None, "`where` needs `initial`")
        graph().assume(count(x, axes) - 1)
    node = terms = as_node(x, wide, order)
    chosen = None
    if mask is not None:
        require(mask.dtype == BOOL and mask.ndim <= x.ndim, "`where` is not a mask")
        chosen = ops.broadcast_to(graph(), mask.node_in(order), node.shape)
        node = elementwise("select", chosen, node, ops.literal(graph(), identity(combiner, wide)))
    places = tuple(at for at, axis in enumerate(order) if axis in axes)
    if in_tree:
        node = complex_arithmetic.product(node, places)
    else:
        node = graph().add("reduce", node, combiner=combiner, axes=places)
    if initial is not UNSET:
        start = assigned(initial, wide)
        require(not start.ndim, "`initial` is not a scalar")
        first = as_node(start, wide)
        node = elementwise(combiner, first, node)
        if combiner == "add" and wide.kind == "f":
            node = _with_sign_of_zero(node, first, terms, chosen, places)
    if as_flag(keepdims):
        return deliver(LazyArray.result(_with_ones(node, places), order), out)
    kept = [axis for axis in order if axis not in axes]
    return deliver(LazyArray.result(node, tuple(map(sorted(kept).index, kept))), out)


def _with_sign_of_zero(total: Node, first: Node, terms: Node, chosen: Node | None, places: tuple[int, ...]) -> Node:
    """The kernel's sum starts from +0.0, but one that starts from -0.0 stays there as long as its terms are -0.0."""
    if (known := ops.constant_of(first)) is not None and not (known == 0 and np.signbit(known)):
        return total
    stays = _is_negative_zero(terms)
    if chosen is not None:
        stays = elementwise("logical_or", stays, elementwise("logical_not", chosen))
    stays = graph().add("reduce", stays, combiner="logical_and", axes=places)
    return elementwise("select", stays, first, total)


def _is_negative_zero(node: Node) -> Node:
    return elementwise("logical_and", ops.insert_common(graph(), "equal", node, 0), elementwise("signbit", node))


def _by_other_means(ufunc: np.ufunc, x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    """A short axis is written out, and a sum of exponentials is taken relative to its largest term."""
    require(x.dtype.kind == "f" and ufunc.reduce(np.ones(2, x.dtype)).dtype == x.dtype, "the ufunc is not a combiner")
    if len(axes) == 1 and isinstance(length := x.shape[axes[0]], int) and 1 < length <= _MOST_WRITTEN_OUT:
        terms: Any = (along(x, axes[0], slice(at, at + 1) if keepdims else at) for at in range(length))
        return functools.reduce(ufunc, terms)
    require(ufunc is np.logaddexp or ufunc is np.logaddexp2, "the ufunc is not a combiner")
    exp, unit = (np.exp, 1.0) if ufunc is np.logaddexp else (np.exp2, math.log(2))
    top = reduce(np.maximum, x, axes, keepdims=True)
    ties = reduce(np.add, x == top, axes, x.dtype, keepdims=keepdims)
    rest = reduce(np.add, np.where(x == top, 0, exp(x - top)), axes, keepdims=keepdims)
    return reduce(np.maximum, x, axes, keepdims=keepdims) + np.log1p(rest + (ties - 1)) / unit


def _with_ones(node: Node, axes: tuple[int, ...]) -> Node:
    """`node` with axes of length 1 put back at `axes`."""
    remaining = iter(node.shape)
    shape = tuple(1 if axis in axes else next(remaining) for axis in range(len(node.shape) + len(axes)))
    index = tuple(at for axis, at in enumerate(sizes.positions(shape)) if axis not in axes)
    return ops.view(graph(), node, shape, index)


def _accumulating(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = UNSET,
    where: Any = True,
) -> LazyArray:
    return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)


def extreme(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = UNSET,
    where: Any = True,
) -> LazyArray:
    return reduce(ufunc, a, axis, None, out, keepdims, initial, where)


def _logical(
    ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> LazyArray:
    return reduce(ufunc, a, axis, BOOL, out, keepdims, where=where)


def _logical_method(ufunc: np.ufunc, a: Any, /, axis: Any = None, **keywords: Any) -> LazyArray:
    """Before NumPy 2.6, the method's second argument is a dtype, whatever its signature says."""
    return _logical(ufunc, a, axis, **keywords)


def _locate(locator: str, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> LazyArray:
    x = as_array(a)
    axes = c_order(x.ndim) if axis is None else (as_axis(axis, x.ndim),)
    graph().assume(count(x, axes) - 1)
    node = graph().add("reduce", x.node, combiner=locator, axes=axes)
    return deliver(LazyArray.result(_with_ones(node, axes) if as_flag(keepdims) else node), out)


implements(np.sum, "sum")(functools.partial(_accumulating, np.add))
implements(np.prod, "prod")(functools.partial(_accumulating, np.multiply))
implements(np.max, np.amax, "max")(functools.partial(extreme, np.maximum))
implements(np.min, np.amin, "min")(functools.partial(extreme, np.minimum))
for _function, _ufunc in ((np.any, np.logical_or), (np.all, np.logical_and)):
    implements(_function)(functools.partial(_logical, _ufunc))
    implements(_function.__name__)(functools.partial(_logical if SINCE_2_6 else _logical_method, _ufunc))
implements(np.argmax, "argmax")(functools.partial(_locate, "argmax"))
implements(np.argmin, "argmin")(functools.partial(_locate, "argmin"))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> LazyArray:
    x = as_array(a)
    return reduce(np.add, x.copy(x.order, BOOL), axis, keepdims=keepdims)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> LazyArray:
    highest, lowest = (reduce(ufunc, a, axis, keepdims=keepdims) for ufunc in (np.maximum, np.minimum))
    return deliver(highest - lowest, out)


def minmax(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = UNSET, where: Any = True
) -> tuple[LazyArray, ...]:
    require(out is None, "it has `out`")
    starts = initial if isinstance(initial, tuple) else (initial, initial)
    extremes = zip((np.minimum, np.maximum), starts, strict=True)
    return tuple(extreme(ufunc, a, axis, None, keepdims, start, where) for ufunc, start in extremes)


if SINCE_2_6:
    implements(np.minmax)(minmax)
