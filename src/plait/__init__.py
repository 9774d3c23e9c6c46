"""A just-in-time compiler for NumPy code, masks, sorts and scatters included."""

import importlib
from typing import TYPE_CHECKING, Any

from plait.frontend.explain import explain
from plait.frontend.jit import FallbackError, jit, stats
from plait.runtime.devices import device_of
from plait.runtime.workers import set_num_threads

if TYPE_CHECKING:
    from plait import ids

__all__ = ["FallbackError", "device_of", "explain", "ids", "jit", "set_num_threads", "stats"]


def __getattr__(name: str) -> Any:
    """`ids` brings in the compiler, which `import plait` should not wait for."""
    if name != "ids":
        raise AttributeError(f"module 'plait' has no attribute {name!r}")
    return importlib.import_module("plait.ids")
