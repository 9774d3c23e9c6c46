"""The forward rules of the ufuncs: one function for each operand, of its tangent, the result and the operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.derivatives.views import without_broadcast
from plait.ir import ops
from plait.ir.algebra import Real, where

type Rule = Callable[..., Any] | None  # None where the derivative is zero wherever it exists

_LN2, _LN10 = math.log(2), math.log(10)


def scale(tangent: Any, factor: Any) -> Any:
    """A product in which zero times anything is zero."""
    constant = ops.constant_of(factor.node) if isinstance(factor, Real) else factor
    if constant is not None and constant != 0 and np.isfinite(constant):
        return tangent if constant == 1 else tangent * float(constant)
    return tangent.apply("scale", tangent, factor, dtypes=[tangent.node.dtype] * 2)


def inverse(x: Real) -> Any:
    """One division for each row, where `x` is the same along rows."""
    compact, spread = without_broadcast(x.graph, x.node)
    if (constant := ops.constant_of(compact)) is not None and constant != 0:
        return x.constant(1 / float(constant))
    return Real(x.graph, spread((1 / Real(x.graph, compact)).node))


def _by(slope: Callable[..., Any]) -> Rule:
    return lambda t, y, *operands: scale(t, slope(y, *operands))


def _same(t: Real, *_: Real) -> Real:
    return t


def _negated(t: Real, *_: Real) -> Any:
    return -t


def _power_slope(y: Any, x: Any, exponent: Any) -> Any:
    constant = ops.constant_of(exponent.node)
    if constant is not None and constant in (1, 2, 3, 4):
        return math.prod([x] * (int(constant) - 1), start=exponent)
    return scale(np.power(x, exponent - 1), exponent)


def _choice(wins: Callable[[Any, Any], Any]) -> tuple[Rule, Rule]:
    """Equal operands get half each."""

    def share(a: Any, b: Any) -> Any:
        return where(a == b, 0.5, wins(a, b).to(a.node.dtype))

    return _by(lambda y, a, b: share(a, b)), _by(lambda y, a, b: share(b, a))


def _logistic(exp: Callable[[Any], Any]) -> tuple[Rule, Rule]:
    """From the operands alone: the result has lost the digits that tell large ones apart."""
    return _by(lambda y, a, b: 1 / (1 + exp(b - a))), _by(lambda y, a, b: 1 / (1 + exp(a - b)))


def _over_squares(numerator: Any, a: Any, b: Any) -> Any:
    radius = np.hypot(a, b)
    return numerator / radius / radius


_SLOPES: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("absolute", "fabs"), lambda y, x: np.sign(x)),
    **dict.fromkeys(("radians", "deg2rad"), lambda y, x: math.pi / 180),
    **dict.fromkeys(("degrees", "rad2deg"), lambda y, x: 180 / math.pi),
    "square": lambda y, x: 2 * x,
    "sqrt": lambda y, x: 0.5 / y,
    "cbrt": lambda y, x: 1 / (3 * y * y),
    "reciprocal": lambda y, x: -(y * y),
    "exp": lambda y, x: y,
    "exp2": lambda y, x: y * _LN2,
    "expm1": lambda y, x: np.exp(x),
    "log": lambda y, x: 1 / x,
    "log2": lambda y, x: 1 / _LN2 / x,
    "log10": lambda y, x: 1 / _LN10 / x,
    "log1p": lambda y, x: 1 / (1 + x),
    "sin": lambda y, x: np.cos(x),
    "cos": lambda y, x: -np.sin(x),
    "tan": lambda y, x: 1 + y * y,
    "arcsin": lambda y, x: 1 / np.sqrt((1 - x) * (1 + x)),
    "arccos": lambda y, x: -1 / np.sqrt((1 - x) * (1 + x)),
    "arctan": lambda y, x: 1 / (1 + x * x),
    "sinh": lambda y, x: np.cosh(x),
    "cosh": lambda y, x: np.sinh(x),
    "tanh": lambda y, x: (1 - y) * (1 + y),
    "arcsinh": lambda y, x: 1 / np.hypot(x, 1),
    "arccosh": lambda y, x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda y, x: 1 / ((1 - x) * (1 + x)),
}
_OF_A_PRODUCT = _by(lambda y, a, b, *_: b), _by(lambda y, a, b, *_: a)
_OF_A_POWER = _by(_power_slope), _by(lambda y, x, exponent: scale(y, np.log(x)))

RULES: dict[str, tuple[Rule, ...]] = {
    **{op: (_by(slope),) for op, slope in _SLOPES.items()},
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "sign", "spacing"), (None,)),
    **dict.fromkeys(("positive", "conjugate"), (_same,)),
    **dict.fromkeys(("multiply", "scale"), _OF_A_PRODUCT),
    **dict.fromkeys(("power", "float_power"), _OF_A_POWER),
    "negative": (_negated,),
    "add": (_same, _same),
    "subtract": (_same, _negated),
    "fma": (*_OF_A_PRODUCT, _same),
    "divide": (_by(lambda y, a, b: inverse(b)), lambda t, y, a, b: scale(scale(-t, y), inverse(b))),
    "floor_divide": (None, None),
    "remainder": (_same, _by(lambda y, a, b: np.rint((y - a) / b))),
    "fmod": (_same, _by(lambda y, a, b: np.rint((y - a) / b))),
    "maximum": _choice(lambda a, b: (a > b) | np.isnan(a)),
    "minimum": _choice(lambda a, b: (a < b) | np.isnan(a)),
    "fmax": _choice(lambda a, b: (a > b) | np.isnan(b)),
    "fmin": _choice(lambda a, b: (a < b) | np.isnan(b)),
    "hypot": (_by(lambda y, a, b: scale(a, 1 / y)), _by(lambda y, a, b: scale(b, 1 / y))),
    "logaddexp": _logistic(np.exp),
    "logaddexp2": _logistic(np.exp2),
    "arctan2": (_by(lambda y, a, b: _over_squares(b, a, b)), _by(lambda y, a, b: _over_squares(-a, a, b))),
    "copysign": (_by(lambda y, a, b: np.sign(a) * np.sign(y)), None),
    "nextafter": (_same, None),
    "heaviside": (None, lambda t, y, x, at_zero: where(x == 0, t, 0)),
    "ldexp": (_by(lambda y, x, exponent: np.ldexp(x.constant(1), exponent)), None),
}
