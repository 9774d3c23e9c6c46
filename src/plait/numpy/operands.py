"""A rule's arguments as arrays, nodes, sizes, axes and dtypes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from plait.ir import ops
from plait.ir.graph import Graph, Node
from plait.ir.primitives import BOOL, FLOAT64, INT64, DType
from plait.ir.sizes import Expr, Shape, Size
from plait.tracing.array import LazyArray
from plait.tracing.context import current, kind_of, require
from plait.tracing.homes import require_dtype
from plait.tracing.journal import leaves
from plait.tracing.layout import Order, c_order, iteration_order
from plait.tracing.scalar import Scalar

# A Python int, float or complex, constant or not, is weak: it adopts its partner's dtype.
type Operand = LazyArray | Scalar | int | float | complex


def graph() -> Graph:
    return current().graph


def as_dtype(dtype: Any) -> DType:
    return require_dtype(np.dtype(dtype))


def as_array(value: Any) -> LazyArray:
    """`np.asarray(value)` for reading. A lazy NumPy scalar stays one."""
    if isinstance(value, LazyArray):
        return value
    if isinstance(value, list | tuple):
        return LazyArray.new(_nested(value, _common_dtype(leaves(value))))
    if isinstance(value, Expr):
        return LazyArray.result(ops.size_value(graph(), value))
    if isinstance(value, Scalar):
        if value.kind in (int, float):
            return LazyArray.result(value.as_node(INT64 if value.kind is int else FLOAT64))
        held = current().program.apply(np.asarray, value.known)
        return LazyArray.result(current().segment.parameter(held, (), as_dtype(value.kind), "contiguous"))
    require(isinstance(value, bool | int | float | complex | np.generic), f"it is given a {type(value).__name__}")
    return LazyArray.result(ops.literal(graph(), value, as_dtype(np.asarray(value).dtype)))


def _common_dtype(items: list[Any]) -> DType:
    """One item after another: unlike in `np.result_type`, their order matters."""
    return as_dtype(functools.reduce(np.promote_types, [as_array(item).dtype for item in items] or [FLOAT64]))


def _nested(value: Any, dtype: DType) -> Node:
    if not any(isinstance(item, LazyArray | Scalar | Expr) for item in leaves(value)):
        return ops.literal(graph(), np.array(value), None if np.array(value).dtype == dtype else dtype)
    if not isinstance(value, list | tuple):
        return ops.convert(graph(), as_array(value).node, dtype)
    parts = [_nested(item, dtype) for item in value]
    require(len({len(part.shape) for part in parts}) == 1, "the sequence is ragged")
    return ops.concatenate(graph(), [ops.broadcast_to(graph(), part, (1, *part.shape)) for part in parts], 0)


def as_operand(value: Any) -> Operand:
    if isinstance(value, Expr):
        return Scalar.of(value)
    return value if kind_of(value) in (int, float, complex) else as_array(value)


def promotion_type(operand: Operand) -> Any:
    """What `ufunc.resolve_dtypes` should be told."""
    return operand.dtype if isinstance(operand, LazyArray) else kind_of(operand)


def result_dtype(*operands: Operand) -> DType:
    return np.result_type(*(x.dtype if isinstance(x, LazyArray) else kind_of(x)() for x in operands))


def as_node(operand: Operand, dtype: DType, order: Order = ()) -> Node:
    """The operand's value in `dtype`, with its axes in `order`. Raises if a weak one does not fit."""
    if isinstance(operand, LazyArray):
        return ops.convert(graph(), operand.node_in(order), dtype)
    return operand.as_node(dtype) if isinstance(operand, Scalar) else ops.as_node(graph(), operand, dtype)


def result_order(operands: Sequence[Any]) -> Order:
    """The memory order of an elementwise result."""
    arrays = [x for x in operands if isinstance(x, LazyArray)]
    rank = max((array.ndim for array in arrays), default=0)
    return iteration_order([array.spacing for array in arrays]) if rank > 1 else c_order(rank)


