"""Logarithms, and the functions made from them.

Each writes x as 2**e (1 + f) with 1 + f near 1. Then ln(1 + f) is 2 atanh(s), where s = f / (2 + f) is under 0.172.
"""

from __future__ import annotations

from fractions import Fraction
from math import inf, nan

from plait.codegen.math import constants
from plait.codegen.math.constants import LN2, LN10
from plait.codegen.math.exponential import exp, exp_of_pair
from plait.codegen.math.floats import FLOAT32, FLOAT64, copysign, fma, from_bits, isfinite, layout, sqrt, unsigned
from plait.codegen.math.precision import Pair, exact_product, exact_sum, ordered_sum, pieces, polynomial, times_constant
from plait.codegen.values import Value, larger, smaller, where

_NATURAL = Fraction(1)  # A base is given as its natural logarithm.


def split_exponent(x: Value) -> tuple[Value, Value]:
    """The floats e and m with x = 2**e m and m between the roots of 1/2 and 2, for a positive finite x."""
    form = layout(x)
    places, least = form.fraction_bits, form.pattern(0.5**0.5)
    subnormal = x < form.smallest_normal
    shifted = unsigned(where(subnormal, x * 2.0**places, x)) + (form.pattern(1.0) - least)
    tagged = from_bits((shifted >> places) | form.pattern(form.rounder))
    offset = form.rounder + form.bias
    return tagged - where(subnormal, x.like(offset + places), offset), from_bits((shifted & (2**places - 1)) + least)


def _with_special_values(x: Value, logarithm: Value) -> Value:
    return where(x > 0, where(x < inf, logarithm, x), where(x == 0, x.like(-inf), nan))


def _logarithm(x: Value, base: Fraction, low: Value | None = None, doublings: Value | None = None) -> Value:
    """The logarithm of (x + `low`) 2**`doublings`."""
    e, m = split_exponent(x)
    e = e if doublings is None else e + doublings
    f, s = m - 1, (m - 1) / (m + 1)
    slope = fma(s * s, polynomial(s * s, constants.LOG), -f)  # 2s = f - sf, so ln m = f + s * slope.
    if base == _NATURAL and low is None:
        return _with_special_values(x, fma(e, float(LN2), fma(s, slope, f)))
    tail = s * slope if low is None else fma(s, slope, low / x)
    per_doubling, per_unit = pieces(LN2 / base, x.dtype), pieces(1 / base, x.dtype)
    if base == _NATURAL:
        small = f + fma(e, per_doubling[1], tail)
    else:
        small = fma(f, per_unit[0], fma(tail, per_unit[0], fma(e, per_doubling[1], f * per_unit[1])))
    return _with_special_values(x, fma(e, per_doubling[0], small))


def log(x: Value) -> Value:
    return _logarithm(x, _NATURAL)


def log2(x: Value) -> Value:
    return _logarithm(x, LN2)


def log10(x: Value) -> Value:
    return _logarithm(x, LN10)


def log1p(x: Value) -> Value:
    total, error = ordered_sum(1.0, x)
    return where(x == 0, x, _logarithm(total, _NATURAL, error))


def log_as_pair(x: Value) -> Pair:
    """With some ten more bits than a float holds, as `power` needs."""
    e, m = split_exponent(x)
    f, reciprocal = m - 1, 1 / (m + 1)
    s = f * reciprocal
    s_error = fma(-s, f, fma(s, -2, f)) * reciprocal
    square, square_error = exact_product(s, s)
    cube, cube_error = exact_product(square, s)
    cubic, low = times_constant((cube, fma(square_error, s, cube_error)), Fraction(2, 3))
    low = fma(s_error, fma(fma(square, 2, 2), square, 2), low)  # The slope of 2 atanh(s) is 2 / (1 - s**2).
    whole, whole_error = exact_product(e, pieces(LN2, x.dtype)[0])
    high, first_error = ordered_sum(whole, s + s)
    high, second_error = ordered_sum(high, cubic)
    low += fma(e, pieces(LN2, x.dtype)[1], whole_error) + (first_error + second_error)
    high, low = ordered_sum(high, fma(cube * square, polynomial(square, constants.LONG_LOG), low))
    return _with_special_values(x, high), low


def _log_of_sum(a: Value, b: Value, base: Fraction) -> Value:
    """Where the two terms of the last sum cancel, the error is small beside them, and not beside the result."""
    dtype, a, b = a.dtype, a.to(FLOAT64), b.to(FLOAT64)
    top = larger(a, b)
    gap, gap_error = exact_sum(smaller(b, a), -top)  # Between them, `top` and this pass on a NaN from either side.
    gap, gap_error = where(a == b, 0, gap), where(a == b, 0, gap_error)  # Equal infinities too.
    if dtype == FLOAT32:
        return fma(log1p(exp(gap * float(base))), float(1 / base), top).to(dtype)
    share = exp_of_pair(times_constant((gap, gap_error), base))
    total, error = ordered_sum(1.0, share)
    high, low = log_as_pair(total)
    tiny = share < 2.0**-30
    natural = where(tiny, share, high), where(tiny, -0.5 * share * share, low + error / total)
    high, low = times_constant(natural, 1 / base)
    result, error = exact_sum(top, high)
    return result + where(isfinite(result), error + low, 0)


def logaddexp(a: Value, b: Value) -> Value:
    return _log_of_sum(a, b, _NATURAL)


def logaddexp2(a: Value, b: Value) -> Value:
    return where(a == b, a + 1, _log_of_sum(a, b, LN2))  # Exact, even where it is zero.


def _log_of_sum_with_root(x: Value, shift: float) -> Value:
    """ln(x + sqrt(x**2 + `shift`)), which for a huge x is ln 2x."""
    square, square_error = exact_product(x, x)
    radicand, error = exact_sum(square, shift)
    radicand, error = ordered_sum(radicand, error + square_error)
    root = sqrt(radicand)
    root_error = where(root == 0, 0, (fma(-root, root, radicand) + error) / (root + root))
    total, error = ordered_sum(root, x) if shift > 0 else ordered_sum(x, root)
    huge = x > 2.0**30
    return _logarithm(where(huge, x, total), _NATURAL, where(huge, 0, error + root_error), huge.to(x.dtype))


def _odd_from_size(x: Value, result: Value) -> Value:
    """For an odd function with slope 1 at zero, given its `result` for |x|."""
    return where(abs(x) < 2.0 ** -(layout(x).fraction_bits // 2 + 2), x, copysign(result, x))


def arcsinh(x: Value) -> Value:
    return _odd_from_size(x, _log_of_sum_with_root(abs(x), 1.0))


def arccosh(x: Value) -> Value:
    return where(x < 1, nan, _log_of_sum_with_root(x, -1.0))


def arctanh(x: Value) -> Value:
    (above, above_error), (below, below_error) = ordered_sum(1.0, abs(x)), ordered_sum(1.0, -abs(x))
    ratio = above / below
    ratio_error = fma(-ratio, below_error, fma(-ratio, below, above) + above_error) / below
    return _odd_from_size(x, 0.5 * _logarithm(ratio, _NATURAL, ratio_error))
