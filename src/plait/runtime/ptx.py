"""Turns LLVM IR into PTX, which needs no GPU. The driver compiles that for the GPU at hand."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from plait.runtime.gpu import Gpu
from plait.runtime.loader import RECENT_LIBRARIES
from plait.runtime.machine_code import assembly, cached

# The oldest GPUs whose threads wait for each other as the kernels assume. Newer ones run the same PTX.
_TRIPLE, _GPU, _VERSION = "nvptx64-nvidia-cuda", "sm_70", "+ptx70"


@functools.cache
def _machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_TRIPLE).create_target_machine(_GPU, _VERSION, opt=2)


@functools.lru_cache(RECENT_LIBRARIES)
def ptx_of(text: str) -> str:
    """Every float operation in it names its rounding, so the driver neither fuses nor approximates one."""
    return cached(f"{_TRIPLE} {_GPU} {_VERSION}\n{text}", lambda: assembly(text, _machine()).encode()).decode()


class DeviceFunction:
    """An entry point, which is loaded on each GPU when it is first launched there."""

    def __init__(self, text: str, name: str) -> None:
        self._name, self._loaded = name, dict[Gpu, Any]()
        self.text, self.ptx = text, ptx_of(text)

    def bind(self, gpu: Gpu, blocks: int, threads: int, words: Iterable[int]) -> tuple[Any, ...]:
        """A builtin and its arguments, for `operator.call` to launch this function."""
        if gpu not in self._loaded:
            self._loaded[gpu] = gpu.load(self.ptx, self._name)
        return gpu.bind(self._loaded[gpu], blocks, threads, words)