def check(condition: Any) -> None:
    """Unless all of `condition` holds at run time, the launch fails and NumPy runs the pending calls."""
    graph().add("check", as_node(as_array(condition), BOOL))


def assigned(value: Any, dtype: DType) -> LazyArray:
    """`value` as `array[...] = value` converts it. Unlike an array, a scalar must fit an integer dtype."""
    if isinstance(value, list | tuple):
        if not any(isinstance(item, LazyArray | Scalar) for item in leaves(value)):
            return LazyArray.new(ops.literal(graph(), value, dtype))
        return LazyArray.new(_nested([assigned(item, dtype) for item in value], dtype))
    operand = as_operand(value)
    if not isinstance(operand, LazyArray):
        return LazyArray.result(as_node(operand, dtype))
    if operand.is_scalar and dtype.kind in "iu" and not np.can_cast(operand.dtype, dtype):
        limits = np.iinfo(dtype)
        wide = LazyArray.result(as_node(operand, FLOAT64))
        check((wide >= float(max(limits.min, -(2**62)))) & (wide <= float(min(limits.max, 2**62))))
    return operand


def is_integer(value: Any) -> bool:
    """Whether `value` is a scalar integer. A bool is not."""
    return isinstance(value, Expr) or (issubclass(kind_of(value), int | np.integer) and kind_of(value) is not bool)


def as_size(value: Any) -> Size:
    """An integer of either sign. One that is still pending costs a launch."""
    if isinstance(value, LazyArray):
        require(value.dtype.kind in "iu" and not value.ndim, "an integer is needed")
        value = value.element()
    require(is_integer(value), "an integer is needed")
    if isinstance(value, Scalar):
        return value.as_size()
    require(isinstance(value, Expr) or abs(int(value)) < 2**62, "a size is too large")
    return value if isinstance(value, Expr) else operator.index(value)


def require_wide(*integers: Any) -> None:
    """For integers that NumPy calculates with as they are. A narrow or unsigned one may wrap or overflow there."""
    for dtype in (x.dtype if isinstance(x, LazyArray) else np.dtype(kind_of(x)) for x in leaves(integers)):
        require(dtype.kind != "u" and dtype not in (np.int8, np.int16), f"NumPy calculates with a size of {dtype}")


def as_length(value: Any) -> Size:
    """An integer that must not be negative. One that is still pending stays so."""
    if isinstance(value, LazyArray) and value.dtype.kind in "iu" and not value.ndim and value.storage.changed:
        current().segment.may_fail = True
        return graph().add("measure", as_node(value, INT64))["length"]  # type: ignore[no-any-return]
    graph().assume(size := as_size(value))
    current().check_assumptions()
    return size


def as_sequence(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def as_shape(value: Any) -> Shape:
    return tuple(map(as_length, as_sequence(value)))


def as_int(value: Any) -> int:
    """An integer whose exact value the graph depends on."""
    require(is_integer(value), "an integer is needed")
    return operator.index(value)


def as_axis(axis: Any, rank: int) -> int:
    return normalize_axis_index(as_int(axis), rank)


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis or a tuple of distinct ones. None means all."""
    require(not isinstance(axes, list), "axes are given as a list")
    return c_order(rank) if axes is None else normalize_axis_tuple(tuple(map(as_int, as_sequence(axes))), rank)


def as_order(order: Any, rank: int) -> Order:
    require(order in ("C", "F"), f"the order {order!r} does not compile")
    return c_order(rank)[:: 1 if order == "C" else -1]


def as_flag(value: Any) -> bool:
    require(isinstance(value, int | np.bool | Scalar), "a flag is not a bool")
    return bool(value)


def deliver(result: LazyArray, out: Any) -> LazyArray:
    """Handles `out=` for a result that is neither broadcast nor cast."""
    if out is None:
        return result
    require(isinstance(out, LazyArray) and (out.dtype, out.ndim) == (result.dtype, result.ndim), "`out` does not fit")
    ops.equate_shapes(graph(), result.shape, out.shape)
    out.write(result.node)
    return out  # type: ignore[no-any-return]
