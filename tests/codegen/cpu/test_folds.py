import math

import numpy as np
import pytest
from differential import agrees, agrees_on

import plait

rng = np.random.default_rng(0)


def spread(*shape, dtype=np.float64):
    """Numbers whose sum depends on the order."""
    return (rng.standard_normal(shape) * 10.0 ** rng.integers(-6, 6, shape)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_along_a_short_axis_keep_numpys_order(dtype):
    agrees_on(lambda x: x.sum(), [(spread(n, dtype=dtype),) for n in range(8)])
    agrees_on(lambda x: (x.sum(axis=1), x.T.copy().sum(axis=0)), [(spread(99, n, dtype=dtype),) for n in range(8)])
    agrees_on(lambda x: x.sum(axis=0), [(spread(n, m, dtype=dtype),) for n in range(8) for m in (3, 50)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sum_of_few_selected_terms_keeps_numpys_order(dtype):
    n = 100_003
    agrees_on(lambda x, keep: x[keep].sum(), [(spread(n, dtype=dtype), rng.permutation(n) < k) for k in range(8)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1_000_003,), (2, 400_000)])
def test_long_sums_are_as_accurate_as_pairwise_ones(dtype, shape):
    x = np.full(shape, 0.7, dtype)
    exact = math.fsum(x.reshape(-1, shape[-1])[0].tolist())
    assert np.all(abs(plait.jit(lambda x: x.sum(axis=-1), strict=True)(x) - exact) <= 4 * np.spacing(dtype(exact)))


@pytest.mark.parametrize(("length", "roundings"), [(8, 3), (9, 4), (11, 6), (16, 4), (17, 5)])
def test_no_term_of_a_short_row_is_rounded_more_often_than_in_numpy(length, roundings):
    """Each addition to the one large term loses almost half an ulp, unless the small ones have met first."""
    x = np.tile(np.where(np.eye(length), 1, 0.999 * 2.0**-24), (40, 1)).astype(np.float32)
    totals = plait.jit(lambda x: [(x * k).sum(axis=1) / k for k in (1, 2, 4, 8, 16, 32)], strict=True)(x)
    assert np.abs(totals - x.sum(axis=1, dtype=float)).max() <= roundings * 2.0**-24


@pytest.mark.parametrize("special", [[np.inf], [np.inf, -np.inf], [np.nan], [1e308, 1e308], [-0.0]])
def test_sums_keep_special_values(special):
    x = np.full(1000, -0.0)
    x[500 : 500 + len(special)] = special
    agrees(lambda x: (x.sum(), np.cumsum(x), np.add.reduceat(x, np.array([0, 400]))), x)


@pytest.mark.parametrize("first", [0, 77, 700_000, 1_999_999, None])
def test_searches_that_end_early_still_find_the_first(first):
    found = np.zeros(2_000_000, bool)
    if first is not None:
        found[first::1001] = True
    for search in (lambda x: x.any(), lambda x: (~x).all(), lambda x: x.argmax(), lambda x: (~x).argmin()):
        agrees(search, found)


def test_bits_do_not_depend_on_the_thread_count(threads):
    @plait.jit(strict=True)
    def sums(x, ids):
        return x.sum(), x.sum(axis=0), x.sum(axis=1), x[x > 0].mean(), np.bincount(ids, x[:, 0])

    arguments, seen = (spread(200_001, 9), rng.integers(0, 50, 200_001)), set()
    for count in (1, 2, 5):
        threads(count)
        seen.add(b"".join(result.tobytes() for result in sums(*arguments)))
    assert len(seen) == 1
