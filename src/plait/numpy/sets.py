"""Arrays as sets."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from plait.numpy.blocks import joined, spread
from plait.numpy.conversion import view
from plait.numpy.operands import as_array, as_dtype, as_flag, result_dtype
from plait.numpy.shapes import flatten
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.table import implements


def _together(a: Any, b: Any) -> LazyArray:
    parts = [flatten(as_array(x)) for x in (a, b)]
    return joined(parts, 0, (0,), as_dtype(result_dtype(*parts)))


def _members(x: Any, assume_unique: Any) -> Any:
    return flatten(as_array(x)) if as_flag(assume_unique) else np.unique(as_array(x))


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return np.unique(_together(ar1, ar2))


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    members = _members(ar1, assume_unique)
    return members[~np.isin(members, ar2)]


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False, return_indices: Any = False) -> Any:
    first, second = as_array(ar1).dtype, as_array(ar2).dtype
    require(
        np.result_type(first, second).kind != "f" or "f" in first.kind + second.kind, "it compares signed with uint64"
    )
    if not (as_flag(return_indices) or as_flag(assume_unique)) and first == second:
        values = flatten(as_array(ar1))
        return np.unique(values[np.isin(values, ar2)])  # only what is common gets sorted
    if not as_flag(return_indices):
        both: Any = np.sort(_together(_members(ar1, assume_unique), _members(ar2, assume_unique)))
        return both[:-1][both[1:] == both[:-1]]
    if as_flag(assume_unique):
        return _common(*(_members(x, True) for x in (ar1, ar2)))
    (left, left_places), (right, right_places) = (np.unique(as_array(x), return_index=True) for x in (ar1, ar2))
    common, in_left, in_right = _common(left, right)
    return common, left_places[in_left], right_places[in_right]


def _common(left: Any, right: Any) -> tuple[Any, Any, Any]:
    both: Any = _together(left, right)
    order = np.argsort(both, kind="stable")
    ordered = both[order]
    twice = ordered[1:] == ordered[:-1]
    return ordered[:-1][twice], order[:-1][twice], order[1:][twice] - left.size


@implements(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    both: Any = np.sort(_together(_members(ar1, assume_unique), _members(ar2, assume_unique)))
    alone = spread(True, both.shape)
    differs = both[1:] != both[:-1]
    alone[1:] = differs
    alone[:-1] = alone[:-1] & differs
    return both[alone]


def distinct_byte_rows(matrix: Any) -> tuple[Any, ...]:
    """All results of `np.unique` for rows that are compared byte by byte."""
    strings = matrix.view(f"V{matrix.itemsize * matrix.shape[1]}").ravel()
    _, first, inverse, counts = np.unique(strings, return_index=True, return_inverse=True, return_counts=True)
    return matrix[first], first, inverse, counts


@implements(distinct_byte_rows)
def _distinct_byte_rows(matrix: LazyArray) -> tuple[Any, ...]:
    width = matrix.dtype.itemsize
    bits: Any = view(matrix, f"u{width}")
    # The first byte in memory is the most significant in the comparison.
    keys = functools.reduce(operator.or_, ((bits >> 8 * at & 255) << 8 * (width - 1 - at) for at in range(width)))
    _, first, inverse, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True, axis=0)
    return matrix[first], first, inverse, counts
