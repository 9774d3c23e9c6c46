import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back
from scipy.linalg import lapack

RNG = np.random.default_rng(0)
BAND, DIAGONAL, MATRIX = RNG.random(5), RNG.random(6) + 3, RNG.random((6, 6)) + 6 * np.eye(6)
GIVEN = {"gtsv": (BAND, DIAGONAL, -BAND), "ptsv": (DIAGONAL, BAND), "posv": (MATRIX,), "potrs": (MATRIX,)}
GIVEN["trtrs"] = (MATRIX,)


@pytest.mark.parametrize("name", GIVEN)
@pytest.mark.parametrize("prefix", "sd")
@pytest.mark.parametrize("shape", [(6,), (6, 1), (6, 3)])
def test_solvers_are_library_calls(name, prefix, shape):
    solve = getattr(lapack, prefix + name)
    agrees(lambda b, *given: solve(*given, b * 2), RNG.random(shape), *GIVEN[name])


def test_options_are_passed_on():
    agrees(lambda a: lapack.dpotrf(a + 1, lower=True, clean=0), MATRIX)


def test_a_failure_gives_scipy_s_status_or_error():
    calls = [(BAND, DIAGONAL, BAND, DIAGONAL), (0 * BAND, 0 * DIAGONAL, BAND, DIAGONAL), (DIAGONAL,) * 4]
    agrees_on(lambda *given: lapack.dgtsv(*given)[3:], calls, strict=False)


def test_overwriting_is_left_to_scipy():
    falls_back(lambda d, e, b: lapack.dptsv(d, e, b, overwrite_b=1), DIAGONAL, BAND, np.ones(6))
