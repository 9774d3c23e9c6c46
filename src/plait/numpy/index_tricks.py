"""NumPy's objects that are subscripted in place of being called: `r_`, `c_`, `mgrid` and `ogrid`."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from plait.numpy.blocks import on_axis
from plait.numpy.conversion import asarray
from plait.numpy.creation import arange
from plait.numpy.operands import as_array, as_dtype, as_length, as_node, as_operand, is_integer, result_dtype
from plait.numpy.ranges import any_range, as_number, dense_grid, linspace, steps_between
from plait.tracing.array import LazyArray
from plait.tracing.context import kind_of, require
from plait.tracing.scalar import compute
from plait.tracing.table import implements_complex


def _bounds(part: slice) -> tuple[Any, Any, Any]:
    require(part.stop is not None, "a range has no end")
    return 0 if part.start is None else part.start, part.stop, 1 if part.step is None else part.step


def _count(step: Any) -> Any:
    """An imaginary step is a number of points, the last of them at the stop."""
    return compute(int, compute(abs, step)) if kind_of(step) is complex else None


def _concatenated(columns: bool, key: Any) -> Any:
    parts = []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, slice):
            start, stop, step = _bounds(item)
            item = any_range(start, stop, step) if (count := _count(step)) is None else linspace(start, stop, count)
        parts.append(as_operand(item))
    dtype = as_dtype(result_dtype(*parts))
    arrays = [asarray(x, dtype) if isinstance(x, LazyArray) else LazyArray.new(as_node(x, dtype)) for x in parts]
    rank = 2 if columns else 1
    return np.concatenate([on_axis(x, 0, rank) if x.ndim < rank else x for x in arrays], -1 if columns else 0)


def _ramp(part: slice, dtype: Any) -> Any:
    start, stop, step = map(as_number, _bounds(part))
    if (count := _count(step)) is not None:
        gaps = compute(float, compute(operator.sub, count, 1))
        step = compute(operator.truediv, compute(operator.sub, stop, start), gaps) if gaps else 1
    elif all(map(is_integer, (start, stop, step))):
        require(stop >= start if step > 0 else stop <= start, "a range runs backwards")
        return asarray(any_range(start, stop, step), dtype)
    else:
        count = steps_between(start, stop, step)
    return arange(as_length(count), dtype=dtype) * step + start


def _grid(sparse: bool, key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    steps = [1.0 if kind_of(part.step) is complex else _bounds(part)[2] for part in parts]
    numbers = [as_operand(bound) for part in parts for bound in _bounds(part)[:2]] + list(map(as_operand, steps))
    require(all(as_array(number).dtype in (np.int64, np.float64) for number in numbers), "a bound is a narrow number")
    ramps = [_ramp(part, result_dtype(*numbers)) for part in parts if parts is key or _count(key.step) is not None]
    if parts is not key:
        return ramps[0] if ramps else any_range(*_bounds(key))
    lined_up = [on_axis(ramp, axis, len(ramps)) for axis, ramp in enumerate(ramps)]
    return tuple(lined_up) if sparse else dense_grid(lined_up)


# The front end records `np.r_[key]` as a call of `SUBSCRIPTS[id(np.r_)]`.
SUBSCRIPTS: dict[int, Any] = {id(owner): owner.__getitem__ for owner in (np.r_, np.c_, np.mgrid, np.ogrid)}
implements_complex(SUBSCRIPTS[id(np.r_)])(functools.partial(_concatenated, False))
implements_complex(SUBSCRIPTS[id(np.c_)])(functools.partial(_concatenated, True))
implements_complex(SUBSCRIPTS[id(np.mgrid)])(functools.partial(_grid, False))
implements_complex(SUBSCRIPTS[id(np.ogrid)])(functools.partial(_grid, True))
