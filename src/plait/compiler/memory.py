"""Gives every stored value a buffer, and writes over a value that is no longer needed where that is safe.

This pass alone answers for safety. Where it cannot prove that a buffer may be overwritten, it copies.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from plait.compiler.colors import color_steps
from plait.compiler.fuse import Group
from plait.compiler.lifetimes import with_lifetimes
from plait.compiler.lower import copy_effect
from plait.compiler.nest import nest
from plait.ir import sizes
from plait.ir.graph import Graph, Node
from plait.ir.kernel import Kernel, Loop, Store, walk
from plait.ir.plan import Buffer, Call, Launch, Plan, Step, Stride, base_of, can_fail, reads, row_major, writes
from plait.ir.sizes import Size

_CACHE_LINE_PAIR = 128


@dataclass(eq=False)
class _Chain:
    """Values that succeed each other in one buffer."""

    born: int  # the step that first writes it
    nodes: list[Node] = field(default_factory=list)
    copied_from: Node | None = None
    home: Node | None = None  # the argument whose memory it uses


def plan_memory(graph: Graph, steps: list[Step], refusals: dict[Node, str], colors: int) -> Plan:
    planner = _Planner(graph, steps, overlapping=colors > 1)
    steps = planner.steps_with_copies()
    buffers = planner.buffers()
    return Plan(graph, with_lifetimes(graph, color_steps(graph, steps, buffers, colors), buffers), buffers, refusals)


class _Planner:
    def __init__(self, graph: Graph, steps: list[Step], *, overlapping: bool) -> None:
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
        # Writing over a value means waiting for all its readers, which steps that overlap should not have to.
        for parameter in () if overlapping else graph.writes:
            self._lend(parameter)
        self._follow_inputs(only_reader=overlapping)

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
        together = (len(stores) == len(places) == 1) or (one_row and new.op in ("assemble", "scatter"))
        return not loads or (together and all(store.distinct for store in stores))

    def _may_live_in(self, chain: _Chain, parameter: Node) -> bool:
        first = chain.nodes[0]
        if chain.born <= self.last_failure or any(node in self.called_with for node in chain.nodes):
            return False
        # A copy into the chain runs before the step, and would destroy what the step reads.
        if chain.copied_from not in (None, parameter) and self.last_read.get(parameter, -1) >= chain.born:
            return False
        return self._may_overwrite(parameter, first, chain.born)

    def _is_scratch(self, chain: _Chain) -> bool:
        """Whether only kernels see it, and it has no place yet."""
        seen = any(node in self.called_with or node in self.kept or node.op == "deal" for node in chain.nodes)
        return not (seen or chain.home) and sizes.product(chain.nodes[0].shape) != 1

    def _lend(self, parameter: Node) -> None:
        """Between its last read and its new value, an argument holds temporaries, as every other step of a stencil."""
        final = self.chains[self.graph.writes[parameter]]
        if parameter["layout"] != "contiguous" or not final.home:
            return
        free_from, free_until = max(self.last_read.get(parameter, -1), self.last_failure), final.born
        for chain in reversed(dict.fromkeys(self.chains.values())):
            first, last = chain.nodes[0], chain.nodes[-1]
            if not free_from < chain.born < final.born or chain.home or sizes.product(first.shape) == 1:
                continue
            if first.types != parameter.types:  # it would have to be allocated sooner, before the argument is written
                return
            if self._is_scratch(chain) and self.last_read.get(last, free_until) < free_until:
                chain.home, free_until = parameter, chain.born

    def _follow_inputs(self, *, only_reader: bool) -> None:
        """A kernel's result replaces an input that it is the last to read, element by element."""
        writers = Counter(node for step in self.steps for node in writes(step))
        readers = Counter(node for step in self.steps for node in set(self._sources(step)))
        for time, step in enumerate(self.steps):
            for new in _innermost_stores(step.kernel) if isinstance(step, Launch) else ():
                chain = self.chains[new]
                if chain.home or base_of(new) or writers[new] > 1 or new.op == "deal":
                    continue
                for old in dict.fromkeys(reads(step)):
                    if old not in self.chains or old.types != new.types or (only_reader and readers[old] > 1):
                        continue
                    earlier = self.chains[old]
                    if earlier.nodes[-1] is old and self._is_scratch(earlier) and self._may_overwrite(old, new, time):
                        earlier.nodes += chain.nodes
                        self.chains |= dict.fromkeys(chain.nodes, earlier)
                        break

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


def _innermost_stores(kernel: Kernel) -> list[Node]:
    """The body of any other loop may run on several threads, of which one could store before another loads."""
    bodies = (loop.body for loop in walk(kernel.body) if isinstance(loop, Loop))
    innermost = (body for body in bodies if not any(isinstance(statement, Loop) for statement in body))
    return list(dict.fromkeys(each.element.node for body in innermost for each in body if isinstance(each, Store)))


def _copy(source: Node, target: Node) -> Launch:
    return Launch(nest(Group(target, [copy_effect(source, target)])))


def _argument_buffer(parameter: Node) -> Buffer:
    shape, layout, paired = parameter.shape, parameter["layout"], parameter.attributes.get("paired", False)
    strides: list[Size] = [Stride(f"stride{parameter.number}.{axis}").size for axis in range(len(shape) - paired)]
    if isinstance(layout, int) and strides:
        strides[-1] = layout * (1 + paired)
    steps = row_major(shape) if layout == "contiguous" else (*strides, *[1] * paired)
    return Buffer(shape, parameter.dtype, steps, layout != "python", paired=paired)
