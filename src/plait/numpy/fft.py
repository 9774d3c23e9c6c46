"""Discrete Fourier transforms."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.sizes import Shape, Size
from plait.numpy import library
from plait.numpy.blocks import calculate
from plait.numpy.operands import (
    as_array,
    as_axes,
    as_axis,
    as_length,
    as_operand,
    as_sequence,
    as_size,
    deliver,
    graph,
    require_wide,
)
from plait.numpy.padding import roll
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.extents import equal, extent
from plait.tracing.layout import c_order
from plait.tracing.scalar import Scalar
from plait.tracing.table import implements_complex

_ONE_AXIS = (np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft, np.fft.hfft, np.fft.ihfft)
_TO_HALF = (np.fft.rfft, np.fft.ihfft, np.fft.rfft2, np.fft.rfftn)
_FROM_HALF = (np.fft.irfft, np.fft.hfft, np.fft.irfft2, np.fft.irfftn)


def _transform(
    function: Callable[..., Any], x: LazyArray, lengths: Shape | None, axes: tuple[int, ...], norm: Any, out: Any
) -> Any:
    require(axes, "there is no axis to transform")
    points = list(lengths or (x.shape[axis] for axis in axes))
    if lengths is None and function in _FROM_HALF:
        points[-1] = 2 * (points[-1] - 1)
    shape = list(x.shape)
    for axis, length in zip(axes, points, strict=True):
        graph().assume(length - 1)
        graph().assume(x.shape[axis] - 1)
        require(x.shape[axis] != 1 or x.is_dense(c_order(x.ndim)), "the stride of an axis of length 1 would matter")
        shape[axis] = length
    if function in _TO_HALF:
        shape[axes[-1]] = sizes.divide(points[-1], 2) + 1

    def arguments(given: Shape | None) -> tuple[Any, ...]:
        return (x, given and given[0], axes[0], norm) if function in _ONE_AXIS else (x, given, axes, norm)

    sample = library.trial(function, *arguments((2,) * len(axes)))
    if out is not None:
        require(lengths is None or len(axes) == 1, "`out` does not fit each step")
        if library.trial(function, *arguments((2,) * len(axes)), out=sample) is not sample:
            out = None  # NumPy 2.5 ignores it in three functions
    return deliver(library.call(function, arguments(lengths), {}, [tuple(shape)], sample=sample), out)


def _along_one(
    function: Callable[..., Any], a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None
) -> Any:
    x = as_array(a)
    lengths = None if n is None else (as_length(n),)
    return _transform(function, x, lengths, (as_axis(axis, x.ndim),), norm, out)


def _along_several(
    function: Callable[..., Any], a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None
) -> Any:
    x = as_array(a)
    require(s is None or axes is not None, "`s` is given without `axes`")
    require(axes is None or isinstance(axes, tuple | list), "the axes are not a sequence")
    along = as_axes(None if axes is None else tuple(axes), x.ndim)

    def length(given: Any, axis: int) -> Size:
        return x.shape[axis] if equal(size := as_size(given), -1) else size

    lengths = None if s is None else tuple(length(*pair) for pair in zip(s, along, strict=True))
    return _transform(function, x, lengths, along, norm, out)


def _along_two(
    function: Callable[..., Any], a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None
) -> Any:
    return _along_several(function, a, s, axes, norm, out)


for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix, _rule in (("2", _along_two), ("n", _along_several)):
        _function = getattr(np.fft, _name + _suffix)
        implements_complex(_function)(functools.partial(_rule, _function))
for _function in _ONE_AXIS:
    implements_complex(_function)(functools.partial(_along_one, _function))


def _shift(sign: int, x: Any, axes: Any = None) -> LazyArray:
    array = as_array(x)
    along = as_axes(None if axes is None else as_sequence(axes), array.ndim)
    require(along, "there is no axis to shift")
    return roll(array, tuple(sign * sizes.divide(array.shape[axis], 2) for axis in along), along)


implements_complex(np.fft.fftshift)(functools.partial(_shift, 1))
implements_complex(np.fft.ifftshift)(functools.partial(_shift, -1))


def _frequencies(numbers: Any, count: Size, spacing: Any) -> Any:
    span = calculate(operator.mul, Scalar.of(count), as_operand(spacing))
    return numbers * calculate(operator.truediv, 1.0, span)


@implements_complex(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    require(not isinstance(n, LazyArray), "the length is an array")
    require_wide(n)
    count = extent(as_length(n))
    steps: Any = LazyArray.new(ops.arange(graph(), count))
    return _frequencies(np.where(steps < sizes.divide(count + 1, 2), steps, steps - count), count, d)


@implements_complex(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    require(not isinstance(n, LazyArray), "the length is an array")
    count = as_length(n)
    return _frequencies(LazyArray.new(ops.arange(graph(), extent(sizes.divide(count, 2) + 1))), count, d)
