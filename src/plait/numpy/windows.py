"""Views in which an element may appear more than once."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plait.ir import ops, sizes
from plait.ir.sizes import Shape
from plait.numpy.conversion import asarray
from plait.numpy.operands import as_axis, as_flag, as_sequence, as_shape, graph, require_wide
from plait.numpy.shapes import broadcast_to
from plait.tracing.array import LazyArray, Origin
from plait.tracing.extents import equal, extent
from plait.tracing.table import implements


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: Any = False) -> tuple[LazyArray, ...]:
    as_flag(subok)  # a lazy array is never of a subclass
    arrays = [asarray(x) for x in args]
    shape = ops.broadcast_shapes(graph(), *(x.shape for x in arrays))
    return tuple(
        x if x.ndim == len(shape) and all(map(equal, x.shape, shape)) else _stretched(x, shape) for x in arrays
    )


def _stretched(x: LazyArray, shape: Shape) -> LazyArray:
    view = broadcast_to(x, shape)
    view.origin = Origin(x, _broadcast_with_warning, view.shape)
    return view


def _broadcast_with_warning(array: Any, shape: tuple[int, ...]) -> Any:
    """Unlike a result of `broadcast_to`, this one can be written, with a warning."""
    return np.broadcast_arrays(array, np.empty(shape, np.dtype([])))[0]


@implements(np.broadcast_shapes)
def broadcast_shapes(*args: Any) -> Shape:
    return ops.broadcast_shapes(graph(), *(tuple(map(extent, as_shape(shape))) for shape in args))


@implements(sliding_window_view)
def sliding_windows(x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False) -> LazyArray:
    as_flag(subok)
    require_wide(window_shape)
    source, widths = asarray(x), tuple(map(extent, as_shape(window_shape)))
    axes = tuple(range(source.ndim) if axis is None else (as_axis(at, source.ndim) for at in as_sequence(axis)))
    starts = list(source.shape)
    for slid, width in zip(axes, widths, strict=True):
        starts[slid] -= width - 1
        graph().assume(starts[slid] - 1)
        graph().assume(width - 1)
    shape = (*map(extent, starts), *widths)
    at = list(sizes.positions(shape))
    for slid, offset in zip(axes, at[source.ndim :], strict=True):
        at[slid] += offset
    strides = (*source.strides, *(source.strides[slid] for slid in axes))
    view = source.view(shape, tuple(at[: source.ndim]), strides, _real_windows, (widths, axes))
    view.writeable = False
    return view


def _real_windows(array: Any, arguments: tuple[Any, Any]) -> Any:
    return sliding_window_view(array, *arguments)
