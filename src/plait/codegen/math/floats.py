"""The layout of floats, and the exact operations that work on their bits."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

import numpy as np

from plait.codegen.values import Operand, Value, intrinsic, larger, smaller, where
from plait.ir.primitives import DType

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


@dataclass(frozen=True)
class Layout:
    dtype: DType
    integer: DType
    fraction_bits: int
    bias: int

    @property
    def width(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small float to a whole number, and leaves that number in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits

    def pattern(self, number: float) -> int:
        return int(self.dtype.type(number).view(self.integer))


_LAYOUTS = {
    FLOAT32: Layout(FLOAT32, np.dtype(np.int32), 23, 127),
    FLOAT64: Layout(FLOAT64, np.dtype(np.int64), 52, 1023),
}


def layout(x: Value) -> Layout:
    """The layout of the float as wide as `x`."""
    return _LAYOUTS[FLOAT32 if x.dtype.itemsize == 4 else FLOAT64]


def bits(x: Value) -> Value:
    return x.view(layout(x).integer)


def from_bits(pattern: Value) -> Value:
    return pattern.view(layout(pattern).dtype)


def unsigned(x: Value) -> Value:
    return x.view(f"u{x.dtype.itemsize}")


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    return intrinsic("fma", a, b, c)


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def floor(x: Value) -> Value:
    return intrinsic("floor", x)


def copysign(magnitude: Operand, sign: Value) -> Value:
    return intrinsic("copysign", magnitude, sign)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    """NaN stays NaN."""
    return smaller(high, larger(low, x))


def isnan(x: Value) -> Value:
    return x != x


def isinf(x: Value) -> Value:
    return abs(x) == inf


def isfinite(x: Value) -> Value:
    return abs(x) < inf


def signbit(x: Value) -> Value:
    return bits(x) < 0


def power_of_two(exponent: Value) -> Value:
    """The float as wide as the integer `exponent`, which must be in the normal range."""
    form = layout(exponent)
    return from_bits((exponent + form.bias) << form.fraction_bits)


def ldexp(x: Value, exponent: Value) -> Value:
    form = layout(x)
    factors = []
    for _ in range(3):
        part = clamp(exponent, 1 - form.bias, form.bias)
        factors.append(power_of_two(part.to(form.integer)))
        exponent = exponent - part
    # The most extreme factor comes last. If an earlier product was rounded, it takes the result to zero anyway.
    return x * factors[2] * factors[1] * factors[0]


def nextafter(x: Value, toward: Value) -> Value:
    step = where((x < toward) ^ signbit(x), bits(x).like(1), -1)
    moved = where(x == 0, copysign(from_bits(step.like(1)), toward), from_bits(bits(x) + step))
    return where(isnan(x) | isnan(toward), x + toward, where(x == toward, toward, moved))


def spacing(x: Value) -> Value:
    x = x + 0.0  # Both zeros step upward.
    return from_bits(bits(x) + 1) - x
