"""Where arrays live."""

import re
import warnings
from typing import Any

import numpy as np

from plait.runtime import gpu, trees
from plait.runtime.mirrors import current_visit

# By DLPack's device type. Pinned memory is the host's, and managed memory its GPU's.
_NAMES = {1: "cpu", 2: "cuda:{}", 3: "cpu", 13: "cuda:{}"}
_warned: set[tuple[str, int]] = set()


class FallbackWarning(RuntimeWarning):
    """Work that was meant for a GPU went through the host."""


def warn_of_fallback(message: str, file: str, line: int) -> None:
    """Once for each source line."""
    if (file, line) not in _warned:
        warnings.warn_explicit(message, FallbackWarning, file, line)
        _warned.add((file, line))


class KeepOnHost:
    """Wraps a `value` whose arrays `to_device` leaves where they are."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"KeepOnHost({self.value!r})"


def check_name(device: Any) -> None:
    if not (isinstance(device, str) and re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]*))?", device)):
        raise ValueError(f"a device is 'cpu', 'cuda' or like 'cuda:0', not {device!r}")


def gpu_named(device: str) -> gpu.Gpu:
    """`"cuda"` alone is the current one."""
    return gpu.gpu_at(gpu.current_gpu() if device == "cuda" else int(device.removeprefix("cuda:")))


def devices() -> list[str]:
    """The devices that can be used here: `"cpu"`, and then `"cuda:0"` and so on."""
    try:
        return ["cpu", *(f"cuda:{index}" for index in range(gpu.count_gpus()))]
    except gpu.DeviceError:
        return ["cpu"]


def to_device(tree: Any, device: str) -> Any:
    """`tree` with every array in it on `device`. On a GPU, NumPy's arrays become CuPy's; tensors stay tensors."""
    check_name(device)
    target = None if device == "cpu" else gpu_named(device)

    def move(leaf: Any) -> Any:
        if gpu.is_tensor(leaf):
            return leaf.to(f"cuda:{target.index}" if target else "cpu")
        if target is None:
            return gpu.to_host(leaf) if gpu.is_on_gpu(leaf) else leaf
        with target.selected():
            return target.take(leaf) if type(leaf) is np.ndarray or gpu.is_on_gpu(leaf) else leaf

    return trees.replaced(tree, move, {})


def device_of_ndarrays() -> str:
    """During a call whose arguments are on a GPU, NumPy's arrays stand for arrays there."""
    visit = current_visit()
    return f"cuda:{visit.gpu.index}" if visit and visit.stay else "cpu"


def device_of(*arrays: Any) -> str:
    """The device that holds all of `arrays`: `"cpu"` or, say, `"cuda:0"`. Raises `ValueError` if they differ."""
    if not arrays:
        raise TypeError("device_of needs at least one array")
    first, *others = (_device(array, number) for number, array in enumerate(arrays))
    for number, other in enumerate(others, 1):
        if other != first:
            raise ValueError(f"argument 0 is on {first}, but argument {number} is on {other}")
    return first


def _device(array: Any, number: int) -> str:
    if type(array) is np.ndarray:
        return device_of_ndarrays()
    if not hasattr(array, "__dlpack_device__"):
        raise TypeError(f"argument {number} is a {type(array).__name__}, not an array")
    kind, index = array.__dlpack_device__()
    if kind not in _NAMES:
        raise ValueError(f"argument {number} is on neither the CPU nor a CUDA device")
    return _NAMES[kind].format(index)
