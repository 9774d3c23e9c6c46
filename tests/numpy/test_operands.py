"""Arguments whose type changes what NumPy does: narrow integers, Python's numbers, and lists of mixed dtypes."""

import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back
from samples import function, values


@pytest.mark.parametrize(
    ("source", "k"),
    [
        ("np.arange(k, 0, -1)", np.uint8(3)),
        ("np.arange(5, k)", np.uint8(3)),
        ("np.arange(-k, k, 9000)", np.int16(30000)),
        ("np.arange(-k, k, 10**9)", np.int32(2 * 10**9)),
        ("np.r_[k:300]", np.uint8(3)),
        ("np.triu(x.reshape(3, 100), k)", np.uint32(0)),
        ("np.diag(x[:4], k)", np.uint8(254)),
        ("np.tile(x, (2, k))", np.uint8(3)),
        ("np.split(x, k)", np.uint8(3)),
        ("np.delete(x, k)", np.int8(-1)),
        ("np.cov(x, ddof=k)", np.uint8(1)),
        ("np.tensordot(x, x, k)", np.uint8(1)),
        ("np.fft.fftfreq(k)", np.uint8(5)),
        ("np.lib.stride_tricks.sliding_window_view(x, k)", np.uint8(3)),
    ],
)
def test_a_narrow_size_wraps_where_numpy_calculates_with_it(source, k):
    agrees_on(function(f"x + 1, {source}", "x, k"), [(values(300), k)], strict=False, exact=False)


def test_narrow_sizes_compile_where_they_cannot_wrap():
    source = "np.arange(a, b), np.arange(b), x[a:b] + 1, np.zeros((a, b)), np.roll(x, b), np.eye(b, k=a)"
    agrees(function(source, "x, a, b"), values(300), np.uint8(3), np.uint8(9))


def test_the_length_of_a_range_is_rounded_as_a_float():
    hour = 3600 * 10**9
    falls_back(function(f"x + 1, np.arange(0, {365 * 24 * hour + 1}, {hour})"), values(3))
    agrees(function(f"x + 1, np.arange(0, {100 * 24 * hour + 1}, {hour})"), values(3))


@pytest.mark.parametrize("order", ["a, b, c", "c, a, b"])
def test_a_list_is_promoted_from_left_to_right(order):
    agrees(function(f"np.array([{order}])", "a, b, c"), *(values(3, dtype) for dtype in ("i2", "u2", "f4")))


@pytest.mark.parametrize(
    "source",
    [
        "np.multiply.outer(x, k), np.add.outer(k, x), np.power.outer(k, k)",
        "np.squeeze(k), np.squeeze(x[0]), np.squeeze(np.float32(k))",
        "np.linalg.inv(np.atleast_2d(k)), np.fft.fft(np.full(1, k)), np.linalg.solve(np.array([[k]]), x[:1])",
    ],
)
def test_python_numbers(source):
    agrees(function(source, "x, k"), values(3, "f4"), 2.0)


@pytest.mark.parametrize(
    "source",
    [
        "np.copyto(x, 2, 'equiv')",
        "np.power(2, x - 9, dtype=int, casting='unsafe')",
        "np.power(2, np.full(len(x), 200, 'u1'), dtype='i1', casting='unsafe')",
        "np.choose(0, np.tile(x, (64, 1)))",
        "np.histogram(x, 3, weights=x.astype(int) + 2**53)",
        "np.histogram(x, [-9, 0, 9], weights=np.where(x < 0, np.inf, x))",
    ],
)
def test_numpy_decides(source):
    falls_back(function(source), np.arange(-2, 3, dtype="f4"))
