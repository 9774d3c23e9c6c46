"""Every primitive that moves or combines elements, through the NumPy code that makes it."""

import numpy as np
import pytest
from finite_differences import check_derivatives

import plait

RNG = np.random.default_rng(0)
ROWS, COUNTS, OFFSETS = np.array([4, 0, 4, 2, 5, 0, 4]), np.array([2, 0, 1, 3, 0, 1]), np.array([0, 2, 2, 1, 5])
LEFT, RIGHT, STACK = RNG.standard_normal((40, 6)), RNG.standard_normal((12, 33)), RNG.standard_normal((3, 12, 9))
X = RNG.permutation(np.linspace(-1.9, 2.1, 72)).reshape(6, 12)  # no difference steps over a tie


def assigned(x, key, value):
    x[key] = value
    return x


def scattered(ufunc, x):
    ufunc.at(x, ROWS, np.sin(x[[0, 1, 2, 3, 4, 5, 1]]) * np.arange(1, 8)[:, None])
    return x


def stencil(x):
    for _ in range(2):
        x[1:-1, 1:-1] += 0.2 * x[2:, 1:-1] * x[:-2, 1:-1] - x[1:-1, 2:]
    return x


CASES = """
x.T; x[::-1, 1::3]; x[2]; x[:, None, 3]; x[1, 2]; x[:0]; x[1:4].T.ravel(); x.reshape(3, 2, 12).transpose(1, 2, 0)
x.reshape(-1)[5:50:4]; x.reshape(6, 3, 4)[:, 1]; x[:, :5].ravel()[3:]; np.flip(x); np.diagonal(x, 1); x.T.reshape(9, 8)
np.broadcast_to(x[:, :1], (3, 6, 5)); np.tile(x, (2, 2)); np.repeat(x, 2, axis=1); np.roll(x, 5, axis=1); np.triu(x)
np.lib.stride_tricks.sliding_window_view(x, 3, axis=1); np.pad(x, 2, "reflect"); np.diff(x, 2); np.diag(x[0])
x[:, :3] * x[:, 3:6] + x[:, 9:]; x[1:] * x[:-1]; np.concatenate([x, LEFT.T, x * x], axis=1); np.stack([x[0], x[3]])
x.sum(); x.sum(0); x.mean(1, keepdims=True) * x; x.var(1); x.max(); x.min(0); np.fmax.reduce(x, 1); x.prod(1)
np.cumsum(x, 0); np.cumsum(x); np.cumprod(x, 1); np.maximum.accumulate(x, 1); np.minimum.accumulate(x, 0)
x[ROWS]; x[:, ROWS]; x[ROWS, ROWS[::-1]]; x[x > 0]; x[x[:, 0] > 0]; x[x > 9]; np.repeat(x, COUNTS, axis=0)
np.where(x > 0, x * x, x[0]); np.clip(x, -1, x[0] ** 2); np.take_along_axis(x, np.argsort(x), 1)[:, :3]
np.sort(x); np.sort(x, 0); np.unique(x); np.partition(x, 4)[:, :4].sum(1)
np.median(x, 1); np.quantile(x, 0.3); np.interp(x[0], np.sort(x[1]), x[2])
assigned(x, (slice(1, 3), slice(None, None, 2)), x[4:, :6] ** 2); assigned(x, 2, 1.0); assigned(x, x < 0, 0)
assigned(x, ROWS, x[::-1][ROWS] * np.arange(7)[:, None]); assigned(x, x > 0, x[x > 0] ** 2); stencil(x)
scattered(np.add, x); scattered(np.multiply, x); scattered(np.maximum, x); scattered(np.minimum, x)
np.bincount(ROWS, x[0, :7], 8); np.add.reduceat(x, OFFSETS); np.add.reduceat(x, OFFSETS, axis=1)
np.maximum.reduceat(x, OFFSETS); np.multiply.reduceat(x, OFFSETS, axis=1); np.add.reduceat(x[ROWS], OFFSETS)
np.add.reduceat(x[ROWS] * x[0, :7, None], OFFSETS); np.linalg.norm(x, axis=1); np.cross(x[:, :3], x[:, 3:6])
x @ RIGHT; x @ x.T; LEFT @ x; x @ RIGHT[:, 0]; x @ STACK; np.tensordot(STACK, x, (1, 1)); np.outer(x[0], x[1])
np.einsum("ik,bkj,lk->bjli", x, STACK, x); np.einsum("ik,bkj->ij", x, STACK); np.linalg.multi_dot([LEFT, x, RIGHT])
np.convolve(x.ravel(), x[0]); np.correlate(x.ravel(), x[:4].ravel(), "same"); x.astype(int) * x
"""


@pytest.mark.parametrize("expression", CASES.strip().replace("\n", "; ").split("; "))
def test_against_finite_differences(expression):
    check_derivatives(eval(f"lambda x: np.sin({expression})"), X)


@pytest.mark.parametrize("zeros", [1, 2, 3])
@pytest.mark.parametrize("function", [np.prod, np.cumprod])
def test_products_with_zeros(function, zeros):
    x = np.linspace(0.5, 2, 6)
    x[1 : 2 * zeros : 2] = 0
    check_derivatives(function, x)


def test_ties_share_the_gradient_of_an_extreme():
    assert plait.grad(np.max)(np.array([1.0, 3, 3, 2])).tolist() == [0, 0.5, 0.5, 0]


def test_a_conversion_keeps_each_dtype():
    gradient = plait.grad(lambda x: (x.astype(float) ** 2).astype("f4").sum())(np.arange(3, dtype="f4"))
    assert gradient.dtype == "f4" and gradient.tolist() == [0, 2, 4]


def test_masked_rows_add_no_nan_to_a_matrix_product():
    rows, weights = RNG.standard_normal((30, 12)), RNG.standard_normal((12, 20))
    rows[3, 5], rows[7] = np.nan, np.inf
    valid = np.isfinite(rows).all(axis=1)
    with np.errstate(invalid="ignore"):
        gradient = plait.grad(lambda w: np.where(valid[:, None], rows @ w, 0).sum())(weights)
    np.testing.assert_allclose(gradient, np.outer(rows[valid].sum(0), np.ones(20)))
    assert np.isnan(plait.grad(lambda w: (rows @ w).sum())(weights)[5]).all()
