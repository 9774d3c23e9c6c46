import tracemalloc

import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back
from samples import DTYPES, function, layouts, values

import plait


def signed_zeros_aside(source, parameters):
    """The sign of a sum of zeros depends on its order."""
    return function(f"results = {source},; [z + z.dtype.type(0) for z in results]", parameters)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        *(((3,), (3,)), ((20,), (20,)), ((70, 3), (3, 3)), ((9, 12), (12,)), ((12,), (12, 9)), ((9, 12), (12, 10))),
        *(((2, 9, 12), (12, 10)), ((5, 1, 2, 3), (4, 3, 2)), ((12,), (2, 12, 9)), ((9, 0), (0, 9)), ((0, 9), (9, 9))),
        *(((1, 9), (9, 1)), ((9, 1), (1, 9))),
    ],
)
def test_dot_and_matmul_of_any_shapes(left, right):
    agrees(function("x @ y, x.dot(y)", "x, y"), values(left) + 5, values(right, seed=1) + 5)


@pytest.mark.parametrize("dtype", [*DTYPES, "c8"])
def test_dtypes(dtype):
    source = "x @ y, x[:, :3] @ y[:3], x[0] @ y, np.vdot(x, x), np.inner(x, x), x @ y.real.astype('f4'), np.trace(x)"
    agrees(signed_zeros_aside(source, "x, y"), values((9, 10), dtype), values((10, 9), dtype, 1))


@pytest.mark.parametrize("layout", layouts())
@pytest.mark.parametrize("inner", [3, 9])
def test_memory_order(layout, inner):
    source = "x @ x.mT, np.vecdot(x, x), np.matvec(x, x[..., 0, :]), np.kron(x[0, 0], x[1, 1]), np.trace(x, 1, 2, 0)"
    agrees(function(f"x += 5; {source}, np.inner(x, x[0]), np.vecmat(x[..., 0], x)"), layouts((2, 3, 9, inner))[layout])


@pytest.mark.parametrize(
    "source",
    [
        "np.tensordot(x, y), np.tensordot(x, y.T, ([2], [0])), np.tensordot(x, y, (1, 0)), np.tensordot(y[0], y, 0)",
        "np.tensordot(y, y), np.tensordot(x, x, ([0, 2], [0, 2])), np.linalg.multi_dot([y, y.T, y, y[0]])",
        "np.vecdot(x, y, axis=-2), np.vecdot(y, y, axis=0, keepdims=True), np.vecdot(x[:, :1], y), np.vdot(y, y.T)",
        "z = y + 2j; np.vdot(z, z + 1), np.vecdot(z[:, None], z), np.vecmat(z[:, 0], z), z @ z.T.conj()",
        "np.outer(y, x[0]), np.kron(y, [1, 2]), np.kron(2, y), np.kron(x[:, :2], y[:3]), y.trace(-2, dtype='f4')",
        "np.cross(x[..., :3], y[:, 3:6]), np.cross(y[0, :3], [1, 2, 3])",
        "np.cross(y[:3], y[3:6], axis=0), np.cross(y[:3], y.T[:, :3], axisa=0), np.linalg.cross(y[:, :3], y[:, 1:4])",
        "np.dot(y, y.T, out=np.empty((9, 9))), np.matmul(y, y.T, out=x[0, :, :9]), np.matmul(y, y.T, dtype='f4')",
        "y @= y.T @ y; y",
        "kept = y[y[:, 0] > 8]; kept @ y.T, kept.T @ kept, kept[:, 0] @ kept, kept[1:, ::2] @ y[:5]",
        "x.reshape(-1, 10) @ y.T, x[1, 2:, ::2] @ y[::-1][:5], x[:, 0].T @ x[:, 1], (y @ y.T)[1:] @ y",
    ],
)
def test_other_products(source):
    agrees(function(source, "x, y"), values((4, 9, 10)) + 5, values((9, 10), seed=1) + 5)


def test_short_sums_fuse_and_long_ones_go_to_blas():
    rotate = function("np.sqrt(((x @ r.T) ** 2) @ r[0]) + 1", "x, r")
    report = plait.explain(plait.jit(rotate, strict=True), values((100, 3)), values((3, 3)))
    assert (len(report.kernels), report.library_calls) == (1, ())
    layer = plait.jit(function("np.maximum((x + 1) @ w, 0)", "x, w"), strict=True)
    report = plait.explain(layer, values((100, 16)), values((16, 16)))
    assert (report.level, len(report.kernels), report.library_calls) == ("replay", 2, ("matmul",))


def test_one_trace_serves_all_lengths():
    jitted = agrees_on(function("x @ w", "x, w"), [(values((n, 9)) + 5, values((9, 9)) + 5) for n in (20, 90, 300)])
    assert plait.stats(jitted).traces == 1


def test_views_reach_blas_without_a_copy():
    x = values((4000, 40))
    jitted = agrees(function("x.T @ x, x[1:, :20].T @ x[:-1, 20:], x.reshape(-1, 20).T @ x.reshape(-1, 20)"), x)
    assert not plait.explain(jitted, x).kernels
    tracemalloc.start()
    jitted(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


@pytest.mark.filterwarnings("error")
def test_blas_gives_no_floating_point_warning():
    assert np.isinf(plait.jit(function("x @ x"), strict=True)(np.full((9, 9), 1e300))).all()


@pytest.mark.parametrize(
    "source",
    ["x @ x", "x @ x[0, :1]", "x[:, :1] @ x.T", "x @ 2", "np.dot(x, x.T, out=np.empty((9, 9)).T)", "np.cross(x, x)"],
)
def test_errors_are_numpys(source):
    falls_back(function(source), values((9, 10)))
