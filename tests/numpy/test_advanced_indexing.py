import numpy as np
import pytest
from awkward import LENGTHS, awkward, integers
from differential import agrees, agrees_on, falls_back
from samples import function, layouts, values

import plait

EXTREMES = [5, -6, 2**31, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize(
    ("dtype", "index_dtype"), [("f8", "i8"), ("f4", "i4"), ("i8", "i1"), ("?", "u1"), ("u1", "u8")]
)
def test_gathering_and_assigning_and_the_last_duplicate_wins(dtype, index_dtype):
    low = -100 if index_dtype[0] == "i" else 0
    calls = [(awkward(100, dtype), integers(low, 100, n, index_dtype), awkward(n, dtype, 5)) for n in LENGTHS]
    agrees_on(function("before = x[i]; x[i] = v; before, x[i]", "x, i, v"), calls)


@pytest.mark.parametrize("source", ["x[i]", "x[i]; 0", "x[0] = 9; x[i] = 1; x", "x.take(i)", "x[i.min()], x[i.max()]"])
def test_an_index_out_of_range_raises(source):
    agrees_on(function(source, "x, i"), [(values(5), np.array([0, bad, 1])) for bad in [4, -5, *EXTREMES]])


def test_nothing_is_in_range_of_an_empty_array():
    calls = [(values(5) + shift, np.zeros(n, int)) for shift in (100, -100) for n in (3, 0)]
    agrees_on(function("x[x > 50][i]", "x, i"), calls)
    agrees_on(function("x[i]", "x, i"), [(values(0), np.zeros(n, int)) for n in (0, 1, 3)])


@pytest.mark.parametrize("source", ["x[m] = 1; x", "x[:, m]", "x[m, [0, 1]]", "x[m] = x[0]; x"])
def test_a_mask_of_the_wrong_length_raises(source):
    agrees_on(function(source, "x, m"), [(values((5, 5)), np.arange(n) < 2) for n in (5, 4, 6, 1)])


def test_values_must_match_the_mask():
    agrees_on(function("x[x > 1] = v; x", "x, v"), [(np.arange(5), values(n, "i8")) for n in (3, 2, 4, 1, 0)])


def test_a_masked_assignment_takes_values_in_order():
    calls = [(awkward(n, "f8"), mask := awkward(n, "?", 3), awkward(mask.sum(), "f4")) for n in LENGTHS]
    agrees_on(function("x[m] = v; x", "x, m, v"), calls)


@pytest.mark.parametrize(
    "source",
    [
        "x[[]], x[[], 1], x[[[0], [1]], (2, 0)], x[[True, False, True, True, False]]",
        "x[True], x[..., False], x[0, 0, ...][x[0, 0] > -9]",
        "i = np.array(2); x[i], x[i, i], x[i, i, ...]",
        "x[[1, 0]] = x[None, None, :2]; x[[2, 3], 1] = [1.5, 2]; x",
        "x[[4, 3, 2, 1, 0]] = x; x",
        "i = np.arange(5)[::-1] + 0; i[i] = np.arange(5) * 2; i",
        "row = x[x[:, 0].argmax()]; row += 1; row",
    ],
)
def test_special_keys(source):
    agrees(function(source), values((5, 3)))


def test_a_computed_index_needs_no_launch_of_its_own():
    jitted = agrees(function("at = x[:, 0].argmax(); x[at, 1:] = 0; x[at, 0] + x[-at, at % 3]"), values((9, 3)))
    assert plait.stats(jitted).launches == 2  # one for each call


@pytest.mark.parametrize(
    "source",
    [
        *("x[x]", "x[[0.0]]", "x[[0, 1], [0, 1, 2]]", "x[[0], [0], [0]]", "x[[0, 1]] = x; x", "x[x > 0] = x; x"),
        *("x[[9], :0]", "x[x.argmax(), 0] = x[0]; x", "y = x.ravel(); y[y > -9] = y[::-1]; y", "x.take([0.5])"),
        *("x.take([0], 2)", "x.take([0], mode='other')", "x[:0].take([0], mode='clip')", "x.compress(x > 0)"),
        *(
            "np.take_along_axis(x, x, 0)",
            "np.take_along_axis(x, np.arange(2), 0)",
            "np.broadcast_to(x, (2, 5, 3))[[0]] = 1; x",
        ),
    ],
)
def test_the_rest_runs_or_raises_in_numpy(source):
    falls_back(function(source), values((5, 3)))


@pytest.mark.parametrize("layout", ["c", "fortran", "backwards"])
def test_take(layout):
    source = "np.take(x, i), x.take(i, 1), x.take(i.T, axis=-1), x.take(2), x.take(-1, 0), x.take([]), x.take(i > 0, 0)"
    agrees(function(source, "x, i"), layouts()[layout], integers(-3, 3, (2, 5)))


def test_take_modes_and_out():
    source = "x.take(i % 1000 - 500, mode='wrap'), np.take(x, i, 0, out, 'clip')"
    calls = [(values(7), awkward(n, "i4"), np.zeros(n)) for n in LENGTHS[:-1]]
    agrees_on(function(source, "x, i, out"), calls)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("layout", ["c", "permuted"])
def test_along_an_axis(axis, layout):
    source = f"y = np.take_along_axis(x, i, {axis}); np.put_along_axis(x, i[:1], y[:1] + 9, {axis}); y"
    agrees(function(source, "x, i"), layouts()[layout], integers(-3, 3, (4, 6, 3)))


def test_take_along_the_flattened_array():
    agrees(function("np.take_along_axis(x, i, None)", "x, i"), layouts()["fortran"], integers(-72, 72, 9))


def test_compress_takes_a_condition_of_any_length():
    conditions = [[1, 0, 2, 0], [0, 3], [], [1, 1, 0, 1, 0, 0], [1, 1, 0, 1, 0, 1]]
    calls = [(values((4, 4)).T, np.array(condition)) for condition in conditions]
    agrees_on(function("np.compress(c, x, 0), x.compress(c, axis=1), x.compress(c), np.extract(x, x)", "x, c"), calls)


@pytest.mark.parametrize("shape", [(0,), (7,), (0, 3), (5, 1), (40, 7, 3)])
def test_where_elements_are_not_zero(shape):
    agrees(function("np.argwhere(x), np.flatnonzero(x), x.nonzero()"), awkward(shape, "f4"))
