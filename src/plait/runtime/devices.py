"""Where arrays live."""

import warnings
from typing import Any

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
    if not hasattr(array, "__dlpack_device__"):
        raise TypeError(f"argument {number} is a {type(array).__name__}, not an array")
    kind, index = array.__dlpack_device__()
    if kind not in _NAMES:
        raise ValueError(f"argument {number} is on neither the CPU nor a CUDA device")
    return _NAMES[kind].format(index)
