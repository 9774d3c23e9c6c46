import itertools

import numpy as np
import pytest
from awkward import LENGTHS, awkward, integers
from differential import agrees, agrees_on, falls_back, forced
from samples import function, layouts, values

import plait
from plait.numpy.releases import SINCE_2_6


@pytest.mark.parametrize("pair", list(itertools.combinations_with_replacement(["c", "fortran", "permuted"], 2)))
def test_memory_order(pair):
    source = (
        "np.concatenate((x, y)), np.concat([y, x[:, :1]], 1), np.concatenate((x, y), None), np.stack([x, y]), "
        "np.stack((x, y), -1), np.stack((x, y), 1), np.hstack([x, y]), np.vstack([x[0], y[0]]), np.append(x, y, 2), "
        "np.column_stack([x[0], y[0, :, 0]]), np.append(x, y)"
    )
    agrees(function(source, "x, y"), *(layouts()[name] for name in pair))


@pytest.mark.parametrize("dtypes", [("f4", "f8"), ("i8", "u8"), ("?", "i1")])
def test_vectors_of_any_length_and_dtype(dtypes):
    source = (
        "s = y[y > 0]; np.concatenate([x, [1], s, y]), np.hstack([0, s, x.size]), np.append(x, np.int64(2)), "
        "np.vstack([s, s]), np.column_stack((x, x)), np.stack([x.any(), y.all()]), np.hstack((x, y), dtype='f8')"
    )
    calls = [(awkward(n, dtypes[0]), awkward(m, dtypes[1])) for n, m in [(0, 0), (1, 7), (7, 0), (150, 20_011)]]
    agrees_on(function(source, "x, y"), calls)


def test_out_and_an_array_as_the_sequence():
    source = "np.concatenate([x[0], x[1]], out=out), np.concatenate(x), np.stack(x, 1)"
    agrees_on(function(source, "x, out"), [(values((n, 3), "i4"), np.zeros(6)) for n in (2, 4)])


@pytest.mark.parametrize(
    "source",
    [
        *("np.concatenate([])", "np.concatenate([x, x[0]])", "np.concatenate([x, x[:, :1]])", "np.stack([x, x[1:]])"),
        *("np.concatenate([x.sum(), x.sum()])", "np.concatenate([x, x], 2)", "np.concatenate([x, x], dtype=int)"),
        *("np.concatenate([x, 1.5], None)", "np.concatenate([x[3:], x[:3]], out=x)", "np.stack([x[x > 0], x[x > 5]])"),
        *("x.repeat([1, 2], 0)", "x.repeat([[1]])", "x.repeat(x[0], 1)", "x.repeat(-1)", "x.repeat(2, 2)"),
    ],
)
def test_the_rest_runs_or_raises_in_numpy(source):
    falls_back(function(source), values((5, 3), "f4"))


@pytest.mark.parametrize(("dtype", "count_dtype"), [("f8", "i8"), ("i1", "u1"), ("?", "?")])
def test_repeat(dtype, count_dtype):
    calls = [(awkward(n, dtype), integers(0, 4, n, count_dtype), n % 4) for n in LENGTHS]
    agrees_on(function("np.repeat(x, c), x.repeat(k), x.repeat(3), x[c > 1].repeat(c[c > 1])", "x, c, k"), calls)


@pytest.mark.parametrize("layout", ["c", "fortran", "backwards"])
def test_repeat_along_any_axis(layout):
    source = (
        "x.repeat(c, 1), x.repeat(c[:3], -1), x.repeat(2, 0), x.repeat([2], 1), x.repeat(c.max()), np.repeat(1.5, 4)"
    )
    agrees(function(source, "x, c"), layouts()[layout], np.array([2, 0, 1, 0, 5, 1]))


def test_new_counts_need_no_new_trace():
    calls = [(values(n), integers(0, n, n), n) for n in range(2, 8)]
    assert plait.stats(agrees_on(function("x.repeat(c), x.repeat(k)", "x, c, k"), calls)).traces == 1


@pytest.mark.parametrize("source", ["x.repeat(c)", "x.repeat(c[1])", "x.repeat(int(c[1]))"])
def test_a_negative_or_huge_count_raises(source):
    counts = [2, -1, -(2**59), 2**38, 2**50, 2**60]
    agrees_on(function(source, "x, c"), [(values(4), np.array([1, count, 1, 1])) for count in counts])


def test_counts_whose_sum_is_too_large_raise():
    overflowing = (2**52, 2**62) if SINCE_2_6 else ()  # earlier releases crash on them
    calls = [(np.zeros(4096), np.full(4096, count)) for count in (1, 2**29, 2**31 - 1, 2**49, *overflowing)]
    agrees_on(function("x.repeat(c)", "x, c"), calls)


def test_insert_at_one_place_that_an_array_holds():
    calls = [(np.arange(5), np.array([at])) for at in (0, 2, -1, 5, 9)]
    agrees_on(lambda x, at: np.insert(x, at + 0, x[:2]), calls)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.6.0", reason="the warning is new")
def test_appending_a_python_number_warns_as_in_numpy():
    agrees(lambda x: np.append(x, 2), np.ones(3))
    with forced(), pytest.warns(FutureWarning):
        assert plait.jit(lambda x: np.append(x, 2))(np.ones(3, "f4")).dtype == "f8"


def test_a_selection_of_one_row_has_no_say_in_the_order_of_a_join():
    x, columns = np.arange(24.0).reshape(4, 6), np.ones((6, 5)).T
    agrees_on(lambda x, y, low: np.concatenate([x[x[:, 0] > low], y]), [(x, columns, low) for low in (9.0, 15.0, 99.0)])
