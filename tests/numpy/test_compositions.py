"""Corners of the composed functions that the table of calls does not reach."""

import warnings

import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back
from samples import function, values

import plait


def noise(shape, dtype="f8", seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap", "constant"])
def test_padding_of_any_width(mode):
    padded = function(f"np.pad(x, ((before, after), (after, before)), {mode!r})", "x, before, after")
    widths = [(0, 0), (2, 3), (3, 2), (4, 0), (7, 13), (1, 9)]
    agrees_on(padded, [(noise(shape), *pair) for shape in [(3, 4), (1, 2)] for pair in widths])


def test_a_shift_is_a_run_time_value():
    rolled = function("np.roll(x, shift, 0), np.roll(x, shift, 1)", "x, shift")
    jitted = agrees_on(rolled, [(noise((5, 4)), shift) for shift in range(-13, 14)])
    assert plait.stats(jitted).traces <= 6


def test_rolling_rows_fuses():
    stencil = plait.jit(function("np.roll(x, 1, 0) + np.roll(x, -1, 0) - 2 * x"), strict=True)
    assert len(plait.explain(stencil, noise((50, 40))).kernels) == 1


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u8"])
def test_quantiles_at_any_length(dtype):
    source = "np.median(x), np.percentile(x, q), np.quantile(x, [q / 100]), np.percentile(x, q, method='nearest')"
    data = [noise(n, dtype) if dtype[0] == "f" else values(n, dtype) * 14 for n in (1, 2, 3, 10, 101)]
    agrees_on(function(source, "x, q"), [(x, q) for x in data for q in (0.0, 12.5, 50.0, 99.9, 100.0)])


@pytest.mark.parametrize("length", [5, 700])
def test_rows_of_nothing_but_nan(length):
    x = noise((3, length))
    x[0], x[1, 1:] = np.nan, np.nan
    agrees(function("np.nanmedian(x, 1), np.nanpercentile(x, [10, 50], 1), np.nanmax(x, 1), np.median(x, 1)"), x)
    agrees(function("np.nanmean(x, 1), np.nanstd(x, 1, ddof=1)"), x, exact=False)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_values_on_the_edges_of_bins(dtype):
    edges = np.linspace(-0.3, 0.9, 38).astype(dtype)
    x = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9), [np.nan, np.inf]], dtype=dtype)
    agrees(function("np.histogram(x, 37, (-0.3, 0.9)), np.histogram(x[:38], 37), np.histogram(x, x[:38])"), x)
    agrees(function("np.histogram(x, 4)"), np.full(5, 3, dtype))
    agrees(function("np.histogram2d(x, x[::-1], 37, [(-0.3, 0.9), (0, 1)]), np.histogramdd(x[:, None], [x[:38]])"), x)


def test_interpolating_at_and_between_odd_knots():
    knots, heights = np.array([0, 1, 1, 2, 3, 4, 5.0]), np.array([1, 2, 5, np.inf, np.inf, 0, np.nan])
    x = np.append(np.arange(-1, 6.1, 0.5), [np.nan, np.inf, -np.inf])
    agrees(function("np.interp(x, xp, fp)", "x, xp, fp"), x, knots, heights)


def test_ranges_with_run_time_bounds():
    source = "np.arange(a, b, step), np.linspace(a, b, 9), np.linspace(a, b, 4, dtype=int), np.mgrid[a:b:3j, :2]"
    bounds = [(0.1, 1.0, 0.1), (1.0, 1.3, 0.1), (-0.0, 7.7, 0.7), (3.0, -2.0, -0.3), (2.0, 2.0, 1.0)]
    agrees_on(function(source, "a, b, step"), bounds)


def test_a_view_in_another_dtype_shares_its_memory():
    agrees(function("bits = x.view(np.int64); bits ^= 1 << 62; x[0] = 3; bits[[1, 2]] = 7; bits + 1, x * 2"), noise(6))
    agrees(function("x += 1; x.view(np.int64)[:] = x; x"), noise(6))
    falls_back(function("x.view(np.uint8)"), noise(6))


@pytest.mark.parametrize(
    "source",
    [
        "np.median(x[x > 0]), np.percentile(x[x > 0], 25)",
        "np.roll(x[x > 0], 2), np.pad(x[x > 0], 2), np.pad(x[x > 0], 2, 'edge'), np.tile(x[x > 0], 2)",
        "np.gradient(x[x > 0]), np.histogram(x[x > 0], 3), np.r_[0, x[x > 0]], np.insert(x[x > 0], 0, 5)",
        "np.delete(x, np.flatnonzero(x > 0)), np.insert(x, np.flatnonzero(x > 0), 9)",
        "np.linspace(x.min(), x.max(), (x > 0).sum()), np.arange(x.min(), x.max(), 0.3)",
    ],
)
def test_lengths_that_depend_on_the_data(source):
    assert plait.stats(agrees_on(function(source), [(noise(n, seed=n),) for n in (20, 33)])).traces == 1


