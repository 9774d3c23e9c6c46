from unittest import mock

import numpy as np
import pytest

from plait.codegen.algorithms import pick, picking

pytestmark = pytest.mark.parametrize("dtype", [*map(np.dtype, ["?", "i2", "u4", "i8", "f4", "f8"])], ids=str)
BOTH = (True, True)


def some_ranks(n):
    few = np.arange(n // 20)
    choices = (
        [0],
        [n // 2],
        [n - 1],
        few,
        n - 1 - few,
        few[::-1] + 2,
        [n // 2, n // 2 - 1, n - 1],
        few * 19,
        [-3, n],
        [],
    )
    return [np.array(ranks, np.int64) for ranks in choices]


@pytest.fixture(params=["usual", "shrunk"])
def thresholds(request, monkeypatch, threads):
    if request.param == "shrunk":
        threads(3)
        monkeypatch.setattr("plait.codegen.algorithms.loops.GRAIN", 32)
        for name, value in {"NUMPY_BELOW": 0, "SAMPLE_FROM": 100, "LONG_ROW": 200, "DEVIATIONS": 1}.items():
            monkeypatch.setattr(picking, name, value)


def test_vectors(samples, oracle, assert_same, thresholds):
    for keys in samples(3, 16, 47, 1500):
        for ranks in some_ranks(len(keys)):
            for wanted in (BOTH, (True, False)):
                assert_same(pick(keys, ranks, wanted=wanted), oracle("pick", keys, ranks), wanted)


def test_rows(samples, oracle, assert_same, thresholds):
    for keys in samples(1200):
        for rows in (keys[: len(keys) // n * n].reshape(-1, 1, n) for n in (40, 600)):
            for ranks in some_ranks(rows.shape[-1]) if rows.size else ():
                assert_same(pick(rows, ranks, wanted=BOTH), oracle("pick", rows, ranks))


@pytest.mark.parametrize("wanted", [(True, False), (False, True)])
def test_a_long_vector_is_never_sorted_whole(dtype, random, oracle, assert_same, wanted):
    keys = (random.random(100_000) * 30_000).astype(dtype)
    ranks = np.array([49_999, 50_000, 99_999])
    with mock.patch.object(picking, "sort", wraps=picking.sort) as spy:
        assert_same(pick(keys, ranks, wanted=wanted), oracle("pick", keys, ranks), wanted)
    assert dtype.kind == "b" or all(len(call.args[0]) < 20_000 for call in spy.call_args_list)
