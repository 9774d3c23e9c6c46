"""A just-in-time compiler for NumPy code, masks, sorts and scatters included."""

from plait.frontend.explain import explain
from plait.frontend.jit import FallbackError, jit, stats
from plait.runtime.workers import set_num_threads

__all__ = ["FallbackError", "explain", "jit", "set_num_threads", "stats"]
