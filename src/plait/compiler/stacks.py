"""Combines the layers of a stack directly where it is only reduced, as in `np.max([a, b, c], axis=0)`."""

import functools

from plait.compiler.rewrite import rewrite
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node, users_among
from plait.ir.interpreter import identity
from plait.ir.kernel import SHORT_AXIS
from plait.ir.primitives import INT64, LOCATORS, is_elementwise

_MOST_LAYERS = 16
_MOST_STEPS = 16  # between the stack and its reduction, since each is written once for every layer


def unstack(graph: Graph) -> Graph:
    reductions = _reductions_of_stacks(graph)

    def rule(result: Graph, node: Node, original: Node) -> Node | None:
        return _combined(result, node) if original in reductions else None

    return rewrite(graph, rule) if reductions else graph


def _reductions_of_stacks(graph: Graph) -> set[Node]:
    """Those that, together, are all the use that their stacks have."""
    nodes = graph.live()
    if not any(node.op == "assemble" for node in nodes):
        return set()
    steps = {node: found for node in nodes if _is_short(node) and (found := _steps_from_stacks(node))}
    users, within = users_among(nodes), set(steps).union(*steps.values())
    needed_outside = {*graph.roots(), *(step for step in within if not within.issuperset(users[step]))}
    return {reduction for reduction, found in steps.items() if needed_outside.isdisjoint(found)}


def _is_short(node: Node) -> bool:
    if node.op != "reduce" or len(node["axes"]) != 1:
        return False
    shape, [axis] = node.inputs[0].shape, node["axes"]
    pairwise = node["combiner"] == "add" and node.dtype.kind == "f" and sizes.product(shape[axis + 1 :]) == 1
    return isinstance(count := shape[axis], int) and 1 < count <= (SHORT_AXIS - 1 if pairwise else _MOST_LAYERS)


def _is_stack(node: Node, axis: int) -> bool:
    layer = (*node.shape[:axis], 1, *node.shape[axis + 1 :])
    return node.op == "assemble" and all(part.shape == layer for part in node.inputs)


def _steps_from_stacks(reduction: Node) -> set[Node]:
    """The stacks that a reduction reads, with the elementwise steps on the way."""
    [axis] = reduction["axes"]
    visited: set[Node] = set()
    found: set[Node] = set()

    def leads_to_stack(node: Node) -> bool:
        if node not in visited and len(visited) < 4 * _MOST_STEPS:
            visited.add(node)
            if _is_stack(node, axis) or (is_elementwise(node.op) and sum(map(leads_to_stack, node.inputs))):
                found.add(node)
        return node in found

    leads_to_stack(reduction.inputs[0])
    return found if len(found) <= _MOST_STEPS else set()


def _combined(graph: Graph, reduction: Node) -> Node:
    [x], [axis], combiner = reduction.inputs, reduction["axes"], reduction["combiner"]
    steps = sorted(_steps_from_stacks(reduction), key=lambda node: node.number)
    at = sizes.positions(reduction.shape)

    def layer(number: int) -> Node:
        def of(node: Node, number: int = number) -> Node:
            return done.get(node) or ops.view(graph, node, reduction.shape, (*at[:axis], number, *at[axis:]))

        done: dict[Node, Node] = {}
        for step in steps:
            if step.op == "assemble":
                done[step] = of(step.inputs[[corner[axis] for corner in step["corners"]].index(number)], 0)
            else:
                done[step] = graph.add(step.op, *map(of, step.inputs), **step.attributes)
        return of(x)

    count = x.shape[axis]
    assert isinstance(count, int)
    layers = [layer(number) for number in range(count)]
    if combiner in LOCATORS:
        return _position_of_best(graph, layers, combiner)
    start = ops.full(graph, reduction.shape, identity(combiner, x.dtype))
    return functools.reduce(functools.partial(graph.add, combiner), layers, start)


def _position_of_best(graph: Graph, layers: list[Node], combiner: str) -> Node:
    """The first one wins, and a NaN beats every number."""
    best, position = layers[0], ops.full(graph, layers[0].shape, INT64.type(0))
    for number, each in enumerate(layers[1:], 1):
        no_better = graph.add("less_equal" if combiner == "argmax" else "greater_equal", each, best)
        stays = graph.add("logical_or", no_better, graph.add("not_equal", best, best))
        best = graph.add("select", stays, best, each)
        position = ops.insert_common(graph, "select", stays, position, number)
    return position
