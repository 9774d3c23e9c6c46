import numpy as np
import pytest
from awkward import awkward, integers
from differential import agrees, agrees_on, falls_back
from samples import function, layouts, values

PAIRS = [("f8", "f8"), ("f4", "i4"), ("i8", "i8"), ("u8", "u1"), ("i1", "u1"), ("?", "?")]
LENGTHS = [(0, 0), (0, 7), (7, 0), (1, 1), (7, 150), (3_000, 20_011)]


@pytest.mark.parametrize("dtypes", [*PAIRS, ("i8", "u8")])
def test_searchsorted(dtypes):
    source = "s = np.sort(t); np.searchsorted(s, v), s.searchsorted(v, 'right'), t.searchsorted(v, sorter=t.argsort())"
    agrees_on(function(source, "t, v"), [(awkward(n, dtypes[0]), awkward(m, dtypes[1], 1)) for n, m in LENGTHS])


@pytest.mark.parametrize("dtypes", PAIRS)
def test_isin(dtypes):
    source = "np.isin(v, t), np.isin(v, t[t > 2], invert=True), np.isin(v, [1, 0]), np.isin(v, t, kind='sort')"
    agrees_on(function(source, "t, v"), [(awkward(n, dtypes[0]), awkward(m, dtypes[1], 1)) for n, m in LENGTHS])


def test_isin_by_table_refuses_a_range_that_overflows():
    calls = [(np.array(table, "i1"), values(9, "i1")) for table in ([1, 5], [-100, 100], [])]
    agrees_on(function("np.isin(v, t, kind='table')", "t, v"), calls)


@pytest.mark.parametrize("layout", ["fortran", "backwards"])
def test_values_of_any_shape(layout):
    source = (
        "t.searchsorted(x), t.searchsorted(0.1), t.searchsorted(x.max()), np.searchsorted([0, 2], x), "
        "np.isin(x, x[0]), np.isin(2, t), np.isin(x, 3), np.isin(t, t[::2], True), "
        "np.digitize(x, t), np.digitize(2, t), np.digitize(x, [5, 1])"
    )
    agrees(function(source, "t, x"), np.array([-1, 0.1, 2, 7], "f4"), layouts()[layout])


@pytest.mark.parametrize("dtype", ["f8", "i8"])
def test_digitize(dtype):
    rising = np.sort(integers(-9, 9, 12))
    edges = [rising, rising[::-1].copy(), rising * 0, rising[:1], rising[:0], np.roll(rising, 3)]
    agrees_on(function("np.digitize(x, t), np.digitize(x, t, True)", "t, x"), [(t, awkward(300, dtype)) for t in edges])


@pytest.mark.parametrize(
    "source",
    [
        *("x[None].searchsorted(1)", "x.searchsorted(1, 'middle')", "x.searchsorted(1, sorter=[0])"),
        *("x.searchsorted(x, sorter=x + 99)", "x.searchsorted(x, sorter=x * 0.0)", "np.digitize(x, x[None])"),
        *("np.isin(x, x.astype('u8'))", "np.isin(x, {1})", "np.isin(x, [0.5], kind='table')"),
    ],
)
def test_the_rest_runs_or_raises_in_numpy(source):
    falls_back(function(source), np.arange(5))
