import itertools

import numpy as np
import pytest
from plans import calls, plan_of

import plait

TIES = np.array([0.0, -0.0, np.nan, -np.nan, 1.0, -np.inf])


def stably(x, axis=-1):
    return np.sort(x, axis, kind="stable"), np.argsort(x, axis, kind="stable")


@pytest.mark.parametrize("length", [2, 3, 4, 9])
def test_every_row_of_two_keys(length):
    rows = np.array([*itertools.product([False, True], repeat=length)] * 8)
    assert not calls(plan_of(stably, rows))


def test_ties_keep_their_order_and_their_bits():
    rows = np.array([*itertools.product(TIES, repeat=4)])
    for ours, expected in zip(plait.jit(stably, strict=True)(rows), stably(rows), strict=True):
        assert ours.tobytes() == expected.tobytes()


def test_a_median_of_neighbors_is_one_kernel():
    plan = plan_of(lambda x: np.median(np.stack([x[:-2], x[1:-1], x[2:]]), axis=0), np.arange(500.0) * 37 % 101)
    assert (len(plan.kernels), calls(plan)) == (1, [])


@pytest.mark.parametrize("length", [1, 6, 13, 16, 25])
def test_rows_of_integers(length):
    rows = np.random.default_rng(0).integers(-3, 4, (5000, length), np.int8)
    assert not calls(plan_of(lambda x: np.sort(x), rows))


def test_short_tables_are_searched_in_kernels():
    def look_up(x):
        table = [-np.inf, 0.0, 0.0, 2.0, np.nan]
        return np.searchsorted(table, x), np.searchsorted(table, x, "right"), np.isin(x, table), np.digitize(x, [3, 0])

    assert not calls(plan_of(look_up, np.tile(TIES, 20)))
