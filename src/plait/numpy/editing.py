"""Deleting and inserting along an axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir.primitives import BOOL, INT64
from plait.ir.sizes import Size
from plait.numpy.blocks import along, fortran_or_c, joined, replaced, spread, stretch
from plait.numpy.conversion import asarray
from plait.numpy.creation import arange
from plait.numpy.indexing import from_start
from plait.numpy.operands import as_array, as_axis, as_size, assigned, check, graph, is_integer, require_wide
from plait.numpy.selection import where
from plait.numpy.shapes import moveaxis, ravel
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.extents import equal
from plait.tracing.table import implements


def _target(arr: Any, axis: Any) -> tuple[LazyArray, int]:
    x = as_array(arr)
    require(x.ndim, "the array has no axes")
    return (ravel(x), 0) if axis is None else (x, as_axis(axis, x.ndim))


def _place(index: Any, length: Size, last: Size) -> Size:
    place = from_start(as_size(index), length)
    graph().assume(place)
    graph().assume(last - place)
    return place


def _all_but(places: Any, length: Size) -> LazyArray:
    kept = spread(True, (length,))
    kept[places] = False
    return kept


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> LazyArray:
    x, edited = _target(arr, axis)
    length, order = x.shape[edited], fortran_or_c(x)
    if is_integer(obj):
        require_wide(obj)
        place = _place(obj, length, length - 1)
        return joined([stretch(x, edited, 0, place), stretch(x, edited, place + 1, length - 1 - place)], edited, order)
    if isinstance(obj, slice):
        remaining = length - along(x, edited, obj).shape[edited]
        return stretch(along(x, edited, _all_but(obj, length)), edited, 0, remaining).copy(order)
    places = as_array(obj)
    if places.dtype == BOOL:
        require(places.ndim == 1, "the mask is not a vector")
        return along(x, edited, ~places)
    kept = along(x, edited, _all_but(places, length))
    return kept.copy(order) if x.ndim > 1 and equal(places.size, 1) else kept


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> LazyArray:
    x, edited = _target(arr, axis)
    length, order, new = x.shape[edited], fortran_or_c(x), assigned(values, x.dtype)
    require(new.ndim <= x.ndim, "the values have too many axes")
    places: Any = None if is_integer(obj) else arange(length)[obj] if isinstance(obj, slice) else as_array(obj)
    if places is not None:
        require(places.ndim == 1 and places.dtype.kind in "bi", "the places are not a vector of signed integers")
        require(places.dtype != BOOL or isinstance(obj, LazyArray), "the mask is a list")
        places = np.flatnonzero(places) if places.dtype == BOOL else asarray(places, INT64)
    if places is None or (new.ndim and equal(places.size, 1)):  # any number of values go to the one place
        only = obj if places is None else obj[0] if isinstance(obj, list | tuple) else None
        if isinstance(obj, LazyArray) and places is not None and obj.dtype != BOOL:
            only = obj.element()
        require(only is not None, "one place is given as a mask or a slice")
        place = _place(only, length, length)
        new = new.reshaped((1,) * (x.ndim - new.ndim) + new.shape)
        new = moveaxis(new, 0, edited) if places is None else new
        middle = spread(new, replaced(x.shape, edited, new.shape[edited]), order, x.dtype)
        return joined([stretch(x, edited, 0, place), middle, stretch(x, edited, place, length - place)], edited, order)
    places = where(places < 0, places + length, places)
    check((places >= 0) & (places <= length))
    ranks = spread(0, places.shape)
    ranks[np.argsort(places, kind="stable")] = arange(places.size)
    places, total = places + ranks, length + places.size
    result = spread(0, replaced(x.shape, edited, total), order, x.dtype)
    before = (slice(None),) * edited
    result[*before, _all_but(places, total)] = x
    result[*before, places] = new
    return result
