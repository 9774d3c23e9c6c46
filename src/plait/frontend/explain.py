"""`explain`: what a call compiles to, and what it does not."""

from __future__ import annotations

import copy
import types
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from plait.frontend.jit import Jitted
from plait.frontend.transfers import holds_gpu_arrays, to_host
from plait.runtime.devices import check_name
from plait.runtime.settings import settings

if TYPE_CHECKING:
    from plait.compiler import KernelReport
    from plait.tracing.trace import Fallback


@dataclass(frozen=True)
class Report:
    level: Literal["replay", "retrace", "numpy"]
    reason: str  # why the level is not "replay"
    kernels: tuple[KernelReport, ...] = ()
    library_calls: tuple[str, ...] = ()
    fallbacks: tuple[Fallback, ...] = ()
    peak_bytes: int = 0  # the most that one launch holds, beyond its arguments and results

    def __str__(self) -> str:
        lines = [f"level: {self.level}" + (f" ({self.reason})" if self.reason else "")]
        for number, kernel in enumerate(self.kernels):
            lines.append(f"kernel {number}: " + ", ".join(f"{file}:{line}" for file, line in kernel.sources))
        lines += [f"library call: {name}" for name in self.library_calls]
        lines += [f"fallback: {fallback}" for fallback in self.fallbacks]
        return "\n".join([*lines, f"peak bytes: {self.peak_bytes:,}"])


def explain(function: Any, /, *args: Any, device: str | None = None, **kwargs: Any) -> Report:
    """Traces a call on deep copies of the arguments, and reports on it. Other side effects do happen.

    The kernels are those for `device`, which need not exist here. By default it is where the call would run.
    """
    from plait.compiler import Target
    from plait.frontend.run import ABANDONED, run
    from plait.tracing.trace import Trace

    if settings().disable:
        return Report("numpy", "PLAIT_DISABLE is set")
    if isinstance(function, types.MethodType):
        function, args = function.__func__, (function.__self__, *args)
    options = function if isinstance(function, Jitted) else Jitted(function, strict=False)
    check_name(device := device or options.device or ("cuda" if holds_gpu_arrays(args, kwargs) else "cpu"))
    args, kwargs = to_host((args, kwargs))
    target = Target(device != "cpu", device != "cpu" and options.deterministic)
    forced = settings().force or options.strict or target.cuda
    trace = Trace(forced=forced, extents_seen={}, explaining=True, target=target)
    result = run(
        trace, function.__wrapped__ if isinstance(function, Jitted) else function, *copy.deepcopy((args, kwargs))
    )
    reason, fallbacks = trace.program.obstacle or "", tuple(trace.fallbacks)
    if reason and (result is ABANDONED or not trace.worth_repeating):
        return Report("numpy", f"{reason}; tracing every call would not pay", fallbacks=fallbacks)
    executables = [launch.executable for launch in trace.launches]
    return Report(
        "retrace" if reason else "replay",
        reason,
        tuple(kernel for executable in executables for kernel in executable.kernels),
        (*(name for executable in executables for name in executable.library_calls), *trace.library_calls),
        fallbacks,
        max((launch.peak_bytes for launch in trace.launches), default=0),
    )
