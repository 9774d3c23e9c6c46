"""Gives each step a color. Steps of one color run in order, and those of different colors may overlap.

The first color is the longest path through the steps, and the next is the longest path through those that are left.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from plait.compiler.estimate import Estimates
from plait.ir import sizes
from plait.ir.graph import Graph, Node
from plait.ir.plan import Buffer, Call, Launch, Limit, Measure, Require, Step, Stretch, can_fail, reads, writes
from plait.runtime.ordering import dependencies

_SERIAL_COST = 8  # of an element that one thread handles alone, against one that all threads share


class Turn(NamedTuple):
    """A place in the order. One that has no step is a meeting: it follows all before it, and all after follow it."""

    step: Step | None
    color: int
    waits: tuple[int, ...]  # the turns of other colors that it must wait for
    past: int  # a bit for each turn that has ended when it begins


class Coloring(NamedTuple):
    turns: list[Turn]  # the last is a meeting
    commit: int  # the meeting after which arguments are written, and nothing may fail


def color_steps(graph: Graph, steps: list[Step], buffers: Mapping[Node, Buffer], colors: int) -> Coloring:
    arguments = {buffers[parameter] for parameter in graph.parameters}
    writing = (time for time, step in enumerate(steps) if any(buffers[node] in arguments for node in writes(step)))
    commit = next(writing, len(steps))
    needs: list[set[int]] = [set() for _ in steps]
    painted = [0] * len(steps)
    if colors > 1:
        needs, costs = dependencies(_uses(graph, steps, buffers)), _costs(graph, steps)
        painted = _paint(needs, costs, colors)
        if commit < len(steps) and _could_overlap(needs, costs, commit):
            commit = max((time + 1 for time, step in enumerate(steps) if can_fail(step)), default=0)
    start = next((time for time, step in enumerate(steps) if not isinstance(step, Require | Limit)), len(steps))
    order = _Order()
    numbers: list[int] = []
    for time, step in enumerate(steps):
        if time in (start, commit):
            order.meet()
        numbers.append(order.add(step, painted[time], {numbers[earlier] for earlier in needs[time]}))
    order.meet()
    return Coloring(order.turns, numbers[commit] - 1 if commit < len(steps) else len(order.turns) - 1)


def stretches_of(turns: Sequence[Turn], contents: Sequence[list[Step]]) -> list[Stretch]:
    """Joins neighboring turns of one color, given all the steps of each, unless that would make one wait longer."""
    awaited = {earlier for turn in turns for earlier in turn.waits}
    stretches: list[Stretch] = []
    numbers: list[int] = []
    for time, (turn, steps) in enumerate(zip(turns, contents, strict=True)):
        if not stretches or turn.color != stretches[-1].color or turn.waits or time - 1 in awaited:
            stretches.append(Stretch(turn.color, [], tuple(numbers[earlier] for earlier in turn.waits)))
        stretches[-1].steps.extend(steps)
        numbers.append(len(stretches) - 1)
    return stretches


def _uses(
    graph: Graph, steps: list[Step], buffers: Mapping[Node, Buffer]
) -> Iterator[tuple[list[Hashable], list[Hashable]]]:
    """The variables that each step reads and writes: buffers, and nodes that stand for sizes and partial results."""
    measures: dict[Node, set[Node]] = {}
    for node in graph.nodes:
        inherited = (measures[given] for given in graph.needs(node))
        measures[node] = set([node] if node.defines else []).union(*inherited)
    made = {buffers[parameter] for parameter in graph.parameters}
    conditions: list[Hashable] = []
    checks: list[Hashable] = []
    for time, step in enumerate(steps):
        loaded = [buffers[node] for node in reads(step)]
        # Any step may count on a condition on sizes. Kernels clamp what they read, and need not wait for a check.
        read: list[Hashable] = [*loaded, *conditions, *(size for node in writes(step) for size in measures[node])]
        written: list[Hashable] = [time, *(buffers[node] for node in writes(step)), *(set(loaded) - made)]
        made.update(loaded, (buffers[node] for node in writes(step)))
        match step:
            case Launch(kernel):
                read += [*kernel.carries, *(size for node in reads(step) for size in measures[node])]
                written += kernel.totals
                checks += [time] * can_fail(step)
            case Call(node) | Measure(node):
                read += [*measures[node], *(checks if node.op in ("call", "measure") else ())]
                written.append(node)
            case Require() | Limit():
                symbols = sizes.symbols(*(step.shape if isinstance(step, Limit) else [step.size]))
                read += [graph.definitions[symbol] for symbol in symbols if symbol in graph.definitions]
                conditions = [time]
        yield read, written


def _costs(graph: Graph, steps: list[Step]) -> list[int]:
    estimates = Estimates(graph.live(), ())

    def cost(step: Step) -> int:
        arrays = [node for node in (*reads(step), *writes(step)) if sizes.product(node.shape) != 1]
        elements = max((estimates.size(sizes.product(node.shape)) for node in arrays), default=0)
        return elements * (1 if isinstance(step, Launch) and step.kernel.chunks != 1 else _SERIAL_COST)

    return list(map(cost, steps))


def _paint(needs: list[set[int]], costs: list[int], colors: int) -> list[int]:
    """When the colors are used up, each further path goes to the one with the least work."""
    painted: dict[int, int] = {}
    left, loads = list(costs), [0] * min(colors, len(costs))
    while any(left):
        color = loads.index(min(loads))
        for time in filter(left.__getitem__, _longest_path(needs, left)):
            painted[time], loads[color], left[time] = color, loads[color] + left[time], 0
    for time, earlier in enumerate(needs):  # a step on scalars goes with the last one that it needs
        painted.setdefault(time, painted[max(earlier)] if earlier else 0)
    return [painted[time] for time in range(len(needs))]


def _longest_path(needs: list[set[int]], costs: list[int]) -> Iterator[int]:
    lengths: list[int] = []
    for earlier, cost in zip(needs, costs, strict=True):
        lengths.append(cost + max((lengths[time] for time in earlier), default=0))
    candidates: Sequence[int] = range(len(needs))
    while candidates:
        yield (time := max(candidates, key=lengths.__getitem__))
        candidates = sorted(needs[time])


def _could_overlap(needs: list[set[int]], costs: list[int], commit: int) -> bool:
    """Whether a meeting just before step `commit` would hold up work that need not wait."""
    pasts: list[int] = []
    for earlier in needs:
        pasts.append(_union(pasts[time] | 1 << time for time in earlier))
    work = _union(1 << time for time in range(commit) if costs[time])
    return any(work & ~pasts[time] for time in range(commit, len(needs)) if costs[time])


def _union(sets: Iterator[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


class _Order:
    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self._latest: dict[int, int] = {}  # the last turn of each color
        self._meeting: set[int] = set()

    def add(self, step: Step | None, color: int, needs: set[int]) -> int:
        past = self._through(self._latest[color]) if color in self._latest else 0
        waits = []
        for time in sorted(needs | self._meeting, reverse=True):
            if not past >> time & 1:
                waits.append(time)
                past |= self._through(time)
        self._latest[color] = len(self.turns)
        self.turns.append(Turn(step, color, tuple(waits), past))
        return self._latest[color]

    def meet(self) -> None:
        self._meeting = {self.add(None, 0, set(self._latest.values()))}

    def _through(self, time: int) -> int:
        return self.turns[time].past | 1 << time
