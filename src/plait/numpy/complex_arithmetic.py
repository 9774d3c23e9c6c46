"""Where NumPy's arithmetic on complex numbers takes other steps than the ufunc's loop over arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.compiler.complex import whole_exponent
from plait.compiler.complex_math import Complex, plain_product
from plait.ir import ops, sizes
from plait.ir.algebra import Real
from plait.ir.graph import Node
from plait.numpy.operands import as_node, as_operand, graph, promotion_type
from plait.tracing.array import LazyArray
from plait.tracing.context import kind_of, require
from plait.tracing.extents import at_least, extent
from plait.tracing.scalar import Scalar

_SHORTCUTS = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}
_FACTORS_AT_ONCE = 8


def is_complex(value: Any) -> bool:
    return value.dtype.kind == "c" if isinstance(value, LazyArray) else np.dtype(kind_of(value)).kind == "c"


def shortcut(exponent: Any) -> np.ufunc | None:
    """The ufunc that `array ** exponent` calls in place of `np.power`."""
    return next((f for (kind, value), f in _SHORTCUTS.items() if kind_of(exponent) is kind and exponent == value), None)


def power(base: Node, exponent: Any) -> Node:
    if isinstance(exponent, Scalar):
        require(exponent.kind is int, "a complex number has a varying exponent")
        exponent = exponent.freeze()
    node = as_node(exponent, base.dtype)
    require(whole_exponent(node) is not None, "a complex number has no small whole exponent")
    return ops.insert_common(graph(), "power", base, node)


def _parts(z: Node) -> Complex:
    return Complex(*(Real(graph(), graph().add("component", z, position=part)) for part in (0, 1)))


def _times(a: Node, b: Node) -> Node:
    return graph().add("pair", *(part.node for part in plain_product(_parts(a), _parts(b))))


def scalar_product(a: Any, b: Any) -> LazyArray:
    """Scalars are multiplied without fused multiply-adds."""
    operands = as_operand(a), as_operand(b)
    dtype = np.multiply.resolve_dtypes((*map(promotion_type, operands), None))[-1]
    return LazyArray.result(_times(*(as_node(operand, dtype) for operand in operands)))


def product(z: Node, axes: tuple[int, ...]) -> Node:
    """Kernels reduce only real numbers, so this is a tree, with a level for each power of 8 in the length."""
    kept = [axis for axis in range(len(z.shape)) if axis not in axes]
    shape = tuple(z.shape[axis] for axis in kept)
    length = extent(sizes.product(z.shape[axis] for axis in axes))
    z = ops.reshape(graph(), ops.transpose(graph(), z, [*kept, *axes]), (*shape, length))
    if not at_least(length, 1):
        return ops.full(graph(), shape, 1, z.dtype)
    while at_least(z.shape[-1], 2):
        z = _fewer_factors(z)
    return ops.reshape(graph(), z, shape)


def _fewer_factors(z: Node) -> Node:
    length = z.shape[-1]
    shape = (*z.shape[:-1], extent(sizes.divide(length + _FACTORS_AT_ONCE - 1, _FACTORS_AT_ONCE)))
    *rest, group = sizes.positions(shape)

    def factor(step: int) -> Node:
        return ops.view(graph(), z, shape, (*rest, sizes.minimum(_FACTORS_AT_ONCE * group + step, length - 1)))

    def include(total: Node, step: int) -> Node:
        left = graph().add("iota", shape=shape, value=length - _FACTORS_AT_ONCE * group)
        exists = ops.insert_common(graph(), "greater", left, step)
        return graph().add("select", exists, _times(total, factor(step)), total)

    total = functools.reduce(include, range(1, _FACTORS_AT_ONCE), factor(0))
    return total if shape[-1] == 1 else graph().add("stored", total)
