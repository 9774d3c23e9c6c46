import re

import numpy as np
import pytest
from differential import agrees, agrees_on

import plait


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


def test_narrow_elements_beside_a_forbidden_page(run_python):
    program = """
        import ctypes, mmap, numpy as np, plait
        page = mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
        for start in (0, 2 * page):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
        def step(x, keep):
            x[keep] += 1
            x[::-1] += x > 3
            return x[::2] * 2, x[: len(x) // 3 * 3].reshape(-1, 3).max(axis=1)
        jitted, rng = plait.jit(step, strict=True), np.random.default_rng(0)
        for whole in (memory[page:-page], memory[page:-page].view(np.int16)):
            for length in range(17, 200, 5):
                for x in (whole[:length], whole[-length:]):
                    whole[:], keep = rng.integers(0, 9, len(whole)), rng.random(length) < 0.5
                    total, expected = whole.sum() - x.sum(), x.copy()
                    assert all(map(np.array_equal, (*jitted(x, keep), x), (*step(expected, keep), expected)))
                    assert whole.sum() - x.sum() == total
        print("safe")
    """
    assert run_python(program) == "safe"


def test_a_tail_of_known_length_is_stored_without_a_call():
    def colors(image):
        return image[..., :3] * 2

    image = np.random.default_rng(0).integers(0, 256, (50, 40, 4), np.uint8)
    agrees(colors, image)
    assert not re.search(r"callq\s+_?mem", plait.explain(colors, image).text(code=True))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@pytest.mark.parametrize("fold", [np.sum, np.cumsum])
def test_a_tail_is_loaded_before_another_result_is_stored_over_it(fold, dtype):
    def both(x, y):
        total = fold(y)
        y[:] = -x
        return total

    def over_a_temporary(x, _):
        peaks = np.maximum.accumulate(x)
        return -x, fold(peaks)

    for function in (both, over_a_temporary):
        agrees(function, *np.random.default_rng(0).integers(1, 9, (2, 43)).astype(dtype))


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f4", "i8"])
@pytest.mark.parametrize("longest", [1, 3, 70])
def test_a_repeat_writes_nothing_past_its_runs(dtype, longest):
    def repeated(x, counts, out):
        runs = np.repeat(x, counts)
        out[: len(runs)] = runs
        return np.concatenate((runs, x[:3], runs)), runs * (np.arange(len(runs)) % 3 == 0), runs.sum()

    rng = np.random.default_rng(0)
    calls = [(rng.integers(0, 9, n).astype(dtype), rng.integers(0, longest + 1, n)) for n in (20_001, 9, 100)]
    agrees_on(repeated, [(x, counts, np.ones(counts.sum() + 99, dtype)) for x, counts in calls])
