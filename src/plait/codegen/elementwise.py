"""The code for each elementwise operation: one row for each NumPy ufunc with one result."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from plait.codegen.math import division, exponential, floats, integers, logarithm, powers, trigonometric
from plait.codegen.math.floats import FLOAT32, FLOAT64, isnan
from plait.codegen.values import INT32, UINT64, Value, intrinsic, larger, smaller, where
from plait.ir.primitives import BOOL, INT64, DType

Emitter = Callable[..., Value]


class Form(NamedTuple):
    emit: Emitter
    cost: float


Row = dict[str, Form]  # By the dtype kind of the first operand.


def _on(kinds: str, emit: Emitter, cost: float = 1) -> Row:
    return dict.fromkeys(kinds, Form(emit, cost))


def _same(x: Value) -> Value:
    return x


def _always(answer: bool) -> Emitter:
    return lambda x: x.builder.constant(answer, BOOL, x.lanes)


def _comparison(compare: Callable[[Any, Any], Any]) -> Row:
    def emit(a: Value, b: Value) -> Value:
        if a.dtype == b.dtype:
            return compare(a, b)  # type: ignore[no-any-return]
        # int64 meets uint64. A negative operand is the lesser, and otherwise both fit uint64.
        negative, answer = (a < 0, compare(-1, 0)) if a.dtype.kind == "i" else (b < 0, compare(0, -1))
        return where(negative, answer, compare(a.to(UINT64), b.to(UINT64)))

    return _on("biuf", emit)


def _logical(combine: Emitter) -> Row:
    return _on("biuf", lambda *operands: combine(*(x.to(BOOL) for x in operands)))


def _rounding(name: str) -> Row:
    return _on("biu", _same, 0) | _on("f", partial(intrinsic, name))


def _unless_nan(a: Value, chosen: Value) -> Value:
    """LLVM would merge the two choices, into a branch on the data or at least a longer wait. So one is disguised."""
    if a.dtype.kind != "f":
        return chosen
    if chosen.lanes == 1:
        return where(isnan(a), a + 0.0, chosen)
    return where(isnan(a), a, intrinsic("arithmetic.fence", chosen))


def _maximum(a: Value, b: Value) -> Value:
    return _unless_nan(a, larger(a, b))


def _minimum(a: Value, b: Value) -> Value:
    return _unless_nan(a, smaller(a, b))


def _sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, x)))


def _heaviside(x: Value, at_zero: Value) -> Value:
    return where(x > 0, 1, where(x < 0, 0, where(x == 0, at_zero, x)))


def _times_ratio(numerator: float, denominator: float) -> Row:
    """NumPy rounds both numbers, and then their ratio, to the operand's dtype."""
    return _on("f", lambda x: x * (x.dtype.type(numerator) / x.dtype.type(denominator)))


