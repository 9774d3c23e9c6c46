"""Orders the steps: first whatever can fail, so that nothing has been written by then, and readers before writers."""

import dataclasses
import heapq
from collections import Counter
from collections.abc import Iterator

from plait.compiler.fuse import Group
from plait.compiler.lower import Fold
from plait.compiler.nest import nest
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node
from plait.ir.plan import Call, Launch, Limit, Measure, Require, Step, base_of, can_fail, reads, writes
from plait.ir.primitives import GIVE_SEVERAL_RESULTS, RUN_AS_CALLS


def schedule(graph: Graph, groups: list[Group], colors: int) -> list[Step]:
    steps = {group: _step(group) for group in groups}
    results = _results(graph, [step for step in steps.values() if step])
    for group in groups:
        if group.node.op in RUN_AS_CALLS:
            parts = [results.get((group.node, position)) for position in range(len(group.node.types))]
            steps[group] = Call(group.node, tuple(parts) if group.node.op in GIVE_SEVERAL_RESULTS else (group.node,))
    ordered: list[Step] = []
    for group in _order(graph, steps):
        ordered += map(_launch, _apart(group)) if colors > 1 and _is_divisible(group) else filter(None, [steps[group]])
    return list(_with_conditions(graph, ordered))


def _is_divisible(group: Group) -> bool:
    """Serial scans and scatters that share a loop do not need each other. A float sum might change its lanes."""
    nodes = {effect.statements[-1].element.node for effect in group.effects}
    folds = (element.node for element, definition in group.definitions.items() if isinstance(definition, Fold))
    serial = group.chunks == 1 and all(node.op in ("scan", "scatter") for node in nodes)
    return serial and len(nodes) > 1 and all(node.dtype.kind != "f" for node in folds)


def _apart(group: Group) -> Iterator[Group]:
    return (dataclasses.replace(group, effects=[effect]) for effect in group.effects)


def _launch(group: Group) -> Launch:
    return Launch(nest(group))


def _step(group: Group) -> Step | None:
    if group.effects:
        return _launch(group)
    if group.node.op in RUN_AS_CALLS:
        return Call(group.node, ())
    return Measure(group.node) if group.node.op == "measure" else None


def _results(graph: Graph, steps: list[Step]) -> dict[tuple[Node, int], Node]:
    """The parts of calls' results that something reads."""
    bases = [base for step in steps for base in map(base_of, writes(step)) if base]
    needed = [*graph.roots(), *bases, *(node for step in steps for node in reads(step))]
    return {(node.inputs[0], node["position"]): node for node in needed if node.op == "result"}


def _order(graph: Graph, steps: dict[Group, Step | None]) -> Iterator[Group]:
    leaders: dict[Group, list[Group]] = {group: [] for group in steps}
    for group in steps:
        for follower in group.followers:
            leaders[follower].append(group)
    urgent = [group for group, step in steps.items() if step and can_fail(step)]
    feeds_a_check = set(urgent)
    while urgent:
        new = set(leaders[urgent.pop()]) - feeds_a_check
        feeds_a_check |= new
        urgent += new

    numbers = {group: number for number, group in enumerate(steps)}
    groups = list(steps)

    def priority(group: Group) -> tuple[bool, bool, int, int]:
        step = steps[group]
        overwrites = group.commits or bool(step and any(map(base_of, writes(step))))
        return group not in feeds_a_check, overwrites, group.node.number, numbers[group]

    waiting = Counter({group: len(before) for group, before in leaders.items()})
    ready = sorted(priority(group) for group in steps if not waiting[group])
    while ready:
        yield (group := groups[heapq.heappop(ready)[-1]])
        for follower in group.followers:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, priority(follower))
    assert not waiting.total(), "fusion made a cycle"


def _with_conditions(graph: Graph, steps: list[Step]) -> Iterator[Step]:
    """Tests each condition on sizes as soon as its symbols are known."""
    arguments = {sizes.product(parameter.shape) for parameter in graph.parameters}
    shapes = {sizes.product(node.shape): node.shape for node in graph.live()}
    pending: list[tuple[Step, set[sizes.Symbol]]] = [
        *(
            (Limit(shape), set(sizes.symbols(*shape)))
            for size, shape in shapes.items()
            if size not in arguments and ops.may_be_huge(size)
        ),
        *((Require(size), set(sizes.symbols(size))) for size in graph.assumptions),
    ]
    unknown = set(graph.definitions)
    for step in [None, *steps]:
        if step:
            yield step
        if step is None or (isinstance(step, Call | Measure) and step.node.defines):
            unknown -= {step.node.defines} if step else set()
            yield from (condition for condition, needs in pending if not needs & unknown)
            pending = [(condition, needs) for condition, needs in pending if needs & unknown]
