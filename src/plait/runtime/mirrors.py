"""Lets code that knows only NumPy arrays work with arrays on a GPU.

Each stretch of device memory gets a mirror: host memory of the same size, which costs nothing while it is untouched.
Arrays in a mirror have the right shapes, strides and overlaps, and a launch takes their addresses over to the device.
Only if the host must see data are mirrors filled. From then on they are ordinary arrays, and hold the truth.
"""

from __future__ import annotations

import contextlib
import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from plait.runtime.gpu import DeviceArray, Gpu, describe, gpu_of, is_on_gpu

Array: TypeAlias = np.ndarray[Any, Any]


class _Mirror(np.ndarray[Any, Any]):
    """Bytes that stand for those from `address` on."""

    address: int
    owners: Any
    visit: object  # the token of the visit that it is a mirror for


def _span(array: DeviceArray) -> tuple[int, int]:
    """The bytes from an array's lowest element to past its highest."""
    address, shape, dtype, _, strides = array
    if strides is None or 0 in shape:
        return address, address + math.prod(shape) * dtype.itemsize
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return address + sum(min(r, 0) for r in reaches), address + sum(max(r, 0) for r in reaches) + dtype.itemsize


def _stretches(arrays: Sequence[DeviceArray]) -> list[tuple[int, int, list[int]]]:
    """The bounds of the memory that `arrays` cover, each with the numbers of those in it."""
    found: list[tuple[int, int, list[int]]] = []
    for (low, high), number in sorted((_span(array), number) for number, array in enumerate(arrays)):
        if found and low < found[-1][1]:
            low, end, numbers = found.pop()
            found.append((low, max(end, high), [*numbers, number]))
        else:
            found.append((low, high, [number]))
    return found


def _at(address: int, array: Array, owner: Any) -> DeviceArray:
    return DeviceArray(address, array.shape, array.dtype, owner, None if array.flags.c_contiguous else array.strides)


