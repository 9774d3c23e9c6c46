import pytest
from differential import agrees, agrees_on, falls_back
from samples import function, values

MODES = "[f(x, y, mode) for f in (np.convolve, np.correlate) for mode in ('full', 'same', 'valid')]"


@pytest.mark.parametrize(
    "source",
    [
        "np.cov(x), np.cov(x, rowvar=False), np.cov(x[0]), np.cov(x[0], x[1], ddof=0), np.cov(x.T, x[0], False, True)",
        "w = abs(x[0]); np.cov(x, fweights=w), np.cov(x, aweights=w / 3), np.cov(x, fweights=w, aweights=w, ddof=2)",
        "np.corrcoef(x), np.corrcoef(x[0], x[1]), np.corrcoef(x[0]), np.corrcoef(x.T, rowvar=False, dtype='f4')",
        "np.cov(x + 1j * x[::-1]), np.corrcoef(x + 1j * x[::-1])",
    ],
)
def test_covariance(source):
    agrees(function(source), values((4, 30), "i8"), exact=False)


@pytest.mark.parametrize("lengths", [(50, 1), (50, 4), (4, 50), (5, 50), (9, 9), (90, 40), (40, 90), (41, 90)])
def test_every_mode_with_either_vector_longer(lengths):
    agrees(function(MODES, "x, y"), values(lengths[0]) + 5, values(lengths[1], seed=1) + 5)


@pytest.mark.parametrize("dtype", ["?", "i1", "f4", "c16"])
def test_dtypes(dtype):
    x, y = (values(n, "u1") + (1 + 1j if dtype == "c16" else dtype == "f4") for n in (3, 20))
    agrees(function(MODES, "x, y"), x.astype(dtype), y.astype(dtype))


def test_an_infinite_tap_meets_no_padding():
    agrees_on(function("np.convolve(x, [np.inf, 1, 2])"), [(values(n) + 5,) for n in (9, 30)])


@pytest.mark.parametrize("source", ["np.convolve(x[0], [])", "np.convolve(x, x)", "np.cov(x, fweights=-abs(x[0]))"])
def test_errors_are_numpys(source):
    falls_back(function(source), values((4, 30)))
