"""Stands in for the few parts of CuPy that `plait.runtime.gpu` uses, with their signatures. Its GPUs are emulated.

Device memory is host memory between guard bytes. It starts as garbage, and copies must stay within it.
"""

import contextlib
import ctypes
import itertools
import sys
import threading
import types
import weakref

import numpy as np
from emulator import fibers
from numpy.lib.mixins import NDArrayOperatorsMixin

_GUARD, _GARBAGE = 256, 0xA5
_MOST_PARAMETERS = 4096 // 8

sources = {}  # the LLVM IR of each PTX text


class _OfThread(threading.local):
    """As in CuPy, each thread has its own current device, stream and allocator."""

    def __init__(self):
        self.device, self.streams, self.allocator = 0, [_Stream(0)], _from_pool


class Machine:
    """What tests may set and read."""

    def __init__(self):
        self.gpus, self.multiprocessors, self.most_bytes = 2, 1, 1 << 30
        self.here, self.lock = _OfThread(), threading.RLock()
        self.events = []  # (what, device, stream, bytes or the stream that is followed)
        self.allocations = weakref.WeakSet()
        self.pinned = set()  # addresses of host arrays

    device = property(lambda self: self.here.device, lambda self, new: setattr(self.here, "device", new))
    stream = property(lambda self: self.here.streams[-1])

    def note(self, what, size=0, stream=None):
        self.events.append((what, self.device, (stream or self.stream).ptr, size))

    def count(self, what):
        return sum(event[0] == what for event in self.events)

    def copied(self, what):
        return sum(event[3] for event in self.events if event[0] == what)

    def holds(self, address, size):
        with self.lock:
            return any(x.ptr <= address and address + size <= x.ptr + x.size for x in self.allocations)


class OutOfMemoryError(MemoryError):
    pass


class _Allocation:
    def __init__(self, size):
        if size > machine.most_bytes:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        self.bytes, self.size, self.device_id = np.full(size + 2 * _GUARD, _GARBAGE, np.uint8), size, machine.device
        self.ptr = self.bytes.ctypes.data + _GUARD if size else 0  # as in CuPy and PyTorch
        with machine.lock:
            machine.allocations.add(self)

    def __del__(self):
        if hasattr(self, "bytes"):
            self.bytes[:] = _GARBAGE

    def is_intact(self):
        return self.bytes[:_GUARD].tobytes() == self.bytes[-_GUARD:].tobytes() == bytes([_GARBAGE]) * _GUARD


class _UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.owner, self.device_id = ptr, owner, device_id


class _MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


def _from_pool(size):
    return _MemoryPointer(_Allocation(size), 0)


def _alloc(size):
    return machine.here.allocator(size)


@contextlib.contextmanager
def _using_allocator(allocator):
    outer, machine.here.allocator = machine.here.allocator, allocator
    try:
        yield
    finally:
        machine.here.allocator = outer


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.data = memptr or _alloc(int(np.prod(shape)) * self.dtype.itemsize)
        interface = {"shape": self.shape, "typestr": self.dtype.str, "data": (self.data.ptr, False), "strides": strides}
        self._host = np.asarray(types.SimpleNamespace(__array_interface__=interface | {"version": 3}))
        self.ndim, self.size, self.strides, self.flags = (
            len(shape),
            self._host.size,
            self._host.strides,
            self._host.flags,
        )

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__

    def __dlpack_device__(self):
        return 2, self.data.mem.device_id

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_function__(self, function, types, args, kwargs):
        if function not in (np.dot, np.fft.fft, np.linalg.inv):
            return NotImplemented
        machine.note(function.__name__)
        return asarray(function(*(x._host if isinstance(x, ndarray) else x for x in args), **kwargs))

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        machine.note(ufunc.__name__)
        return asarray(getattr(ufunc, method)(*(x._host if isinstance(x, ndarray) else x for x in inputs), **kwargs))

    def __len__(self):
        return len(self._host)

    def _viewing(self, view):
        pointer = _MemoryPointer(self.data.mem, view.ctypes.data - self.data.mem.ptr)
        return ndarray(view.shape, view.dtype, pointer, view.strides)

    def __getitem__(self, key):
        return self._viewing(self._host[(*np.index_exp[key], ...) if ... not in np.index_exp[key] else key])

    @property
    def T(self):
        return self._viewing(self._host.T)

    def transpose(self, axes):
        return self._viewing(self._host.transpose(axes))

    def reshape(self, shape):
        reshaped = self._host.reshape(shape)
        return self._viewing(reshaped) if np.shares_memory(reshaped, self._host) or not self.size else asarray(reshaped)

    def ravel(self, order):
        return asarray(self._host.ravel(order))

    def __bool__(self):
        return bool(self.tolist())

    def view(self, dtype):
        return self._viewing(self._host.view(dtype))

    @property
    def real(self):
        return self._viewing(self._host.real)

    @property
    def base(self):
        return None

    def tolist(self):
        machine.note("download", self._host.nbytes)
        return self._host.tolist()

    def copy(self):
        return asarray(self._host.copy())

    def get(self, stream=None, order="C"):
        return self._host.copy(order)


