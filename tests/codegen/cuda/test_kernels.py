"""Each way of laying loops over threads, at the sizes where the ways change."""

import numpy as np
import pytest
from differential import agrees_on
from on_gpu import divert_calls

import plait
from plait import ids

rng = np.random.default_rng(0)


@pytest.fixture
def agree(gpu, monkeypatch):
    divert_calls(monkeypatch)
    return lambda function, *calls, exact=True: agrees_on(function, calls, exact=exact)


def whole(*shape, dtype="f4"):
    """Sums of these are exact in any order."""
    return rng.integers(-9, 9, shape).astype(dtype)


def uneven(*shape, dtype="f4"):
    """Sums of these show their order."""
    return (rng.standard_normal(shape) * 10.0 ** rng.integers(-3, 4, shape)).astype(dtype)


def centered_rows(x):
    centered = x - x.max(axis=1, keepdims=True)
    x += centered.sum(axis=1, keepdims=True)
    return centered.argmin(axis=1), np.cumsum(centered, axis=1)


@pytest.mark.parametrize("columns", [3, 20, 100, 768, 1500, 9000])
def test_rows_of_a_known_length(agree, columns):
    agree(centered_rows, [whole(11, columns, dtype="f8")])


def test_rows_whose_length_varies(agree):
    agree(
        centered_rows, *([whole(rows, columns)] for rows, columns in [(9, 2), (300, 5), (70, 9), (9, 130), (9, 2100)])
    )


def test_few_long_rows_and_columns(agree):
    agree(lambda x: (x.sum(axis=1), x.argmax(axis=1), x.T.copy().argmin(axis=0)), [whole(3, 20_000)])
    agree(lambda x: (x.sum(axis=0), x.max(axis=0), x.argmax(axis=0)), [whole(700, 40)], [whole(5, 9)], [whole(900, 2)])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_short_sums_keep_their_order(agree, dtype):
    agree(lambda x: (x.sum(), np.cumsum(x)), *([uneven(n, dtype=dtype)] for n in (3, 5, 6, 7, 7, 7)))
    agree(
        lambda x: (x.sum(axis=1), x.cumsum(axis=1), x.T.copy().sum(axis=0)),
        *([uneven(50, n, dtype=dtype)] for n in (3, 5, 7)),
    )
    masks = [rng.permutation(9000) < count for count in (0, 3, 5, 6, 7, 7, 7)]
    agree(lambda x, mask: x[mask].sum(), *([uneven(9000, dtype=dtype), mask] for mask in masks))
    counts = np.bincount([5, 5, 5, 40, 41, 900, 900], minlength=1000)
    agree(lambda x, counts: np.repeat(x, counts).sum(), *([uneven(1000, dtype=dtype), counts] for _ in range(4)))


def test_zeros_keep_their_sign(agree):
    def signs(x):
        return [np.signbit(y) for y in (x.sum(), np.cumsum(x), np.add.reduceat(x, [0, 2]), x.reshape(-1, 10).sum(1))]

    agree(signs, [np.full(600, -0.0)])


def test_long_sums_are_as_accurate_as_numpys(gpu):
    x = np.full(60_000, 0.1, "f4")
    assert plait.jit(np.sum, strict=True, device="cuda")(x) == x.astype("f8").sum().astype("f4")


def compact(x):
    kept = x[x > 0]
    return kept, np.cumsum(kept), np.flatnonzero(kept > 4), np.maximum.accumulate(x), x.argmax(), x.sum()


def test_compaction_and_scans(agree):
    agree(compact, *([whole(n, dtype="i4")] for n in (2, 33, 129, 4097, 40_000)), [np.zeros(50, "i4")])
    agree(lambda x: (x[x[:, 0] > 0], x[x > 3]), [whole(300, 40)], [whole(2, 5000)])


def test_a_scan_beside_a_selection_of_a_short_fixed_length(agree):
    agree(lambda x: (np.cumsum(row := x[1]), row[row > 0], row.sum()), [whole(5, 40, dtype="i8")])


def test_more_blocks_than_a_block_has_threads(machine):
    machine.multiprocessors, x = 20, whole(2500, dtype="i8")
    for got, want in zip(plait.jit(compact, strict=True, device="cuda")(x), compact(x), strict=True):
        np.testing.assert_array_equal(got, want)


def test_views_that_begin_anywhere_give_the_same_bits(gpu):
    def rows(x, out):
        out[...] = x / (x * x).sum(axis=1, keepdims=True)
        return x.ravel() * 2

    jitted, x, results = plait.jit(rows, strict=True), uneven(9, 256), set()
    for start in range(4):
        given, out = (plait.to_device(np.pad(x.ravel(), (start, 0)), "cuda")[start:].reshape(x.shape) for _ in "xy")
        results.add(b"".join(y.tobytes() for y in plait.to_device((jitted(given, out), out), "cpu")))
    assert len(results) == 1
    assert "ld.global.v4" in plait.explain(rows, x, x.copy(), device="cuda").kernels[0].code


