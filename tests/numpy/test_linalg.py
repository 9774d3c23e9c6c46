import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back
from samples import function, layouts, values

import plait


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def linalg(source, parameters="x"):
    return function(f"L = np.linalg; {source}", parameters)


@pytest.mark.parametrize("dtype", ["i8", "f4", "f8", "c16"])
@pytest.mark.parametrize("shape", [(4, 4), (3, 2, 4, 4)])
def test_square_matrices(shape, dtype):
    source = "L.inv(x), L.det(x), L.slogdet(x), L.solve(x, x[..., :2]), L.solve(x, np.ones(4)), L.cholesky(x)"
    source += ", L.eigh(x, 'U'), L.eigvalsh(x), L.eig(x), L.eigvals(x), L.matrix_power(x, -2), L.matrix_power(x, 1)"
    agrees(linalg(source), (values(shape) + 40 * np.eye(4)).astype(dtype))


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (2, 1, 4)])
def test_rectangular_matrices(shape):
    source = "L.svd(x), L.svd(x, False), L.svdvals(x), L.pinv(x), L.pinv(x, rtol=t), L.matrix_rank(x, t), L.cond(x)"
    source += ", L.qr(x), L.qr(x, 'complete'), L.qr(x, 'r'), L.qr(x, mode='raw'), L.svd(x).S"
    agrees_on(linalg(source, "x, t"), [(normal(*shape), 0.1), (normal(*shape), 0.9)])


@pytest.mark.parametrize("layout", layouts())
def test_memory_order(layout):
    source = "x += 40 * np.eye(3); L.inv(x), L.det(x), L.svd(x, hermitian=True), L.qr(x), L.pinv(x), L.eig(x)"
    agrees(linalg(source), layouts((2, 4, 3, 3))[layout])


def test_tensors():
    source = "L.tensorinv(x), L.tensorsolve(x, x[..., 0]), L.diagonal(x, offset=1), L.matrix_transpose(x)"
    agrees(linalg(source), normal(2, 3, 6))


def test_a_replay_goes_on_across_lapack():
    jitted = agrees(linalg("L.solve(x * 2 + 1, x[0] - 1) * 3"), normal(5, 5))
    assert plait.explain(jitted, normal(5, 5)).library_calls == ("solve",)
    assert plait.stats(jitted).launches == 2


@pytest.mark.parametrize("source", ["L.inv(x)", "L.cholesky(x); x", "x += 0; y = L.solve(x, x[0]); x += 1; y"])
def test_bad_data_raises_even_if_the_result_is_unused(source):
    agrees_on(linalg(source), [(np.eye(3),), (np.zeros((3, 3)),), (np.eye(3),)])


def test_the_data_decides_the_dtype_of_eigenvalues():
    turn = np.array([[0.0, -1], [1, 0]])
    agrees_on(linalg("w, v = L.eig(x + 0); w * 2, v, L.eigvals(x)"), [(np.eye(2),), (turn,)])


def test_the_rank_decides_whether_there_are_residuals():
    calls = [(normal(6, 3), normal(6, 2)), (np.ones((6, 3)), normal(6, 2)), (normal(2, 3), normal(2, 2))]
    jitted = agrees_on(linalg("L.lstsq(x, y), L.lstsq(x, y[:, 0] * 2, rcond=1 / len(x) ** 4)", "x, y"), calls)
    assert plait.stats(jitted).traces == len(calls)


@pytest.mark.parametrize("source", ["L.inv(x)", "L.det(x[0])", "L.solve(x[:3], x[:2, 0])", "L.qr(x, 'q')"])
def test_errors_are_numpys(source):
    falls_back(linalg(source), normal(5, 3))


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float64])
def test_polyfit_of_selected_points(dtype):
    x, y = np.arange(-20, 20).astype(dtype), np.random.default_rng(0).normal(size=40).astype(np.float32)
    agrees(lambda x, y: np.polyfit(x[y < 1], y[y < 1], 2), x, y, exact=False)


def test_polyfit_still_warns_of_a_low_rank():
    fit = plait.jit(lambda x: np.polyfit(x, x, 2))
    fit(np.arange(9.0))
    with pytest.warns(np.exceptions.RankWarning):
        fit(np.ones(9))
