"""Quotients and remainders, bit for bit as NumPy's. An integer divided by zero gives zero for both."""

from __future__ import annotations

from math import inf

from plait.codegen.math.floats import FLOAT32, FLOAT64, copysign, floor, fma, layout, unsigned
from plait.codegen.math.rare import redo_lanes
from plait.codegen.values import Value, intrinsic, where


def integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """The quotient rounded down, and the remainder with the sign of `b`."""
    if b.dtype.kind == "u":
        quotient = _unsigned_quotient(a, b)
    else:
        # With a positive divisor, a negative dividend n gives ~(~n // divisor).
        dividend = where(b < 0, -a, a)
        flip = where(where(b < 0, a > 0, a < 0), a.like(-1), 0)
        quotient = _unsigned_quotient(unsigned(dividend ^ flip), _magnitude(b)).to(a.dtype) ^ flip
    return where(b == 0, 0, quotient), where(b == 0, 0, a - quotient * b)


def integer_fmod(a: Value, b: Value) -> Value:
    left = integer_divmod(_magnitude(a), _magnitude(b))[1].to(a.dtype)
    return where(a < 0, -left, left)


def _magnitude(x: Value) -> Value:
    """A constant stays a constant."""
    return unsigned(abs(x) if x.literal is None else x.like(abs(x.literal)))


def _unsigned_quotient(a: Value, b: Value) -> Value:
    """Some value where `b` is zero. No CPU divides vectors of integers, so those go through floats."""
    wide, divisor = a.dtype.itemsize == 8, b.literal
    if a.lanes == 1 or (divisor is not None and (not wide or int(divisor).bit_count() == 1)):
        return a // where(b == 0, 1, b)  # LLVM turns a constant divisor into a product or a shift.
    if not wide:
        # A float with more digits than the dividend never rounds a quotient up to the next whole number.
        real, whole = (FLOAT64, "u4") if a.dtype.itemsize == 4 else (FLOAT32, "i4")
        return (a.to(real) / b.to(real)).to(whole).to(a.dtype)
    if divisor:
        return _by_reciprocal(a, int(divisor))
    # Long division with two digits of 32 bits. The reciprocal is a little low, so no digit is ever too high:
    # the second makes up for the first, and a comparison for the second.
    reciprocal = (1 - 2.0**-50) / b.to(FLOAT64)
    high = _whole_part(a.to(FLOAT64) * (reciprocal * 2.0**-32)) << 32
    rest = a - high * b
    low = _whole_part(rest.to(FLOAT64) * reciprocal)
    return where(rest - low * b >= b, high + low + 1, high + low)


def _by_reciprocal(a: Value, divisor: int) -> Value:
    """Granlund and Montgomery's method. The reciprocal has 65 bits, and vectors multiply only 32 at a time."""
    places = (divisor - 1).bit_length()
    upper, lower = divmod((1 << 64 + places) // divisor + 1 - (1 << 64), 1 << 32)
    high, low = a >> 32, a & 0xFFFFFFFF
    first = high * lower + (low * lower >> 32)
    second = low * upper + (first & 0xFFFFFFFF)
    product = high * upper + (first >> 32) + (second >> 32)
    return (product + (a - product >> 1)) >> places - 1


def _whole_part(x: Value) -> Value:
    """For 0 <= x < 2**52. AVX2 has no instruction that converts to 64-bit integers."""
    return unsigned(floor(x) + 2.0**52) - layout(x).pattern(2.0**52)


def fmod(a: Value, b: Value) -> Value:
    dividend, divisor = abs(a), abs(b)
    long = (dividend / divisor >= 2.0 ** layout(a).fraction_bits) & (divisor > 0) & (dividend < inf)
    return copysign(redo_lanes(long, _short_fmod(dividend, divisor), _long_fmod, dividend, divisor), a)


def _short_fmod(a: Value, b: Value) -> Value:
    """Exact for positive operands, if a float holds every whole number up to their quotient."""
    left = fma(-intrinsic("trunc", a / b), b, a)
    return where(a < b, a, where(left < 0, left + b, left))


def _long_fmod(dividend: Value, divisor: Value) -> Value:
    b, radix = dividend.builder, 2.0**50
    left, multiple = b.variable(dividend), b.variable(divisor)
    with b.forever() as way_out:
        way_out.when(multiple.value * radix >= dividend)
        multiple.value *= radix
    with b.forever() as way_out:
        left.value = _short_fmod(left.value, multiple.value)
        way_out.when(multiple.value <= divisor)
        multiple.value /= radix
    return left.value


def float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's algorithm, which NumPy shares: the quotient is derived from the exact remainder."""
    left = fmod(a, b)
    opposed = (left != 0) & ((b < 0) ^ (left < 0))
    remainder = where(left == 0, copysign(0.0, b), where(opposed, left + b, left))
    near = (a - left) / b
    near = where(opposed, near - 1, near)
    quotient = where(near - floor(near) > 0.5, floor(near) + 1, floor(near))
    return where(b == 0, a / b, where(near == 0, copysign(0.0, a / b), quotient)), remainder
