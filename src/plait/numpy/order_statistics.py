"""Medians, quantiles and partitions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plait.ir import ops, sizes
from plait.ir.primitives import BOOL, FLOAT64, INT64, Type
from plait.numpy.advanced_indexing import take_along_axis
from plait.numpy.blocks import coordinate, looked_up, spread, unwrapped
from plait.numpy.conversion import asarray
from plait.numpy.operands import as_array, as_axes, as_axis, as_flag, as_sequence, check, deliver, graph
from plait.numpy.reductions import UNSET
from plait.numpy.releases import SINCE_2_6
from plait.numpy.selection import where
from plait.numpy.shapes import flatten
from plait.numpy.sorting import mirrored
from plait.tracing.array import LazyArray
from plait.tracing.context import current, kind_of, require
from plait.tracing.layout import Order, c_order, permute
from plait.tracing.table import implements


class _Rows(NamedTuple):
    """The values that go into each result, sorted along a last axis."""

    values: LazyArray
    counts: Any  # of the values that are used
    axes: tuple[int, ...]  # of the array that they came from
    order: Order  # of that array's other axes

    def ranked(self, ranks: Any) -> LazyArray:
        kept = self.values.shape[:-1]
        return looked_up(self.values, *(coordinate(kept, axis) for axis in range(len(kept))), ranks)

    def poisoned(self, result: LazyArray) -> LazyArray:
        """A NaN sorts last, and makes its row's result NaN."""
        last = self.ranked(np.maximum(self.counts - 1, 0))
        return where(np.isnan(last), last, result) if last.dtype.kind == "f" else result

    def finished(self, result: LazyArray, keepdims: Any, out: Any) -> LazyArray:
        if not as_flag(keepdims):
            return deliver(unwrapped(result), out)
        rank = self.values.ndim - 1 + len(self.axes)
        return deliver(result[..., *(None if axis in self.axes else slice(None) for axis in range(rank))], out)


def _rows(a: Any, axis: Any, overwrite_input: Any, skip_nan: bool) -> _Rows:
    x = as_array(a)
    require(x.ndim and x.dtype.kind in "iuf", "it is not given an array of real numbers")
    require(not as_flag(overwrite_input), "it reorders its input")
    axes = as_axes(None if axis is None else as_sequence(axis), x.ndim)
    others = tuple(at for at in range(x.ndim) if at not in axes)
    length = sizes.product(permute(x.shape, axes))
    graph().assume(x.size - 1)
    rows = x.transposed(others + tuple(sorted(axes))).reshaped((*permute(x.shape, others), length))
    values = LazyArray.new(graph().add("result", graph().add("sort", rows.node), position=0))
    counts = np.sum(rows == rows, -1) if skip_nan and x.dtype.kind == "f" else as_array(length)
    return _Rows(values, counts, axes, tuple(at for at in rows.order if at < len(others)))


