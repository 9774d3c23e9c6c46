import numpy as np
import pytest

from plait.codegen.algorithms import search

sides = pytest.mark.parametrize("side", ["left", "right"])


@sides
@pytest.mark.usefixtures("thresholds")
def test_every_kind_of_table(samples, random, oracle, assert_same, side):
    others = np.concatenate(list(samples(150)))
    for keys in samples(0, 1, 2, 3, 64, 1000):
        table, values = np.sort(keys), random.permutation(np.concatenate([keys, others]))
        assert_same(search(table, values, side=side), oracle("search", table, values, side=side))


@sides
@pytest.mark.usefixtures("thresholds")
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (40, 7), (300, 1000)])
def test_values_of_any_shape(random, oracle, assert_same, shape, side):
    table, values = np.sort(random.integers(-9000, 9000, 5000)), np.array(random.integers(-10000, 10000, shape))
    assert_same(search(table, values, side=side), oracle("search", table, values, side=side))


@sides
@pytest.mark.usefixtures("thresholds")
def test_an_unsorted_table_gives_positions_in_range(samples, threads, side):
    values = np.concatenate(list(samples(300)))
    for table in samples(1, 5, 1000):
        threads(5)
        (positions,) = search(table, values, side=side)
        assert 0 <= positions.min() <= positions.max() <= len(table)
        threads(1)
        assert np.array_equal(positions, *search(table, values, side=side))
