"""Powers and roots of floats."""

from __future__ import annotations

from math import inf, nan

from plait.codegen.math import constants
from plait.codegen.math.exponential import exp_of_pair
from plait.codegen.math.floats import bits, copysign, floor, fma, isinf, layout, power_of_two, signbit, sqrt
from plait.codegen.math.logarithm import log_as_pair, split_exponent
from plait.codegen.math.precision import exact_product, polynomial
from plait.codegen.values import Value, larger, where


def power(x: Value, y: Value) -> Value:
    """C's `pow`."""
    if y.literal in (2, 3):
        return x * x if y.literal == 2 else x * x * x
    high, low = log_as_pair(abs(x))
    product, error = exact_product(y, high)
    size = where((y == 0) | (abs(x) == 1), 1, exp_of_pair((product, fma(y, low, error))))
    whole = floor(y) == y
    odd = whole & (floor(y * 0.5) * 2 != y)
    return where((x < 0) & (x > -inf) & ~whole, nan, where(odd & signbit(x), -size, size))


def cbrt(x: Value) -> Value:
    form = layout(x)
    e, m = split_exponent(abs(x))
    tagged = fma(e, 1 / 3, form.rounder)
    left = fma(tagged - form.rounder, -3, e)  # -1, 0 or 1
    cube = m * where(left > 0, 2, where(left < 0, 0.5, x.like(1)))
    root = polynomial(m, constants.CBRT) * where(left > 0, 2 ** (1 / 3), where(left < 0, 2 ** (-1 / 3), x.like(1)))
    for _ in range(x.dtype.itemsize // 4):  # Each of Newton's steps doubles the 15 bits that the polynomial gives.
        square, error = exact_product(root, root)
        root -= fma(error, root, fma(square, root, -cube)) / (3 * square)
    return where((abs(x) > 0) & (abs(x) < inf), copysign(root * power_of_two(bits(tagged)), x), x)


def hypot(x: Value, y: Value) -> Value:
    # Operands whose squares could overflow or underflow are scaled toward 1 first.
    limit, stretch = 2.0 ** (layout(x).bias * 3 // 10), 2.0 ** (layout(x).bias * 3 // 4)
    size = larger(abs(x), abs(y))

    def factor(for_small: float) -> Value:
        return where(size > limit, 1 / for_small, where(size < 1 / limit, for_small, x.like(1)))

    a, b = x * factor(stretch), y * factor(stretch)
    return where(isinf(x) | isinf(y), inf, sqrt(fma(a, a, b * b)) * factor(1 / stretch))