def _median(
    skip_nan: bool, a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> LazyArray:
    rows = _rows(asarray(a, np.uint8) if as_array(a).dtype == BOOL else a, axis, overwrite_input, skip_nan)
    dtype = rows.values.dtype if rows.values.dtype.kind == "f" else FLOAT64
    low, high = (asarray(rows.ranked(np.maximum(at, 0) >> 1), dtype) for at in (rows.counts - 1, rows.counts))
    total = 0.0 + low  # NumPy takes a mean, whose sum starts from a positive zero
    middle = rows.poisoned(where(rows.counts & 1, total, (total + high) / 2))
    return rows.finished(middle.copy(c_order(middle.ndim) if skip_nan else rows.order), keepdims, out)


median = implements(np.median)(functools.partial(_median, False))
implements(np.nanmedian)(functools.partial(_median, True))


def _plotting_position(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _midpoint(n: Any, q: Any) -> Any:
    return 0.5 * (np.floor((n - 1) * q) + np.ceil((n - 1) * q))


# The rank of the quantile `q` among `n` values. Between two ranks, these interpolate...
_FRACTIONAL_RANKS: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": _midpoint,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
# ...and these pick one.
_WHOLE_RANKS: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
}


def _quantile(
    scale: int,
    skip_nan: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    method: Any = "linear",
    keepdims: Any = False,
) -> LazyArray:
    require(method in _FRACTIONAL_RANKS or method in _WHOLE_RANKS, f"the method {method!r} does not compile")
    rows = _rows(a, axis, overwrite_input, skip_nan)
    fractions = as_array(q) / scale if scale > 1 else as_array(q)
    require(fractions.dtype == FLOAT64 and fractions.ndim <= 1, "the quantiles are not float64 numbers")
    check((fractions >= 0) & (fractions <= 1))
    count, leading = asarray(rows.counts, FLOAT64), fractions.ndim
    fractions = fractions[..., *[None] * (rows.values.ndim - 1)] if leading else fractions
    if method in _WHOLE_RANKS:
        result = rows.ranked(np.maximum(_WHOLE_RANKS[method](count, fractions), 0))
    else:
        result = _interpolated(rows, count, _FRACTIONAL_RANKS[method](count, fractions), kind_of(q) in (int, float))
    order = c_order(result.ndim)
    result = rows.poisoned(result)
    # NumPy goes through the rows one by one to skip NaN, so each row's results lie together.
    return rows.finished(result.copy(order[leading:] + order[:leading] if skip_nan else order), keepdims, out)


def _interpolated(rows: _Rows, count: Any, rank: Any, weak: bool) -> LazyArray:
    below = np.floor(rank)
    low, high = (rows.ranked(np.maximum(np.minimum(at, count - 1), 0)) for at in (below, below + 1))
    weight = rank - (below if SINCE_2_6 else where(rank >= count - 1, -1, np.maximum(below, 0)))
    dtype = low.dtype if weak and low.dtype.kind == "f" else FLOAT64
    gap = high - low
    return where(weight >= 0.5, high - gap * asarray(1 - weight, dtype), low + gap * asarray(weight, dtype))


implements(np.quantile)(functools.partial(_quantile, 1, False))
implements(np.percentile)(functools.partial(_quantile, 100, False))
implements(np.nanquantile)(functools.partial(_quantile, 1, True))
implements(np.nanpercentile)(functools.partial(_quantile, 100, True))


def partitioned(array: Any, kth: Any, axis: Any) -> tuple[Any]:
    result = np.array(array, order="C")
    result.partition(kth, int(axis))
    return (result,)


def partitioning_order(array: Any, kth: Any, axis: Any) -> tuple[Any]:
    return (np.ascontiguousarray(np.argpartition(array, kth, int(axis))),)


def _partition(
    function: Any, a: Any, kth: Any, axis: Any = -1, kind: Any = UNSET, *, descending: Any = UNSET
) -> LazyArray:
    require(descending is UNSET or (SINCE_2_6 and kind is UNSET), "NumPy does not take `descending` here")
    if descending is not UNSET and descending is not None and as_flag(descending):
        result = _partition(function, mirrored(as_array(a), descending), kth, axis)
        return mirrored(result, descending) if function is partitioned else result
    x, ranks = as_array(a), as_array(kth)
    require(kind in (UNSET, "introselect") and x.ndim, "the kind is unknown, or the array has no axes")
    require(ranks.dtype.kind == "i" and ranks.ndim <= 1, "the ranks are not signed integers")
    x, parted = (flatten(x), 0) if axis is None else (x, as_axis(axis, x.ndim))
    if function is partitioned and current().levels:  # a gather has a derivative
        return take_along_axis(x, _partition(partitioning_order, x, ranks, parted), parted)
    ranks = spread(ranks, (ranks.size,), dtype=INT64)
    check((ranks >= -x.shape[parted]) & (ranks < x.shape[parted]))
    order, dtype = (x.order, x.dtype) if function is partitioned else (c_order(x.ndim), INT64)
    node = x.node_in(order)
    inputs = node, ranks.node, ops.literal(graph(), order.index(parted))
    like_sort = {"like_sort": int(function is partitioning_order)} if parted == order[-1] else {}
    call = graph().add("call", *inputs, function=function, results=(Type(node.shape, dtype),), **like_sort)
    return LazyArray.new(graph().add("result", call, position=0), order)


implements(np.partition)(functools.partial(_partition, partitioned))
implements(np.argpartition, "argpartition")(functools.partial(_partition, partitioning_order))


@implements("partition")
def _partition_in_place(a: LazyArray, kth: Any, axis: Any = -1, kind: Any = UNSET, *, descending: Any = UNSET) -> None:
    a.write(_partition(partitioned, a, kth, as_axis(axis, a.ndim), kind, descending=descending).node)