@pytest.mark.parametrize(
    "source",
    [
        "np.percentile(x, 101)",
        "np.linspace(0, 1.5e-323, 9)",
        "np.arange(0, 1e-300, 1e300)",
        "np.arange(start=5)",
        "x.flat[1:] = x[:-1]; x",
        "np.place(x, np.arange(6) > 0, x)",
        "np.fill_diagonal(x.reshape(2, 3), x[::-1]), np.fill_diagonal(x.reshape(3, 2), x[0::-1])",
        "np.pad(x, np.uint8(1))",
        "np.pad(x, -1)",
        "np.delete(x, 9)",
        "np.insert(x, [0, 9], 1)",
        "np.partition(x, 6)",
        "np.intersect1d((x * 9).astype('i8'), abs(x * 9).astype('u8'))",
        "np.digitize(x, np.array([0, 2, 1]) + 2**60)",
        "np.choose((x * 9).astype(int), [1, 2])",
        "np.unravel_index((x * 90).astype(int), (2, 2))",
        "np.average(x, weights=x * 0)",
        "np.histogram(x / 0)",
        "np.histogram(x, x)",
        "np.histogram(x, 'auto')",
        "np.interp(x, x, x)",
        "np.nanargmax(x * np.nan)",
        "np.median(x, overwrite_input=True)",
        "np.r_['0,2', x, x]",
        "flat = x.flat; next(flat); flat[3], next(flat), len(flat), flat == 1",
    ],
)
def test_the_rest_runs_or_raises_in_numpy(source):
    agrees_on(function(source), [(noise(6),)], strict=False)


def test_appending_a_number_warns_where_numpy_does():
    def warned(f):
        with warnings.catch_warnings(record=True, action="always") as seen:
            return [f(np.ones(3, "f4")).dtype for _ in range(2)], [warning.category for warning in seen]

    append = function("np.append(x * 2, 1.5)")
    assert warned(plait.jit(append)) == warned(append)


def test_a_subclass_keeps_its_own_functions():
    class Agreeable(np.ndarray):
        def __array_function__(self, function, types, args, kwargs):
            return "mine"

    asks = plait.jit(function("np.allclose(x, y), np.array_equal(x, y), np.fliplr(y)", "x, y"))
    assert asks(noise(3), noise(3).view(Agreeable)) == ("mine",) * 3


@pytest.mark.parametrize(
    "source",
    [
        "np.median(x), np.percentile(x, 5)",
        "np.round(x, 1), np.nan_to_num(x), np.isclose(x, 1), np.modf(x), np.frexp(x), np.isposinf(x)",
        "np.tile(x, 2), np.r_[x, x], np.c_[x, x], np.select([x > 0], [x]), np.choose(0, [x, 1]), np.union1d(x, x)",
        "np.average(x), np.nanmean(x), np.nanvar(x), np.nansum(x), np.nanmax(x)",
        "np.interp(x, [0, 9], [1, 2]), np.histogram(x, 2), np.broadcast_arrays(x, x), np.meshgrid(x), np.diagflat(x)",
        "x.view(), x.flat[0], np.ravel(x, 'F'), np.reshape(x, (1, 1), 'F'), np.array(x, ndmin=2), np.copy(x)",
        "np.roll(x, 1), np.pad(x, 1), np.delete(x, 0), np.insert(x, 0, 1), np.ediff1d(x)",
    ],
)
@pytest.mark.parametrize("given", ["x", "x[()] * 1", "(x + 1).astype(int)"])
def test_no_axes(source, given):
    for call in source.replace("), np.", ")\nnp.").splitlines():
        agrees_on(function(f"x = {given}; y = x + np.ones(2); y, {call}"), [(np.array(2.75),)], strict=False)


@pytest.mark.parametrize(
    "source",
    [
        "np.median(-abs(x * 0)), np.median(-abs(x[:5] * 0)), np.percentile(-abs(x * 0), [0, 70, 100])",
        "np.nanmedian(-abs(x * 0)), np.nanmedian(-abs(x.reshape(2, 3) * 0), 1)",
        "np.arange(np.float32(0.1), np.float32(3), np.float32(0.3)), np.arange(np.float32(0.1), 3, 0.3)",
        "np.linspace(np.float32(0.1), 3, 7), np.linspace(np.int8(1), np.float32(3), 7), np.linspace(True, 3, 7)",
        "np.round(x.astype('f4'), 5), np.round(x * 1e300, 15), np.round(-abs(x) / 9, 0), np.round(x, -22)",
        "np.gradient(x.astype('f4'), np.float64(0.3)), np.gradient(x.astype('f4'), 0.3, edge_order=2)",
        "np.isclose(x.astype('f4'), x, np.float32(1e-8), 0), np.isclose(x.astype('f4'), 0.1, atol=1)",
        "np.gradient(x, np.array([0, 1, 3, 9, 7, 5]) + 2**60 - 999 * np.arange(6)), np.linspace(x / 0, x / 0, 3)",
        "np.isclose(1, 1.0), np.isclose(x[0], 1)",
        "x.flat[np.asfortranarray([[0, 1], [5, 2]])], x.reshape(2, 3).T.flat[1:4]",
    ],
)
def test_signs_of_zero_and_mixed_precision(source):
    agrees(function(source), noise(6))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [1, 2])
def test_reading_a_result_of_broadcast_arrays_does_not_warn(rows):
    x, _ = np.broadcast_arrays(np.arange(3.0), np.ones((rows, 3)))
    assert plait.jit(lambda x: x + 1, strict=True)(x).tolist() == [[1, 2, 3]] * rows
