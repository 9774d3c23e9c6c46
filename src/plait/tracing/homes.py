"""The outside arrays that a trace has used since its last commit."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from plait.ir.primitives import COMPLEX_DTYPES, DTYPES, DType
from plait.ir.sizes import Size
from plait.tracing import layout
from plait.tracing.array import LazyArray
from plait.tracing.context import Declined, Overlap, current, require
from plait.tracing.program import Known
from plait.tracing.scalar import Scalar
from plait.tracing.storage import UNALIGNED, Buffer, Storage

_SCALAR_TYPES = frozenset(dtype.type for dtype in DTYPES | COMPLEX_DTYPES)
_FEW_ROWS, _LONG_ROW = 8, 1 << 14
_MOST_EXTENTS = 4096


class Homes:
    def __init__(self, extents_seen: dict[Hashable, int | None]) -> None:
        self._extents_seen = extents_seen  # by earlier calls; None for one that has varied
        self._lift_numbers = itertools.count()
        self._lifted: dict[int, LazyArray] = {}

    def __iter__(self) -> Iterator[Storage]:
        return iter([array.storage for array in self._lifted.values()])

    def clear(self) -> None:
        self._lifted = {}

    def lift(self, real: np.ndarray[Any, Any]) -> LazyArray:
        """The lazy array that stands for an outside one."""
        if (array := self._lifted.get(id(real))) is not None:
            return array
        trace = current()
        require_dtype(real.dtype)
        if not real.flags.aligned:  # as Dask's often are: kernels read a copy
            copies = not (trace.target.cuda or any(home.written for home in self))
            require(copies and (real.flags.c_contiguous or real.flags.f_contiguous), UNALIGNED)
        if (found := layout.classify(real)) is None:
            raise Declined("an array's elements overlap each other")
        if any(home.written and home.overlaps(real) for home in self):
            raise Overlap("it reads an array that shares memory with one that was written")
        order, packing, stretched = found
        known = trace.heap.source_of(real)
        if packing != "contiguous":  # the launcher lets any order through
            trace.program.check("{}({}) == {}", layout.classify, known, found)
        number = next(self._lift_numbers)
        shape = [self._dimension(known, number, axis) for axis in range(real.ndim)]
        home = Buffer(known, packing)
        array = self._lifted[id(real)] = LazyArray.whole(Storage(layout.permute(shape, order), real.dtype, order, home))
        if packing != "contiguous":
            array.strides = tuple(stride // real.itemsize for stride in real.strides)
        read_only = real.__array_interface__["data"][1]  # asking `flags` warns for a result of `np.broadcast_arrays`
        array.ticket.value, array.writeable = real, not (read_only or stretched)
        array.storage.read()
        return array

    def _dimension(self, array: Known, number: int, axis: int) -> Size:
        trace = current()
        length: int = array.value.shape[axis]
        if length < 2:
            return length
        few_long_rows = length < _FEW_ROWS and array.value.size >= length * _LONG_ROW  # such as x, y and z
        if (axis or few_long_rows) and self._is_steady((number, array.value.ndim, axis), length):
            return length
        return trace.symbols.bind(trace.program.let(length, "{}.shape[{}]", array, axis, role="pure"), 2)

    def steadied(self, axis: int, length: Any) -> Any:
        """An int such as `self.heads` that has been a later dimension is a constant until it is seen to vary."""
        if not (isinstance(length, Scalar) and length.size is None and length.kind is int):
            return length
        key = length.known.variable
        steady = (axis or key in self._extents_seen) and self._is_steady(key, length.reveal())
        return length.freeze() if steady else length

    def _is_steady(self, key: Hashable, value: int) -> bool:
        if len(self._extents_seen) >= _MOST_EXTENTS:
            return False
        if self._extents_seen.setdefault(key, value) != value:
            self._extents_seen[key] = None
        return self._extents_seen[key] is not None


def require_dtype(dtype: DType) -> DType:
    if dtype.type not in _SCALAR_TYPES or not dtype.isnative or dtype.metadata is not None:
        raise Declined(f"the dtype {dtype} does not compile")
    require(dtype.kind != "c" or current().allows_complex, "it does not compile for complex numbers")
    return dtype
