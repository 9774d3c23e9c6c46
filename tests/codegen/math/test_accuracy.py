"""Every inexact function against mpmath, over its whole range."""

import functools
import math

import mpmath as mp
import numpy as np
import pytest
from elementwise_kernels import assert_same_bits, compile_map
from math_samples import BINARY, UNARY, arguments

from plait.codegen.elementwise import apply

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.parametrize("dtype", ["f4", "f8"])]

TRUTH = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "logaddexp": lambda a, b: max(a, b) + mp.log1p(mp.exp(-min(abs(a - b), 5000))),
    "logaddexp2": lambda a, b: max(a, b) + mp.log1p(2 ** -min(abs(a - b), 5000)) / mp.ln2,
}


@functools.cache
def compiled(op, dtype, lanes=16):
    return compile_map(functools.partial(apply, op), [dtype] * getattr(np, op).nin, lanes)


def ulps(op, operands, result, dtype):
    """The error in units of the last place of the true value."""
    info = np.finfo(dtype)
    true = (TRUTH.get(op) or getattr(mp, op.replace("arc", "a")))(*map(mp.mpf, operands))
    size = abs(true)
    if op.startswith("logaddexp") and max(operands) < 0:  # The two terms may cancel, as they do in NumPy.
        size = max(size, -max(operands), true - max(operands))
    place = mp.frexp(max(size, float(info.smallest_normal)))[1] - 1 - info.nmant
    reached = math.copysign(1, result) * mp.ldexp(1, info.maxexp) if math.isinf(result) else result
    return abs(reached - true) / mp.ldexp(1, place)


def check(op, dtype, *operands):
    actual, expected = compiled(op, dtype)(*operands), getattr(np, op)(*operands)
    assert_same_bits(compiled(op, dtype, 1)(*operands), actual, operands)

    ordinary = np.isfinite(operands).all(axis=0) & np.isfinite(expected)
    at_an_infinity = ~ordinary & np.isfinite(expected) & (expected != 0)
    assert (abs(actual - expected) <= abs(np.spacing(expected)))[at_an_infinity].all()
    special = ~ordinary & ~at_an_infinity | (expected == 0) & (actual == 0)
    assert_same_bits(actual[special], expected[special], [x[special] for x in operands])

    if op == "arctan2":  # mpmath has no negative zero.
        assert_same_bits(*(x[operands[0] == 0] for x in (actual, expected)), [])
        ordinary &= operands[0] != 0
    with mp.workprec(120):
        for *point, result in zip(*(x[ordinary].tolist() for x in (*operands, actual)), strict=True):
            assert ulps(op, point, result, dtype) <= 2, f"{op}{point} gave {result}"


def with_neighbors(numbers, dtype):
    x = np.array(numbers, np.float64).astype(dtype)
    return np.concatenate([x, np.nextafter(x, -np.inf), np.nextafter(x, np.inf)])


@pytest.mark.parametrize("op", [*UNARY, *BINARY])
def test_within_two_ulp_with_numpys_special_values(op, dtype):
    check(op, dtype, *arguments(op, dtype, 400, np.random.default_rng(0)))


def nearest_to_quarter_turns(dtype):
    """In each binade, the floats nearest to a multiple of pi/2, found by continued fractions."""
    info = np.finfo(dtype)
    with mp.workprec(info.maxexp + 300):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            rest, before, significand = mp.frac(mp.ldexp(2 / mp.pi, exponent)), 0, 1
            while significand < 2 ** (info.nmant + 1):
                digit, rest = int(1 / rest), mp.frac(1 / rest)
                before, significand = significand, digit * significand + before
            yield math.ldexp(before, exponent)


@pytest.mark.parametrize("op", ["sin", "cos", "tan"])
def test_angles_near_multiples_of_a_quarter_turn(op, dtype):
    angles = [*nearest_to_quarter_turns(dtype), *np.arange(100) * np.pi / 4, 2.0**18, 2.0**40]
    check(op, dtype, with_neighbors(angles, dtype))


@pytest.mark.parametrize("op", ["exp", "exp2", "expm1", "sinh", "cosh"])
def test_the_edges_of_overflow_and_underflow(op, dtype):
    info = np.finfo(dtype)
    doublings = np.add.outer([info.maxexp, info.minexp, info.minexp - info.nmant], np.arange(-3, 3, 0.25)).ravel()
    check(op, dtype, with_neighbors(doublings * (1 if op == "exp2" else np.log(2)), dtype))


