"""Sorts very short rows with a fixed network of comparisons, which a kernel runs on many rows at once."""

from plait.compiler.rewrite import rewrite
from plait.ir import ops
from plait.ir.graph import Graph, Node
from plait.ir.primitives import INT64
from plait.ir.sizes import positions

LONGEST_ROW = 9


def sort_short_rows(graph: Graph) -> Graph:
    return rewrite(graph, _through_network) if any(map(_is_short_sort, graph.nodes)) else graph


def _is_short_sort(node: Node) -> bool:
    if node.op != "sort" or len(node.shape) < 2:
        return False
    return isinstance(length := node.shape[-1], int) and 1 < length <= LONGEST_ROW


def _through_network(graph: Graph, node: Node, original: Node) -> Node | None:
    if original.op == "result" and _is_short_sort(sort := node.inputs[0]):
        columns = _sorted_columns(graph, sort.inputs[0])[node["position"]]
        shape = (*node.shape[:-1], 1)
        return ops.concatenate(
            graph, [ops.view(graph, x, shape, positions(shape)[:-1]) for x in columns], len(shape) - 1
        )
    return None


def _sorted_columns(graph: Graph, keys: Node) -> tuple[list[Node], list[Node]]:
    """Of the keys and of their positions. Only neighbors are exchanged, so equal keys keep their order."""
    rows, length = keys.shape[:-1], keys.shape[-1]
    assert isinstance(length, int)
    values = [ops.view(graph, keys, rows, (*positions(rows), column)) for column in range(length)]
    order = [ops.full(graph, rows, column, INT64) for column in range(length)]
    for turn in range(length):
        for left in range(turn % 2, length - 1, 2):
            exchange = _precedes(graph, values[left + 1], values[left])
            for columns in (values, order):
                a, b = columns[left : left + 2]
                columns[left : left + 2] = graph.add("select", exchange, b, a), graph.add("select", exchange, a, b)
    return values, order


def _precedes(graph: Graph, key: Node, other: Node) -> Node:
    """NaN comes last."""
    if key.dtype.kind != "f":
        return graph.add("less", key, other)
    is_later = graph.add("logical_or", graph.add("greater_equal", key, other), graph.add("isnan", key))
    return graph.add("logical_not", is_later)
