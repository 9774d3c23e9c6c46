import numpy as np
import pytest

from plait.codegen.algorithms import member


@pytest.mark.usefixtures("thresholds")
def test_every_kind_of_table(samples, random, oracle, assert_same):
    others = np.concatenate(list(samples(100)))
    for keys in samples(0, 1, 8, 40, 3000):
        table, values = keys[::2].copy(), random.permutation(np.concatenate([keys, others]))
        assert_same(member(values, table), oracle("member", values, table))


@pytest.mark.parametrize("spacing", [1, 2**40])
@pytest.mark.parametrize("length", [3, 100_000])
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (300, 1000)])
def test_values_of_any_shape(random, oracle, assert_same, shape, length, spacing):
    table, values = (np.array(random.integers(-length, length, size) * spacing) for size in (length, shape))
    assert_same(member(values, table), oracle("member", values, table))
