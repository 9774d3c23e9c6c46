import numpy as np
import pytest

from plait.codegen.algorithms import sort, sorting

EVERY_WISH = [(True, True), (True, False), (False, True), (False, False)]


@pytest.mark.usefixtures("thresholds")
def test_vectors(samples, oracle, assert_same):
    for keys in samples(0, 1, 2, 17, 199, 700, 3001):
        expected = oracle("sort", keys)
        for wanted in EVERY_WISH:
            assert_same(sort(keys, wanted=wanted), expected, wanted)


@pytest.mark.usefixtures("thresholds")
@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (300, 1), (2, 50, 3), (9, 70), (2, 1, 400), (7, 300)])
def test_rows(samples, oracle, assert_same, shape):
    for keys in samples(np.prod(shape)):
        rows = np.resize(keys, shape)
        for wanted in EVERY_WISH[:2]:
            assert_same(sort(rows, wanted=wanted), oracle("sort", rows), wanted)


@pytest.mark.usefixtures("thresholds")
@pytest.mark.parametrize("dtype", [*map(np.dtype, ["i8", "f4"])], ids=str)
@pytest.mark.parametrize("wanted", EVERY_WISH)
def test_payloads_move_with_their_keys(samples, random, oracle, assert_same, wanted):
    for keys in samples(0, 50, 1500):
        payloads = random.random(len(keys)), random.random(len(keys) + 3) < 0.5, keys
        values, order = oracle("sort", keys)
        expected = values, order, *(payload[order] for payload in payloads)
        assert_same(sort(keys, *payloads, wanted=wanted), expected, wanted)


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["i8", "f8", "u2"])], ids=str)
def test_at_full_size(samples, oracle, assert_same):
    for keys in samples(sorting.PARTITION_FROM + 9):
        expected = oracle("sort", keys)
        for wanted in EVERY_WISH[:2]:
            assert_same(sort(keys, wanted=wanted), expected, wanted)


def test_one_key_out_of_place_is_noticed(oracle, assert_same):
    for position in range(0, 600, 7):
        for keys in (np.arange(600), -np.arange(600)):
            keys[position] = keys[position - 1] if keys[1] < 0 else keys[position - 2]
            assert_same(sort(keys, wanted=(True, True)), oracle("sort", keys))


def test_a_shorter_payload_is_refused():
    with pytest.raises(ValueError, match="payloads"):
        sort(np.arange(500), np.arange(499), wanted=(True, True))


@pytest.mark.parametrize("bits", [1, 9, 10, 11])
def test_keys_whose_leading_digits_repeat_each_other(random, oracle, assert_same, bits):
    digit, rest = random.integers(0, 2**bits, 20_000, np.uint64), random.integers(0, 2**40, 20_000, np.uint64)
    keys = digit << 64 - bits | digit << 53 - bits | rest
    assert_same(sort(keys, wanted=(True, True)), oracle("sort", keys))
