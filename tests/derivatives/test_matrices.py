import numpy as np
import pytest
from finite_differences import check_derivatives

import plait

STACK = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 3, 3)) + 2 * np.eye(3)


@pytest.mark.parametrize(
    "expression",
    [
        "np.linalg.solve(x, x[0, 1] ** 2)",
        "np.linalg.solve(x[0].T, x[:, :, 1:]) + np.linalg.solve(np.eye(3, dtype=int)[::-1], x[0, :, :2])",
        "np.linalg.inv(x) + np.linalg.matrix_power(x[0], -3)",
        "np.linalg.det(x) + np.linalg.det(x[0, :1, :1])",
        "np.linalg.slogdet(-x[0]).logabsdet * np.linalg.slogdet(-x).sign",
        "np.linalg.cholesky(x) + np.linalg.cholesky(x[1], upper=True)",
    ],
)
def test_against_finite_differences(expression):
    check_derivatives(eval(f"lambda x: {expression}", {"np": np}), STACK)


def test_a_gaussian_likelihood_replays_at_other_sizes():
    def energy(covariance, y):
        return y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance)[1]

    gradient = plait.grad(plait.jit(energy, strict=True))
    for side in (3, 5, 6, 1, 0):
        y = np.linspace(1, 2, side, dtype="f4")
        covariance = np.outer(y, y) + np.eye(side, dtype="f4")
        inverse, found = np.linalg.inv(covariance), gradient(covariance, y)
        assert found.dtype == "f4"
        np.testing.assert_allclose(found, inverse - np.outer(inverse @ y, inverse @ y), atol=1e-5)


def test_singular_matrices():
    stack = np.stack([np.ones((2, 2)), 2 * np.eye(2)])
    np.testing.assert_allclose(
        plait.grad(lambda x: np.linalg.det(x).sum())(stack), [np.full((2, 2), np.nan), 2 * np.eye(2)]
    )
    assert plait.grad(lambda x: x.sum() if np.linalg.det(x) == 0 else 0.0)(stack[0]).tolist() == [[1, 1], [1, 1]]
    for function in (np.linalg.inv, lambda x: np.linalg.cholesky(-x)):
        with pytest.raises(np.linalg.LinAlgError):
            plait.vjp(function, stack)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")  # the emulator has no LAPACK
def test_on_a_gpu(gpu):
    gradient = plait.grad(lambda x: np.linalg.solve(np.linalg.cholesky(x), x).sum() + np.linalg.det(x).sum())
    np.testing.assert_allclose(plait.to_device(gradient(plait.to_device(STACK, "cuda")), "cpu"), gradient(STACK))
