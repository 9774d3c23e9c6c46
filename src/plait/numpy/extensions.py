"""What `plait.ids` needs and NumPy has no spelling for. Each is a plain NumPy function, with a rule beside it."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir import ops
from plait.ir.interpreter import identity
from plait.ir.pairs import Array
from plait.ir.primitives import INT64
from plait.numpy.distinct import relabel
from plait.numpy.operands import as_node, check, graph
from plait.numpy.reductions import accumulator
from plait.runtime.devices import device_of, device_of_ndarrays
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.table import implements


def ensure(condition: Any, error: type[Exception], message: str, *values: Any) -> None:
    """Raises unless all of `condition` holds. The message is filled with `values` at the first place where it fails.

    Unlike `if not condition.all(): raise`, this does not cut a kernel in two.
    """
    if not np.all(condition):
        at = np.argmin(condition)
        raise error(message.format(*(np.broadcast_to(value, np.shape(condition)).flat[at] for value in values)))


@implements(ensure)
def _ensure(condition: Any, *complaint: Any) -> None:
    check(condition)


def number_by_appearance(keys: Array) -> tuple[Array, Array]:
    """The distinct keys in the order that they first appear, and each key's number among them."""
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    ranking = np.argsort(first)
    return keys[first[ranking]], np.argsort(ranking)[numbers]


@implements(number_by_appearance)
def _number_by_appearance(keys: LazyArray) -> tuple[LazyArray, ...]:
    return tuple(relabel(keys, "first")[:2])


def reduce_segments(ufunc: np.ufunc, values: Array, offsets: Array, dtype: Any) -> Array:
    """Combines the rows between each two neighboring offsets, which never fall. No rows give the identity."""
    totals = np.full((len(offsets) - 1, *values.shape[1:]), identity(ufunc.__name__, np.dtype(dtype)))
    filled = offsets[:-1] < offsets[1:]
    if filled.any():
        totals[filled] = ufunc.reduceat(values[: offsets[-1]], offsets[:-1][filled], 0, dtype)
    return totals


@implements(reduce_segments)
def _reduce_segments(ufunc: np.ufunc, values: LazyArray, offsets: LazyArray, dtype: Any) -> LazyArray:
    combiner, wide = accumulator(ufunc, values.dtype, np.dtype(dtype))
    starts = as_node(offsets[:-1], INT64)
    stops = ops.broadcast_to(graph(), as_node(offsets[1:], INT64), starts.shape)
    return LazyArray.new(
        graph().add("reduce_segments", as_node(values, wide), starts, stops, combiner=combiner, axis=0)
    )


@implements(device_of)
def _device_of(*arrays: Any) -> str:
    require(arrays and all(isinstance(x, LazyArray) and not x.is_scalar for x in arrays), "it is not given arrays")
    return device_of_ndarrays()
