"""Derives the constants of the inlined math: `python tools/fit_polynomials.py > src/plait/codegen/math/constants.py`.

Each polynomial minimizes the largest relative error of the function that it is part of. Coefficients are rounded
one at a time, lowest first, and the rest are fitted again to make up for the rounding.
"""

from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

POINTS = 400
TABLE_WORDS = 20


class Fit(NamedTuple):
    """The function `whole` is `head + factor * P(z)`. All three take the point `x`, and z is x or its square."""

    formula: str
    whole: Callable
    head: Callable
    factor: Callable
    interval: tuple[float, float]
    terms: tuple[int, int]  # For float32 and float64.
    in_square: bool = True


def odd(name, function, limit, terms):
    return Fit(f"{name}(x) = x + x^3 P(x^2)", function, lambda x: x, lambda x: x**3, (0, limit), terms)


def log_of_ratio(s):
    return 2 * mp.atanh(s)


FITS = {
    "EXP": Fit("exp(x) = 1 + x P(x)", mp.exp, lambda x: 1, lambda x: x, (-0.3467, 0.3467), (6, 11), False),
    "EXP2": Fit("2^x = 1 + x P(x)", lambda x: 2**x, lambda x: 1, lambda x: x, (-0.5, 0.5), (6, 11), False),
    "EXPM1": Fit("expm1(x) = x + x^2 P(x)", mp.expm1, lambda x: x, lambda x: x**2, (-0.3467, 0.3467), (6, 11), False),
    "LOG": Fit("2 atanh(x) = 2x + x^3 P(x^2)", log_of_ratio, lambda x: 2 * x, lambda x: x**3, (0, 0.1716), (3, 7)),
    "LONG_LOG": Fit(
        "2 atanh(x) = 2x + 2/3 x^3 + x^5 P(x^2)",
        log_of_ratio,
        lambda x: 2 * x + 2 * x**3 / 3,
        lambda x: x**5,
        (0, 0.1716),
        (3, 7),
    ),
    "CBRT": Fit("cbrt(x) = P(x), roughly", mp.cbrt, lambda x: 0, lambda x: 1, (0.707, 1.415), (5, 5), False),
    "SIN": odd("sin", mp.sin, 0.792, (3, 6)),
    "COS": Fit("cos(x) = 1 + x^2 P(x^2)", mp.cos, lambda x: 1, lambda x: x**2, (0, 0.792), (4, 7)),
    "TAN": odd("tan", mp.tan, 0.792, (7, 14)),
    "ARCSIN": odd("arcsin", mp.asin, 0.5, (5, 12)),
    "ARCTAN": odd("arctan", mp.atan, 0.5, (5, 12)),
    "TANH": odd("tanh", mp.tanh, 0.6, (5, 11)),
    "ERF": Fit("erf(x) = x + x P(x^2)", mp.erf, lambda x: x, lambda x: x, (0, 1), (7, 13)),
    # To first order, the relative error of erf is that of P, times erfc / erf.
    "ERF_TAIL": Fit(
        "erf(1 + x) = 1 - exp(P(x))",
        lambda x: mp.erf(1 + x),
        lambda x: mp.erf(1 + x) - mp.erfc(1 + x) * mp.log(mp.erfc(1 + x)),
        lambda x: mp.erfc(1 + x),
        (0, 5),
        (8, 17),
        False,
    ),
}


def minimax(columns, target):
    """Lawson's method: least squares, again and again, with more weight wherever the error is large."""
    basis, triangle = np.linalg.qr(columns)
    weights = np.ones(len(target))
    for _ in range(100):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis * root[:, None], target * root)[0]
        weights *= abs(basis @ solution - target)
        weights = weights / weights.max() + 1e-12
    return np.linalg.solve(triangle, solution)


def solve(fit, terms, dtype):
    """The coefficients, and their worst relative error in units of the dtype's rounding error."""
    low, high = fit.interval
    points = [low + (high - low) * mp.sin(mp.pi * (k + 0.5) / (2 * POINTS)) ** 2 for k in range(POINTS)]
    step = 2 if fit.in_square else 1
    columns = np.array([[fit.factor(x) * x ** (step * k) / fit.whole(x) for k in range(terms)] for x in points])
    target = np.array([1 - fit.head(x) / fit.whole(x) for x in points])
    coefficients = np.array([mp.mpf(0)] * terms)
    for k in range(terms):
        for _ in range(2):  # Only corrections are solved in float64. The error that they correct is exact.
            error = target - columns @ coefficients
            coefficients[k:] += minimax(columns[:, k:].astype(float), error.astype(float))
        coefficients[k] = mp.mpf(float(dtype(coefficients[k])))
    return coefficients, float(max(abs(target - columns @ coefficients))) / float(np.finfo(dtype).epsneg)


def main():
    print(
        '"""Written by tools/fit_polynomials.py. Coefficients are listed by the float\'s size, lowest power first."""'
    )
    print("\nfrom fractions import Fraction\n")
    with mp.workdps(60):
        for name, number in {"PI": +mp.pi, "LN2": mp.log(2), "LN10": mp.log(10)}.items():
            print(f'{name} = Fraction("{number}")')
    with mp.workprec(64 * TABLE_WORDS + 64):
        digits = int(mp.ldexp(2 / mp.pi, 64 * (TABLE_WORDS - 1)))
    print("\n# The binary digits of 2/pi, where the first word is the whole part.\nTWO_OVER_PI = (")
    for word in reversed(range(TABLE_WORDS)):
        print(f"    0x{(digits >> 64 * word) % 2**64:016X},")
    print(")")
    mp.mp.dps = 50
    for name, fit in FITS.items():
        print(f"\n# {fit.formula}, for x from {fit.interval[0]} to {fit.interval[1]}.\n{name} = {{")
        for dtype, terms in zip((np.float32, np.float64), fit.terms, strict=True):
            coefficients, error = solve(fit, terms, dtype)
            print(f"    {dtype().itemsize}: (  # Off by at most {error:.2g} of a rounding error.")
            print(*(f"        {dtype(coefficient)!s}," for coefficient in coefficients), "    ),", sep="\n")
        print("}")


if __name__ == "__main__":
    main()
