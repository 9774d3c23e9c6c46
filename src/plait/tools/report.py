"""What is known about one traced call. Steps are timed only when somebody asks."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from plait.compiler import Executable
from plait.ir.graph import Source
from plait.ir.plan import Call, Launch
from plait.runtime.machine_code import assembly
from plait.tools import measure
from plait.tools.advice import advice_for
from plait.tracing.trace import Fallback


class Note(NamedTuple):
    """Something that makes a call slower than it might be."""

    kind: Literal["retrace", "not compiled", "fallback", "not fused", "guard failed"]
    source: Source | None
    reason: str
    times: int = 1

    @property
    def advice(self) -> str:
        return advice_for(self.kind if self.kind == "guard failed" else self.reason)


class Stage:
    """One plan that the call launched, with the inputs of its first launch if it can be timed."""

    def __init__(self, executable: Executable, names: list[str], arguments: list[Any] | None, *, cuda: bool) -> None:
        self.executable, self.plan, self.cuda = executable, executable.plan, cuda
        self.names = dict(zip(self.plan.graph.parameters, names, strict=True))
        self.launches, self.first_kernel = 1, 0
        self.arguments = arguments

    @functools.cached_property
    def profile(self) -> measure.Profile:
        return measure.Profile({}, {}) if self.arguments is None else measure.profile(self.plan, self.arguments)

    @functools.cached_property
    def steps(self) -> list[Step]:
        steps: list[Step] = []
        kernels = enumerate(self.executable.kernels, self.first_kernel)
        for step in self.plan.steps:
            if isinstance(step, Launch):
                number, (sources, code) = next(kernels)
                steps.append(Kernel(self, step, f"kernel {number}", sources, number, code))
            elif isinstance(step, Call):
                node = step.node
                name = node["function"].__name__ if node.op == "call" else node.op
                steps.append(Step(self, step, name, (node.source,) if node.source else ()))
        return steps

    @property
    def kernels(self) -> list[Kernel]:
        return [step for step in self.steps if isinstance(step, Kernel)]


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """A kernel, an algorithm such as a sort, or a library call. Its figures are for one launch, and None for a GPU."""

    stage: Stage
    planned: Launch | Call
    name: str
    sources: tuple[Source, ...]

    @property
    def seconds(self) -> float | None:
        cost = self.stage.profile.costs.get(self.planned)
        return cost.seconds if cost else None

    @property
    def bytes_moved(self) -> int | None:
        cost = self.stage.profile.costs.get(self.planned)
        return cost.bytes_moved if cost else None

    @property
    def bandwidth_share(self) -> float | None:
        """It is above 1 where the data stays in a cache."""
        return (self.bytes_moved or 0) / self.seconds / measure.memory_bandwidth() if self.seconds else None

    def __repr__(self) -> str:
        return f"<{self.name}: {', '.join(f'{file}:{line}' for file, line in self.sources)}>"


@dataclass(frozen=True, eq=False, repr=False)
class Kernel(Step):
    number: int
    code: str  # LLVM IR, or PTX for CUDA

    @property
    def assembly(self) -> str:
        return self.code if self.stage.cuda else assembly(self.code)

    @property
    def listings(self) -> dict[str, str]:
        """Its forms, from the most abstract on."""
        assert isinstance(self.planned, Launch)
        code = {"PTX": self.code} if self.stage.cuda else {"LLVM IR": self.code, "assembly": self.assembly}
        return {"loops": str(self.planned.kernel), **code}


@dataclass(frozen=True, repr=False)
class Report:
    name: str
    source: Source | None  # of the function
    level: Literal["replay", "retrace", "numpy"]
    reason: str  # why the level is not "replay"
    obstacle: Note | None = None  # the same, with its line and advice
    stages: tuple[Stage, ...] = ()
    kernels: tuple[Kernel, ...] = ()  # as often as each was launched
    library_calls: tuple[str, ...] = ()
    fallbacks: tuple[Fallback, ...] = ()
    peak_bytes: int = 0  # the most that one launch holds, beyond its arguments and results
    usage: Usage | None = None

    @property
    def steps(self) -> list[Step]:
        return [step for stage in self.stages for step in stage.steps]

    @property
    def notes(self) -> list[Note]:
        """What prevents replay, then the fallbacks, failed guards and refused fusions."""
        fallbacks = [
            Note("fallback", source, f"{operation}: {reason.removeprefix(f'{operation} ')}", times)
            for (source, operation, reason), times in Counter(self.fallbacks).items()
        ]
        guards = [Note("guard failed", None, *each) for each in self.usage.failed_guards.items()] if self.usage else []
        refusals = {
            Note("not fused", node.source, reason): None
            for stage in self.stages
            for node, reason in reversed(stage.plan.refusals.items())
            if node.source
        }
        obstacle = self.obstacle
        if obstacle and any(note.source == obstacle.source for note in fallbacks):
            obstacle = obstacle._replace(reason="the fallback on this line needs real arrays")
        return [*filter(None, [obstacle]), *fallbacks, *guards, *refusals]

    def text(self, *, code: bool = False, color: bool = False) -> str:
        """With `code`, it ends with each plan's graph and each kernel's loops, IR and assembly."""
        from plait.tools import terminal

        return terminal.render(self, code=code, color=color)

    def html(self, *, code: bool = False) -> str:
        """A whole page, which loads nothing and runs no script."""
        from plait.tools import page

        return page.document(self.name, [self], code=code)

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        from plait.tools import page

        return page.fragment([self], code=False)


class Usage(NamedTuple):
    """How a script used a function."""

    calls: int
    seconds: float
    traces: int
    tracing_seconds: float  # the part of `seconds` in calls that were traced
    failed_guards: Counter[str]
