"""Puts off each read of a size until a step needs one, so that the host waits once for several."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from plait.codegen.cuda.kernels import KernelCode
from plait.ir import sizes
from plait.ir.kernel import Kernel
from plait.ir.plan import Allocate, Call, Launch, Limit, Measure, Plan, Require, Step
from plait.ir.sizes import Symbol


def with_late_measures(plan: Plan, kernels: Mapping[Kernel, KernelCode], committing: set[Kernel]) -> Iterator[Step]:
    """The conditions on a size move with it, and none moves past a write to an argument."""
    tenants = Counter(plan.buffers.values())
    waiting: list[Step] = []
    unknown: set[Symbol] = set()
    for step in plan.steps:
        if isinstance(step, Measure) and step.node.defines:
            buffer = plan.buffers[step.node.inputs[0]]
            if not buffer.is_array and tenants[buffer] == 1:  # so it is neither freed nor overwritten
                waiting.append(step)
                unknown.add(step.node.defines)
                continue
        needs_one = not unknown.isdisjoint(_symbols(step, kernels))
        if needs_one and isinstance(step, Require | Limit):
            waiting.append(step)
            continue
        if needs_one or isinstance(step, Call | Measure) or (isinstance(step, Launch) and step.kernel in committing):
            yield from waiting
            waiting, unknown = [], set()
        yield step
    yield from waiting


def _symbols(step: Step, kernels: Mapping[Kernel, KernelCode]) -> list[Symbol]:
    match step:
        case Launch(kernel):
            return kernels[kernel].symbols
        case Allocate(buffer):
            return sizes.symbols(*buffer.shape)
        case Limit(shape):
            return sizes.symbols(*shape)
        case Require(size):
            return sizes.symbols(size)
    return []
