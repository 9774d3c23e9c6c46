"""All that plait asks of CuPy, and of PyTorch's CUDA side. Everything here is ordered on the current stream."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import math
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.runtime.settings import settings


class DeviceError(RuntimeError):
    """The GPU that was asked for cannot be used."""


class DeviceArray(NamedTuple):
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: Any  # keeps the memory alive
    strides: tuple[int, ...] | None = None  # in bytes; None if C-contiguous

    @property
    def span(self) -> tuple[int, int]:
        """The addresses from its lowest element to past its highest."""
        address, shape, dtype, _, strides = self
        if strides is None or 0 in shape:
            return address, address + math.prod(shape) * dtype.itemsize
        reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
        return address + sum(min(r, 0) for r in reaches), address + sum(max(r, 0) for r in reaches) + dtype.itemsize


def _cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError("CUDA needs CuPy: pip install 'cupy-cuda13x[ctk]', which is plait's `cuda` extra") from error


def count_gpus() -> int:
    """Raises `DeviceError` where there is no CuPy or no driver."""
    runtime = _cupy().cuda.runtime
    try:
        return int(runtime.getDeviceCount())
    except RuntimeError as error:
        raise DeviceError(f"there is no usable CUDA GPU: {error}") from error


def current_gpu() -> int:
    count_gpus()
    return int(_cupy().cuda.runtime.getDevice())


def cuda_in_use() -> bool:
    """If not, no value can be an array on a GPU."""
    return "cupy" in sys.modules or ("torch" in sys.modules and sys.modules["torch"].cuda.is_initialized())


def _library_defining(kind: type) -> str | None:
    arrays = (("torch", "Tensor"), ("cupy", "ndarray"))
    return next((name for name, array in arrays if issubclass(kind, getattr(sys.modules.get(name), array, ()))), None)


_library_of: Callable[[type], str | None] = functools.lru_cache(256)(_library_defining)


def is_tensor(value: Any) -> bool:
    return _library_of(type(value)) == "torch"


def is_on_gpu(value: Any) -> bool:
    library = _library_of(type(value))
    return bool(value.is_cuda if library == "torch" else library)


def gpu_of(array: Any) -> int:
    return int(array.device.index if is_tensor(array) else array.data.device_id)


def common_gpu(arrays: Sequence[Any], library: str) -> int | None:
    """The one GPU that holds them all, if they are that library's arrays and none requires a gradient."""
    if {*map(_library_of, map(type, arrays))} != {library}:
        return None
    if library == "cupy":
        places = {array.data.device_id for array in arrays}
    else:
        places = {array.device.index if array.is_cuda and not array.requires_grad else None for array in arrays}
    return places.pop() if len(places) == 1 else None


def describe(array: Any) -> DeviceArray:
    """A CuPy array or a CUDA tensor, where it lies."""
    if not is_tensor(array):
        strides = None if array.flags.c_contiguous else array.strides
        return DeviceArray(array.data.ptr, array.shape, array.dtype, array, strides)
    interface = _detached(array).__cuda_array_interface__
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    return DeviceArray(interface["data"][0], shape, dtype, array, interface.get("strides"))


def _detached(tensor: Any) -> Any:
    if tensor.is_conj() or tensor.is_neg():
        raise TypeError("plait cannot read a tensor's lazy view: pass `resolve_conj()` or `resolve_neg()`")
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise TypeError("a tensor that requires a gradient must be an argument: pass it, or read its `detach()`")
    return tensor.detach() if tensor.requires_grad else tensor


def to_host(array: Any) -> Any:
    """A CuPy array or a tensor as a NumPy array."""
    return array.numpy(force=True) if is_tensor(array) else array.get(order="A")


@functools.cache
def gpu_at(index: int) -> Gpu:
    if index >= (count := count_gpus()):
        raise DeviceError(f"there is no cuda:{index}: this machine has {count} CUDA GPU{'s' * (count != 1)}")
    return Gpu(index)


