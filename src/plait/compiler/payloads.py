"""Turns `x[argsort(keys)]` into a payload that the sort moves along, which spares a gather in random order."""

from collections import defaultdict

from plait.compiler.rewrite import rewrite
from plait.ir import ops
from plait.ir.graph import Graph, Node
from plait.ir.sizes import positions


def is_sort(node: Node) -> bool:
    return node.op == "sort" or "like_sort" in node.attributes


def count_sorts(graph: Graph, nodes: list[Node]) -> dict[Node, int]:
    """The most sorts on any path that ends in each node."""
    counts: dict[Node, int] = {}
    for node in nodes:
        counts[node] = max((counts[given] for given in graph.needs(node)), default=0) + is_sort(node)
    return counts


def carry_payloads(graph: Graph) -> Graph:
    if not any(map(is_sort, graph.nodes)):
        return graph
    nodes = graph.live()
    sorts_before = count_sorts(graph, nodes)
    riders: defaultdict[Node, list[Node]] = defaultdict(list)  # the gathers by each sort's order
    for node in nodes:
        if node.op == "gather" and len(node.inputs) == 2 and len(node.shape) == len(node.inputs[0].shape) == 1:
            table, order = node.inputs
            if order.op == "result" and order["position"] == 1 and (sort := order.inputs[0]).op == "sort":
                riders[sort] += [node] * (sorts_before[table] < sorts_before[sort] and _covers(graph, table, order))
    if not any(riders.values()):
        return graph
    sort_of = {gather: sort for sort, gathers in riders.items() for gather in gathers}
    copies: dict[Node, Node] = {}

    def with_payloads(new: Graph, node: Node, original: Node) -> Node:
        if gathers := riders.get(original):
            keys = node.inputs[0]
            tables = (_column(new, copies[gather.inputs[0]], keys) for gather in gathers)
            node = new.add("sort", *node.inputs, *(table for table in tables if table is not keys))
        elif sort := sort_of.get(original):
            moved = copies[sort]
            column = moved.inputs.index(_column(new, node.inputs[0], moved.inputs[0]))
            node = new.add("result", moved, position=column and column + 1)
        copies[original] = node
        return node

    # Each sort waits for all that can be computed without it.
    return rewrite(graph, with_payloads, order=sorted(nodes, key=sorts_before.__getitem__))


def _column(graph: Graph, table: Node, keys: Node) -> Node:
    """As much of `table` as the keys cover; or all of an argument, since a part would have to be copied."""
    whole = table.op == "parameter" and table["layout"] == "contiguous"
    return table if whole else ops.view(graph, table, keys.shape, positions(keys.shape))


def _covers(graph: Graph, table: Node, order: Node) -> bool:
    return ops.in_range(order, table.shape[0]) or table.shape[0] - order.shape[0] in graph.assumptions
