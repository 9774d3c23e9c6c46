"""Lets code that knows only NumPy arrays work with arrays on a GPU.

Each stretch of device memory gets a mirror: host memory of the same size, which costs nothing while it is untouched.
Arrays in a mirror have the right shapes, strides and overlaps, and a launch takes their addresses over to the device.
Only if the host must see data are mirrors filled. After `leave_gpu` they are ordinary arrays, and hold the truth.
"""

from __future__ import annotations

import contextlib
import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from plait.runtime.gpu import DeviceArray, Gpu

Array: TypeAlias = np.ndarray[Any, Any]


class _Mirror(np.ndarray[Any, Any]):
    """Bytes that stand for those from `address` on."""

    address: int
    owners: Any
    visit: weakref.ref[Visit]


def _mirror_of(array: Array) -> _Mirror | None:
    base = array.base
    while type(base) is np.ndarray:
        base = base.base
    return base if type(base) is _Mirror else None


def _span(address: int, shape: Sequence[int], strides: Sequence[int] | None, itemsize: int) -> tuple[int, int]:
    """The bytes from an array's lowest element to past its highest."""
    if strides is None or 0 in shape:
        return address, address + math.prod(shape) * itemsize
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return address + sum(min(r, 0) for r in reaches), address + sum(max(r, 0) for r in reaches) + itemsize


class Visit:
    """One call's use of a GPU. Unless the data `stays` there, each launch copies what it needs there and back."""

    def __init__(self, gpu: Gpu, *, stays: bool) -> None:
        self.gpu, self.stays = gpu, stays
        self._mirrors: list[weakref.ref[_Mirror]] = []
        self._arguments: list[_Mirror] = []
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
        mirror.address, mirror.owners, mirror.visit = low, owners, weakref.ref(self)
        self._mirrors.append(weakref.ref(mirror))
        return mirror

    def _within(self, mirror: _Mirror, array: DeviceArray) -> Array:
        return np.ndarray(array.shape, array.dtype, mirror, array.address - mirror.address, array.strides)

    def mirror_arguments(self, arrays: Sequence[DeviceArray]) -> list[Array]:
        """Arrays that overlap share a mirror."""
        spans = [_span(array.address, array.shape, array.strides, array.dtype.itemsize) for array in arrays]
        groups: list[tuple[int, int, list[int]]] = []
        for number in sorted(range(len(arrays)), key=spans.__getitem__):
            low, high = spans[number]
            if groups and low < groups[-1][1]:
                low, end, numbers = groups.pop()
                groups.append((low, max(end, high), [*numbers, number]))
            else:
                groups.append((low, high, [number]))
        made: dict[int, Array] = {}
        for low, high, numbers in groups:
            self._arguments.append(mirror := self._new_mirror(low, high, [arrays[n].owner for n in numbers]))
            made.update({number: self._within(mirror, arrays[number]) for number in numbers})
        return [made[number] for number in range(len(arrays))]

    def on_gpu(self, array: Array) -> DeviceArray | None:
        """The device memory that `array` mirrors, if any."""
        mirror = _mirror_of(array)
        if mirror is None or mirror.visit() is not self:
            return None
        if not (self.stays or any(mirror is argument for argument in self._arguments)):
            return None
        address = mirror.address + array.ctypes.data - mirror.ctypes.data
        strides = None if array.flags.c_contiguous else array.strides
        return DeviceArray(address, array.shape, array.dtype, mirror.owners, strides)

    def result(self, array: DeviceArray) -> Array:
        """A launch's result, which has no gaps, as the host sees it."""
        if self.stays:
            size = math.prod(array.shape) * array.dtype.itemsize
            return self._within(self._new_mirror(array.address, array.address + size, array.owner), array)
        self.gpu.read(array.address, host := np.ndarray(array.shape, array.dtype, strides=array.strides))
        return host

    def leave_gpu(self) -> None:
        """Fills every mirror, since code that plait cannot see into is about to run."""
        if self.stays:
            for mirror in (reference() for reference in self._mirrors):
                if mirror is not None:
                    self.gpu.read(mirror.address, mirror)
            self._as_fetched = [np.array(mirror) for mirror in self._arguments]
            self.stays = False

    def write_back(self) -> None:
        """Gives the arguments on the device what the host has written to their mirrors."""
        for mirror, fetched in zip(self._arguments, self._as_fetched, strict=False):
            if not np.array_equal(mirror, fetched):
                self.gpu.write(mirror.address, mirror)


class _Active(threading.local):
    visit: Visit | None = None


_active = _Active()


def current_visit() -> Visit | None:
    return _active.visit


def readable(array: Array) -> Array:
    """`array`, or a copy of what it mirrors."""
    visit = _active.visit
    if visit and visit.stays and type(array) is np.ndarray and (source := visit.on_gpu(array)):
        return visit.gpu.download(source)
    return array


def leave_gpu() -> None:
    if visit := _active.visit:
        visit.leave_gpu()
