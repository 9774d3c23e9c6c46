"""Python's operators on arrays."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from plait.numpy.complex_arithmetic import is_complex, scalar_product, shortcut
from plait.numpy.selection import where
from plait.numpy.ufuncs import apply
from plait.tracing.array import LazyArray
from plait.tracing.context import kind_of, require
from plait.tracing.scalar import compute
from plait.tracing.table import implements

_ARITHMETIC: dict[str, np.ufunc] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide},
    **{"mod": np.remainder, "pow": np.power, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
_OTHERS: dict[str, np.ufunc] = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "neg": np.negative, "pos": np.positive, "invert": np.invert, "abs": np.absolute},
}


def _is_array(value: Any) -> bool:
    return isinstance(value, LazyArray) and not value.is_scalar


def _operate(ufunc: np.ufunc, *operands: Any, **out: Any) -> LazyArray:
    with_array = any(map(_is_array, operands))
    require(with_array or not any(isinstance(x, list | tuple) for x in operands), "a number meets a sequence")
    if any(map(is_complex, operands)) and (result := _operate_on_complex(ufunc, operands, out)) is not None:
        return result  # type: ignore[no-any-return]
    if ufunc is np.power:
        base, exponent = operands
        require(not (_is_array(base) and base.dtype == bool), "booleans are raised to a power")
        if not with_array:
            return _scalar_power(base, exponent)
    return apply(ufunc, *operands, **out)


def _operate_on_complex(ufunc: np.ufunc, operands: tuple[Any, ...], out: dict[str, Any]) -> Any:
    """The result, where it is not the ufunc's."""
    first, last = operands[0], operands[-1]
    if _is_array(first) and ufunc is np.power and (instead := shortcut(last)):
        return apply(instead, first, **out)
    if any(map(_is_array, operands)):
        return None
    if kind_of(first) is complex and kind_of(last) is np.float64:  # which is a float, so Python does the arithmetic
        name = next(name for name, other in (_ARITHMETIC | _OTHERS).items() if other is ufunc)
        return compute(getattr(operator, f"__{name}__"), first, last.element())
    if ufunc is np.absolute:
        return apply(np.hypot, np.real(first), np.imag(first))
    return scalar_product(first, last) if ufunc is np.multiply else None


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
