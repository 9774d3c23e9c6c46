import numpy as np
import pytest
from finite_differences import check_derivatives
from samples import function

import plait
from benchmarks.workloads import WORKLOADS
from plait.derivatives import offsets

X = np.random.default_rng(0).standard_normal((4, 4))
SHIFTED = "(e := np.exp(x - (m := x.max(1, keepdims=True))))"


@pytest.fixture
def found(monkeypatch):
    """The offsets that were found to cancel."""
    nodes, cancelling = [], offsets.cancelling

    def noting(*args):
        nodes.extend(result := cancelling(*args))
        return result

    monkeypatch.setattr(offsets, "cancelling", noting)
    return nodes


@pytest.mark.parametrize(
    "source",
    [
        f"{SHIFTED} / e.sum(1, keepdims=True)",
        f"np.log({SHIFTED}.sum(1)) + m[:, 0]",
        f"-(np.log({SHIFTED}.mean(1, keepdims=True)) - (x - m))",
        f"(kept := np.where(x > 0, {SHIFTED} * x, 0)) / (kept + e).sum(1, keepdims=True)",
        "(e := np.exp(x.min() - x)) / e.sum()",
        "((e := np.exp(x - x.mean(0))).T / e.sum(0)[:, None]) ** 2",
    ],
)
def test_an_offset_that_cancels_gets_no_tangent(source, found):
    plain = function(source)
    plait.grad(lambda x: np.sum(plain(x) * X))(X)
    assert len(found) == 1
    check_derivatives(plain, X)


@pytest.mark.parametrize(
    "source",
    [
        f"{SHIFTED} / (e.sum(1, keepdims=True) + 0.1)",
        f"{SHIFTED} / e.sum(0, keepdims=True)",
        f"{SHIFTED} / e.sum(1)",
        f"{SHIFTED} / e.sum(1, keepdims=True)[::-1]",
        f"{SHIFTED} / e.sum(1, keepdims=True) + m",
        f"{SHIFTED} * e / e.sum(1, keepdims=True)",
        f"np.where(x > 0, {SHIFTED}, 1) / e.sum(1, keepdims=True)",
        f"np.log({SHIFTED}.sum(1)) - m[:, 0]",
        f"np.log({SHIFTED}.prod(1)) + m[:, 0]",
        f"np.log({SHIFTED}).sum(1) + m[:, 0]",
        f"np.log({SHIFTED}.sum(1)) + np.where(x[0] > 0, m[:, 0], 0)",
    ],
)
def test_one_that_nearly_cancels_keeps_it(source, found):
    plain = function(source)
    gradient = plait.grad(lambda x: np.sum(plain(x) * X))(X)
    assert not found
    slope = np.sum((plain(X + 1e-6 * X.T) - plain(X - 1e-6 * X.T)) * X) / 2e-6
    assert np.sum(gradient * X.T) == pytest.approx(slope, rel=1e-6)


def softmax_in_groups(x, shifted_by, summed_by, divided_by):
    peak = np.full((3, 4), -np.inf)
    np.maximum.at(peak, shifted_by, x)
    e, total = np.exp(x - peak[shifted_by]), np.zeros((3, 4))
    np.add.at(total, summed_by, e)
    return e / total[divided_by]


@pytest.mark.parametrize("odd_one", [None, 0, 1, 2])
def test_the_peak_of_a_group_cancels_only_within_that_group(odd_one, found):
    ids, others = np.array([0, 2, -1, 0]), np.array([2, 2, 0, 0])
    keys = [others if place == odd_one else ids for place in range(3)]
    gradient = plait.grad(lambda x: np.sum(softmax_in_groups(x, *keys) * X))(X)
    assert len(found) == (odd_one is None)
    change = softmax_in_groups(X + 1e-6 * X.T, *keys) - softmax_in_groups(X - 1e-6 * X.T, *keys)
    assert np.sum(gradient * X.T) == pytest.approx(np.sum(change * X) / 2e-6, rel=1e-6)


def test_a_peak_cancels_through_bincount(found):
    ids = np.array([0, 2, 2, 0])
    check_derivatives(lambda x: WORKLOADS["edge_softmax"].function(x[0], ids, 3), X)
    assert found


def test_a_branch_between_the_offset_and_its_cancelling():
    def softmax(x):
        e = np.exp(x - x.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True) if e.sum() > 0 else x

    check_derivatives(softmax, X)
