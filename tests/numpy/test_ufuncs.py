import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back
from samples import DTYPES, function, layouts, values

import plait


@pytest.mark.parametrize("source", ["x + y", "x / y", "x < y", "np.maximum(x, y)"])
@pytest.mark.parametrize("pair", ["? i1", "i1 u1", "u1 f4", "i4 f4", "i8 u8", "u8 f8"])
def test_arrays_promote_as_in_numpy(source, pair):
    first, second = pair.split()
    agrees(function(source, "x, y"), values((5, 3), first), values(3, second, seed=1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_python_numbers_are_weak_whether_constant_or_not(dtype):
    scale = function("x * k, k + x, x * 3, x * 0.1, x > k, x == -1, x < 300", "x, k")
    x = values(9, dtype)
    agrees_on(scale, [(x, k) for k in (2, 5, 0.3, True, np.float32(0.3), np.int16(7))])


def test_a_run_time_int_must_still_fit():
    x = values(9, "i1")
    agrees_on(function("x + k", "x, k"), [(x, 100), (x, 128), (x, -129), (x, -128), (x, 2**70)])
    agrees_on(function("x < k", "x, k"), [(x, 100), (x, 128), (x, -(2**40))])
    agrees_on(function("x ^ k", "x, k"), [(values(9, "u8"), k) for k in (2**64 - 1, 3, -1)])


@pytest.mark.parametrize("first", layouts())
@pytest.mark.parametrize("second", ["c", "fortran", "permuted"])
def test_results_keep_numpys_memory_order(first, second):
    arrays = layouts()
    agrees(function("x + y, x * y[0], x[:, :1] - y, -x", "x, y"), arrays[first], arrays[second])


@pytest.mark.parametrize(
    "source",
    [
        "np.add(x, 1, out=x)",
        "np.add(x, y, y)",
        "np.multiply(y[0], 2, out=(x,))",
        "np.subtract(x, y, out=x, where=x > y)",
        "np.add(x, y, dtype=np.float32)",
        "z = np.zeros(x.shape, int); np.add(x, 0.5, out=z, casting='unsafe')",
        "x[1:] += x[:-1]; x",
        "x += x[::-1]; x //= 2; x **= 2; x",
        "divmod(x, 4)",
        "np.subtract.outer(x[0], y[:, 0])",
        "x + [1, 2, 3], (1.5, 2, 3) * x",
        "s = x.sum(); t = s; s += 1; s, t",
        "abs(x), +x, ~(x > 0), pow(x, 2)",
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_keywords_and_operators(source, order):
    agrees(function(source, "x, y"), np.array(values((5, 3)), order=order), values((5, 3), seed=1))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_special_exponents_are_exact(dtype):
    x = np.array([-0.0, -np.inf, np.nan, *np.random.default_rng(0).random(50)], dtype)
    agrees(function("x**2, x**0.5, x**-1, np.power(x, 0.5), x[0] ** 0.5, x[1] ** 0.5"), x)
    exponents = [2, 0.5, -1, np.float32(0.5), np.array(0.5), np.array([2.0])]
    agrees_on(function("x**k", "x, k"), [(x, k) for k in exponents])


def test_integer_powers_refuse_negative_exponents():
    x = values(9, "i8")
    agrees_on(function("x**k", "x, k"), [(x, 3), (x, -1), (x, np.abs(x)), (x, -np.abs(x))])


def test_zero_dimensional_arrays_give_scalars():
    agrees(function("x += 1; x, x * 2, x[()], x[...], np.where(x, x, 1), np.asarray(x + 1)"), np.array(2.5))


@pytest.mark.parametrize(
    "source",
    [
        "x + x[:3]",
        "x += 0.5; x",
        "x += 1; x[:2] += x; x",
        "x + 2**70",
        "(x > 0) - (x > 1)",
        "np.add(x, 1, order='A')",
        "np.sqrt(x.astype(np.int8))",
        "x == None",
        "(x > 0) ** 2",
    ],
)
def test_the_rest_runs_or_raises_in_numpy(source):
    falls_back(function(source), values(9, "i8"))


def test_a_number_times_a_list_repeats_it():
    agrees(function("[0] * x.max(), x + 1"), values(9, "i8"))


def test_scalar_arithmetic_needs_no_new_trace():
    jitted = agrees_on(function("x * np.sqrt(k) / (1 - 0.9**k)", "x, k"), [(values(9), k) for k in range(2, 30)])
    assert plait.stats(jitted).traces == 1
