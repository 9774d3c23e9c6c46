"""Generates the buffer pool, a NumPy memory handler that keeps freed blocks so that their pages stay mapped.

NumPy calls a handler with the GIL held, which is all the locking there is. Idle blocks are listed oldest first.
"""

from __future__ import annotations

import numpy as np

from plait.codegen.builder import Builder, Module
from plait.codegen.cpu.objects import known_object, new_reference, release
from plait.codegen.values import INT32, UINT64, Pointer, Value, intrinsic, larger, smaller, where
from plait.ir.primitives import INT64
from plait.runtime import host

POOLED_FROM_BYTES = 2**16
HANDLER_FUNCTIONS = ("plait_malloc", "plait_calloc", "plait_realloc", "plait_free")
STATE_SYMBOL = "plait_pool"
# Words of the state. The list of idle blocks, which comes last, has (data, capacity) pairs.
LIMIT, HANDLER, USED_BYTES, PEAK_BYTES, IDLE_BYTES, IDLE_COUNT, _IDLE = range(7)

_MOST_IDLE = 256
_CAPACITY, _ALLOCATION, _SIZE = -1, -2, -3  # Words just before a block's data.
_HEADER_BYTES = 24
_HUGE_PAGE = 2**21


def define_allocator(module: Module, attributes: str) -> None:
    """Defines the handler's functions, and `plait_new_array(dtype, ndim, shape, strides, bytes)`."""
    with module.function("plait_unlist", [INT64], INT64, attributes) as (b, (position,)):
        b.leave(_unlist(b, position))
    with module.function("plait_trim", [INT64], None, attributes) as (b, (limit,)):
        _trim(b, limit)
    with module.function("plait_malloc", [INT64] * 2, INT64, attributes) as (b, (_, size)):
        _malloc(b, size)
    with module.function("plait_free", [INT64] * 3, None, attributes) as (b, (_, data, _)):
        _free(b, data)
    with module.function("plait_calloc", [INT64] * 3, INT64, attributes) as (b, (_, count, size)):
        data = b.call("plait_malloc", 0, count * size)
        b.call("memset", data, b.constant(0, INT32), where(data == 0, 0, count * size))
        b.leave(data)
    with module.function("plait_realloc", [INT64] * 3, INT64, attributes) as (b, (_, data, size)):
        _realloc(b, data, size)
    with module.function("plait_new_array", [INT64] * 5, INT64, attributes) as (b, arguments):
        _new_array(b, *arguments)


def _state(b: Builder) -> Pointer:
    return b.static(STATE_SYMBOL, INT64, _IDLE + 2 * _MOST_IDLE)


def _unlist(b: Builder, position: Value) -> Value:
    state = _state(b)
    entry = state + (_IDLE + 2 * position)
    data = entry[0]
    state[IDLE_BYTES] -= entry[1]
    state[IDLE_COUNT] -= 1
    b.call("memmove", entry, entry + 2, 16 * (state[IDLE_COUNT] - position))
    return data


def _trim(b: Builder, limit: Value) -> None:
    """Frees the oldest blocks until at most `limit` bytes are idle and the list has room."""
    state = _state(b)
    with b.forever() as trimming:
        trimming.when((state[IDLE_BYTES] <= limit) & (state[IDLE_COUNT] < _MOST_IDLE))
        b.call("free", b.call("plait_unlist", 0).pointer(INT64)[_ALLOCATION], returns=None)


def _malloc(b: Builder, size: Value) -> None:
    state = _state(b)
    with b.when(size.to(UINT64) > 2**62):
        b.leave(b.constant(0))
    step = 1 << (61 - intrinsic("ctlz", larger(size, 256)))  # Four size classes to each doubling.
    capacity = (larger(size, 1) + step - 1) & -step

    # The tightest idle block that is at most half as large again, and the latest among equals.
    best, tightest = b.variable(-1), b.variable(capacity + (capacity >> 1))
    with b.loop(0, state[IDLE_COUNT]) as position:
        offered = state[_IDLE + 1 + 2 * position]
        with b.when((offered >= capacity) & (offered <= tightest.value)):
            best.value, tightest.value = position, offered
    with b.when(best.value >= 0):
        b.leave(_in_use(b, b.call("plait_unlist", best.value), size))

    huge = capacity >= _HUGE_PAGE
    alignment = where(huge, b.constant(_HUGE_PAGE), 64)
    with b.loop(0, 2):
        allocation = b.call("malloc", capacity + alignment + _HEADER_BYTES)
        with b.when(allocation != 0):
            data = (allocation + alignment + (_HEADER_BYTES - 1)) & -alignment
            data.pointer(INT64)[_CAPACITY], data.pointer(INT64)[_ALLOCATION] = capacity, allocation
            if host.HUGE_PAGE_ADVICE is not None:
                with b.when(huge):
                    b.call("madvise", data, capacity, b.constant(host.HUGE_PAGE_ADVICE, INT32), returns=INT32)
            b.leave(_in_use(b, data, size))
        b.call("plait_trim", 0, returns=None)
    b.leave(b.constant(0))


def _in_use(b: Builder, data: Value, size: Value) -> Value:
    state = _state(b)
    data.pointer(INT64)[_SIZE] = size
    state[USED_BYTES] += size
    state[PEAK_BYTES] = larger(state[PEAK_BYTES], state[USED_BYTES])
    return data


def _free(b: Builder, data: Value) -> None:
    state = _state(b)
    with b.when(data != 0):
        state[USED_BYTES] -= data.pointer(INT64)[_SIZE]
        capacity = data.pointer(INT64)[_CAPACITY]
        with b.when(capacity > state[LIMIT]):
            b.call("free", data.pointer(INT64)[_ALLOCATION], returns=None)
        with b.otherwise():
            b.call("plait_trim", state[LIMIT] - capacity, returns=None)
            entry = state + (_IDLE + 2 * state[IDLE_COUNT])
            entry[0], entry[1] = data, capacity
            state[IDLE_COUNT] += 1
            state[IDLE_BYTES] += capacity


def _realloc(b: Builder, data: Value, size: Value) -> None:
    with b.when(data == 0):
        b.leave(b.call("plait_malloc", 0, size))
    capacity = data.pointer(INT64)[_CAPACITY]
    with b.when((size <= capacity) & (size >= capacity >> 1)):
        _state(b)[USED_BYTES] -= data.pointer(INT64)[_SIZE]
        b.leave(_in_use(b, data, size))
    moved = b.call("plait_malloc", 0, size)
    with b.when(moved != 0):
        b.call("memmove", moved, data, smaller(size, capacity))
        b.call("plait_free", 0, data, 0, returns=None)
    b.leave(moved)


def _new_array(b: Builder, dtype: Value, ndim: Value, shape: Value, strides: Value, size: Value) -> None:
    """`size` only picks the handler. It may have overflowed: NumPy checks the shape itself."""

    def create() -> Value:
        layout = ndim.to(INT32), shape, strides, 0, b.constant(0, INT32), 0
        return b.call("PyArray_NewFromDescr", known_object(b, np.ndarray), new_reference(dtype), *layout)

    with b.when(size < POOLED_FROM_BYTES):
        b.leave(create())
    usual = b.call("PyDataMem_SetHandler", _state(b)[HANDLER])
    with b.when(usual == 0):
        b.leave(usual)
    array = create()
    ours = b.call("PyDataMem_SetHandler", usual)
    release(usual)
    release(where(ours == 0, array, ours))
    b.leave(where(ours == 0, ours, array))
