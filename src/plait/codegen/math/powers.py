"""Powers and roots of floats."""

from __future__ import annotations

from math import inf, nan

from plait.codegen.math import constants
from plait.codegen.math.exponential import exp_of_pair
from plait.codegen.math.floats import bits, copysign, floor, fma, isfinite, isinf, layout, power_of_two, signbit, sqrt
from plait.codegen.math.logarithm import log_as_pair, split_exponent
from plait.codegen.math.precision import Pair, exact_product, polynomial
from plait.codegen.values import Value, larger, where

_MOST_FACTORS = 16


def power(x: Value, y: Value) -> Value:
    """C's `pow`."""
    if y.literal in (2, 3):
        return x * x if y.literal == 2 else x * x * x
    if y.literal and abs(y.literal) <= _MOST_FACTORS and 2 * y.literal % 1 == 0:
        return _by_products(x, y.literal)
    high, low = log_as_pair(abs(x))
    product, error = exact_product(y, high)
    size = where((y == 0) | (abs(x) == 1), 1, exp_of_pair((product, fma(y, low, error))))
    whole = floor(y) == y
    odd = whole & (floor(y * 0.5) * 2 != y)
    return where((x < 0) & (x > -inf) & ~whole, nan, where(odd & signbit(x), -size, size))


def _by_products(x: Value, exponent: float) -> Value:
    """For a multiple of a half. The factors are pairs, so only the last product is rounded."""
    base, count = (x, x.like(0)), round(abs(exponent))
    if exponent % 1:
        x = where(x == -inf, inf, x + 0.0)  # as `pow` has it, and unlike `sqrt`
        base, count = (root := sqrt(x), fma(-root, root, x) / (root + root)), round(abs(2 * exponent))
    if exponent < 0:
        base = (inverse := 1 / base[0]), inverse * fma(-inverse, base[1], fma(-inverse, base[0], 1))

    def operands(count: int) -> tuple[Value, Value, Value]:
        """The power is the product of the first two, plus the third."""
        if count == 1:
            return base[0], x.like(1), base[1]
        (a, a_low), (b, b_low) = raised(count // 2), raised(count - count // 2)
        return a, b, fma(a, b_low, a_low * b)

    def raised(count: int) -> Pair:
        if count == 1:
            return base
        a, b, rest = operands(count)
        return a * b, fma(a, b, -(a * b)) + rest

    a, b, rest = operands(count)
    return where((rest != 0) & isfinite(rest), fma(a, b, rest), a * b)  # the plain product has the special values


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
