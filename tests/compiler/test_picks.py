import numpy as np
import pytest
from plans import calls, plan_of

RANDOM = np.random.default_rng(0)
X, ROWS, IDS = RANDOM.random(3000), RANDOM.random((30, 100)), RANDOM.zipf(1.5, 3000)


def most_frequent(ids):
    values, counts = np.unique(ids, return_counts=True)
    return values[np.argsort(counts, kind="stable")[-5:]]


def both_ends(x):
    order = np.argsort(x)
    return x[order[:3]] + np.sort(x)[:-4:-1] + order[1500]


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (np.median, [X]),
        (lambda x: np.median(abs(x - np.median(x))), [X]),
        (lambda x: np.nanmedian(np.where(x < 0.1, np.nan, x)), [X]),
        (lambda x, q: np.quantile(x, q), [X, np.array([0.1, 0.5, 1.0])]),
        (lambda x: np.percentile(x, [5, 95], axis=1), [ROWS]),
        (lambda x: np.median(x, axis=0), [ROWS]),
        (lambda x, k: x[np.argsort(x)[::-1][:k]], [X, 7]),
        (lambda x, k: np.sort(np.argpartition(x, k)[:k]), [X, 7]),
        (lambda x: np.partition(x, -2)[:, -2] * 2, [ROWS]),
        (lambda x: np.argsort(x)[:, 1:7:2].T + 1, [ROWS]),
        (lambda x: np.argsort(x)[:, -2:-7:-1].flatten(), [ROWS]),
        (most_frequent, [IDS]),
        (both_ends, [X]),
    ],
)
def test_few_ranks_are_picked(function, args):
    long_calls = [node.op for node in calls(plan_of(lambda *args: function(*args), *args)) if node.op != "relabel"]
    assert long_calls[0] == "pick"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sort(x)[:, 1:] + 1,
        lambda x: np.sort(x)[:, :3],  # the result is a view of all that was sorted
        lambda x: (y := np.sort(x))[:, 0] + y.sum(axis=1, dtype=int),
        lambda x: np.nanmedian(x, axis=1),
        lambda x: (order := np.argsort(x[0]))[order[:2]],
    ],
)
def test_other_sorts_stay(function):
    assert [node.op for node in calls(plan_of(function, ROWS))] == ["sort"]


@pytest.mark.parametrize("key", [np.s_[1:4, None], np.s_[:-3:-1], 2])
def test_the_ranks_may_be_picked_too(key):
    def look_up(x):
        return np.sort(abs(x[0] - np.median(x)))[np.argsort(x[1, :20])[key]] + 1

    assert [node.op for node in calls(plan_of(look_up, ROWS))] == ["pick"] * 3
