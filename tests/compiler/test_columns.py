import numpy as np
import pytest
from differential import agrees, agrees_on
from plans import plan_of, temporaries
from samples import function

rng = np.random.default_rng(0)
POINTS = rng.standard_normal((50, 3))


@pytest.mark.parametrize(
    "source",
    [
        "out = np.empty((len(x), 2)); out[:, 0] = x[:, 0] * 2; out[:, 1] = x[:, 1] + x[:, 2]; out",
        "out = np.zeros((len(x), 4)); out[:, 3] = x[:, 0]; out[:, 1] = 5; out[:, 0] = out[:, 3] * 2; out",
        "out = np.empty((2, len(x))); out[0] = x[:, 0] * 2; out[1] = x[:, 1] + 1; out",
        "x[:, 0] += x[:, 2]; x[:, 1] *= x[:, 0]; x",
    ],
)
def test_writes_to_columns_share_a_kernel(source):
    plan = plan_of(function(source), POINTS)
    assert (len(plan.kernels), temporaries(plan)) == (1, [])


@pytest.mark.parametrize(
    "source",
    [
        "x[:, 0] = x[::-1, 1]; x[:, 1] = x[::-1, 0] + x[:, 1]; x",
        "first = x[:, 0].copy(); x[:, 0] = x[:, 1]; x[:, 1] = first; x[:, 0] -= x[:, 1].max(); first",
        "x[:, 0] = 1; half = x * 2; x[:, 1] = 2; x[:, 2] = half[:, 1]; half",
        "x[:, 0] = np.maximum.accumulate(x[:, 1]); x[:, 2] = np.sort(x[:, 0]); x[:, 0] *= 2; x",
        "kept = x[x[:, 0] > 0]; kept[:, 1] = 0; kept[:, 2] = kept[:, 0]; kept",
        "out = np.zeros((len(x), 2, 2)); out[:, 0, 0] = x[:, 0]; out[..., 1] = x[:, 1:]; out[:, 1] += 1; out",
    ],
)
def test_each_write_sees_those_before_it(source):
    agrees_on(function(source), [(POINTS,), (np.asfortranarray(POINTS),), (np.tile(POINTS, 2)[:, ::2],)])


@pytest.mark.parametrize("source", ["z[m] = z[m] * z[m] + 1j", "z[m] = 0", "z[m] += z[m].real", "z[m] *= 2"])
def test_a_masked_update_of_complex_numbers_needs_no_count(source):
    z = POINTS[:, 0] + 1j * POINTS[:, 1]
    plan = plan_of(function(f"{source}; z", "z, m"), z, POINTS[:, 2] > 0)
    assert (len(plan.kernels), temporaries(plan)) == (1, [])
    agrees(function(f"{source}; z", "z, m"), z.reshape(5, 10), POINTS[:5, 2] > 0)
