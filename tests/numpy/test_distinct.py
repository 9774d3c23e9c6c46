import numpy as np
import pytest
from awkward import awkward, integers, vectors
from differential import agrees, agrees_on, falls_back
from samples import DTYPES, function, layouts, values

import plait


@pytest.mark.parametrize("dtype", DTYPES)
def test_unique(dtype):
    # Without `return_index`, NumPy keeps either zero. Adding 0 settles the sign.
    source = "np.unique(x, True, True, True), np.unique(x) + False, np.unique(x[x > 1], return_counts=True)"
    agrees_on(function(source), vectors(dtype))


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_the_array_api_keeps_every_nan(dtype):
    source = (
        "np.unique_all(x), np.unique_counts(x).counts, np.sort(np.unique_values(x)) + 0, np.unique_inverse(x[x > 0])"
    )
    agrees_on(function(source), vectors(dtype))


def test_selections_of_any_length():
    source = "np.unique_all(x[x > k]), np.unique(x[x[:, 0] > k], True, True, True, 0)"
    calls = [(np.arange(12.0).reshape(6, 2), k) for k in (0, 9, 10, 11)]
    assert plait.stats(agrees_on(function(source, "x, k"), calls)).traces == 1


@pytest.mark.parametrize("layout", ["c", "fortran", "backwards"])
def test_several_axes(layout):
    source = "np.unique(x, True, True), np.unique(x > 6, False, True, axis=1), "
    source += "np.unique(x[0] > 0, axis=-1), np.unique(x.sum(), True, True)"
    agrees(function(source), layouts()[layout])


@pytest.mark.parametrize("dtype", ["f8", "i1"])
def test_distinct_rows(dtype):
    calls = [(awkward((9, 2), dtype)[integers(0, 9, n)],) for n in (0, 1, 7, 5_000)]
    agrees_on(function("np.unique(x, True, True, True, axis=0)"), calls)


@pytest.mark.parametrize("source", ["np.unique(x, axis=2)", "np.unique(x[:, :0], axis=0)", "np.unique(x, axis=1)"])
def test_the_rest_runs_or_raises_in_numpy(source):
    falls_back(function(source), values((50, 3)))
