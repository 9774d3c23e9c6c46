"""Polynomials, and arithmetic that keeps its rounding errors.

A pair `(high, low)` stands for the sum of two floats, and holds about twice the digits of one.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from fractions import Fraction

from plait.codegen.math.floats import fma
from plait.codegen.values import Value, unify
from plait.ir.primitives import DType

Pair = tuple[Value, Value]


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def polynomial(x: Value, fits: Mapping[int, Sequence[float]]) -> Value:
    """One of the polynomials of `constants`, to the precision of `x`."""
    return horner(x, fits[x.dtype.itemsize])


@functools.cache
def pieces(number: Fraction, dtype: DType, count: int = 2) -> tuple[float, ...]:
    """Floats of `dtype`, largest first, that add up to `number` as nearly as they can."""
    first = float(dtype.type(float(number)))
    return (first, *pieces(number - Fraction(first), dtype, count - 1)) if count > 1 else (first,)


def exact_product(a: Value, b: Value | float) -> Pair:
    product = a * b
    return product, fma(a, b, -product)


def ordered_sum(large: Value | float, small: Value | float) -> Pair:
    """Exact if `large` is a multiple of the last place of `small`, as it is when it is the larger in size."""
    a, b = unify(large, small)
    total = a + b
    return total, b - (total - a)


def exact_sum(a: Value, b: Value | float) -> Pair:
    total = a + b
    b_share = total - a
    return total, (a - (total - b_share)) + (b - b_share)


def times_constant(x: Pair, number: Fraction) -> Pair:
    high, low = pieces(number, x[0].dtype)
    product, error = exact_product(x[0], high)
    return product, fma(x[1], high, fma(x[0], low, error))
