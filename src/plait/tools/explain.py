"""`explain`: what a call compiles to, and what it does not."""

from __future__ import annotations

import types
from typing import Any, NamedTuple

from plait.compiler import Executable, Target, compile_graph
from plait.frontend.jit import Jitted
from plait.frontend.run import run
from plait.frontend.transfers import holds_gpu_arrays, to_host
from plait.runtime.devices import check_name
from plait.runtime.settings import settings
from plait.tools.copies import snapshot
from plait.tools.recording import Recording, name_of
from plait.tools.report import Note, Report


class _Explanation(Recording):
    def run_for_values(self, executable: Executable, arguments: list[Any]) -> Any:
        if self.target.cuda:  # No GPU is needed: the CPU finds the values that decide which kernels follow.
            results = compile_graph(self.graph).launch(*arguments)
            peak = executable.planned_peak(*arguments) if type(results) is tuple else 0
        else:
            results, peak = executable.measure(*arguments)
        self.peak_bytes = max(self.peak_bytes, peak)
        return results


class Unwrapped(NamedTuple):
    options: Jitted[..., Any]
    args: tuple[Any, ...]


def unwrap(function: Any, args: tuple[Any, ...]) -> Unwrapped:
    """The decorated form of a function or a bound method, with all of its positional arguments."""
    if isinstance(function, types.MethodType):
        function, args = function.__func__, (function.__self__, *args)
    if not callable(function):
        raise TypeError(f"a function is needed, followed by its arguments, not a {type(function).__name__}")
    return Unwrapped(function if isinstance(function, Jitted) else Jitted(function, strict=False), args)


def explain(function: Any, /, *args: Any, device: str | None = None, **kwargs: Any) -> Report:
    """Traces a call on deep copies of the arguments, and reports on it. Other side effects do happen.

    The kernels are those for `device`, which need not exist here. By default it is where the call would run.
    """
    options, args = unwrap(function, args)
    function = options.__wrapped__
    if settings().disable:
        reason = "PLAIT_DISABLE is set"
        return Report(name_of(function), None, "numpy", reason, Note("not compiled", None, reason))
    check_name(device := device or options.device or ("cuda" if holds_gpu_arrays(args, kwargs) else "cpu"))
    args, kwargs = snapshot(to_host((args, kwargs)))
    target = Target(device != "cpu", device != "cpu" and options.deterministic)
    forced = settings().force or options.strict or target.cuda
    trace = _Explanation(function, args, kwargs, forced=forced, extents_seen={}, target=target)
    run(trace, function, args, kwargs)
    return trace.report()
