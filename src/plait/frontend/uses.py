"""The addresses that the parts of a submitted call's arguments stand for, and how the call uses them."""

from __future__ import annotations

import contextlib
import ctypes
import operator
from collections.abc import Buffer, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from plait.frontend.footprints import is_array
from plait.runtime import gpu
from plait.runtime.abi import ARRAY_DATA, C_CONTIGUOUS, F_CONTIGUOUS, WRITEABLE
from plait.runtime.regions import Region, Regions, Span

_word_at, _interface = ctypes.c_uint64.from_address, operator.attrgetter("__array_interface__")
_DENSE = C_CONTIGUOUS | F_CONTIGUOUS


def spans_of(parts: Iterable[Any]) -> list[Span]:
    """CUDA has one space of addresses for the host and all GPUs. An object that is no array has one byte, its first."""
    spans = []
    for part in parts:
        if isinstance(part, np.ndarray):
            spans.append(_array_span(part, part.flags.num))
        elif not is_array(part):
            spans += (id(part), id(part) + 1), *_buffer_spans(part)
        else:
            spans.append(_tensor_span(part) if gpu.is_tensor(part) else gpu.describe(part).span)
    return spans


def _array_span(array: np.ndarray[Any, Any], flags: int) -> Span:
    """NumPy calls every empty array contiguous."""
    if flags & _DENSE:
        start = _word_at(id(array) + ARRAY_DATA).value
        return start, start + array.nbytes
    return byte_bounds(array)


def _tensor_span(tensor: Any) -> Span:
    try:
        start = tensor.data_ptr()
    except RuntimeError:  # it has no memory, and the call will say so
        return 0, 0
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    reach = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return start, start + (reach + 1) * tensor.itemsize


def _buffer_spans(part: Any) -> list[Span]:
    """Of a `bytearray`, an `mmap` and the like. One that has gaps is reached through the object that it views."""
    if isinstance(part, Buffer):
        with contextlib.suppress(BufferError, TypeError, ValueError):
            # No Python runs while the view exists, so no other thread finds that it cannot resize the buffer.
            [described] = map(_interface, map(np.frombuffer, [part], [np.uint8]))
            return [(start := described["data"][0], start + described["shape"][0])]
    return []


class Uses:
    """What a call writes, what it cannot write, and what it could but is expected only to read."""

    __slots__ = ("guessed", "inherited", "read_only", "takes_objects", "written")

    def __init__(self) -> None:
        self.written: list[Span] = []
        self.guessed: list[Span] = []
        self.read_only: list[Span] = []
        self.inherited: list[tuple[Iterable[Region], bool]] = []  # with whether they are written
        self.takes_objects = False

    def add(self, part: Any, arrays_written: bool, objects_written: bool, gradients: bool) -> None:
        if isinstance(part, np.ndarray):
            flags = part.flags.num  # `writeable` may warn
            spans = (self.written if arrays_written else self.guessed) if flags & WRITEABLE else self.read_only
            spans.append(_array_span(part, flags))
            return
        if is_array(part):  # a call that records gradients runs another function, which has no footprint
            is_written = arrays_written or (gradients and gpu.is_tensor(part) and part.requires_grad)
        else:
            is_written, self.takes_objects = arrays_written or objects_written, True
        (self.written if is_written else self.guessed).extend(spans_of([part]))

    def regions(self, table: Regions) -> tuple[set[Region], set[Region], set[Region]]:
        """Those that are written, guessed and read-only. A region may be in several."""
        written = table.cover_exactly(self.written) if self.written else set()
        guessed = table.cover(self.guessed)
        for regions, is_written in self.inherited:  # which may have been cut since, or have no addresses yet
            now = table.cover([span for region in regions for span in region.spans])
            (written if is_written else guessed).update(regions, now)
        return written, guessed, table.cover(self.read_only) if self.read_only else set()
