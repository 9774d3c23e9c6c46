"""Integer operations that take more than one instruction to match NumPy."""

from __future__ import annotations

from plait.codegen.math.division import integer_divmod
from plait.codegen.math.floats import unsigned
from plait.codegen.values import UINT8, Value, intrinsic, smaller, where


def left_shift(x: Value, count: Value) -> Value:
    return where(unsigned(count) < 8 * x.dtype.itemsize, x << count, 0)


def right_shift(x: Value, count: Value) -> Value:
    width = 8 * x.dtype.itemsize
    if x.dtype.kind == "u":
        return where(count < width, x >> count, 0)
    return x >> smaller(unsigned(count), width - 1).to(x.dtype)


def bitwise_count(x: Value) -> Value:
    return intrinsic("ctpop", abs(x)).to(UINT8)


def power(base: Value, exponent: Value) -> Value:
    """By repeated squaring. A negative exponent gives some value."""
    if (known := unsigned(exponent).literal) is not None:
        result = base.like(1)
        for digit in f"{known:b}":
            result = result * result * base if digit == "1" else result * result
        return result
    b = base.builder
    product, square, digits = b.variable(base.like(1)), b.variable(base), b.variable(unsigned(exponent))
    with b.forever() as way_out:
        product.value *= where(digits.value & 1 != 0, square.value, 1)
        square.value *= square.value
        digits.value >>= 1
        way_out.when((digits.value == 0).all())
    return product.value


def gcd(x: Value, y: Value) -> Value:
    b = x.builder
    previous, current = b.variable(unsigned(abs(x))), b.variable(unsigned(abs(y)))
    with b.forever() as way_out:
        dividend, divisor = previous.value, current.value
        way_out.when((divisor == 0).all())
        previous.value = where(divisor == 0, dividend, divisor)
        current.value = integer_divmod(dividend, divisor)[1]
    return previous.value.to(x.dtype)


def lcm(x: Value, y: Value) -> Value:
    return integer_divmod(unsigned(abs(x)), unsigned(gcd(x, y)))[0].to(x.dtype) * abs(y)
