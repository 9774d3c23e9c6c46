"""Counting values in bins."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from plait.ir import ops
from plait.ir.primitives import FLOAT64, INT64
from plait.ir.sizes import Size, product
from plait.numpy.blocks import looked_up, on_axis, spread, stretch, unwrapped
from plait.numpy.conversion import asarray
from plait.numpy.creation import arange
from plait.numpy.operands import (
    as_array,
    as_flag,
    as_int,
    as_length,
    as_operand,
    check,
    graph,
    is_integer,
    result_dtype,
)
from plait.numpy.ranges import linspace
from plait.numpy.selection import clip, where
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.extents import at_least
from plait.tracing.layout import Order
from plait.tracing.scalar import compute
from plait.tracing.table import implements

_EXACT_IN_A_BLOCK = 2**53 // 65536


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> tuple[Any, Any]:
    x = as_array(a)
    require(x.dtype.kind in "iuf", "the values are not real numbers")
    edges, places = _in_equal_bins(x, as_length(bins), range) if is_integer(bins) else _between_edges(x, bins)
    if weights is not None:
        _check_weights(as_array(weights), equal_bins=is_integer(bins))
    counts: Any = _tally(places, edges.size - 1, weights, x.order)
    if density is not None and as_flag(density):
        counts = counts / asarray(edges[1:] - edges[:-1], FLOAT64) / np.sum(counts)
    return counts, edges


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    return histogram(a, bins, range)[1]


@implements(np.histogramdd)
def histogramdd(sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    """The counts are a view of a table with one more bin at each end of each axis, as NumPy's are."""
    columns = _columns(sample)
    require(is_integer(bins) or isinstance(bins, list | tuple), "the bins are not a number or a list")
    require(range is None or isinstance(range, list | tuple), "the range is not a list")
    each_bins = [bins] * len(columns) if is_integer(bins) else bins
    each_range = [None] * len(columns) if range is None else range
    require(len(each_bins) == len(each_range) == len(columns), "the bins or the range do not fit the sample")
    edges, places = zip(*map(_on_axis, columns, each_bins, each_range), strict=True)
    shape, flat = tuple(each.size + 1 for each in edges), places[0]
    ops.limit_size(graph(), shape)
    for place, extent in zip(places[1:], shape[1:], strict=True):
        flat = flat * as_operand(extent) + place
    if weights is not None:
        require(as_array(weights).dtype.kind in "biuf", "the weights are not real numbers")
        weights = asarray(weights, FLOAT64)
    table = asarray(_tally(flat, product(shape), weights, (0,)), FLOAT64).reshaped(shape)
    counts: Any = table[(slice(1, -1),) * len(shape)]
    if density is not None and as_flag(density):
        total = np.sum(counts)
        for axis, each in enumerate(edges):
            counts = counts / on_axis(each[1:] - each[:-1], axis, len(shape))
        counts = counts / total
    return counts, list(edges)


@implements(np.histogram2d)
def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, LazyArray):
        require(bins.ndim == 1 and at_least(bins.size, 3), "the bins are an array of numbers of bins")
        bins = [bins, bins]
    elif isinstance(bins, list | tuple) and len(bins) > 2:
        bins = [bins, bins]
    counts, edges = histogramdd([x, y], bins, range, density, weights)
    return counts, *edges


def _columns(sample: Any) -> list[LazyArray]:
    """The coordinates on each axis, of one dtype and length."""
    if isinstance(sample, list | tuple):
        columns = [as_array(column) for column in sample]
    else:
        matrix = as_array(sample)
        require(matrix.ndim == 2, "the sample is not a matrix")
        columns = [matrix[:, axis] for axis in range(as_int(matrix.shape[1]))]
    require(columns and all(x.ndim == 1 and x.dtype.kind in "iuf" for x in columns), "it is not given real vectors")
    for column in columns:
        ops.common_size(graph(), column.size, columns[0].size)
    return [asarray(column, result_dtype(*columns)) for column in columns]


def _on_axis(x: LazyArray, bins: Any, bounds: Any) -> tuple[LazyArray, LazyArray]:
    """The edges, and each value's place: 0 if it is below them, and then from 1."""
    if is_integer(bins):
        graph().assume(as_length(bins) - 1)
        edges = linspace(*_outer_edges(x, bounds), as_length(bins) + 1)
        value = asarray(x, result_dtype(x, edges))
        places = _among_even_edges(value, edges, (value >= edges[0]) & (value <= edges[-1]))
    else:
        edges, places = _between_edges(x, bins)
    return edges, where(x < edges[0], 0, places + 1)


