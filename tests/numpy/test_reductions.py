import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back
from samples import DTYPES, function, layouts, values

import plait


@pytest.mark.parametrize("axis", ["None", "0", "-1", "(0, 2)", "()"])
@pytest.mark.parametrize("layout", layouts())
def test_any_axes_in_any_layout(axis, layout):
    source = f"x.sum({axis}), np.max(x, axis={axis}, keepdims=True), (x > 7).any({axis}), x.mean({axis})"
    agrees(function(source), layouts()[layout])


@pytest.mark.parametrize("axis", ["None", "0", "-1"])
@pytest.mark.parametrize("layout", ["c", "fortran", "permuted"])
def test_locators_find_the_first_in_logical_order(axis, layout):
    agrees(function(f"x.argmax({axis}), np.argmin(x, {axis}, keepdims=True)"), layouts()[layout])


@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes(dtype):
    source = "x.sum(), x.prod(1), x.min(), x.all(0), x.mean(), x.argmax(), np.count_nonzero(x), np.count_nonzero(x, 0)"
    agrees(function(source), values((5, 3), dtype))


@pytest.mark.parametrize(
    "source",
    [
        "x.sum(dtype=np.int8)",
        "x.sum(0, out=x[0])",
        "x.sum(1, where=x > 0, initial=5)",
        "x.max(0, where=x > 6, initial=-2)",
        "np.add.reduce(x), np.logical_xor.reduce(x, axis=None), np.fmin.reduce(x, 1)",
        "np.ptp(x, axis=1)",
        "x.sum().sum(), np.sum([1, 2, x[0, 0]])",
        "x[:0].sum(0), x[:0].max(1)",
        "x.mean(0, dtype=np.float32)",
    ],
)
def test_keywords(source):
    agrees(function(source), values((5, 3)))


@pytest.mark.parametrize("dtype", ["i4", "f4", "f8"])
def test_variance(dtype):
    agrees(function("x.var(), np.std(x, axis=0, ddof=1), x.var(1, keepdims=True)"), values((50, 3), dtype), exact=False)


def test_an_empty_selection_has_no_maximum_and_its_mean_is_nan():
    x = values(20)
    agrees_on(function("x += 1; x[x > k].max()", "x, k"), [(x, 0), (x, 99)])
    agrees_on(function("np.isnan(x[x > k].mean())", "x, k"), [(x, 0), (x, 99)])


@pytest.mark.parametrize(
    "source",
    [
        "x.sum(2)",
        "x.sum((0, 0))",
        "x.sum(1.0)",
        "x.sum([0])",
        "x[:0].max()",
        "x[:0].argmin(0)",
        "x[:0].mean()",
        "x.max(where=x > 0)",
        "np.subtract.reduce(x)",
        "x.sum(0, out=np.zeros(4))",
        "x.argmax((0, 1))",
    ],
)
def test_the_rest_runs_or_raises_in_numpy(source):
    falls_back(function(source), np.abs(values((5, 3))))


@pytest.mark.parametrize("ufunc", [np.subtract, np.divide, np.hypot, np.logaddexp])
@pytest.mark.parametrize("keepdims", [False, True])
def test_any_ufunc_reduces_a_short_axis(ufunc, keepdims):
    x = np.random.default_rng(0).normal(size=(20, 3, 4))
    agrees(lambda x: ufunc.reduce(x, 1, keepdims=keepdims), x, exact=ufunc in (np.subtract, np.divide))


@pytest.mark.parametrize("ufunc", [np.logaddexp, np.logaddexp2])
@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sum_of_exponentials_does_not_overflow(ufunc, axis, dtype):
    x = np.random.default_rng(0).normal(size=(20, 30)).round(1).astype(dtype) + 2000
    agrees(lambda x: ufunc.reduce(x, axis), x, exact=False)
    x[0], x[1, :2], x[2, 5], x[3, 7] = -np.inf, np.inf, np.nan, -np.inf
    agrees(lambda x: ufunc.reduce(x, axis), x, exact=False)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "total",
    [
        lambda x, mask, start: np.add.reduce(x, 1, where=mask, initial=-0.0),
        lambda x, mask, start: x.sum(1, where=mask, initial=start),
        lambda x, mask, start: x.sum(1, initial=start),
        lambda x, mask, start: x[:, :0].sum(initial=start),
    ],
)
def test_a_sum_from_negative_zero_keeps_its_sign(total, dtype):
    x = np.array([[-0.0, -0.0], [-0.0, 0.0], [1, -1], [-0.0, 2], [3, 4]], dtype)
    mask = np.array([[1, 1], [1, 1], [1, 1], [1, 0], [0, 0]], bool)
    jitted = plait.jit(total, strict=True)
    for start in (-0.0, 0.0, -1.5):
        assert jitted(x, mask, start).tobytes() == total(x, mask, start).tobytes()
