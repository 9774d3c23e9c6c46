import mpmath
import numpy as np
import pytest
import scipy.special
from differential import agrees

import plait


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_within_two_ulp(dtype):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-7, 7, 2000), rng.uniform(0.4, 1.2, 2000), 10 ** rng.uniform(-30, 0, 500)])
    got = plait.jit(lambda x: scipy.special.erf(x), strict=True)(x := x.astype(dtype))
    with mpmath.workdps(30):
        errors = [abs(mpmath.erf(float(a)) - float(b)) / float(abs(np.spacing(b))) for a, b in zip(x, got, strict=True)]
    assert max(errors) < 2


def test_special_values():
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1e300, -1e300])
    agrees(lambda x: (scipy.special.erf(x), scipy.special.expit(x)), x)


def test_other_ufuncs_of_scipy_fall_back():
    with pytest.raises(plait.FallbackError):
        plait.jit(lambda x: scipy.special.gamma(x), strict=True)(np.ones(3))
