import numpy as np
import pytest
from awkward import LENGTHS, awkward, integers
from differential import agrees, agrees_on, falls_back
from plans import live_ops, plan_of
from samples import function, values

import plait


@pytest.mark.parametrize(
    ("ufunc", "dtype", "given"),
    [
        *(("add", "i8", "i8"), ("add", "i1", "i8"), ("add", "u4", "i1"), ("add", "?", "?"), ("subtract", "u1", "u1")),
        *(("multiply", "i4", "i8"), ("maximum", "i8", "i4"), ("minimum", "u8", "u8"), ("bitwise_xor", "i4", "i4")),
        *(("bitwise_and", "u1", "u1"), ("logical_or", "?", "?"), ("logical_and", "?", "f8")),
        *(("maximum", "f8", "f8"), ("minimum", "f4", "f8"), ("fmax", "f4", "f4"), ("fmin", "f8", "i8")),
    ],
)
def test_exact_combiners(ufunc, dtype, given):
    # Adding 0 settles the sign of a zero, which the extremes leave open.
    source = f"y = x.copy(); np.{ufunc}.at(y, i, v); z = np.ones_like(x); np.{ufunc}.at(z, i, v); y + False, z + False"
    calls = [(awkward(90, dtype), integers(-90, 90, n), awkward(n, given, n)) for n in [0, 1, 150, 70_001]]
    agrees_on(function(source, "x, i, v"), calls)


@pytest.mark.parametrize(("dtype", "given"), [("f8", "f8"), ("f4", "f4"), ("f4", "f8"), ("f8", "i8")])
def test_float_sums(dtype, given):
    source = "np.add.at(x, i, v); np.subtract.at(x, i[::2], 1); np.add.at(x, i[:3], 0.5); x"
    agrees_on(function(source, "x, i, v"), [(values(9, dtype), integers(0, 9, n), values(n, given)) for n in LENGTHS])


def test_special_floats_are_added_as_in_numpy():
    x, v = np.array([-0.0, -0.0, 0.0, np.inf, 1.0, -0.0]), np.array([-0.0, 0.0, -0.0, -np.inf, np.nan])
    source = "z = np.zeros(6); np.add.at(z, np.arange(5), v); np.add.at(x, np.arange(5), v); z"
    agrees(function(source, "x, v"), x, v)


def test_a_wider_value_is_not_rounded_first():
    agrees(function("np.add.at(x, [0, 1], v); x", "x, v"), np.ones(2, "f4"), np.array([-1.00000001, 2**-24 + 2**-50]))


def test_keys_without_arrays_and_with_a_mask():
    agrees(function("np.add.at(x, 1, 2); np.maximum.at(x, slice(2), x[3]); np.add.at(x, x > 3, 10); x"), values((5, 3)))


@pytest.mark.parametrize(
    "source",
    [
        *("np.add.at(x, [0, 0], 0.6)", "np.maximum.at(x, [0, 0], [300, 5])", "np.negative.at(x, [0, 0])"),
        *("np.floor_divide.at(x, [1, 1], 2)", "np.logical_or.at(x, [0], 1)", "np.add.at(x, [0, 1], [1, 2, 3])"),
        *("np.add.at(x, [0, 4], 1)", "np.add.at(x, [0, -5], 1)", "np.add.at(x, [0, 1], [[1, 2]])"),
        *(
            "np.bincount(x * 0.5)",
            "np.bincount(x[None] * 0)",
            "np.bincount(x * 0, x[1:])",
            "np.bincount(x * 0, minlength=-1)",
        ),
    ],
)
def test_the_rest_runs_or_raises_in_numpy(source):
    falls_back(function(f"r = {source}; r"), values(4, "i1"))


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8"])
def test_bincount(dtype):
    source = "np.bincount(i), np.bincount(i, w), np.bincount(i, minlength=k), np.bincount(i[i > 9], minlength=3)"
    calls = [
        (integers(0, 40, n, dtype), values(n, "f4"), k) for n, k in zip(LENGTHS, [4, 0, 99, 1, 20, 50], strict=True)
    ]
    agrees_on(function(source, "i, w, k"), calls)


def test_bincount_of_special_weights():
    agrees(
        function("np.bincount(i, w)", "i, w"), np.array([0, 1, 1, 2, 4]), np.array([-0.0, np.inf, -np.inf, np.nan, 1])
    )


def test_weights_of_an_empty_selection_give_integers():
    calls = [(np.arange(5), k) for k in (2, 9)]
    agrees_on(function("np.bincount(x[x > k], x[x > k] * 0.5, 3)", "x, k"), calls, strict=False)


@pytest.mark.parametrize("source", ["np.bincount(i)", "np.bincount(i, minlength=9).sum()"])
def test_a_negative_or_huge_id_raises(source):
    calls = [(np.array([1, bad, 2]),) for bad in (3, -1, -(2**63), 2**41, 2**50, 2**62)]
    agrees_on(function(source, "i"), calls)


@pytest.mark.parametrize(
    "source",
    [
        "np.bincount(np.unique(x, return_inverse=True)[1], minlength=k)",
        "np.bincount(x[:4].searchsorted(x), minlength=5)",
    ],
)
def test_a_length_that_follows_takes_no_pass(source):
    calls = [(np.arange(n) % 6, k) for n in (4, 50) for k in (0, 20)]
    jitted = agrees_on(function(source, "x, k"), calls)
    measured = plait.explain(function(source.replace(", minlength", " + 0, minlength"), "x, k"), *calls[-1])
    assert len(plait.explain(jitted, *calls[-1]).kernels) < len(measured.kernels)


@pytest.mark.parametrize("mark", [True, False])
def test_marks_in_a_new_mask_are_set_by_all_threads(mark):
    def marked(ids):
        mask = np.full(900, not mark)
        mask[ids] = mark
        return mask

    assert "deal" in live_ops(plan_of(marked, np.arange(-40_000, 40_000) ** 3 % 1700 - 850))
