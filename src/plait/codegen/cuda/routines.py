"""Kernels that the algorithms are made of. They are compiled on first use, and shared by all functions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from plait.codegen.builder import Module
from plait.codegen.cuda.kernels import enough_blocks
from plait.codegen.cuda.threads import BLOCK, ENTRY, Thread, kernel_in
from plait.codegen.values import Pointer, Value
from plait.ir.primitives import DType
from plait.runtime.gpu import DeviceArray, Gpu
from plait.runtime.ptx import DeviceFunction


class Routine:
    """A kernel `body(thread, count, *operands)` over `count` elements. It is compiled for each set of dtypes.

    With a `tile`, there is a block for each that many elements. Otherwise the body must loop `across_grid`.
    """

    def __init__(self, body: Callable[..., None], tile: int | None = None) -> None:
        self._function, self._tile = functools.cache(functools.partial(self._compile, body)), tile

    @staticmethod
    def _compile(body: Callable[..., None], *dtypes: DType | None) -> DeviceFunction:
        module = Module()
        with kernel_in(module) as thread:
            body(thread, *(thread.word(k) if t is None else thread.memory(k, t) for k, t in enumerate(dtypes)))
        return DeviceFunction(str(module), ENTRY)

    def __call__(self, gpu: Gpu, count: int, *operands: DeviceArray | int) -> None:
        if count:
            function = self._function(None, *[None if isinstance(x, int) else x.dtype for x in operands])
            blocks = -(-count // (self._tile or BLOCK))
            blocks = blocks if self._tile else min(blocks, enough_blocks(gpu.multiprocessors))
            words = [x if isinstance(x, int) else x.address for x in operands]
            operator.call(*function.bind(gpu, blocks, BLOCK, [count, *words]))


def tiled(tile: int) -> Callable[[Callable[..., None]], Routine]:
    return functools.partial(Routine, tile=tile)


def size_of(array: DeviceArray) -> int:
    return math.prod(array.shape)


def filled(gpu: Gpu, count: int, dtype: Any, byte: int) -> DeviceArray:
    array = gpu.empty((count,), dtype)
    gpu.fill(array.address, count * array.dtype.itemsize, byte)
    return array


@Routine
def _take(thread: Thread, count: Value, source: Pointer, places: Pointer, out: Pointer) -> None:
    with thread.across_grid(count) as i:
        out[i] = source[places[i]]


def take(gpu: Gpu, source: DeviceArray, places: DeviceArray) -> DeviceArray:
    _take(gpu, size_of(places), source, places, out := gpu.empty(places.shape, source.dtype))
    return out
