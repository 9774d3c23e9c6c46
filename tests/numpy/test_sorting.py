import pytest
from awkward import LENGTHS, awkward, vectors
from differential import agrees, agrees_on, falls_back
from samples import DTYPES, function, layouts, values


@pytest.mark.parametrize("dtype", DTYPES)
def test_stable_sorts(dtype):
    source = "np.sort(x, kind='stable'), x.argsort(stable=True), x[np.argsort(x, kind='mergesort')], np.sort(x) + False"
    agrees_on(function(source), vectors(dtype))


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4"])
def test_descending_sorts_keep_ties_in_order_and_nan_last(dtype):
    source = "np.sort(x, stable=True, descending=True), x.argsort(stable=True, descending=True)"
    agrees_on(function(source), vectors(dtype))


@pytest.mark.parametrize("layout", layouts())
def test_any_axis(layout):
    source = "r = np.sort(x, 0), np.sort(x), np.sort(x, None), "
    source += "np.argsort(x, 1, 'stable'), x.argsort(None, 'stable'); x[1:].sort(1); r"
    agrees(function(source), layouts()[layout])


def test_selections_in_place_and_empty_axes():
    source = "s = x[x > k]; s.sort(); x.sort(); s, x[:, :0].argsort(), np.sort(x[:0]), np.argsort(x.sum())"
    agrees_on(function(source, "x, k"), [(values((5, 3)), k) for k in (0, 7, 9)])


@pytest.mark.parametrize("dtypes", [("f8", "i8"), ("?", "f4"), ("u8", "i1")])
def test_lexsort(dtypes):
    calls = [(awkward(n, dtypes[0]), awkward(n, dtypes[1], 1)) for n in LENGTHS]
    agrees_on(
        function("np.lexsort((x, y)), np.lexsort([y, x, x > 0]), np.lexsort((x[y > 0], y[y > 0]))", "x, y"), calls
    )


@pytest.mark.parametrize("layout", ["c", "fortran"])
def test_lexsort_of_an_array_of_keys(layout):
    agrees(function("np.lexsort(x), np.lexsort(x, 0), np.lexsort(x[0].T), np.lexsort(x[:1])"), layouts()[layout])


@pytest.mark.parametrize(
    "source",
    [
        *("np.sort(x, 2)", "np.sort(x.sum())", "x.sort(None)", "np.sort(x, kind='bubble')", "x.sort(order='a')"),
        *(
            "np.sort(x, kind='stable', stable=True)",
            "np.sort(x, kind='stable', descending=False)",
            "np.lexsort(())",
            "np.lexsort((x[0], x[0, :1]))",
            "np.lexsort((x, x[0]))",
        ),
    ],
)
def test_the_rest_runs_or_raises_in_numpy(source):
    falls_back(function(source), values((5, 3)))
