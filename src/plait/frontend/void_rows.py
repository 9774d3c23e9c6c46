"""The idiom `np.unique(rows.view(void))`, which finds distinct rows by treating each as one string of bytes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from plait.frontend.calls import handles, invoke
from plait.frontend.plain import frozen, is_array
from plait.numpy.sets import distinct_byte_rows
from plait.tracing import dispatch
from plait.tracing.context import Declined, Deferred, current, require
from plait.tracing.table import Attribute


class VoidRows(Deferred):
    """A contiguous matrix viewed as a column of `void` elements, or as a vector of them."""

    def __init__(self, matrix: Any, dtype: np.dtype[Any], *, is_column: bool) -> None:
        self.matrix, self.dtype, self.is_column = matrix, dtype, is_column

    @property
    def kind(self) -> type:
        return np.ndarray

    def make(self) -> Any:
        column = current().heap.reveal(self.matrix).view(self.dtype)
        return column if self.is_column else column.ravel()


def _is_pending(value: Any) -> bool:
    return type(value) is VoidRows and value.real is None


def _ask(array: Any, name: str) -> Any:
    return dispatch.record(current(), Attribute(name), (array,), {})


@handles("view")
def _view(array: Any, /, dtype: Any = ..., *more: Any) -> Any:
    require(dtype is not ... and not more)
    try:
        target = np.dtype(frozen(dtype))
    except (TypeError, ValueError):
        raise Declined from None
    if _is_pending(array):
        require(target == _ask(array.matrix, "dtype"))
        return invoke(invoke(getattr, array.matrix, "view" if array.is_column else "ravel"))
    require(is_array(array) and target.kind == "V" and target == f"V{target.itemsize}")
    columns, rest = divmod(target.itemsize, _ask(array, "itemsize"))
    shape = _ask(array, "shape")
    require(not rest and columns and len(shape) == 2 and shape[1] == columns and _ask(array, "flags.c_contiguous"))
    return VoidRows(array, target, is_column=True)


@handles("ravel")
def _ravel(rows: Any, /, *order: Any) -> VoidRows:
    require(_is_pending(rows) and not order)
    return VoidRows(rows.matrix, rows.dtype, is_column=False)


@handles("reshape")
def _reshape(rows: Any, /, *shape: Any) -> VoidRows:
    require(_is_pending(rows) and frozen(shape) in ((-1,), ((-1,),)))
    return _ravel(rows)


@handles(np.unique)
def _unique(
    ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False, *more: Any
) -> Any:
    flags = return_index, return_inverse, return_counts
    require(_is_pending(ar) and not more and all(type(flag) is bool for flag in flags))
    matrix, first, inverse, counts = dispatch.record(current(), distinct_byte_rows, (ar.matrix,), {})
    inverse = invoke(operator.getitem, inverse, (..., None)) if ar.is_column else inverse
    wanted = [result for result, flag in zip((first, inverse, counts), flags, strict=True) if flag]
    values = VoidRows(matrix, ar.dtype, is_column=False)
    return (values, *wanted) if wanted else values
