"""Decides when each buffer gets and gives up memory: the pool's, or that of a buffer that its color is done with.

Reuse never makes one color wait for another, and never holds memory while more is taken. Memory must not run out
once an argument is written, so all that the later steps need is taken before then.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Mapping

from plait.compiler.colors import Coloring, stretches_of
from plait.ir import sizes
from plait.ir.graph import Graph, Node
from plait.ir.plan import Allocate, Buffer, Call, Plan, Release, Reuse, Step, Stretch, reads, writes
from plait.ir.sizes import Atom, Size

_MOST_DONORS = 16  # each may cost a proof


def with_lifetimes(graph: Graph, coloring: Coloring, buffers: Mapping[Node, Buffer]) -> list[Stretch]:
    return stretches_of(coloring.turns, _Lifetimes(graph, coloring, buffers).contents())


def planned_peak(plan: Plan, known: dict[Atom, Size]) -> int:
    """The most memory in temporary arrays at once. A length that depends on the data counts as that of its source."""
    for symbol, node in plan.graph.definitions.items():
        source = node.inputs[0].inputs[0] if node.inputs[0].op == "reduce" else node.inputs[0]
        known = known | {symbol: sizes.substitute(sizes.product(source.shape), known)}
    results = {plan.buffers[output.node] for output in plan.graph.outputs}
    held: dict[Buffer, Size] = {}
    peak = 0
    for step in plan.steps:
        match step:
            case Call():
                held |= {plan.buffers[node]: plan.buffers[node].nbytes for node in writes(step)}
            case Allocate(buffer):
                held[buffer] = buffer.nbytes * buffer.is_array
            case Reuse(buffer, donor):
                held[buffer] = held.pop(donor)
            case Release(buffer):
                del held[buffer]
        total = sizes.substitute(sum(size for buffer, size in held.items() if buffer not in results), known)
        assert isinstance(total, int)
        peak = max(peak, total)
    return peak


class _Lifetimes:
    def __init__(self, graph: Graph, coloring: Coloring, buffers: Mapping[Node, Buffer]) -> None:
        self.turns, self.commit = coloring
        arguments = {buffers[parameter] for parameter in graph.parameters}
        self.results = dict.fromkeys(buffers[output.node] for output in graph.outputs)
        self.called_with: set[Buffer] = set()  # Python may keep these, or views of them
        self.needed: list[list[Buffer]] = [[] for _ in self.turns]
        users: dict[Buffer, int] = {}  # a bit for each turn
        for time, turn in enumerate(self.turns):
            given, made = (
                [buffers[node] for node in nodes(turn.step)] if turn.step else [] for nodes in (reads, writes)
            )
            if isinstance(turn.step, Call):
                self.called_with.update(given, made)
                users.update(dict.fromkeys(made, 0))
            for buffer in (buffer for buffer in (*given, *made) if buffer not in arguments):
                self.needed[time] += [buffer] * (buffer not in users)
                users[buffer] = users.get(buffer, 0) | 1 << time
        self.needed[-1] = [buffer for buffer in self.results if buffer not in users]

        # A buffer ends at the first edge of a turn, its start or its end, that comes after every use.
        self.ending: defaultdict[int, list[Buffer]] = defaultdict(list)
        for buffer, turns in users.items():
            if buffer not in self.results:
                last = turns.bit_length() - 1
                time = next(t for t in range(last, len(self.turns)) if not turns & ~self.turns[t].past & ~(1 << t))
                self.ending[2 * time + (time == last)].append(buffer)

        self.idle: defaultdict[int, list[Buffer]] = defaultdict(list)  # in each color
        self.owners: dict[Buffer, Buffer] = {}  # the buffer that each one's memory was allocated for
        self.donors: set[Buffer] = set()
        self.preparations: list[list[Step]] = [[] for _ in self.turns]

    def contents(self) -> list[list[Step]]:
        for time, turn in enumerate(self.turns):
            idle = self.idle[turn.color]
            idle += self._reusable(2 * time)
            allocated = [buffer for buffer in self.needed[time] if not self._reuse(buffer, time, idle)]
            self.preparations[min(time, self.commit)] += map(Allocate, allocated)
            if time < self.commit and (isinstance(turn.step, Call) or any(buffer.shape for buffer in allocated)):
                idle.clear()
            idle += self._reusable(2 * time + 1)
        return [
            [*self._releases(2 * time), *self.preparations[time], *filter(None, [step]), *self._releases(2 * time + 1)]
            for time, (step, *_) in enumerate(self.turns)
        ]

    def _reusable(self, edge: int) -> list[Buffer]:
        return [buffer for buffer in self.ending[edge] if buffer.is_array and buffer not in self.called_with]

    def _releases(self, edge: int) -> list[Step]:
        return [Release(buffer) for buffer in self.ending[edge] if buffer not in self.donors]

    def _reuse(self, buffer: Buffer, time: int, idle: list[Buffer]) -> bool:
        # The latest is the likeliest to be in the cache.
        candidates = {donor: self.owners.get(donor, donor) for donor in idle[: -_MOST_DONORS - 1 : -1]}
        # Memory that is too large is taken only when no more can be asked for.
        for fits in (operator.eq, _is_at_least)[: 1 + (time > self.commit)]:
            for donor, owner in candidates.items():
                if owner.kind == buffer.kind or (self._needs_only_memory(buffer) and fits(owner.nbytes, buffer.nbytes)):
                    idle.remove(donor)
                    self.donors.add(donor)
                    self.owners[buffer] = owner
                    self.preparations[time].append(Reuse(buffer, donor))
                    return True
        return False

    def _needs_only_memory(self, buffer: Buffer) -> bool:
        """Python sees any other, so its array object must have the right shape and dtype."""
        return buffer.is_array and buffer not in self.called_with and buffer not in self.results


def _is_at_least(one: Size, other: Size) -> bool:
    return sizes.nonnegative(one - other)
