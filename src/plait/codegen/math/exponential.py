"""Exponentials and the hyperbolic functions. Each writes x as n ln 2 + r, with n whole and r small."""

from __future__ import annotations

from plait.codegen.math import constants
from plait.codegen.math.constants import LN2
from plait.codegen.math.floats import bits, clamp, copysign, floor, fma, from_bits, layout, unsigned
from plait.codegen.math.precision import Pair, horner, ordered_sum, pieces, polynomial
from plait.codegen.values import Value, smaller, where

_LN2, _LOG2_E = float(LN2), float(1 / LN2)


def _reduce(x: Value, offset: int) -> tuple[Value, Value, Value]:
    """A float with n + `offset` in its low bits, n itself, and r without its share of the low piece of ln 2."""
    rounder = layout(x).rounder + offset
    tagged = fma(x, _LOG2_E, rounder)
    n = tagged - rounder
    return tagged, n, fma(n, -pieces(LN2, x.dtype)[0], x)


def _as_exponent(pattern: Value) -> Value:
    """The power of two whose biased exponent is in the low bits of `pattern`."""
    return from_bits(pattern << layout(pattern).fraction_bits)


def _scale(fraction: Value, tagged: Value) -> Value:
    """Multiplies by 2**n in two halves, so that it can overflow and underflow. `tagged` holds n + 2 * bias."""
    half = unsigned(tagged) >> 1
    return fraction * _as_exponent(half) * _as_exponent(unsigned(tagged) - half)


def _limits(x: Value, doubling: float) -> tuple[float, float]:
    """Past these an exponential is zero or infinite, if it doubles whenever x grows by `doubling`."""
    form = layout(x)
    return -(form.bias + form.fraction_bits + 1) * doubling, (form.bias + 2) * doubling


def exp(x: Value) -> Value:
    low, high = _limits(x, _LN2)
    tagged, n, r = _reduce(smaller(high, x), 2 * layout(x).bias)
    r = fma(n, -pieces(LN2, x.dtype)[1], r)
    # Zero is chosen and not computed, because some CPUs take a hundred cycles to underflow.
    return where(x < low, 0, _scale(fma(polynomial(r, constants.EXP), r, 1), tagged))


def exp2(x: Value) -> Value:
    low, high = _limits(x, 1)
    rounder = layout(x).rounder + 2 * layout(x).bias
    x = smaller(high, x)
    tagged = x + rounder
    r = x - (tagged - rounder)
    return where(x < low, 0, _scale(fma(polynomial(r, constants.EXP2), r, 1), tagged))


def exp_of_pair(x: Pair) -> Value:
    """Accurate enough before its last rounding that a result which is a float comes out exactly."""
    low, high = _limits(x[0], _LN2)
    tagged, n, r = _reduce(smaller(high, x[0]), 2 * layout(x[0]).bias)
    r, r_error = ordered_sum(r, fma(n, -pieces(LN2, r.dtype)[1], where(x[0] < high, x[1], 0)))
    head, head_error = ordered_sum(1.0, r)
    tail = fma(r * r, polynomial(r, constants.EXPM1), fma(r_error, head, head_error))
    return where(x[0] < low, 0, _scale(head + tail, tagged))


def expm1(x: Value) -> Value:
    form = layout(x)
    tagged, n, r_high = _reduce(clamp(x, -50.0, _limits(x, _LN2)[1]), form.bias - 2)
    r_low = n * -pieces(LN2, x.dtype)[1]
    r = r_high + r_low
    quarter = _as_exponent(bits(tagged))  # A quarter of 2**n cannot overflow.
    small = fma(r * r, polynomial(r, constants.EXPM1), r_low)
    # For n = 1 the leading terms cancel, so they meet first. Otherwise the small terms do.
    cancelling = fma(quarter, small, fma(quarter, r_high, 0.25))
    result = where(n == 1, cancelling, fma(quarter, r_high + small, quarter - 0.25))
    return where(abs(x) < 2.0**-60, x, 4 * result)


def _hyperbolic(x: Value, odd: bool) -> Value:
    """sinh or cosh of |x|, by the rule for the sum of n ln 2 and r."""
    form = layout(x)
    tagged, n, r_high = _reduce(smaller((form.bias + 3) * _LN2, abs(x)), 0)
    r_low = n * -pieces(LN2, x.dtype)[1]
    r, fit = r_high + r_low, constants.EXPM1[x.dtype.itemsize]
    cosh_tail = r * r * horner(r * r, fit[0::2])
    sinh_tail = fma(r * r * r, horner(r * r, fit[1::2]), r_low)
    # Past n = 64, 2**-n no longer counts. The rest of n comes last, where overflow does no harm.
    near = bits(smaller(form.rounder + 64, tagged))
    rising, falling = _as_exponent(form.bias - 1 + near), _as_exponent(form.bias - 1 - near)
    same, other = (rising - falling, rising + falling) if odd else (rising + falling, rising - falling)
    result = same + fma(other, r_high, fma(other, sinh_tail, same * cosh_tail))
    return result * _as_exponent(bits(tagged) - near + form.bias)


def sinh(x: Value) -> Value:
    return copysign(_hyperbolic(x, odd=True), x)


def cosh(x: Value) -> Value:
    return _hyperbolic(x, odd=False)


def tanh(x: Value) -> Value:
    """With t = tanh r and s = 4**n, tanh |x| = 1 - 2(1 - t) / (s + 1 + (s - 1) t). So one polynomial serves all x."""
    form = layout(x)
    size = smaller(20.0, abs(x))
    # n is 0 up to 0.6. From there on the result is over a half, and subtracting from 1 loses nothing.
    n = floor(fma(size, _LOG2_E, 1 - 0.6 * _LOG2_E))
    r = fma(n, -_LN2, size)
    t = fma(r * r * r, polynomial(r * r, constants.TANH), r)
    s = _as_exponent(bits(fma(n, 2, form.rounder + form.bias)))
    return copysign(where(n == 0, t, fma((1 - t) / fma(s - 1, t, s + 1), -2, 1)), x)
