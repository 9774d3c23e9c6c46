import itertools

import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back
from samples import function, layouts, values

import plait

KEYS = [
    "1",
    "-1, 2",
    "1:, ::2",
    "::-1, 4:0:-2",
    "..., None, 1",
    "None, :, -100:100",
    "2:2",
    "1, 2, 0",
    "1, 2, 0, ...",
    "()",
]


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("layout", ["c", "fortran", "backwards"])
def test_reading_and_writing(key, layout):
    agrees(function(f"v = x[{key}]; before = v * 2; x[{key}] += 1; v, before, x.sum(0)"), layouts()[layout])


def test_slices_with_run_time_bounds():
    bounds = [None, -9, -2, 0, 1, 3, 9]
    for step in (1, -2):
        calls = [(np.arange(6), start, stop) for start, stop in itertools.product(bounds, bounds)]
        agrees_on(function(f"x[a:b:{step}] + 1, x[a:b:{step}]", "x, a, b"), calls)


def test_new_bounds_and_lengths_need_no_new_trace():
    calls = [(np.arange(20 + k), k) for k in range(2, 9)]
    jitted = agrees_on(function("x[k:-k] * x[k], x[: len(x) // 2].sum()", "x, k"), calls)
    assert plait.stats(jitted).traces == 1


def test_an_index_is_checked_on_every_call():
    agrees_on(function("x[0] = 7; x[k] + 1", "x, k"), [(np.arange(5), k) for k in (2, 5, -5, -6, np.uint8(4))])


def test_slices_of_a_selection():
    source = "s = x[x > k]; s[1:] - s[:-1], s[:3], s[::-2] + 0, len(s[2:])"
    agrees_on(function(source, "x, k"), [(np.arange(9), k) for k in (2, 6, 7, 8)])


def test_an_index_that_is_computed():
    agrees(function("x[x[:, 0].argmax()] = 0; x[: x.max()]"), values((9, 2), "i8"))


@pytest.mark.parametrize("value", [1.7, -3, True, 300, np.inf, np.int64(300), np.float32(2.5), np.float64("inf")])
def test_an_assigned_scalar_must_fit(value):
    agrees_on(function("x[0] = 1; x[1:] = v; x", "x, v"), [(values(4, "i1"), 2.0), (values(4, "i1"), value)])


def test_assigning_sequences():
    agrees(function("x[0] = [1, 2, 3]; x[1] = x[None, 2]; x[3:, 0] = x[0, 1]; x.fill(x.sum()); x"), values((5, 3)))


@pytest.mark.parametrize(
    "source",
    ["x[5]", "x[0, 0, 0]", "x[..., ...]", "x[::0]", "x[1.0]", "x[0, 0] = x[0]; x", "x[0] = x; x", "x['a']"],
)
def test_the_rest_runs_or_raises_in_numpy(source):
    falls_back(function(source), values((5, 3)))
