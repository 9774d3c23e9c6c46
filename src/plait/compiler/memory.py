"""Gives every stored value a buffer, updates in place where that is safe, and frees each buffer after its last use.

This pass alone answers for safety. Where it cannot prove that a buffer may be overwritten, it copies.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from plait.compiler.fuse import Group
from plait.compiler.lower import copy_effect
from plait.compiler.nest import nest
from plait.ir import sizes
from plait.ir.graph import Graph, Node
from plait.ir.plan import (
    Allocate,
    Buffer,
    Call,
    Launch,
    Plan,
    Release,
    Step,
    Stride,
    base_of,
    can_fail,
    reads,
    row_major,
    writes,
)
from plait.ir.sizes import Atom, Size

_CACHE_LINE_PAIR = 128


@dataclass(eq=False)
class _Chain:
    """Values that succeed each other in one buffer."""

    born: int  # the step that first writes it
    nodes: list[Node] = field(default_factory=list)
    copied_from: Node | None = None
    home: Node | None = None  # the argument whose memory it uses


def plan_memory(graph: Graph, steps: list[Step], refusals: dict[Node, str]) -> Plan:
    planner = _Planner(graph, steps)
    steps = planner.steps_with_copies()
    buffers = planner.buffers()
    return _allocating_first(Plan(graph, _with_lifetimes(graph, steps, buffers), buffers, refusals))


def peak_bytes(plan: Plan, known: dict[Atom, Size]) -> int:
    """The most memory in temporary arrays at once. A length that depends on the data counts as that of its source."""
    for symbol, node in plan.graph.definitions.items():
        source = node.inputs[0].inputs[0] if node.inputs[0].op == "reduce" else node.inputs[0]
        known = known | {symbol: sizes.substitute(sizes.product(source.shape), known)}
    results = {plan.buffers[output.node] for output in plan.graph.outputs}
    held: set[Buffer] = set()
    peak = 0
    for step in plan.steps:
        held.update(plan.buffers[node] for node in writes(step) if isinstance(step, Call))
        if isinstance(step, Allocate):
            held.add(step.buffer)
        elif isinstance(step, Release):
            held.remove(step.buffer)
        arrays = (buffer for buffer in held if buffer.is_array and buffer not in results)
        total = sizes.substitute(sum(sizes.product(buffer.shape) * buffer.dtype.itemsize for buffer in arrays), known)
        assert isinstance(total, int)
        peak = max(peak, total)
    return peak


class _Planner:
    def __init__(self, graph: Graph, steps: list[Step]) -> None:
        self.graph, self.steps = graph, steps
        self.kept = {*(output.node for output in graph.outputs), *graph.writes.values()}
        self.called_with = {node for step in steps if isinstance(step, Call) for node in (*reads(step), *writes(step))}
        self.last_failure = max((time for time, step in enumerate(steps) if can_fail(step)), default=-1)
        self.last_read = {node: time for time, step in enumerate(steps) for node in self._sources(step)}
        self.chains: dict[Node, _Chain] = {}
        for time, step in enumerate(steps):
            for node in [*(given for given in reads(step) if given.op == "empty"), *writes(step)]:
                self._add_to_chain(node, time)
        for node in self.kept:
            self._add_to_chain(node, len(steps))
        for parameter, value in graph.writes.items():
            if self._may_live_in(self.chains[value], parameter):
                self.chains[value].home = parameter

    @staticmethod
    def _sources(step: Step) -> list[Node]:
        return [*reads(step), *filter(None, map(base_of, writes(step)))]

    def _add_to_chain(self, node: Node, time: int) -> None:
        if node in self.chains:
            return
        base = base_of(node)
        if base and base.op == "empty":
            self._add_to_chain(base, time)
        if base in self.chains and base not in self.kept and self._may_overwrite(base, node, time):
            self.chains[node] = self.chains[base]
        else:
            self.chains[node] = _Chain(time, copied_from=base if base and base.op != "empty" else None)
        self.chains[node].nodes.append(node)

    def _may_overwrite(self, old: Node, new: Node, time: int) -> bool:
        """Whether step `time` may write `new` where `old` is."""
        if self.last_read.get(old, -1) != time:
            return self.last_read.get(old, -1) < time
        step = self.steps[time]
        if not isinstance(step, Launch) or any(base_of(node) is old and node is not new for node in writes(step)):
            return False
        # A loop body loads all it needs before it stores, so it may read the very elements that it replaces.
        loads = {element.at for element in step.kernel.loads if element.node is old}
        stores = [store for store in step.kernel.stores if store.element.node is new]
        places = loads | {store.element.at for store in stores}
        # Or their neighbors along a last axis that is written out, as the two parts of a complex number are.
        one_row = len({at[:-1] for at in places}) == 1 and all(at and isinstance(at[-1], int) for at in places)
        together = (len(stores) == len(places) == 1) or (one_row and new.op == "assemble")
        return not loads or (together and all(store.distinct for store in stores))

    def _may_live_in(self, chain: _Chain, parameter: Node) -> bool:
        first = chain.nodes[0]
        if chain.born <= self.last_failure or any(node in self.called_with for node in chain.nodes):
            return False
        # A copy into the chain runs before the step, and would destroy what the step reads.
        if chain.copied_from not in (None, parameter) and self.last_read.get(parameter, -1) >= chain.born:
            return False
        return self._may_overwrite(parameter, first, chain.born)

    def steps_with_copies(self) -> list[Step]:
        before: defaultdict[int, list[Step]] = defaultdict(list)
        for chain in dict.fromkeys(self.chains.values()):
            if chain.copied_from and chain.copied_from is not chain.home:
                before[chain.born].append(_copy(chain.copied_from, chain.nodes[0]))
        steps = [each for time, step in enumerate(self.steps) for each in (*before[time], step)]
        homeless = [(value, parameter) for parameter, value in self.graph.writes.items() if not self.chains[value].home]
        return [*steps, *(_copy(*pair) for pair in homeless)]

    def buffers(self) -> dict[Node, Buffer]:
        buffers = {parameter: _argument_buffer(parameter) for parameter in self.graph.parameters}
        outputs = dict(self.graph.outputs)
        paired = {self.graph.outputs[at].node for at in self.graph.paired}
        for chain in dict.fromkeys(self.chains.values()):
            last = chain.nodes[-1]
            if chain.home:
                buffer = buffers[chain.home]
            elif last.op == "deal":  # threads must not share a cache line
                size = sizes.product(last.shape[1:]) + _CACHE_LINE_PAIR // last.dtype.itemsize
                buffer = Buffer((last.shape[0], size), last.dtype, (size, *row_major(last.shape[1:])))
            else:
                is_array = bool(last.shape) or last in outputs or not self.called_with.isdisjoint(chain.nodes)
                buffer = Buffer(last.shape, last.dtype, row_major(last.shape), is_array, outputs.get(last, ()))
                buffer.paired = last in paired
            buffers.update(dict.fromkeys(chain.nodes, buffer))
        return buffers


def _copy(source: Node, target: Node) -> Launch:
    return Launch(nest(Group(target, [copy_effect(source, target)])))


def _argument_buffer(parameter: Node) -> Buffer:
    shape, layout, paired = parameter.shape, parameter["layout"], parameter.attributes.get("paired", False)
    strides: list[Size] = [Stride(f"stride{parameter.number}.{axis}").size for axis in range(len(shape) - paired)]
    if isinstance(layout, int) and strides:
        strides[-1] = layout * (1 + paired)
    steps = row_major(shape) if layout == "contiguous" else (*strides, *[1] * paired)
    return Buffer(shape, parameter.dtype, steps, layout != "python", paired=paired)


def _with_lifetimes(graph: Graph, steps: list[Step], buffers: dict[Node, Buffer]) -> list[Step]:
    used = [dict.fromkeys(buffers[node] for node in (*reads(step), *writes(step))) for step in steps]
    last_use = {buffer: time for time, group in enumerate(used) for buffer in group}
    present = {buffers[parameter] for parameter in graph.parameters}
    outputs = [buffers[output.node] for output in graph.outputs]
    lasting = {*present, *outputs}
    result: list[Step] = []
    for time, step in enumerate(steps):
        present.update(buffers[node] for node in writes(step) if isinstance(step, Call))
        result += [*(Allocate(buffer) for buffer in used[time] if buffer not in present), step]
        present.update(used[time])
        result += [Release(buffer) for buffer in used[time] if last_use[buffer] == time and buffer not in lasting]
    return [*result, *(Allocate(buffer) for buffer in outputs if buffer not in present)]


def _allocating_first(plan: Plan) -> Plan:
    """Memory must not run out once an argument is written. So later buffers are made sooner, and used in turn."""
    start = next((time for time, step in enumerate(plan.steps) if plan.writes_argument(step)), len(plan.steps))
    replacements: dict[Buffer, Buffer] = {}
    idle: defaultdict[Hashable, list[Buffer]] = defaultdict(list)
    later: list[Step] = []
    for step in plan.steps[start:]:
        if isinstance(step, Allocate):
            spare = idle[step.buffer.kind]
            replacements[step.buffer] = spare.pop() if spare else step.buffer
        elif isinstance(step, Release) and step.buffer in replacements:
            idle[step.buffer.kind].append(replacements[step.buffer])
        else:
            later.append(step)
    made, unused = dict.fromkeys(replacements.values()), itertools.chain(*idle.values())
    steps = [*plan.steps[:start], *map(Allocate, made), *later, *map(Release, unused)]
    buffers = {node: replacements.get(buffer, buffer) for node, buffer in plan.buffers.items()}
    return Plan(plan.graph, steps, buffers, plan.refusals)
