import numpy as np
import pytest
from differential import agrees_on

import plait

rng = np.random.default_rng(0)


def by_rank(values, starts, counts):
    owner = np.repeat(np.arange(len(counts)), counts)
    return values[starts[owner] + (np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner])]


def by_shift(values, starts, counts):
    return values[np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())]


@pytest.mark.parametrize("rows_of", [by_rank, by_shift])
def test_the_rows_that_later_runs_will_read_are_asked_for(rows_of):
    values = rng.random(200_000)
    calls = [(values, rng.integers(0, 199_000, rows), rng.integers(0, 40, rows)) for rows in (5000, 3, 13)]
    agrees_on(rows_of, calls)
    # Only the test of a gathered table's size has this number.
    assert f", {1 << 20}\n" in plait.explain(rows_of, *calls[0]).kernels[-1].code