def test_a_scan_takes_one_launch_over_many_tiles(machine):
    x = whole(150_001, dtype="i4")
    np.testing.assert_array_equal(
        plait.jit(lambda x: np.maximum.accumulate(x), strict=True, device="cuda")(x), np.maximum.accumulate(x)
    )
    np.testing.assert_array_equal(plait.jit(np.cumsum, strict=True, device="cuda")(x), np.cumsum(x))
    assert machine.count("launch") == 2


def test_long_rows_segments_and_repeats_go_in_pieces(agree):
    x, offsets = whole(2, 35_001, dtype="f8"), np.array([0, 3, 69_000, 69_000, 70_002])
    agree(centered_rows, [x])
    agree(lambda x: (x - x.max(axis=1, keepdims=True), x.argmin(axis=1), np.cumsum(x, axis=1)), [x])
    agree(lambda x, offsets: ids.segment_reduce(x, offsets, "sum"), [x.ravel(), offsets])
    agree(lambda x, counts: np.repeat(x, counts), [whole(4), np.diff(offsets)])


def test_dividing_a_zero(agree):
    for dtype in ("f4", "f8"):
        info = np.finfo(dtype)
        x = np.array([0, info.smallest_subnormal, 3, info.max, np.inf, np.nan], dtype)
        x = np.concatenate([x, -x])
        agree(lambda x: (y := x[:, None] / x, np.signbit(y) & (y == y)), [x])


def test_uneven_repeats(agree):
    counts = rng.geometric(0.3, 5000) - 1
    counts[[0, 77, -1]] = 0, 3000, 100
    for x in (whole(5000), whole(5000, 3), whole(5000, 9)):
        agree(lambda x, counts: np.repeat(x, counts, axis=0), [x, counts])
    agree(lambda x, counts: np.cumsum(np.repeat(x, counts)), [whole(5000, dtype="i8"), counts])


@pytest.mark.parametrize("mean", [2, 30, 2000])
def test_uneven_segments(agree, mean):
    lengths = rng.geometric(1 / mean, 6000 // mean) - 1
    lengths[[1, -1]] = 2500, 700
    offsets = np.concatenate(([0], np.cumsum(lengths)))
    for x in (whole(offsets[-1]), whole(offsets[-1], 8)):
        agree(lambda x, offsets: [ids.segment_reduce(x, offsets, op) for op in ("sum", "max")], [x, offsets])


def test_the_columns_of_gathered_segments(agree):
    def means(table, index, offsets):
        return np.add.reduceat(table[index], offsets[:-1], axis=0) / np.diff(offsets)[:, None]

    offsets = np.array([0, 1, 6, 50, 57])
    for columns in (9, 64, 150):
        agree(means, [whole(20, columns), rng.integers(0, 20, 57), offsets])


def test_the_last_duplicate_wins(agree):
    def assign(out, rows, columns, values):
        out[rows, columns] = values
        out[rows[values > 0]] = values[values > 0, None]

    indices = rng.integers(-5, 5, 3000), rng.integers(0, 9, 3000)
    agree(assign, [whole(40, 9), *indices, uneven(3000)], [whole(40, 9), *indices, -abs(uneven(3000))])


@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [
        *((np.add, dtype) for dtype in ("f4", "f8", "i8", "u1")),
        *((np.maximum, "f4"), (np.maximum, "i4"), (np.minimum, "u8"), (np.fmin, "f8"), (np.multiply, "i2")),
        *((np.bitwise_xor, "i4"), (np.logical_or, "?")),
    ],
)
def test_combining_scatters_in_shared_and_global_memory(agree, ufunc, dtype):
    calls = [[whole(size, dtype="i8").astype(dtype), rng.integers(0, 30, 3000)] for size in (31, 20_001)]
    values = whole(3000, dtype="i8").astype(dtype)
    if ufunc in (np.maximum, np.fmin) and values.dtype.kind == "f":
        values[::500] = np.nan
    agree(lambda out, index, values: ufunc.at(out, index, values), *([*call, values] for call in calls))


def test_scatters_keep_subnormals(agree):
    for size in (9, 9000):
        tiny = np.ldexp(whole(500), -149).astype("f4")
        agree(lambda out, index, x: np.add.at(out, index, x), [np.zeros(size, "f4"), rng.integers(0, 9, 500), tiny])


@pytest.mark.parametrize("deterministic", [False, True])
def test_deterministic_scatters_use_no_float_atomics(gpu, deterministic):
    @plait.jit(strict=True, device="cuda", deterministic=deterministic)
    def accumulate(index, values):
        out = np.full((50, 3), -0.0)
        np.add.at(out, index, values)
        return out

    index, values = rng.integers(0, 40, 4000), uneven(4000, 3, dtype="f8")
    first = accumulate(index, values)
    np.testing.assert_allclose(first, accumulate.__wrapped__(index, values), rtol=1e-9)
    assert np.signbit(first[40:]).all()
    code = "".join(kernel.code for kernel in plait.explain(accumulate, index, values).kernels)
    assert ("atom.global.add.f64" in code) != deterministic
    assert not deterministic or all(accumulate(index, values).tobytes() == first.tobytes() for _ in range(3))