_ROWS: dict[str, Row] = {
    # Arithmetic
    "add": _on("b", operator.or_) | _on("iuf", operator.add),
    "subtract": _on("iuf", operator.sub),
    "multiply": _on("b", operator.and_) | _on("iuf", operator.mul),
    "fma": _on("f", floats.fma),
    "scale": _on("f", lambda a, b: where((a == 0) | (b == 0), 0, a * b), 3),
    "divide": _on("f", operator.truediv, 8),
    "floor_divide": _on("iu", lambda a, b: division.integer_divmod(a, b)[0], 24)
    | _on("f", lambda a, b: division.float_divmod(a, b)[0], 50),
    "remainder": _on("iu", lambda a, b: division.integer_divmod(a, b)[1], 26)
    | _on("f", lambda a, b: division.float_divmod(a, b)[1], 28),
    "fmod": _on("iu", division.integer_fmod, 24) | _on("f", division.fmod, 20),
    "negative": _on("iuf", operator.neg),
    "positive": _on("biuf", _same, 0),
    "conjugate": _on("iuf", _same, 0),
    "absolute": _on("bu", _same, 0) | _on("if", abs),
    "fabs": _on("f", abs),
    "sign": _on("iuf", _sign, 4),
    "heaviside": _on("f", _heaviside, 6),
    "square": _on("iuf", lambda x: x * x),
    "sqrt": _on("f", floats.sqrt, 10),
    "reciprocal": _on("iu", lambda x: where(abs(x) == 1, x, 0), 3) | _on("f", lambda x: 1 / x, 8),
    "power": _on("iu", integers.power, 20) | _on("f", powers.power, 100),
    "float_power": _on("f", powers.power, 100),
    "gcd": _on("iu", integers.gcd, 300),
    "lcm": _on("iu", integers.lcm, 330),
    "radians": _times_ratio(np.pi, 180),
    "deg2rad": _times_ratio(np.pi, 180),
    "degrees": _times_ratio(180, np.pi),
    "rad2deg": _times_ratio(180, np.pi),
    # Within 2 ulp
    "exp": _on("f", exponential.exp, 20),
    "exp2": _on("f", exponential.exp2, 20),
    "expm1": _on("f", exponential.expm1, 28),
    "sinh": _on("f", exponential.sinh, 34),
    "cosh": _on("f", exponential.cosh, 34),
    "tanh": _on("f", exponential.tanh, 32),
    "log": _on("f", logarithm.log, 32),
    "log2": _on("f", logarithm.log2, 36),
    "log10": _on("f", logarithm.log10, 36),
    "log1p": _on("f", logarithm.log1p, 46),
    "logaddexp": _on("f", logarithm.logaddexp, 130),
    "logaddexp2": _on("f", logarithm.logaddexp2, 130),
    "arcsinh": _on("f", logarithm.arcsinh, 85),
    "arccosh": _on("f", logarithm.arccosh, 85),
    "arctanh": _on("f", logarithm.arctanh, 70),
    "cbrt": _on("f", powers.cbrt, 55),
    "hypot": _on("f", powers.hypot, 28),
    "sin": _on("f", trigonometric.sin, 28),
    "cos": _on("f", trigonometric.cos, 28),
    "tan": _on("f", trigonometric.tan, 48),
    "arcsin": _on("f", trigonometric.arcsin, 32),
    "arccos": _on("f", trigonometric.arccos, 34),
    "arctan": _on("f", trigonometric.arctan, 42),
    "arctan2": _on("f", trigonometric.arctan2, 46),
    # Comparing and choosing
    "equal": _comparison(operator.eq),
    "not_equal": _comparison(operator.ne),
    "less": _comparison(operator.lt),
    "less_equal": _comparison(operator.le),
    "greater": _comparison(operator.gt),
    "greater_equal": _comparison(operator.ge),
    "maximum": _on("biu", larger) | _on("f", _maximum, 3),
    "minimum": _on("biu", smaller) | _on("f", _minimum, 3),
    "fmax": _on("biu", larger) | _on("f", lambda a, b: where(isnan(b), a, larger(a, b)), 3),
    "fmin": _on("biu", smaller) | _on("f", lambda a, b: where(isnan(b), a, smaller(a, b)), 3),
    "clip": _on("biuf", lambda x, low, high: _minimum(_maximum(x, low), high), 4),
    "select": _on("b", where),
    # Logic and bits
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": _logical(operator.invert),
    "bitwise_and": _on("biu", operator.and_),
    "bitwise_or": _on("biu", operator.or_),
    "bitwise_xor": _on("biu", operator.xor),
    "invert": _on("biu", operator.invert),
    "left_shift": _on("iu", integers.left_shift, 2),
    "right_shift": _on("iu", integers.right_shift, 2),
    "bitwise_count": _on("iu", integers.bitwise_count, 3),
    # The parts of a float
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "rint": _on("f", partial(intrinsic, "rint")),
    "isnan": _on("biu", _always(False), 0) | _on("f", isnan),
    "isinf": _on("biu", _always(False), 0) | _on("f", floats.isinf, 2),
    "isfinite": _on("biu", _always(True), 0) | _on("f", floats.isfinite, 2),
    "signbit": _on("f", floats.signbit),
    "copysign": _on("f", floats.copysign),
    "nextafter": _on("f", floats.nextafter, 12),
    "spacing": _on("f", floats.spacing, 3),
    "ldexp": _on("f", floats.ldexp, 18),
}

_DTYPES = {BOOL, FLOAT32, FLOAT64, *(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))}


def apply(op: str, *operands: Value) -> Value:
    """The operands have the dtypes of one of the ufunc's own loops. Any bits in any lane are safe."""
    return _ROWS[op][operands[0].dtype.kind].emit(*operands)


def supports(op: str, dtypes: Sequence[DType]) -> bool:
    """Whether there is code for the ufunc's loop over `dtypes`."""
    return all(dtype in _DTYPES for dtype in dtypes) and dtypes[0].kind in _ROWS.get(op, ())


def cost(op: str, dtype: DType) -> float:
    """Roughly the number of vector instructions. `dtype` is that of an operand, or else of the result."""
    row = _ROWS[op]
    return (row.get(dtype.kind) or next(iter(row.values()))).cost


def cast(value: Value, dtype: Any) -> Value:
    """NumPy's `astype`. A float that is out of range takes the route it takes there on x86, so it wraps if it can."""
    target = np.dtype(dtype)
    if value.dtype.kind != "f" or target.kind not in "iu":
        return value.to(target)
    if target == UINT64:
        high = value >= 2.0**63
        return where(high, value - 2.0**63, value).to(INT64).to(UINT64) ^ (high.to(UINT64) << 63)
    return value.to(INT32 if np.can_cast(target, INT32) else INT64).to(target)