def asarray(a):
    if isinstance(a, ndarray) and a.data.mem.device_id == machine.device:
        return a
    host = a._host if isinstance(a, ndarray) else np.asarray(a)
    array = ndarray(host.shape, host.dtype, strides=np.empty_like(host).strides)
    array._host[...] = host
    return array


def argsort(a, axis=-1):
    assert a.dtype.kind in "iu"
    return asarray(np.argsort(a._host, axis, kind="stable"))


def get_default_memory_pool():
    return types.SimpleNamespace(free_all_blocks=lambda: None)


class _Event:
    def __init__(self, block=False, disable_timing=False):
        self.stream = None


class _Stream:
    """Work runs at once. The machine's events tell in what order a GPU would have been free to run it."""

    _handles = itertools.count(1000)

    def __init__(self, ptr=None, *, non_blocking=False):
        self.ptr = next(self._handles) if ptr is None else ptr

    def record(self, event):
        event.stream = self.ptr
        return event

    def wait_event(self, event):
        machine.note("follow", event.stream, self)

    @classmethod
    def from_external(cls, obj):
        version, ptr = obj.__cuda_stream__()
        assert version == 0
        return cls(ptr)

    def synchronize(self):
        machine.note("wait", stream=self)

    def __enter__(self):
        machine.here.streams.append(self)
        return self

    def __exit__(self, *_):
        machine.here.streams.pop()


class _Device:
    def __init__(self, device):
        self.id, self.attributes = device, {"MultiProcessorCount": machine.multiprocessors}

    def __enter__(self):
        self._outer, machine.device = machine.device, self.id

    def __exit__(self, *_):
        machine.device = self._outer


class _Module:
    def load(self, cubin):
        self._ptx, self._device = cubin.decode(), machine.device

    def get_function(self, name):
        assert f".entry {name}(" in self._ptx
        with machine.lock:
            kernel = fibers.Kernel(sources[self._ptx])

        def function(grid, block, args):
            assert block == (fibers.BLOCK,) and all(type(word) is np.int64 for word in args)
            assert machine.device == self._device and len(args) <= _MOST_PARAMETERS and 0 < grid[0] < 1 << 31
            machine.note("launch")
            with machine.lock:
                kernel.launch(*grid, args)
                assert all(x.is_intact() for x in machine.allocations), "a kernel wrote outside its arrays"

        return function


def _memcpy_async(dst, src, size, kind, stream):
    on_device, on_host = (dst, src) if kind == "upload" else (src, dst)
    assert machine.holds(on_device, size) and not machine.holds(on_host, size) and stream == machine.stream.ptr
    machine.note(kind, size)
    ctypes.memmove(dst, src, size)


def _memset_async(ptr, value, size, stream):
    assert machine.holds(ptr, size) and stream == machine.stream.ptr
    machine.note("fill", size)
    ctypes.memset(ptr, value, size)


def _device_count():
    if not machine.gpus:
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return machine.gpus


machine = Machine()
cuda = types.SimpleNamespace(
    alloc=_alloc,
    get_current_stream=lambda device_id=-1: machine.stream,
    get_allocator=lambda: machine.here.allocator,
    using_allocator=_using_allocator,
    Device=_Device,
    Event=_Event,
    MemoryPointer=_MemoryPointer,
    Module=_Module,
    Stream=_Stream,
    UnownedMemory=_UnownedMemory,
    pinned_memory=types.SimpleNamespace(is_memory_pinned=lambda data: data in machine.pinned),
    runtime=types.SimpleNamespace(
        getDevice=lambda: machine.device,
        getDeviceCount=_device_count,
        memsetAsync=_memset_async,
        memcpyAsync=_memcpy_async,
        memcpyDeviceToHost="download",
        memcpyHostToDevice="upload",
    ),
)


def install(monkeypatch):
    """Puts this module in CuPy's place until the end of a test, and gives the new machine."""
    from plait.runtime import gpu, ptx

    def bind(function, *launched, as_it_is=ptx.DeviceFunction.bind):
        sources[function.ptx] = function.text
        return as_it_is(function, *launched)

    this = sys.modules[__name__]
    monkeypatch.setattr(this, "machine", Machine())
    monkeypatch.setattr(ptx.DeviceFunction, "bind", bind)
    monkeypatch.setitem(sys.modules, "cupy", this)
    monkeypatch.setitem(sys.modules, "cupyx", types.SimpleNamespace(errstate=lambda linalg: contextlib.nullcontext()))
    gpu.gpu_at.cache_clear()
    return machine
