"""The native code that all kernels share: the worker pool and the buffer pool."""

from __future__ import annotations

import contextvars
import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plait.codegen.builder import Builder, Module
from plait.codegen.cpu import allocator, workers
from plait.codegen.cpu.linker import UNOPTIMIZED, Linker
from plait.codegen.values import Operand, Pointer, Value
from plait.ir.primitives import INT64, DType
from plait.runtime import abi, host
from plait.runtime.loader import define_symbol
from plait.runtime.settings import settings
from plait.runtime.workers import STATE_ADDRESS, num_threads


class _Support(NamedTuple):
    pool: Any  # The words of the buffer pool's state.
    handler: object  # With which NumPy allocates from that pool.
    pooling: contextvars.Context  # Where it does so.


def ensure_support() -> None:
    """Must be called before loading code that uses `parallel` or `new_array`."""
    _support()


@functools.cache
def _support() -> _Support:
    with host.IMPORTING:
        return _load_support()


@functools.cache
def _load_support() -> _Support:
    module = Module()
    workers.define_workers(module, UNOPTIMIZED)
    allocator.define_allocator(module, UNOPTIMIZED)
    num_threads()  # Settles the default.
    define_symbol(workers.STATE_SYMBOL, STATE_ADDRESS)
    library = Linker().link(module)
    abi.keep_forever(library)
    handler = abi.memory_handler("plait", *map(library.address, allocator.HANDLER_FUNCTIONS))
    pool = ctypes.cast(library.address(allocator.STATE_SYMBOL), ctypes.POINTER(ctypes.c_int64))
    pool[allocator.LIMIT], pool[allocator.HANDLER] = settings().pool_bytes, id(handler)
    for name in ("plait_run", "plait_new_array"):
        define_symbol(name, library.address(name))
    pooling = contextvars.Context()
    pooling.run(abi.set_memory_handler, handler)
    return _Support(pool, handler, pooling)


def parallel(b: Builder, function: Value, frame: Value | Pointer, chunks: Operand, threaded: Value) -> None:
    """Runs `void function(i64 frame, i64 chunk)` for each chunk, in any order. Needs the GIL.

    If `threaded`, the GIL is released and the workers help. A chunk must not wait for another.
    """
    count = b.coerce(chunks, INT64)
    with b.when(threaded):
        b.call("plait_run", function, frame, count, returns=None)
    with b.otherwise(), b.loop(0, count) as chunk:
        b.call(function, frame, chunk, returns=None)


def pooled_empty(shape: int | tuple[int, ...], dtype: DType) -> np.ndarray[Any, Any]:
    """`np.empty`, from the buffer pool if it is large."""
    if (shape if isinstance(shape, int) else math.prod(shape)) * dtype.itemsize < allocator.POOLED_FROM_BYTES:
        return np.empty(shape, dtype)
    return _support().pooling.copy().run(np.empty, shape, dtype)


@functools.cache
def library_context() -> contextvars.Context:
    """Where NumPy allocates from the buffer pool, and ignores floating-point errors as kernels do."""
    context = _support().pooling.copy()
    context.run(np.seterr, all="ignore")
    return context


def metered(function: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    """A call's result, and the most bytes that it held in arrays at once, less those that it leaves behind.

    What other threads take from the pool meanwhile counts too.
    """
    pool, handler, _ = _support()
    context = contextvars.copy_context()
    context.run(abi.set_memory_handler, handler)  # so that small arrays count as well
    pool[allocator.PEAK_BYTES] = pool[allocator.USED_BYTES]
    result = context.run(function, *arguments)
    return result, pool[allocator.PEAK_BYTES] - pool[allocator.USED_BYTES]


def idle_bytes() -> int:
    """How much memory the buffer pool holds for later use."""
    return int(_support().pool[allocator.IDLE_BYTES])
