"""Covariance, correlation and convolution."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.graph import Node
from plait.ir.primitives import BOOL, FLOAT64, DType
from plait.ir.sizes import Size
from plait.numpy import library
from plait.numpy.complex_numbers import conjugate
from plait.numpy.diagonals import diagonal
from plait.numpy.joining import concatenate, few
from plait.numpy.operands import as_array, as_dtype, as_flag, as_node, as_size, check, graph, require_wide
from plait.numpy.products import dot
from plait.numpy.shapes import atleast_1d, atleast_2d, squeeze
from plait.numpy.statistics import average
from plait.numpy.ufuncs import elementwise
from plait.tracing.array import LazyArray
from plait.tracing.context import current, require
from plait.tracing.extents import at_least, extent, larger, smaller
from plait.tracing.table import implements_complex

_MOST_UNROLLED_TAPS = 32


def _variables(m: Any, y: Any, rowvar: bool, dtype: Any) -> LazyArray:
    """One row for each variable."""
    given = [as_array(x) for x in (m, y) if x is not None]
    require(all(x.ndim <= 2 for x in given), "an array has more than two axes")
    wide = as_dtype(np.result_type(*(x.dtype for x in given), FLOAT64) if dtype is None else dtype)
    require(wide.kind in "fc", "the dtype is not inexact")
    rows = [atleast_2d(x.copy(x.order, wide)) for x in given]
    turned = [given[0].ndim != 1, *(x.shape[0] != 1 for x in rows[1:])]
    rows = [x.transposed((1, 0)) if turn and not rowvar else x for x, turn in zip(rows, turned, strict=True)]
    graph().assume(rows[0].size - 1)
    return concatenate(rows) if rows[1:] else rows[0]


def _weights(given: Any, count: Size, *, whole: bool) -> Any:
    if given is None:
        return None
    weights: Any = as_array(given)
    require(weights.ndim == 1, "the weights are not a vector")
    ops.common_size(graph(), weights.size, count)
    weights = weights.copy((0,), FLOAT64)
    check((weights >= 0) & (weights == np.rint(weights)) if whole else ~(weights < 0))
    return weights


@implements_complex(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> LazyArray:
    x: Any = _variables(m, y, as_flag(rowvar), dtype)
    require_wide(ddof)
    count, lost = x.shape[1], int(not as_flag(bias)) if ddof is None else as_size(ddof)
    counts, trust = _weights(fweights, count, whole=True), _weights(aweights, count, whole=False)
    weights = counts if trust is None else trust if counts is None else counts * trust
    if weights is None:
        graph().assume(count - lost - 1)
        freedom: Any = as_array(count - lost)
    else:
        total = np.sum(weights)
        freedom = total - (as_array(lost) if trust is None else as_array(lost) * np.sum(weights * trust) / total)
        check(freedom > 0)
    x -= average(x, 1, weights)[:, None]
    result: Any = dot(x, conjugate((x if weights is None else x * weights).transposed((1, 0))))
    result *= 1 / freedom
    return squeeze(result)


@implements_complex(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    c: Any = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(np.real(diagonal(c)))
    c = c / deviations[:, None] / deviations[None, :]
    for part in (np.real(c), np.imag(c)) if c.dtype.kind == "c" else (c,):
        np.clip(part, -1, 1, out=part)
    return c


def _written_out(signal: Node, taps: Node, first: Size, length: Size) -> Node:
    """Element `i` is the sum of `signal[first + i + j] * taps[j]`. With no loop over `j`, neighbors share a vector."""
    shape = (length, taps.shape[0])
    output, tap = sizes.positions(shape)
    samples = ops.view(graph(), signal, shape, (first + output + tap,))
    terms = elementwise("multiply", samples, ops.view(graph(), taps, shape, (tap,)))
    columns = (ops.view(graph(), terms, (length,), (output, at)) for at in range(few(shape[1])))
    return functools.reduce(functools.partial(elementwise, "add"), columns)


def _looped(signal: Node, taps: Node, first: Size, length: Size) -> Node:
    """The same sums, for any number of taps, and without the terms that lie outside `signal`."""
    shape = (length, taps.shape[0])
    output, tap = sizes.positions(shape)
    index = graph().add("iota", shape=shape, value=first + output + tap)
    terms = elementwise("multiply", graph().add("gather", signal, index), ops.view(graph(), taps, shape, (tap,)))
    place: Any = LazyArray.new(index)
    exists = (place >= 0) & (place < as_array(signal.shape[0]))
    terms = elementwise("select", exists.node, terms, ops.literal(graph(), 0, terms.dtype))
    return graph().add("reduce", terms, combiner="logical_or" if terms.dtype == BOOL else "add", axes=(1,))


def _slide(signal: LazyArray, taps: LazyArray, mode: Any, dtype: DType, *, late: bool = False) -> LazyArray:
    """Correlates `signal` with `taps`, which is no longer. If `late`, an odd overhang is at the end."""
    unrolled = at_least(_MOST_UNROLLED_TAPS, taps.size)
    count = few(taps.size) if unrolled else taps.size
    require(count, "a vector is empty")
    weights = ops.broadcast_to(graph(), as_node(taps, dtype), (count,))
    half = sizes.divide(count - late, 2)
    before, after = {"valid": (0, 0), "same": (half, count - 1 - half), "full": (count - 1, count - 1)}[mode]
    middle = signal.size - count + 1
    within = _written_out if unrolled else _looped
    stretches = ((_looped, -before, before), (within, 0, middle), (_looped, middle, after))
    node = as_node(signal, dtype)
    parts = [sums(node, weights, first, extent(length)) for sums, first, length in stretches if length != 0]
    return LazyArray.new(ops.concatenate(graph(), parts, 0))


def _vectors(a: LazyArray, v: LazyArray) -> DType:
    require(a.ndim == v.ndim == 1, "it is not given vectors")
    return as_dtype(np.result_type(a.dtype, v.dtype))


def _is_long(a: LazyArray, v: LazyArray) -> bool:
    """A library call has no derivative, so while one is taken, a kernel does even the long ones."""
    return not current().levels and at_least(smaller(a.size, v.size), _MOST_UNROLLED_TAPS + 1)


def _with_blas(function: Any, a: LazyArray, v: LazyArray, mode: Any) -> Any:
    longer, overhang = larger(a.size, v.size), smaller(a.size, v.size) - 1
    length = longer + {"valid": -overhang, "same": 0, "full": overhang}[mode]
    return library.call(function, (a, v, mode), {}, [(length,)])


@implements_complex(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    x, y = atleast_1d(a), atleast_1d(v)
    if _is_long(x, y):
        return _with_blas(np.convolve, x, y, mode)
    signal, taps = (x, y) if at_least(x.size, y.size) else (y, x)
    return _slide(signal, taps[::-1].copy((0,)), mode, _vectors(x, y))


@implements_complex(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    x, y = as_array(a), as_array(v)
    if _is_long(x, y):
        return _with_blas(np.correlate, x, y, mode)
    y = conjugate(y)
    if at_least(x.size, y.size):
        return _slide(x, y, mode, _vectors(x, y))
    return _slide(y[::-1], x[::-1], mode, _vectors(x, y), late=True)
