"""Lets code that knows only NumPy arrays work with arrays on a GPU.

Each stretch of device memory gets a mirror: host memory of the same size, which costs nothing while it is untouched.
Arrays in a mirror have the right shapes, strides and overlaps, and a launch takes their addresses over to the device.
Only if the host must see data are mirrors filled. From then on they are ordinary arrays, and hold the truth.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.runtime.gpu import DeviceArray, Gpu, describe, gpu_of, is_on_gpu

type Array = np.ndarray[Any, Any]
_BYTE = np.dtype(np.uint8)


class _Mirror(NamedTuple):
    host: weakref.ref[Array]  # it owns its memory, and the device's is let go with it
    device: DeviceArray  # laid out alike, with no gaps


def _stretches(arrays: Sequence[DeviceArray]) -> list[tuple[int, int, list[int]]]:
    """The bounds of the memory that `arrays` cover, each with the numbers of those in it."""
    found: list[tuple[int, int, list[int]]] = []
    for (low, high), number in sorted((array.span, number) for number, array in enumerate(arrays)):
        if found and low < found[-1][1]:
            low, end, numbers = found.pop()
            found.append((low, max(end, high), [*numbers, number]))
        else:
            found.append((low, high, [number]))
    return found


def _at(address: int, array: Array, owner: Any) -> DeviceArray:
    return DeviceArray(address, array.shape, array.dtype, owner, None if array.flags.c_contiguous else array.strides)


class Visit:
    """One call's use of a GPU, as a context. Unless its results `stay` there, each launch copies them to the host."""

    def __init__(self, gpu: Gpu, *, stay: bool) -> None:
        self.gpu, self.stay = gpu, stay
        self.has_left = False  # whether the mirrors have been filled
        self.originals: dict[int, tuple[Array, Any]] = {}  # the caller's arrays, by the identity of their stand-ins
        self._stand_ins: dict[int, Array] = {}
        self._mirrors: dict[int, _Mirror] = {}  # by the identity of their host arrays
        self._outside: list[tuple[int, int, Array]] = []  # the mirrors of the caller's memory, with its bounds
        self._as_fetched: list[bytes] = []

    def __enter__(self) -> None:
        self._outer, _active.visit = _active.visit, self

    def __exit__(self, *_: object) -> None:
        _active.visit = self._outer
        # Mapping a large mirror takes longer than a launch, and the next call likely needs the same.
        spare = _active.spare = {}
        for reference, array in () if self.has_left else list(self._mirrors.values()):
            if (host := reference()) is not None:
                spare.setdefault((host.shape, host.dtype, array.strides), []).append(host)
        self._mirrors.clear()

    def _new_mirror(self, array: DeviceArray) -> Array:
        _, shape, dtype, _, strides = array
        spare = _active.spare.get((shape, dtype, strides))
        host = spare.pop() if spare else np.ndarray(shape, dtype, strides=strides)
        key, mirrors = id(host), self._mirrors
        mirrors[key] = _Mirror(weakref.ref(host, lambda _: mirrors.pop(key, None)), array)
        return host

    # Coming in

    def admit(self, originals: Sequence[Any]) -> None:
        """Makes stand-ins for CuPy arrays or tensors. Those that overlap share a mirror."""
        arrays = list(map(describe, originals))
        for low, high, numbers in _stretches(arrays):
            members = [arrays[number] for number in numbers]
            for array, stand_in in zip(members, self._stand_ins_within(low, high, members), strict=True):
                self._stand_ins[id(array.owner)] = stand_in
                self.originals[id(stand_in)] = stand_in, array.owner

    def admit_if_apart(self, originals: Sequence[Any]) -> bool:
        """A quicker first `admit`, unless one of them has gaps or overlaps another."""
        arrays, spans, reached = list(map(describe, originals)), [], 0
        for address, shape, dtype, _, strides in arrays:
            if strides:
                return False
            spans.append((address, address + math.prod(shape) * dtype.itemsize))
        for low, high in sorted(spans):
            if low < reached:
                return False
            reached = high
        for array, (low, high) in zip(arrays, spans, strict=True):
            self._stand_ins[id(array.owner)] = host = self._new_mirror(array)
            self.originals[id(host)] = host, array.owner
            self._outside.append((low, high, host))
        return True

    def _stand_ins_within(self, low: int, high: int, arrays: list[DeviceArray]) -> list[Array]:
        if met := next((each for each in self._outside if low < each[1] and each[0] < high), None):
            start, end, host = met
            if low < start or end < high:
                raise ValueError("GPU arrays that partly overlap must all be passed as arguments")
        else:
            alone = len(arrays) == 1 and arrays[0].strides is None
            whole = arrays[0] if alone else DeviceArray(low, (high - low,), _BYTE, arrays)
            start, host = low, self._new_mirror(whole)
            self._outside.append((low, high, host))
            if self.has_left:
                self.gpu.read(low, host)
                self._as_fetched.append(host.tobytes())
            if alone:
                return [host]
        return [np.ndarray(x.shape, x.dtype, host, x.address - start, x.strides) for x in arrays]

    def stand_in(self, original: Any) -> Array:
        if id(original) not in self._stand_ins:
            if (index := gpu_of(original)) != self.gpu.index:
                raise ValueError(f"the call runs on cuda:{self.gpu.index}, but it reads an array on cuda:{index}")
            self.admit([original])
        return self._stand_ins[id(original)]

    # Launches

    def on_gpu(self, array: Array) -> DeviceArray | None:
        """The device memory that holds the contents of `array`, if any."""
        if self.has_left:
            return None
        return mirror.device if (mirror := self._mirrors.get(id(array))) else self._mirrored(array)

    def _mirrored(self, array: Array) -> DeviceArray | None:
        owner: Any = array
        while (base := getattr(owner, "obj" if type(owner) is memoryview else "base", None)) is not None:
            owner = base
        if (mirror := self._mirrors.get(id(owner))) is None:
            return None
        if array is owner:
            return mirror.device
        return _at(mirror.device.address + array.ctypes.data - owner.ctypes.data, array, mirror.device.owner)

    def result(self, array: DeviceArray) -> Array:
        """A launch's result, which has no gaps, as the host sees it."""
        if self.stay and not self.has_left:
            return self._new_mirror(array)
        self.gpu.read(array.address, host := np.ndarray(array.shape, array.dtype, strides=array.strides))
        return host

    # Going out

    def leave(self) -> None:
        """Fills every mirror, since code that plait cannot see into is about to run."""
        if not self.has_left:
            self.has_left = True
            outside = {id(host) for _, _, host in self._outside}
            for key, mirror in list(self._mirrors.items()):
                if (host := mirror.host()) is not None:
                    self.gpu.read(mirror.device.address, host)
                if key not in outside:
                    self._mirrors.pop(key, None)
            self._as_fetched = [host.tobytes() for _, _, host in self._outside]

    def write_back(self) -> list[Array]:
        """Gives the caller's arrays what the host has written to their mirrors, and returns those mirrors."""
        changed = []
        for (address, _, host), fetched in zip(self._outside, self._as_fetched, strict=False):
            if host.tobytes() != fetched:
                self.gpu.write(address, host)
                changed.append(host)
        return changed

    def place(self, arrays: Sequence[Array]) -> list[DeviceArray]:
        """`arrays` on the device. Those that are not there yet are copied."""
        placed = [self._mirrored(array) for array in arrays]
        copies = iter(self.copy_in([array for array, there in zip(arrays, placed, strict=True) if there is None]))
        return [there or next(copies) for there in placed]

    def copy_in(self, arrays: Sequence[Array]) -> list[DeviceArray]:
        """Copies on the device with the same strides and overlaps."""
        copies = [_at(array.ctypes.data, array, None) for array in arrays]
        for low, high, numbers in _stretches(copies):
            memory = self.gpu.empty((high - low,), _BYTE)
            self.gpu.write_bytes(memory.address, low, high - low)
            for number in numbers:
                address = memory.address + copies[number].address - low
                copies[number] = copies[number]._replace(address=address, owner=memory.owner)
        return copies


class _Active(threading.local):
    def __init__(self) -> None:
        self.visit: Visit | None = None
        self.spare: dict[Hashable, list[Array]] = {}  # untouched mirrors, by their layout


_active = _Active()


def current_visit() -> Visit | None:
    return _active.visit


def mirrored(value: Any) -> Any:
    """During a visit, the stand-in of an array on the GPU. Anything else is returned as it is."""
    return _active.visit.stand_in(value) if _active.visit and is_on_gpu(value) else value


def readable(array: Array) -> Array:
    """`array`, or a copy of what it mirrors, in the same memory order."""
    visit = _active.visit
    source = visit.on_gpu(array) if visit and type(array) is np.ndarray else None
    if not (visit and source):
        return array
    np.copyto(copy := np.empty_like(array), visit.gpu.download(source))
    return copy
