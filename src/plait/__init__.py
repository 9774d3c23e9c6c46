"""A just-in-time compiler for NumPy code, masks, sorts and scatters included."""

from typing import TYPE_CHECKING, Any

from plait._version import __version__ as __version__
from plait.runtime import imports as _imports

with _imports.importing():
    from plait.frontend.jit import FallbackError, jit, stats
    from plait.runtime.devices import FallbackWarning, KeepOnHost, device_of, devices, to_device
    from plait.runtime.gpu import DeviceError
    from plait.runtime.workers import set_num_threads

if TYPE_CHECKING:
    from plait import ids, nn, shapes
    from plait.derivatives.tangents import DerivativeError
    from plait.frontend.from_shapes import trace
    from plait.frontend.graph import Graph
    from plait.frontend.transforms import grad, jvp, stop_gradient, value_and_grad, vjp
    from plait.ir.primitives import GraphError
    from plait.runtime.engine import DeadlockError, Engine
    from plait.runtime.twister import mt19937
    from plait.tools.explain import explain
    from plait.tools.verify import VerificationError, verify

__all__ = [
    "DeadlockError",
    "DerivativeError",
    "DeviceError",
    "Engine",
    "FallbackError",
    "FallbackWarning",
    "Graph",
    "GraphError",
    "KeepOnHost",
    "VerificationError",
    "device_of",
    "devices",
    "explain",
    "grad",
    "ids",
    "jit",
    "jvp",
    "mt19937",
    "nn",
    "set_num_threads",
    "shapes",
    "stats",
    "stop_gradient",
    "to_device",
    "trace",
    "value_and_grad",
    "verify",
    "vjp",
]

# `import plait` should not wait for these.
_MODULES = ("ids", "nn", "shapes")
_HOMES = {
    **dict.fromkeys(("DeadlockError", "Engine"), "runtime.engine"),
    "Graph": "frontend.graph",
    "GraphError": "ir.primitives",
    "mt19937": "runtime.twister",
    "explain": "tools.explain",
    **dict.fromkeys(("verify", "VerificationError"), "tools.verify"),
    "trace": "frontend.from_shapes",
    **dict.fromkeys(("grad", "jvp", "stop_gradient", "value_and_grad", "vjp"), "frontend.transforms"),
    "DerivativeError": "derivatives.tangents",
}


def __dir__() -> list[str]:
    """Completion must offer the names that are not loaded yet."""
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return _imports.late_import(f"plait.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'plait' has no attribute {name!r}")
    value = globals()[name] = getattr(_imports.late_import(f"plait.{_HOMES[name]}"), name)
    return value