class Visit:
    """One call's use of a GPU. Unless its results `stay` there, each launch copies them to the host."""

    def __init__(self, gpu: Gpu, *, stay: bool) -> None:
        self.gpu, self.stay = gpu, stay
        self.has_left = False  # whether the mirrors have been filled
        self.originals: dict[int, tuple[Array, Any]] = {}  # the caller's arrays, by the identity of their stand-ins
        self._token = object()
        self._stand_ins: dict[int, Array] = {}
        self._results: list[weakref.ref[_Mirror]] = []
        self._outside: list[_Mirror] = []
        self._as_fetched: list[Array] = []

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        outer, _active.visit = _active.visit, self
        try:
            yield
        finally:
            _active.visit = outer

    def _new_mirror(self, low: int, high: int, owners: Any) -> _Mirror:
        mirror = _Mirror(high - low, np.uint8)
        mirror.address, mirror.owners, mirror.visit = low, owners, self._token
        return mirror

    def _mirror_of(self, array: Array) -> _Mirror | None:
        base = array.base
        while type(base) is np.ndarray:
            base = base.base
        return base if type(base) is _Mirror and base.visit is self._token else None

    @staticmethod
    def _within(mirror: _Mirror, array: DeviceArray) -> Array:
        return np.ndarray(array.shape, array.dtype, mirror, array.address - mirror.address, array.strides)

    # Coming in

    def admit(self, originals: Sequence[Any]) -> None:
        """Makes stand-ins for CuPy arrays or tensors. Those that overlap share a mirror."""
        arrays = [describe(original) for original in originals]
        for low, high, numbers in _stretches(arrays):
            mirror = self._outside_mirror(low, high, [originals[number] for number in numbers])
            for number in numbers:
                stand_in = self._stand_ins[id(originals[number])] = self._within(mirror, arrays[number])
                self.originals[id(stand_in)] = stand_in, originals[number]

    def _outside_mirror(self, low: int, high: int, owners: list[Any]) -> _Mirror:
        for mirror in self._outside:
            if low < mirror.address + len(mirror) and mirror.address < high:
                if low < mirror.address or mirror.address + len(mirror) < high:
                    raise ValueError("GPU arrays that partly overlap must all be passed as arguments")
                return mirror
        self._outside.append(mirror := self._new_mirror(low, high, owners))
        if self.has_left:
            self._fetch_outside(mirror)
        return mirror

    def stand_in(self, original: Any) -> Array:
        if id(original) not in self._stand_ins:
            if (index := gpu_of(original)) != self.gpu.index:
                raise ValueError(f"the call runs on cuda:{self.gpu.index}, but it reads an array on cuda:{index}")
            self.admit([original])
        return self._stand_ins[id(original)]

    # Launches

    def on_gpu(self, array: Array) -> DeviceArray | None:
        """The device memory that holds the contents of `array`, if any."""
        return None if self.has_left else self._mirrored(array)

    def _mirrored(self, array: Array) -> DeviceArray | None:
        if (mirror := self._mirror_of(array)) is None:
            return None
        return _at(mirror.address + array.ctypes.data - mirror.ctypes.data, array, mirror.owners)

    def result(self, array: DeviceArray) -> Array:
        """A launch's result, which has no gaps, as the host sees it."""
        if self.has_left or not self.stay:
            self.gpu.read(array.address, host := np.ndarray(array.shape, array.dtype, strides=array.strides))
            return host
        mirror = self._new_mirror(*_span(array), array.owner)
        self._results.append(weakref.ref(mirror))
        return self._within(mirror, array)

    # Going out

    def leave(self) -> None:
        """Fills every mirror, since code that plait cannot see into is about to run."""
        if not self.has_left:
            self.has_left = True
            for mirror in self._outside:
                self._fetch_outside(mirror)
            for result in (reference() for reference in self._results):
                if result is not None:
                    self.gpu.read(result.address, result)
                    result.visit = result.owners = None

    def _fetch_outside(self, mirror: _Mirror) -> None:
        self.gpu.read(mirror.address, mirror)
        self._as_fetched.append(np.array(mirror))

    def write_back(self) -> None:
        """Gives the caller's arrays what the host has written to their mirrors."""
        for mirror, fetched in zip(self._outside, self._as_fetched, strict=False):
            if not np.array_equal(mirror, fetched):
                self.gpu.write(mirror.address, mirror)

    def place(self, arrays: Sequence[Array]) -> list[DeviceArray]:
        """`arrays` on the device, with the same strides and overlaps. Those that are not there yet are copied."""
        placed = [self._mirrored(array) for array in arrays]
        missing = [number for number, array in enumerate(placed) if array is None]
        on_host = [_at(arrays[number].ctypes.data, arrays[number], None) for number in missing]
        for low, high, numbers in _stretches(on_host):
            memory = self.gpu.empty((high - low,), np.dtype(np.uint8))
            self.gpu.write_bytes(memory.address, low, high - low)
            for array, number in ((on_host[number], missing[number]) for number in numbers):
                placed[number] = array._replace(address=memory.address + array.address - low, owner=memory.owner)
        return [array for array in placed if array is not None]


class _Active(threading.local):
    visit: Visit | None = None


_active = _Active()


def current_visit() -> Visit | None:
    return _active.visit


def mirrored(value: Any) -> Any:
    """During a visit, the stand-in of an array on the GPU. Anything else is returned as it is."""
    return _active.visit.stand_in(value) if _active.visit and is_on_gpu(value) else value


def readable(array: Array) -> Array:
    """`array`, or a copy of what it mirrors."""
    visit = _active.visit
    source = visit.on_gpu(array) if visit and type(array) is np.ndarray else None
    return visit.gpu.download(source) if visit and source else array


def leave_gpu() -> None:
    if visit := _active.visit:
        visit.leave()