@pytest.mark.parametrize("op", ["sin", "tan", "exp", "power"])
@pytest.mark.parametrize("lanes", [3, 64])
def test_lanes_are_independent(op, dtype, lanes):
    rng = np.random.default_rng(1)
    operands = arguments(op, dtype, 100, rng)
    order = rng.permutation(len(operands[0]))
    shuffled = [x[order] for x in operands]
    assert_same_bits(compiled(op, dtype, lanes)(*shuffled), compiled(op, dtype, 1)(*operands)[order], shuffled)


def test_powers_of_two_are_exact(dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(np.ones(1, dtype), exponents)
    assert (compiled("exp2", dtype)(exponents.astype(dtype)) == powers).all()
    assert (compiled("power", dtype)(np.full_like(powers, 2), exponents.astype(dtype)) == powers).all()
    assert (compiled("log2", dtype)(powers) == exponents).all()


def test_logaddexp2_of_equal_operands_is_exact(dtype):
    x = np.arange(-4, 4, 0.5, dtype)
    assert_same_bits(compiled("logaddexp2", dtype)(x, x), x + 1, [x])


def test_log10_of_powers_of_ten_is_exact(dtype):
    limit = int(-np.log10(np.finfo(dtype).smallest_normal))
    exponents = np.arange(-limit, limit + 1)
    assert (compiled("log10", dtype)(np.array([f"1e{k}" for k in exponents], dtype)) == exponents).all()


def test_whole_powers_and_roots_are_exact(dtype):
    info = np.finfo(dtype)
    cases = [(n, k, n**k) for n in range(-1500, 1500) for k in range(1, 35) if abs(n) ** k < 2 ** (info.nmant + 1)]
    cases += [(n << shift, k, n**k << shift * k) for n, k, _ in cases if (shift := (info.maxexp - 60) // k)]
    base, exponent, result = np.array(cases, np.float64).astype(dtype).T
    assert (compiled("power", dtype)(base, exponent) == result).all()
    assert (compiled("cbrt", dtype)(result[exponent == 3]) == base[exponent == 3]).all()
    for k in (2, 4):
        chosen = exponent == k
        assert (compiled("power", dtype)(result[chosen], 1 / exponent[chosen]) == abs(base[chosen])).all()


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, 7, 16, -1, -2, -13, 0.5, 2.5, 15.5, -0.5, -1.5, 2.25])
def test_constant_exponents(exponent, dtype):
    info, (x,) = np.finfo(dtype), arguments("cbrt", dtype, 200, np.random.default_rng(2))
    edges = np.float64([info.max, info.smallest_normal, 5 * info.smallest_subnormal]) ** (1 / exponent)
    x = np.concatenate([x, with_neighbors(np.outer(edges, 1 + info.eps * np.arange(-9, 9, 3)).ravel(), dtype)])
    actual = compile_map(lambda x: apply("power", x, x.like(exponent)), [dtype], 8)(x)
    expected = np.power(x, np.full_like(x, exponent))
    ordinary = np.isfinite(expected) & (expected != 0) & np.isfinite(x)
    assert_same_bits(actual[~ordinary], expected[~ordinary], [x[~ordinary]])
    with mp.workprec(120):
        for base, result in zip(x[ordinary].tolist(), actual[ordinary].tolist(), strict=True):
            assert ulps("power", [base, exponent], result, dtype) <= 2


def test_landmarks_are_rounded_correctly(dtype):
    half = np.pi / 2
    landmarks = [("exp", 0, 1), ("cos", 0, 1), ("cos", np.pi, -1), ("sin", half, 1), ("cosh", 0, 1), ("tanh", 30, 1)]
    landmarks += [("arcsin", 1, half), ("arccos", 0, half), ("arccos", -1, np.pi), ("arctan", 1, half / 2)]
    for op, x, expected in [*landmarks, ("arctan", np.inf, half), ("expm1", -np.inf, -1)]:
        assert compiled(op, dtype)(np.array([x], dtype)) == np.array(expected, dtype), op
