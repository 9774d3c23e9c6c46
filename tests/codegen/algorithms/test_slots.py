import numpy as np
import pytest

from plait.codegen.algorithms import slots
from plait.codegen.algorithms.keys import GOLDEN
from plait.codegen.algorithms.slots import direct_slots, hashed_slots


def groups_like(found, keys):
    pairs = np.unique(np.stack([found.of_keys.astype(np.int64), keys]), axis=1)
    return found.of_keys.max() < found.total and pairs.shape[1] == len(set(found.of_keys)) == len(set(keys))


@pytest.mark.parametrize(
    ("spread", "total"),
    [
        (lambda x: x - 500, 1024),
        (lambda x: (x << 32) + 7, 1024),
        (lambda x: (x >> 6) << 40 | (x >> 3 & 7) << 20 | x & 7, 1024),
        (lambda x: sum((x >> k & 3) << 6 * k + 1 for k in range(0, 10, 2)), 1024),
    ],
)
def test_direct_slots_use_only_the_bits_that_vary(random, spread, total):
    keys = spread(random.permutation(4096) % 1024)
    found = direct_slots(keys, total)
    assert (found.total, found.table) == (total, None)
    assert np.array_equal(found.of_keys, np.unique(keys, return_inverse=True)[1])
    assert direct_slots(keys, total - 1) is None


@pytest.mark.parametrize("distinct", [1, 50, 3000])
@pytest.mark.parametrize("spacing", [1, 2**32, 2**50 + 1])
def test_few_distinct_keys_are_hashed(random, distinct, spacing):
    keys = random.integers(0, distinct, 70_000) * spacing
    assert groups_like(hashed_slots(keys, 20_000), keys)


def test_hashing_declines_many_distinct_keys_even_if_the_sample_hid_them(random, monkeypatch):
    keys = random.integers(0, 2**62, 70_000)
    assert hashed_slots(keys, 20_000) is None
    monkeypatch.setattr(slots, "_expected_distinct", lambda keys: 100)
    assert hashed_slots(keys, 20_000) is None


def test_keys_that_undo_the_mixing_do_not_crowd_one_bucket(random):
    inverse = np.uint64(pow(GOLDEN, -1, 2**64))
    mixed = random.integers(0, 3000, 70_000, np.uint64) * inverse
    codes = (mixed ^ mixed >> 32) * inverse
    keys = (codes ^ 2**63).view(np.int64)
    assert groups_like(hashed_slots(keys, 20_000), keys)
