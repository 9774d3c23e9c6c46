import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("fold", [min, max, sum, any, all])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_a_vector(fold, dtype):
    agrees(lambda x: fold(x), np.array([3, 0, 200, 100, 7]).astype(dtype))


@pytest.mark.parametrize("fold", [min, max])
def test_the_first_of_the_best_wins_and_a_nan_only_if_it_is_first(fold):
    rows = [[NAN, 1, 2], [1, NAN, 2], [2, 1, NAN], [-INF, NAN, -INF], [INF, NAN, INF], [0.0, -0.0, 0], [-0.0, 0, 0]]
    agrees_on(lambda x: fold(x), [(np.array(row),) for row in rows])


def test_the_sum_of_a_matrix_adds_its_rows():
    agrees(lambda x: sum(x), np.arange(12, dtype=np.int8).reshape(4, 3) * 10)


@pytest.mark.parametrize("fold", [min, max, sum, any, all])
def test_an_empty_selection(fold):
    x = np.arange(5.0)
    agrees_on(lambda x: fold(x[x > 2]), [(x,), (-x,), (x[:0],)], strict=False)


def test_rows_cannot_be_compared():
    falls_back(lambda x: max(x), np.ones((3, 2)))
