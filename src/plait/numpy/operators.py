"""Python's operators on arrays."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from plait.numpy.selection import where
from plait.numpy.ufuncs import apply
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.table import implements

_ARITHMETIC = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide},
    **{"mod": np.remainder, "pow": np.power, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
_OTHERS = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "neg": np.negative, "pos": np.positive, "invert": np.invert, "abs": np.absolute},
}


def _is_array(value: Any) -> bool:
    return isinstance(value, LazyArray) and not value.is_scalar


def _operate(ufunc: np.ufunc, *operands: Any, **out: Any) -> LazyArray:
    with_array = any(map(_is_array, operands))
    require(with_array or not any(isinstance(x, list | tuple) for x in operands), "a number meets a sequence")
    if ufunc is np.power:
        base, exponent = operands
        require(not (_is_array(base) and base.dtype == bool), "booleans are raised to a power")
        if not with_array:
            return _scalar_power(base, exponent)
    return apply(ufunc, *operands, **out)


def _scalar_power(base: Any, exponent: Any) -> LazyArray:
    """Scalars use C's `pow`, whose root of -0.0 and of -inf is not `sqrt`'s."""
    result = apply(np.power, base, exponent)
    if result.dtype.kind != "f" or not (isinstance(exponent, LazyArray) or exponent == 0.5):
        return result
    root = where(apply(np.equal, base, -np.inf), np.inf, result + 0.0)
    return LazyArray.result(where(apply(np.equal, exponent, 0.5), root, result).node)


def _operate_in_place(ufunc: np.ufunc, target: Any, other: Any) -> LazyArray:
    require(not isinstance(target, list), "a list is extended by an array")
    return _operate(ufunc, target, other, out=target) if _is_array(target) else _operate(ufunc, target, other)


for _name, _ufunc in (_ARITHMETIC | _OTHERS).items():
    implements(getattr(operator, f"__{_name}__"))(functools.partial(_operate, _ufunc))
for _name, _ufunc in _ARITHMETIC.items():
    implements(getattr(operator, f"__i{_name}__"))(functools.partial(_operate_in_place, _ufunc))
implements(abs)(functools.partial(_operate, np.absolute))
implements(pow)(lambda base, exponent, /: _operate(np.power, base, exponent))
