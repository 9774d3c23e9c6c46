import numpy as np
from differential import falls_back
from plans import calls, live_ops, plan_of

EDGES, X, IDS = np.linspace(0, 9, 300), np.arange(1000.0) % 11 - 1, np.arange(1000) % 7


def test_positions_that_only_kernels_read_are_narrow():
    [search] = calls(plan_of(lambda edges, x: np.searchsorted(edges, x) - 500, EDGES, X))
    assert search.dtype == np.uint32


def test_positions_that_are_returned_are_not_copied():
    assert not plan_of(lambda edges, x: np.searchsorted(edges, x), EDGES, X).kernels


def test_indices_that_bincount_accepts_are_not_wrapped():
    def share(ids, x):
        return x[ids] / np.bincount(ids)[ids]

    assert "select" not in live_ops(plan_of(share, IDS, X))
    falls_back(share, IDS - 1, X)


def test_other_indices_still_count_from_the_end():
    plan_of(lambda ids, others, x: x[others] + np.bincount(ids)[ids], IDS, IDS - 3, X)


def test_a_sort_reads_longer_payloads_where_they_lie():
    plan = plan_of(lambda ids, x: x[np.argsort(ids, kind="stable")], IDS[:900], X)
    assert not plan.kernels
