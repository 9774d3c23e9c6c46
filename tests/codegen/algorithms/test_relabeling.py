import itertools

import numpy as np
import pytest

from plait.codegen.algorithms import relabel, relabeling

EVERYTHING = (True,) * 4
orders = pytest.mark.parametrize("order", ["sorted", "first"])


@orders
@pytest.mark.usefixtures("thresholds")
def test_every_kind_of_keys(samples, oracle, assert_same, order):
    for keys in samples(0, 1, 2, 65, 900, 5000):
        assert_same(relabel(keys, order=order, wanted=EVERYTHING), oracle("relabel", keys, order=order))


@orders
@pytest.mark.usefixtures("thresholds")
@pytest.mark.parametrize("dtype", [*map(np.dtype, ["f8", "i8"])], ids=str)
def test_any_parts_may_be_wanted(samples, oracle, assert_same, order):
    for keys in samples(0, 5000):
        expected = oracle("relabel", keys, order=order)
        for wanted in itertools.product([False, True], repeat=4):
            assert_same(relabel(keys, order=order, wanted=wanted), expected, wanted)


@orders
@pytest.mark.usefixtures("thresholds")
@pytest.mark.parametrize("skipped", [["direct_slots"], ["direct_slots", "hashed_slots"]])
def test_later_strategies_agree(samples, oracle, assert_same, monkeypatch, order, skipped):
    for strategy in skipped:
        monkeypatch.setattr(relabeling, strategy, lambda keys, most: None)
    for keys in samples(5000):
        assert_same(relabel(keys, order=order, wanted=EVERYTHING), oracle("relabel", keys, order=order))


@pytest.mark.usefixtures("thresholds")
def test_numbers_come_from_the_hash_table_alone(samples, oracle, assert_same, monkeypatch):
    monkeypatch.setattr(relabeling, "direct_slots", lambda keys, most: None)
    for keys in samples(5000):
        wanted = True, True, False, False
        assert_same(relabel(keys, order="sorted", wanted=wanted), oracle("relabel", keys, order="sorted"), wanted)


@orders
@pytest.mark.parametrize("dtype", [np.dtype("i8")], ids=str)
def test_at_full_size(samples, oracle, assert_same, order):
    for keys in samples(100_000):
        assert_same(relabel(keys, order=order, wanted=EVERYTHING), oracle("relabel", keys, order=order))
