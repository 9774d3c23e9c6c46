"""A just-in-time compiler for NumPy code, masks, sorts and scatters included."""

import importlib
from typing import TYPE_CHECKING, Any

from plait.frontend.explain import explain
from plait.frontend.jit import FallbackError, jit, stats
from plait.runtime.devices import FallbackWarning, KeepOnHost, device_of, devices, to_device
from plait.runtime.gpu import DeviceError
from plait.runtime.workers import set_num_threads

if TYPE_CHECKING:
    from plait import ids

__all__ = [
    "DeviceError",
    "FallbackError",
    "FallbackWarning",
    "KeepOnHost",
    "device_of",
    "devices",
    "explain",
    "ids",
    "jit",
    "set_num_threads",
    "stats",
    "to_device",
]


def __getattr__(name: str) -> Any:
    """`ids` brings in the compiler, which `import plait` should not wait for."""
    if name != "ids":
        raise AttributeError(f"module 'plait' has no attribute {name!r}")
    return importlib.import_module("plait.ids")
