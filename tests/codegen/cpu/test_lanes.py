import numpy as np
import pytest
from differential import agrees


@pytest.mark.parametrize(("wide", "narrow"), [("i8", "i4"), ("i8", "i2"), ("i4", "u1")])
@pytest.mark.parametrize("width", [9, 17, 33])
def test_a_tail_of_one_narrowed_lane_leaves_its_neighbor_alone(width, wide, narrow):
    def transposed(x):
        return x.transpose(0, 2, 1).astype(narrow, order="C")

    agrees(transposed, np.arange(1, 1 + 2 * width * 40, dtype=wide).reshape(2, width, 40))


@pytest.mark.parametrize("dtype", ["i8", "f8"])
def test_a_scan_keeps_its_order_through_three_loops(dtype):
    def scans(x):
        pairs = (x[:, 1:, None] + np.arange(2)).ravel()
        return np.cumsum(pairs), np.minimum.accumulate(pairs), np.cumsum(np.repeat(x[:, 1:] > 0, 3))

    agrees(scans, np.random.default_rng(0).integers(-99, 99, (5, 33)).astype(dtype))


@pytest.mark.parametrize("dtype", ["?", "u1", "i2"])
def test_narrow_elements_with_small_strides(dtype):
    x = np.random.default_rng(0).integers(-99, 99, 1200).clip(0).astype(dtype)
    agrees(lambda x: [~x[::step] for step in (2, 3, 4, -1, -2, -3)], x)


@pytest.mark.parametrize(("dtype", "step"), [("i1", -3), ("u1", 2), ("i2", 4)])
def test_narrow_strided_elements_under_a_mask(dtype, step):
    def update(x, y):
        x, y = x[::step], y[::step]
        larger = x > y
        x[larger] = x[larger] * 3 + y[larger]

    agrees(update, *np.random.default_rng(0).integers(0, 99, (2, 403)).astype(dtype))


@pytest.mark.parametrize("compare", [np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal])
@pytest.mark.parametrize("first", [0, -70, 2**31 - 50, 2**39, -(2**39)])
def test_positions_compare_with_any_bound(compare, first):
    def masks(bounds):
        positions = np.arange(first, first + 100)
        return compare(positions, bounds[:, None]), compare(bounds[:, None], positions)

    near = [first + step for step in range(100)] + [first + 2**32 * (1 if first < 0 else -1)]
    agrees(masks, np.array([*near, -(2**63), -1, 0, 2**63 - 1]))
