"""Copies that compile as their originals do: with the same strides, alignment and overlaps."""

from __future__ import annotations

import copy
import io
import threading
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from plait.runtime import trees

type Array = np.ndarray[Any, Any]
_ALIGNMENT = 64
# These cannot be copied, and hold no data of the call's.
_SHARED = (types.ModuleType, type(threading.Lock()), type(threading.RLock()), io.TextIOWrapper)


def snapshot[T](tree: T) -> T:
    """A deep copy. `copy.deepcopy` alone would pack each array, and part those that share memory."""
    leaves = list(trees.walk(tree, _parts))
    arrays = [x for x in leaves if type(x) is np.ndarray and x.size and x.dtype.kind in "biufc"]
    made: dict[int, Any] = {id(x): x for x in leaves if isinstance(x, _SHARED)}
    for low, high, group in _overlapping(arrays):
        memory = np.zeros(high - low + _ALIGNMENT, np.uint8)  # the pages in an array's gaps stay untouched
        start = (low - memory.ctypes.data) % _ALIGNMENT
        for array in group:
            address, read_only = array.__array_interface__["data"]
            twin = made[id(array)] = np.ndarray(array.shape, array.dtype, memory, start + address - low, array.strides)
            twin[...] = array
            twin.flags.writeable = not read_only
    return copy.deepcopy(tree, made)


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, (*_SHARED, type, types.FunctionType)):
        return None
    return trees.children(value) or getattr(value, "__dict__", None)


def _overlapping(arrays: list[Array]) -> Iterator[tuple[int, int, list[Array]]]:
    """Stretches of memory, each with the arrays in it."""
    group: list[Array] = []
    low = high = 0
    for array in sorted(arrays, key=byte_bounds):
        start, end = byte_bounds(array)
        if group and start >= high:
            yield low, high, group
            group = []
        low, high = low if group else start, max(high, end)
        group.append(array)
    if group:
        yield low, high, group
