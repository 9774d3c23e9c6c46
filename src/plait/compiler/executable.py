"""Runs the passes in order, and keeps the results for graphs that come again."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from plait.compiler.columns import merge_columns
from plait.compiler.complex import split_complex
from plait.compiler.fuse import fuse
from plait.compiler.indices import lighten_indices
from plait.compiler.isolate import isolate
from plait.compiler.joins import fold_joins
from plait.compiler.lifetimes import planned_peak
from plait.compiler.memory import plan_memory
from plait.compiler.parallelize import parallelize
from plait.compiler.payloads import carry_payloads
from plait.compiler.picks import pick_ranks
from plait.compiler.schedule import schedule
from plait.compiler.simplify import simplify
from plait.compiler.spread import spread
from plait.compiler.stacks import unstack
from plait.compiler.unroll import unroll
from plait.compiler.untouched import limit_zeros
from plait.ir.graph import Graph, Source
from plait.ir.interpreter import bind
from plait.ir.plan import Call, Plan
from plait.ir.verify import verify
from plait.runtime.imports import late_import
from plait.runtime.settings import settings
from plait.runtime.workers import num_threads

_FOR_ANY_TARGET = (split_complex, unroll, simplify, merge_columns, unstack, fold_joins)
GRAPH_PASSES = (*_FOR_ANY_TARGET, limit_zeros, lighten_indices, pick_ranks, carry_payloads, parallelize, isolate)
_RECENT_GRAPHS = 256


class Target(NamedTuple):
    cuda: bool = False
    deterministic: bool = False  # whether a float scatter on a GPU must give the same bits on every run
    colors: int | None = None  # the most steps of a plan that run at once, if not as the settings say

    @property
    def allowed_colors(self) -> int:
        return self.colors or min(settings().memory_colors, settings().gpu_streams if self.cuda else num_threads())

    @property
    def graph_passes(self) -> list[Callable[[Graph], Graph]]:
        if not self.cuda:
            return list(GRAPH_PASSES)
        return [*_FOR_ANY_TARGET, lighten_indices, functools.partial(spread, deterministic=self.deterministic), isolate]


CPU = Target()


class KernelReport(NamedTuple):
    sources: tuple[Source, ...]
    code: str  # LLVM IR, or PTX for CUDA


def plan_graph(graph: Graph, target: Target = CPU) -> Plan:
    verify(graph)
    for graph_pass in target.graph_passes:
        graph = graph_pass(graph)
    groups, refusals = fuse(graph, split_axes=not target.cuda)
    colors = target.allowed_colors
    return plan_memory(graph, schedule(graph, groups, colors), refusals, colors)


class Executable:
    """`launch` takes one argument for each parameter. It gives a tuple of the outputs, None if the arguments do not
    fit, or False if a check failed. In the last two cases it has written no argument.
    """

    def __init__(self, graph: Graph, target: Target = CPU) -> None:
        self.plan = plan_graph(graph, target)
        if settings().debug:
            print(self.plan, file=sys.stderr)
        # A back end brings in LLVM, and most processes never use the one for GPUs.
        back_end = late_import(f"plait.codegen.{'cuda' if target.cuda else 'cpu'}.program")
        self._program = back_end.Program(self.plan)
        self.launch = self._program.launch

    @property
    def kernels(self) -> tuple[KernelReport, ...]:
        kernels = enumerate(self.plan.kernels)
        return tuple(KernelReport(kernel.sources, self._program.kernel_code(number)) for number, kernel in kernels)

    @property
    def library_calls(self) -> tuple[str, ...]:
        nodes = [step.node for step in self.plan.steps if isinstance(step, Call) and step.node.op == "call"]
        return tuple(node["function"].__name__ for node in nodes)

    def measure(self, *arguments: Any) -> tuple[Any, int]:
        """What `launch` gives on the CPU, and the most memory that it held beyond its arguments and results."""
        return self._program.measure(*arguments)  # type: ignore[no-any-return]

    def planned_peak(self, *arguments: Any) -> int:
        """An estimate of that memory which runs nothing, and so knows nothing of the algorithms' scratch."""
        return planned_peak(self.plan, bind(self.plan.graph, arguments))


@dataclass(unsafe_hash=True)
class _Request:
    structure: Hashable
    target: Target
    graph: Graph | None = field(compare=False)


@functools.lru_cache(_RECENT_GRAPHS)
def _compile(request: _Request) -> Executable:
    graph, request.graph = request.graph, None  # the cache keeps the request
    assert graph is not None
    return Executable(graph, request.target)


def compile_graph(graph: Graph, target: Target = CPU) -> Executable:
    """`graph` is not kept or changed."""
    return _compile(_Request(graph.structure(), target._replace(colors=target.allowed_colors), graph))
