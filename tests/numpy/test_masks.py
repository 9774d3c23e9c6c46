import numpy as np
import pytest
from differential import agrees, agrees_on
from samples import function, layouts, values


@pytest.mark.parametrize(
    "key", ["x > 2", "x[:, 0, 0] > 0", "x[..., 0] > 2", ":, x[0, :, 0] > 0", "1:, ..., x[0, 0] > 0"]
)
@pytest.mark.parametrize("layout", layouts())
def test_reading_and_writing(key, layout):
    key = key.replace("x", "y")
    agrees(function(f"y = x.copy(); a = x[{key}]; x[{key}] *= 2; b = x + 0; x[{key}] = -1; a, b"), layouts()[layout])


def test_nonzero():
    agrees(function("np.nonzero(x), x[0, 0].nonzero(), np.where(x[0] > 1), np.flatnonzero(x)"), layouts()["fortran"])


def test_counts_that_differ_broadcast_or_raise_as_in_numpy():
    source = "x += 1; both = x[x < a] + x[x < b]; x += 1; both, len(both), np.arange(len(both))"
    calls = [(np.arange(9), a, b) for a, b in [(5, 5), (2, 5), (5, 2), (4, 5), (0, 2)]]
    agrees_on(function(source, "x, a, b"), calls, strict=False)


def test_a_mask_of_the_wrong_length_raises():
    agrees_on(function("x[m]", "x, m"), [(values(5), values(n, "?")) for n in (5, 4, 1)])


def test_place_with_the_values_that_its_mask_selected():
    def rectify(x):
        np.place(x, x < 0, np.extract(x < 0, x) * 0.5)

    agrees_on(rectify, [(np.arange(-3.0, 3),), (np.arange(6.0),)])


@pytest.mark.parametrize("dtype", ["u1", "i4", "f4", "f8"])
def test_packed_values_are_spread_under_a_mask(dtype):
    def unpack(packed, mask):
        out = np.zeros(mask.shape, packed.dtype)
        out[mask] = packed
        return out

    random = np.random.default_rng(0)
    for share in (0.03, 0.5, 0.97):
        mask = random.random((700, 37)) < share
        agrees(unpack, random.integers(1, 200, mask.sum()).astype(dtype), mask)