def _check_weights(weights: Any, *, equal_bins: bool) -> None:
    """In equal bins, NumPy adds blocks of them as floats. Otherwise it takes differences of their running total."""
    if equal_bins and weights.dtype == INT64:
        check((weights >= -_EXACT_IN_A_BLOCK) & (weights <= _EXACT_IN_A_BLOCK))
    elif not equal_bins and weights.dtype.kind == "f":
        check(np.isfinite(weights))


def _tally(places: LazyArray, count: Size, weights: Any, order: Order) -> LazyArray:
    """The totals of `count` bins. One more takes what belongs in none."""
    given = as_array(1 if weights is None else weights)
    require(weights is None or (given.ndim == places.ndim and given.dtype.kind in "if"), "the weights do not fit")
    ops.equate_shapes(graph(), given.shape, places.shape[: given.ndim])
    dtype = FLOAT64 if given.dtype.kind == "f" else INT64
    amounts = spread(given, places.shape, order, dtype).node_in(order)
    table = graph().add(
        "scatter", ops.full(graph(), (count + 1,), 0, dtype), amounts, places.node_in(order), combiner="add"
    )
    return asarray(stretch(LazyArray.new(table), 0, 0, count), given.dtype)


def _outer_edges(x: LazyArray, bounds: Any) -> tuple[Any, Any]:
    if bounds is None and not at_least(x.size, 1):
        return 0, 1
    ends: Any = (np.min(x), np.max(x)) if bounds is None else map(as_operand, bounds)
    low, high = ends
    if not isinstance(low, LazyArray) and not isinstance(high, LazyArray):
        require(compute(math.isfinite, low) and compute(math.isfinite, high) and low <= high, "the range is invalid")
        return (compute(operator.sub, low, 0.5), compute(operator.add, high, 0.5)) if low == high else (low, high)
    require(not as_array(low).ndim and not as_array(high).ndim, "the range is not two numbers")
    check(np.isfinite(as_array(low)) & np.isfinite(as_array(high)) & (low <= high))
    if bounds is not None:
        check(low != high)
        return low, high
    return unwrapped(where(low == high, low - 0.5, low)), unwrapped(where(low == high, high + 0.5, high))


def _in_equal_bins(x: LazyArray, count: Size, bounds: Any) -> tuple[Any, LazyArray]:
    graph().assume(count - 1)
    low, high = _outer_edges(x, bounds)
    dtype = result_dtype(x, low, high, 1.0)
    edges = linspace(low, high, count + 1, dtype=dtype)
    return edges, _among_even_edges(asarray(x, dtype), edges, (x >= low) & (x <= high))


def _among_even_edges(value: LazyArray, edges: LazyArray, inside: LazyArray) -> LazyArray:
    """Each value's bin, or the number of bins for one that is not `inside`."""
    count = edges.size - 1
    check(edges[:-1] < edges[1:])
    # The edges decide. The estimate only has to come within one bin, which the second check makes sure of.
    scale = as_operand(count) / (asarray(edges[-1], FLOAT64) - edges[0])
    check(abs((asarray(edges, FLOAT64) - edges[0]) * scale - arange(count + 1)) < 0.5)
    guess = asarray(clip(where(inside, (asarray(value, FLOAT64) - edges[0]) * scale, 0), None, count - 1), INT64)
    place = guess - (value < looked_up(edges, guess)) + (value >= looked_up(edges, guess + 1))
    return where(inside, clip(place, 0, count - 1), count)


def _between_edges(x: LazyArray, bins: Any) -> tuple[LazyArray, LazyArray]:
    edges = asarray(bins)
    require(edges.ndim == 1 and edges.dtype.kind in "iuf", "the edges are not a vector of real numbers")
    graph().assume(edges.size - 2)
    check(edges[:-1] <= edges[1:])
    dtype, count = result_dtype(x, edges), edges.size - 1
    table, value = asarray(edges, dtype), asarray(x, dtype)
    after = LazyArray.new(graph().add("search", table.node, value.node_in(x.order), side="right"), x.order)
    return edges, where(value == table[-1], count - 1, where(after == 0, count, after - 1))
