"""Puts off each read of a size until a step needs one, so that the host waits once for several."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from plait.codegen.cuda.kernels import KernelCode
from plait.ir import sizes
from plait.ir.kernel import Kernel, Loaded, accessed, walk
from plait.ir.plan import Allocate, Call, Launch, Limit, Measure, Plan, Require, Reuse, Step
from plait.ir.sizes import Symbol


def with_late_measures(plan: Plan, kernels: Mapping[Kernel, KernelCode], committing: set[Kernel]) -> Iterator[Step]:
    """The conditions on a size move with it, but never past a write to an argument or a kernel that they protect."""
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
        if isinstance(step, Launch):
            has_condition = any(isinstance(each, Require) for each in waiting)
            needs_one |= step.kernel in committing or (has_condition and _may_index_nothing(step.kernel))
        if needs_one or isinstance(step, Call | Measure):
            yield from waiting
            waiting, unknown = [], set()
        yield step
    yield from waiting


def _may_index_nothing(kernel: Kernel) -> bool:
    """No index can be clamped into an empty axis, so the condition that there are then no indices must come first."""
    places = (size for element in map(accessed, walk(kernel.body)) if element for size in element.at)
    loaded = (atom for atom in sizes.atoms(*places) if isinstance(atom, Loaded))
    return any(not (atom.trusted or sizes.nonnegative(atom.extent - 1)) for atom in loaded)


def _symbols(step: Step, kernels: Mapping[Kernel, KernelCode]) -> list[Symbol]:
    match step:
        case Launch(kernel):
            return kernels[kernel].symbols
        case Allocate(buffer) | Reuse(buffer):
            return sizes.symbols(*buffer.shape)
        case Limit(shape):
            return sizes.symbols(*shape)
        case Require(size):
            return sizes.symbols(size)
    return []
