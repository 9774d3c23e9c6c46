import numpy as np
import pytest
from awkward import LENGTHS, awkward, integers, vectors
from differential import agrees, agrees_on, falls_back
from samples import function, layouts, values


@pytest.mark.parametrize("dtype", ["?", "i1", "i8", "u8", "f4", "f8"])
def test_running_totals(dtype):
    source = "np.cumsum(x), x.cumprod(), np.maximum.accumulate(x) + False, np.fmin.accumulate(x) + False, np.diff(x)"
    agrees_on(function(source), vectors(dtype))


def test_float_sums_keep_their_order_and_the_sign_of_zero():
    calls = [(np.random.default_rng(0).standard_normal(70_001),), (np.array([-0.0, -0.0, 0.0, -0.0]),)]
    agrees_on(function("x.cumsum(), x[x < 1].cumsum(), np.stack([x, x], 1).cumsum(0)"), calls)


def test_bits_and_truth_values():
    source = "np.bitwise_xor.accumulate(x), np.logical_and.accumulate(x), x.cumsum(dtype='i1'), x.cumsum(dtype=bool)"
    agrees_on(function(source), vectors("i4", [0, 7, 20_011]))


@pytest.mark.parametrize("layout", ["c", "fortran", "permuted", "backwards"])
def test_any_axis(layout):
    source = (
        "x.cumsum(), x.cumsum(0), np.cumprod(x, 1), np.minimum.accumulate(x, -1), np.diff(x, 2, 1), "
        "np.cumulative_sum(x, axis=1, include_initial=True), np.diff(x, axis=0, prepend=0, append=x[:2]), "
        "np.add.reduceat(x, [0, 3, 1]), np.maximum.reduceat(x, [4, 0, 2, 2], 1), np.add.reduceat(x, [0, 1], axis=-1)"
    )
    agrees(function(source), layouts()[layout])


@pytest.mark.parametrize(("given", "wanted"), [("i8", "i4"), ("i1", "i8"), ("i1", "i1"), ("f8", "i8"), ("?", "f4")])
def test_out_takes_part_in_choosing_the_dtype(given, wanted):
    source = "np.cumsum(x, out=out[0, 1:]); np.add.reduceat(x, [0, 5], out=out[1, :2]); "
    source += "np.cumulative_sum(x, out=out[2], include_initial=True)"
    agrees(function(source, "x, out"), (np.arange(9) * 12.7).astype(given), np.zeros((3, 10), wanted))


def test_scalars_and_selections():
    source = (
        "s = x[x > k]; np.cumsum(x.sum()), np.cumulative_prod(s), np.diff(s), np.diff(s, 2, prepend=k), np.diff(x, 0)"
    )
    agrees_on(function(source, "x, k"), [(np.arange(9), k) for k in (2, 6, 7, 8)])


@pytest.mark.parametrize(
    ("ufunc", "dtype"), [("add", "i1"), ("multiply", "u8"), ("maximum", "f4"), ("bitwise_or", "?")]
)
def test_reduceat(ufunc, dtype):
    indices = [integers(0, n, m, "i4") for n, m in [(1, 3), (9, 0), (9, 1), (9, 30), (20_011, 5)]]
    calls = [
        (awkward(max(9, at.max(initial=0) + 2), dtype), order(at)) for at in indices for order in (np.sort, np.copy)
    ]
    agrees_on(function(f"np.{ufunc}.reduceat(x, at) + False", "x, at"), calls)


def test_reduceat_keeps_a_negative_zero():
    agrees(function("np.add.reduceat(x, [0, 2, 2, 3])"), np.array([-0.0, -0.0, -0.0, np.inf, -np.inf]))


def test_reduceat_over_runs_of_equal_keys():
    source = "np.add.reduceat(v, np.flatnonzero(np.diff(k, prepend=-1)))"
    agrees_on(function(source, "k, v"), [(np.sort(integers(0, 50, n)), values(n)) for n in LENGTHS])


def test_reduceat_checks_its_indices():
    calls = [(values(5), np.array([0, bad])) for bad in (4, 5, -1, 2**63 - 1, -(2**63))]
    agrees_on(function("np.add.reduceat(x, at)", "x, at"), calls)


@pytest.mark.parametrize(
    "source",
    [
        *("np.subtract.accumulate(x)", "np.add.accumulate(x, None)", "np.add.accumulate(x.sum())", "x.cumsum(2)"),
        *("np.cumulative_sum(x)", "np.cumsum(x, 0, out=x[1:])", "np.diff(x, -1)", "np.diff(x.sum())"),
        *(
            "np.diff(x, prepend=x[0])",
            "np.add.reduceat(x, [[0]])",
            "np.add.reduceat(x, [0.5])",
            "np.add.reduceat(x, 0)",
        ),
    ],
)
def test_the_rest_runs_or_raises_in_numpy(source):
    falls_back(function(source), values((5, 3)))