class Gpu:
    """Its methods work only inside `selected`, apart from `on_next_stream`."""

    def __init__(self, index: int) -> None:
        self.index, self._cupy = index, _cupy()
        self._cuda = self._cupy.cuda
        self.multiprocessors: int = self._cuda.Device(index).attributes["MultiProcessorCount"]
        self._turns = itertools.count()

    def selected(self, *, for_tensors: bool = False) -> contextlib.AbstractContextManager[Any]:
        """PyTorch has a current stream of its own."""
        if for_tensors:
            handle = sys.modules["torch"].cuda.current_stream(self.index).cuda_stream
            if handle != self._cuda.get_current_stream(self.index).ptr:
                return self._on_stream(handle)
        return self._cuda.Device(self.index)  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def _on_stream(self, handle: int) -> Iterator[None]:
        foreign = types.SimpleNamespace(__cuda_stream__=lambda: (0, handle))
        with self._cuda.Device(self.index), self._cuda.Stream.from_external(foreign):
            yield

    # Streams

    @functools.cached_property
    def streams(self) -> list[Any]:
        """They do not wait for the default stream unless they are told to."""
        return [self._cuda.Stream(non_blocking=True) for _ in range(settings().gpu_streams)]

    def current_stream(self) -> Any:
        return self._cuda.get_current_stream()

    def mark(self, stream: Any) -> Any:
        """An event, for `wait_event`, that follows all that is now queued on `stream`."""
        return stream.record(self._cuda.Event(disable_timing=True))

    def on_next_stream[T](self, work: Callable[..., T], *, for_tensors: bool = False) -> Callable[..., T]:
        """`work`, for any thread to call later. It then runs on one of `streams`, after what this thread has queued
        by now, and the GPU has finished with it when it returns or raises.
        """
        with self.selected(for_tensors=for_tensors):
            streams, origin, allocate = self.streams, self.current_stream(), self._cuda.get_allocator()
            submitted = self.mark(origin)

        def run(*args: Any, **kwargs: Any) -> T:
            stream = streams[next(self._turns) % len(streams)]

            def allocate_in_turn(size: int) -> Any:
                """The pool may give out an earlier result, which was freed while `origin` had yet to read it."""
                memory = allocate(size)
                self.current_stream().wait_event(self.mark(origin))
                return memory

            with self.selected(), stream, self._cuda.using_allocator(allocate_in_turn), contextlib.ExitStack() as stack:
                if for_tensors:
                    torch = sys.modules["torch"].cuda
                    stack.enter_context(torch.stream(torch.ExternalStream(stream.ptr, self.index)))
                stream.wait_event(submitted)
                stack.callback(stream.synchronize)
                return work(*args, **kwargs)

        return run

    # Memory

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        """From CuPy's pool, which gives memory out again only in stream order. Raises `MemoryError`."""
        memory = self._cuda.alloc(math.prod(shape) * dtype.itemsize)
        return DeviceArray(memory.ptr, shape, dtype, memory)

    def _copy(self, target: int, source: int, size: int, kind: int) -> None:
        if size:
            self._cuda.runtime.memcpyAsync(target, source, size, kind, self._cuda.get_current_stream().ptr)

    def write(self, address: int, host: np.ndarray[Any, Any]) -> None:
        """`host` must have no gaps. It has been read when this returns."""
        self.write_bytes(address, host.ctypes.data, host.nbytes)

    def write_words(self, address: int, host: np.ndarray[Any, Any]) -> None:
        """`write`, for a few bytes that are known not to be pinned."""
        self._copy(address, host.ctypes.data, host.nbytes, self._cuda.runtime.memcpyHostToDevice)

    def fill(self, address: int, size: int, byte: int) -> None:
        if size:
            self._cuda.runtime.memsetAsync(address, byte, size, self._cuda.get_current_stream().ptr)

    def write_bytes(self, address: int, source: int, size: int) -> None:
        self._copy(address, source, size, self._cuda.runtime.memcpyHostToDevice)
        if size and self._cuda.pinned_memory.is_memory_pinned(source):  # the GPU reads that kind only later
            self.wait()

    def read(self, address: int, host: np.ndarray[Any, Any]) -> None:
        """Waits for the stream, and fills `host`, which must have no gaps."""
        self._copy(host.ctypes.data, address, host.nbytes, self._cuda.runtime.memcpyDeviceToHost)
        self.wait()

    def wait(self) -> None:
        self._cuda.get_current_stream().synchronize()

    def upload(self, host: np.ndarray[Any, Any]) -> DeviceArray:
        array = self.empty(host.shape, host.dtype)
        self.write(array.address, np.asarray(host, order="C"))
        return array

    def download(self, array: DeviceArray) -> np.ndarray[Any, Any]:
        array = self.dense(array)
        self.read(array.address, host := np.empty(array.shape, array.dtype))
        return host

    def dense(self, array: DeviceArray) -> DeviceArray:
        """`array`, or a C-contiguous copy."""
        return array if array.strides is None else describe(self.as_cupy(array).copy())

    def take(self, array: Any) -> Any:
        """A NumPy or CuPy array as a CuPy array on this GPU, which is `array` if it already is one."""
        return self._cupy.asarray(array)

    def as_cupy(self, array: DeviceArray) -> Any:
        address, shape, dtype, memory, strides = array
        if not (type(memory) is self._cuda.MemoryPointer and memory.ptr == address):
            low, high = array.span
            whole = self._cuda.UnownedMemory(low, high - low, memory, self.index)
            memory = self._cuda.MemoryPointer(whole, address - low)
        return self._cupy.ndarray(shape, dtype, memory, strides)

    def as_tensor(self, array: DeviceArray) -> Any:
        """PyTorch has no negative strides, so those take a copy."""
        shared = self.as_cupy(array)
        return sys.modules["torch"].from_dlpack(shared.copy() if min(array.strides or (0,)) < 0 else shared)

    # Work

    def load(self, ptx: str, name: str) -> Any:
        module = self._cuda.Module()
        module.load(ptx.encode())
        return module.get_function(name)

    def bind(self, function: Any, blocks: int, threads: int, words: Iterable[int]) -> tuple[Any, ...]:
        return function, (blocks,), (threads,), tuple(map(np.int64, words))

    def argsort(self, integers: DeviceArray) -> DeviceArray:
        """Stable, along the last axis."""
        return describe(self._cupy.argsort(self.as_cupy(integers), axis=-1))

    def apply(self, function: Callable[..., Any], arrays: Sequence[DeviceArray]) -> list[DeviceArray] | None:
        """Runs NumPy code on CuPy arrays, to which NumPy hands each call over. None unless that gives CuPy arrays."""
        try:
            with importlib.import_module("cupyx").errstate(linalg="raise"):
                results = function(*map(self.as_cupy, arrays))
        except MemoryError:
            raise
        except Exception:  # CuPy lacks the function or an option of it; or NumPy will raise as well
            return None
        if results is False or not all(map(is_on_gpu, results)):
            return None
        return [self.dense(describe(result)) for result in results]
