"""Complex functions in real arithmetic. Products, quotients, powers and `abs` take NumPy's own steps."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plait.ir.algebra import Real, where
from plait.ir.pairs import numpy_fuses

LARGEST_POWER = 99  # beyond it, NumPy takes logarithms


class Complex(NamedTuple):
    re: Any
    im: Any


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if isinstance(chosen, Complex):
        return Complex(*map(functools.partial(_where, condition), chosen, otherwise))
    return where(condition, chosen, otherwise)


def _multiply_add(a: Real, b: Real, c: Real) -> Any:
    return a.apply("fma", a, b, c, dtypes=[a.node.dtype] * 3) if numpy_fuses() else a * b + c


def _multiply(a: Complex, b: Complex) -> Complex:
    return Complex(_multiply_add(a.re, b.re, -(a.im * b.im)), _multiply_add(a.re, b.im, a.im * b.re))


def plain_product(a: Complex, b: Complex) -> Complex:
    """As NumPy multiplies scalars, and inside a power."""
    return Complex(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def _is_zero(z: Complex) -> Any:
    return (z.re == 0) & (z.im == 0)


def _smith(z: Complex) -> tuple[Any, Any, Any]:
    """Whether the real part is the larger, the ratio of the smaller to it, and the squared modulus over it."""
    wide = abs(z.re) >= abs(z.im)
    larger, smaller = _where(wide, z, Complex(z.im, z.re))
    ratio = smaller / larger
    return wide, ratio, larger + smaller * ratio


def _divide(a: Complex, b: Complex) -> Complex:
    wide, ratio, divisor = _smith(b)
    along = Complex(a.re + a.im * ratio, a.im - a.re * ratio)
    across = Complex(a.re * ratio + a.im, a.im * ratio - a.re)
    re, im = _where(_is_zero(b), a, _where(wide, along, across))
    scale = _where(_is_zero(b), math.inf, 1 / divisor)
    return Complex(re * scale, im * scale)


def _reciprocal(z: Complex) -> Complex:
    wide, ratio, divisor = _smith(z)
    with np.errstate(all="ignore"):
        at_zero = float(np.reciprocal(0j).real)  # NaN before NumPy 2.6
    re = _where(_is_zero(z), at_zero, _where(wide, 1, ratio) / divisor)
    return Complex(re, _where(wide, -ratio, -1) / divisor)


def power(z: Complex, exponent: int) -> Complex:
    one, zero = z.re.constant(1), z.re.constant(0)
    if exponent == 0:
        return Complex(one, zero)
    if 0 < exponent <= 3:
        result = functools.reduce(lambda product, _: plain_product(z, product), range(exponent - 1), z)
    else:
        result, square = Complex(one, zero), z
        for bit in reversed(f"{abs(exponent):b}"):
            result = plain_product(result, square) if bit == "1" else result
            square = plain_product(square, square)
        result = _divide(Complex(one, zero), result) if exponent < 0 else result
    at_zero = zero if exponent > 0 else z.re.constant(math.nan)
    return _where(_is_zero(z), Complex(at_zero, at_zero), result)  # type: ignore[no-any-return]


def _by_size(z: Complex) -> tuple[Any, Any]:
    """The magnitudes of the parts, the larger first. Both are NaN if either is."""
    return np.maximum(abs(z.re), abs(z.im)), np.minimum(abs(z.re), abs(z.im))


def _is_infinite(z: Complex) -> Any:
    return np.isinf(z.re) | np.isinf(z.im)


def _absolute(z: Complex) -> Any:
    larger, smaller = _by_size(z)
    ratio = _where(larger == 0, 0, smaller / larger)
    return _where(_is_infinite(z), math.inf, np.sqrt(_multiply_add(ratio, ratio, ratio.constant(1))) * larger)


def _exp(z: Complex) -> Complex:
    # A small sine can bring back into range what `exp` alone would overflow, so its factors come in steps.
    step = math.floor(math.log(np.finfo(z.re.node.dtype).max))
    rest, cosine, sine = z.re, np.cos(z.im), np.sin(z.im)
    for _ in range(2):
        large = rest > step
        factor = _where(large, rest.constant(math.exp(step)), 1)
        rest, cosine, sine = _where(large, rest - step, rest), cosine * factor, sine * factor
    modulus = np.exp(rest)
    no_angle = np.isinf(z.re) & ~np.isfinite(z.im)
    limit = Complex(modulus, _where(z.re < 0, np.copysign(0, z.im), math.nan))
    re, im = _where(no_angle, limit, Complex(modulus * cosine, modulus * sine))
    return Complex(re, _where(z.im == 0, z.im, im))


def _rescaled(z: Complex, at: Callable[[int], float]) -> tuple[Complex, Any]:
    """`z * 4**k`, for a `k` that keeps its modulus clear of overflow and of subnormals, and `at(k)`."""
    limits, larger = np.finfo(z.re.node.dtype), _by_size(z)[0]
    huge, tiny = larger > float(limits.max) / 4, larger < float(limits.smallest_normal) * 2

    def choose(value: Callable[[int], float]) -> Any:
        return _where(huge, value(-1), _where(tiny, value(limits.nmant), larger.constant(value(0))))

    scale = choose(lambda k: 4.0**k)
    return Complex(z.re * scale, z.im * scale), choose(at)


def _sqrt(z: Complex) -> Complex:
    scaled, undo = _rescaled(z, lambda k: 0.5**k)
    larger = np.sqrt(0.5 * (np.hypot(*scaled) + abs(scaled.re))) * undo
    smaller = _where(z.re == 0, larger, 0.5 * (abs(z.im) / larger))
    re, im = _where(z.re < 0, Complex(smaller, larger), Complex(larger, smaller))
    infinity = z.re.constant(math.inf)
    re, im = _where(np.isinf(z.im), Complex(infinity, infinity), Complex(re, im))
    return Complex(re, np.copysign(im, z.im))


def _exact_square(x: Any) -> tuple[Any, Any]:
    """The rounded square and its error, from halves of `x` whose products are exact."""
    spread = x * (2.0 ** (np.finfo(x.node.dtype).nmant // 2 + 1) + 1)
    high = spread - (spread - x)
    low = x - high
    return x * x, high * high - x * x + 2 * high * low + low * low


def _log(z: Complex) -> Complex:
    scaled, shift = _rescaled(z, lambda k: k * math.log(4))
    modulus = np.hypot(*scaled)
    # Near the unit circle, the modulus has too few digits. Each subtraction here is exact where terms cancel.
    (large, large_error), (small, small_error) = map(_exact_square, _by_size(z))
    excess = _where(small >= 0.25, (large - 0.5) + (small - 0.5), (large - 1) + small) + large_error + small_error
    near = (modulus > 0.7) & (modulus < 2)
    return Complex(_where(near, 0.5 * np.log1p(excess), np.log(modulus) - shift), np.arctan2(z.im, z.re))


def _by_parts(ufunc: np.ufunc) -> Callable[..., Complex]:
    return lambda *operands: Complex(*map(ufunc, *operands))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{ufunc.__name__: _by_parts(ufunc) for ufunc in (np.add, np.subtract, np.negative, np.positive, np.rint)},
    "select": _where,
    "conjugate": lambda z: Complex(z.re, -z.im),
    "multiply": _multiply,
    "square": lambda z: _multiply(z, z),
    "divide": _divide,
    "reciprocal": _reciprocal,
    "absolute": _absolute,
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "equal": lambda a, b: (a.re == b.re) & (a.im == b.im),
    "not_equal": lambda a, b: (a.re != b.re) | (a.im != b.im),
    "logical_not": _is_zero,
    "isnan": lambda z: np.isnan(z.re) | np.isnan(z.im),
    "isinf": _is_infinite,
    "isfinite": lambda z: np.isfinite(z.re) & np.isfinite(z.im),
}
