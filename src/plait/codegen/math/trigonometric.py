"""Trigonometric functions and their inverses. An angle is written as n quarter turns and a rest r within pi/4."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from plait.codegen.math import constants
from plait.codegen.math.constants import PI
from plait.codegen.math.floats import FLOAT32, FLOAT64, bits, copysign, fma, from_bits, layout, signbit, sqrt, unsigned
from plait.codegen.math.precision import Pair, exact_product, ordered_sum, pieces, polynomial, times_constant
from plait.codegen.math.rare import redo_lanes
from plait.codegen.values import UINT64, Value, high_product, intrinsic, where
from plait.ir.primitives import INT64

_HUGE = {FLOAT32: 2.0**18, FLOAT64: 2.0**40}  # Up to here, three floats hold enough digits of pi.


def _quarter_turns(angle: Value) -> tuple[Value, Value]:
    """An integer with n in its low bits, and n as a float."""
    rounder = layout(angle).rounder
    tagged = fma(angle, float(2 / PI), rounder)
    return bits(tagged), tagged - rounder


def _reduce_huge(angle: Value) -> tuple[Value, Pair]:
    """Payne and Hanek's method. Digits of 2/pi that would only add whole turns are skipped, and the next 192 used."""
    pattern = unsigned(angle)
    significand = (pattern & (2**52 - 1)) | 2**52
    first_digit = (pattern >> 52) - (1075 - 62)
    table = angle.builder.table(np.array(constants.TWO_OVER_PI, UINT64)) + (first_digit >> 6)
    words = [table[k] for k in range(4)]
    high, middle, low = (intrinsic("fshl", words[k], words[k + 1], first_digit) for k in range(3))
    # The product, in quarter turns, as two words with the binary point after the second bit.
    lower = significand * middle + high_product(significand, low)
    upper = significand * high + high_product(significand, middle) + (lower < significand * middle).to(UINT64)
    upper += lower >> 63  # From here on the lower word is signed, so that it cannot cancel the upper.
    turns = (upper + 2**61) >> 62
    rest = (upper - (turns << 62)).to(INT64)
    head = rest.to(FLOAT64)
    tail = fma(lower.to(INT64).to(FLOAT64), 2.0**-64, (rest - head.to(INT64)).to(FLOAT64))
    r = times_constant(ordered_sum(head, tail), PI / 2**63)
    return turns.to(INT64), ordered_sum(r[0] + (angle - angle), r[1])  # Infinity gives NaN.


def _flip_sign(x: Value, pattern: Value) -> Value:
    """-x where the top bit of the integer `pattern` is set."""
    return from_bits(bits(x) ^ (pattern & layout(x).pattern(-0.0)))


def _sine_of_parts(turns: Value, r: Value) -> Value:
    square = r * r
    sine = fma(square * r, polynomial(square, constants.SIN), r)
    cosine = fma(square, polynomial(square, constants.COS), 1)
    return _flip_sign(where(turns & 1 == 0, sine, cosine), turns << (layout(r).width - 2))


def _huge_sine(angle: Value, extra_turns: Value) -> Value:
    turns, (r, _) = _reduce_huge(angle)
    return _sine_of_parts(turns + extra_turns.to(INT64), r)


def _sine(angle: Value, extra_turns: int) -> Value:
    turns, n = _quarter_turns(angle)
    r = angle
    for piece in pieces(PI / 2, angle.dtype, 3):
        r = fma(n, -piece, r)
    usual = _sine_of_parts(turns + extra_turns, r)
    return redo_lanes(angle > _HUGE[angle.dtype], usual, _huge_sine, angle, angle.like(extra_turns))


def sin(x: Value) -> Value:
    return _flip_sign(_sine(abs(x), 0), bits(x))


def cos(x: Value) -> Value:
    return _sine(abs(x), 1)


def _tangent_of_parts(turns: Value, rest: Pair) -> Value:
    r, r_error = rest
    tail = fma(r * r * r, polynomial(r * r, constants.TAN), fma(r_error, r * r, r_error))
    tangent, error = ordered_sum(r, tail)
    rough = -1 / tangent
    return where(turns & 1 == 0, tangent, fma(rough, fma(rough, error, fma(rough, tangent, 1)), rough))


def _huge_tangent(angle: Value) -> Value:
    return _tangent_of_parts(*_reduce_huge(angle))


def tan(x: Value) -> Value:
    angle = abs(x)
    turns, n = _quarter_turns(angle)
    first, second, third = pieces(PI / 2, x.dtype, 3)
    product, product_error = exact_product(n, -second)
    r, error = ordered_sum(fma(n, -first, angle), product)
    usual = _tangent_of_parts(turns, ordered_sum(r, fma(n, -third, error + product_error)))
    return _flip_sign(redo_lanes(angle > _HUGE[x.dtype], usual, _huge_tangent, angle), bits(x))


def _arcsine_series(x: Value) -> tuple[Value, Value, Value]:
    """Whether |x| is over a half; the square of the sine to use; and where it is, twice that sine.

    Near 1 the series converges too slowly, so there arccos |x| = 2 arcsin sqrt((1 - |x|) / 2) is used.
    """
    steep = abs(x) > 0.5
    square = where(steep, fma(abs(x), -0.5, 0.5), x * x)
    return steep, square, 2 * sqrt(square)


def arcsin(x: Value) -> Value:
    steep, square, chord = _arcsine_series(x)
    # Split so that `high + linear` is under 1, and therefore exact, whenever the result is under 1.
    high, low = 25 / 16, float(PI / 2 - Fraction(25, 16))
    linear = where(steep, -chord, abs(x))
    tail = fma(linear * square, polynomial(square, constants.ARCSIN), where(steep, x.like(low), 0))
    return copysign(where(steep, high + linear, linear) + tail, x)


def arccos(x: Value) -> Value:
    steep, square, chord = _arcsine_series(x)
    high, low = pieces(PI / 2, x.dtype)
    turns, linear = where(steep, where(x < 0, x.like(2), 0), 1), where(steep, copysign(chord, x), -x)
    return fma(turns, high, linear) + fma(linear * square, polynomial(square, constants.ARCSIN), turns * low)


def arctan2(y: Value, x: Value) -> Value:
    """A whole number of eighth turns, plus the arctangent of a ratio within a half."""
    steep = abs(y) > abs(x)
    short, long = where(steep, abs(x), abs(y)), where(steep, abs(y), abs(x))
    diagonal = (short >= long * 0.5) & (short > 0)
    shrink = where(long > 1, x.like(0.5), 1)  # So that the sum cannot overflow.
    ratio = where(diagonal, (short - long) * shrink, short) / where(diagonal, fma(short, shrink, long * shrink), long)
    ratio = where(short == long, 0, ratio)  # Zeros and infinities have a direction too.
    eighths = where(diagonal, 1, where(steep, x.like(2), 0))
    eighths = where(signbit(x), 4 - eighths, eighths)
    ratio = where(steep ^ signbit(x), -ratio, ratio)
    high, low = pieces(PI / 4, x.dtype)
    tail = fma(ratio * ratio * ratio, polynomial(ratio * ratio, constants.ARCTAN), eighths * low)
    return copysign(fma(eighths, high, ratio) + tail, y)


def arctan(x: Value) -> Value:
    return arctan2(x, x.like(1))
