"""What a call takes from its thread that no context variable carries: PyTorch's modes, and the GPU's stream."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from plait.runtime import gpu
from plait.runtime.devices import gpu_named


class Surroundings:
    """Those of the thread that makes it, for a call on another."""

    def __init__(self, device: str | None, parts: list[Any]) -> None:
        torch = sys.modules.get("torch")
        self._modes = torch and _modes_of(torch)
        self.records_gradients = bool(self._modes and self._modes[1])
        self._on_stream: Callable[..., Any] | None = None
        self.find_gpu(parts)
        if not self._on_stream and device is not None and device != "cpu":
            self._on_stream = gpu_named(device).on_next_stream(_call)

    def find_gpu(self, parts: list[Any]) -> None:
        if parts and not self._on_stream and gpu.cuda_in_use() and (arrays := list(filter(gpu.is_on_gpu, parts))):
            self._on_stream = gpu.gpu_at(gpu.gpu_of(arrays[0])).on_next_stream(
                _call, for_tensors=gpu.is_tensor(arrays[0])
            )

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = self._on_stream or _call
        if not self._modes or self._modes == _modes_of(torch := sys.modules["torch"]):
            return call(function, args, kwargs)
        inference, gradients = self._modes
        with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
            return call(function, args, kwargs)


def _modes_of(torch: Any) -> tuple[bool, bool]:
    return torch.is_inference_mode_enabled(), torch.is_grad_enabled()


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)
