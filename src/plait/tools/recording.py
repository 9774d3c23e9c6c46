"""A trace that keeps what a report needs."""

from __future__ import annotations

import contextlib
import inspect
from collections import Counter
from typing import Any

import numpy as np

from plait.compiler import Executable
from plait.ir.graph import Source
from plait.runtime import trees
from plait.tools.copies import snapshot
from plait.tools.report import Note, Report, Stage
from plait.tracing.trace import Trace

MOST_KEPT_BYTES = 2**31  # in copies of the launches' inputs; plans beyond it are not timed


class Recording(Trace):
    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], **options: Any) -> None:
        super().__init__(**options)
        self.name, self.peak_bytes = name_of(function), 0
        code = getattr(inspect.unwrap(function), "__code__", None)
        self._home = code and Source(code.co_filename, code.co_firstlineno)
        self._names = {
            id(leaf): name + "".join(f"[{key!r}]" for key in trees.path_to(leaf, value))
            for name, value in named_arguments(function, args, kwargs).items()
            for leaf in trees.leaves(value)[:64]
        }
        self._stages: dict[Executable, Stage] = {}
        self.inputs: dict[Executable, list[Any] | None] = {}  # copies that an earlier trace has made
        self._obstacle: Note | None = None
        self._room = MOST_KEPT_BYTES

    def stop_recording(self, reason: str) -> None:
        if self.program.recording:
            self._obstacle = Note("retrace", self.source, reason)
        super().stop_recording(reason)

    def run_compiled(self, executable: Executable, arguments: list[Any]) -> Any:
        if executable not in self._stages:
            self._room -= sum(x.nbytes for x in arguments if type(x) is np.ndarray)
            kept = self.inputs.get(executable)
            if kept is None and self._room >= 0 and not self.target.cuda:
                kept = snapshot(arguments)
            names = [self._names.get(id(x), "") for x in arguments]
            self._stages[executable] = Stage(executable, names, kept, cuda=self.target.cuda)
        return self.run_for_values(executable, arguments)

    def run_for_values(self, executable: Executable, arguments: list[Any]) -> Any:
        return executable.launch(*arguments)

    def report(self) -> Report:
        """Once the call has ended."""
        reason, fallbacks = self.program.obstacle or "", tuple(self.fallbacks)
        obstacle = self._obstacle or (Note("retrace", self._home, reason) if reason else None)
        if obstacle and (self.abandoned or not self.worth_repeating):
            reason, obstacle = f"{reason}; tracing every call would not pay", obstacle._replace(kind="not compiled")
            return Report(self.name, self._home, "numpy", reason, obstacle, fallbacks=fallbacks)
        stages, number = [], 0
        for executable, launches in Counter(self.launches).items():
            stages.append(stage := self._stages[executable])
            stage.launches, stage.first_kernel = launches, number
            number += len(executable.plan.kernels)
        return Report(
            self.name,
            self._home,
            "retrace" if reason else "replay",
            reason,
            obstacle,
            tuple(stages),
            tuple(kernel for executable in self.launches for kernel in self._stages[executable].kernels),
            (*(name for executable in self.launches for name in executable.library_calls), *self.library_calls),
            fallbacks,
            self.peak_bytes,
        )


def name_of(function: Any) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__)).rpartition("<locals>.")[2]


def named_arguments(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    with contextlib.suppress(TypeError, ValueError):  # the call itself will say what is wrong with them
        return inspect.signature(function).bind(*args, **kwargs).arguments
    return {"args": args, **kwargs}
