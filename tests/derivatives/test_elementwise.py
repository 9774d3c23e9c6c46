import numpy as np
import pytest
from finite_differences import check_derivatives

import plait
from plait.codegen.elementwise import supports
from plait.derivatives.elementwise import RULES

FLOAT = np.dtype(float)
UFUNCS = {
    ufunc.__name__: ufunc
    for ufunc in vars(np).values()
    if isinstance(ufunc, np.ufunc) and {"d->d", "dd->d"} & set(ufunc.types) and supports(ufunc.__name__, [FLOAT])
}


def test_every_ufunc_of_floats_has_a_rule():
    assert len(UFUNCS) > 50
    assert set(UFUNCS) <= set(RULES)


@pytest.mark.parametrize("name", sorted(UFUNCS))
def test_against_finite_differences(name):
    ufunc, x = UFUNCS[name], np.random.default_rng(1).uniform(0.1, 0.9, (2, 12))
    if name == "arccosh":
        x += 1
    elif not (name.startswith("log") or "power" in name or name == "sqrt"):
        x[0, ::2] *= -1
        x[1, ::3] *= -1
    check_derivatives(lambda x: ufunc(x[0], x[1]) if ufunc.nin == 2 else ufunc(x), x)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 7, -1, 0.5, 2.5])
def test_constant_powers(exponent):
    check_derivatives(lambda x: x**exponent + np.ldexp(x, 3), np.linspace(0.5, 2, 9))


def gradient(function, *values):
    return plait.grad(plait.jit(lambda x: function(x).sum(), strict=True))(np.array(values)).tolist()


def test_an_untaken_branch_adds_no_nan():
    assert gradient(lambda x: np.where(x > 0, np.sqrt(x), 0), -1.0, 0.0, 4.0) == [0, 0, 0.25]
    assert gradient(lambda x: np.where(x != 0, 1 / x, 0), 0.0, 2.0) == [0, -0.25]
    assert gradient(lambda x: np.where(x > 0, x * np.log(x), x), -1.0, 0.0, 1.0) == [1, 1, 1]
    assert gradient(lambda x: (x * x)[np.isfinite(x)], np.nan, np.inf, 3.0) == [0, 0, 6]


def test_logaddexp_of_large_operands():
    x = np.array([1e8, 1e9, np.inf, -np.inf], "f4")
    assert plait.grad(lambda x: np.logaddexp(x, np.float32(1e8)).sum())(x).tolist() == [0.5, 1, 1, 0]


def test_edges():
    assert gradient(lambda x: 1 / (1 + np.exp(-x)), -1000.0, 0.0, 1000.0) == [0, 0.25, 0]
    assert gradient(lambda x: np.maximum(x, 0), -1.0, 0.0, 1.0) == [0, 0.5, 1]
    assert gradient(np.abs, -2.0, 0.0) == [-1, 0]
    assert gradient(np.sqrt, 0.0) == [np.inf]
    assert gradient(lambda x: x ** np.array([0.0, 2.0]), 0.0, 0.0) == [0, 0]
    assert gradient(lambda x: np.array([0.0, 1.0]) ** x, 2.0, 2.0) == [0, 0]
    assert gradient(lambda x: np.heaviside(np.array([0.0, 1.0]), x), 0.5, 0.5) == [1, 0]
