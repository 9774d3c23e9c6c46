"""Writes out sorts of very short rows, and searches of very short tables, as comparisons that fuse into kernels."""

import functools
from collections.abc import Iterator

from plait.compiler.rewrite import rewrite
from plait.ir import ops
from plait.ir.graph import Graph, Node
from plait.ir.primitives import INT64
from plait.ir.sizes import positions

_LONGEST = 9
_LONGEST_OF_INTEGERS = 25  # whose order among equals cannot be seen


def unroll(graph: Graph) -> Graph:
    return rewrite(graph, _unrolled) if any(_length(node) for node in graph.nodes) else graph


def _length(node: Node) -> int:
    """Of the rows or the table, if `node` is to be written out, and otherwise 0."""
    if node.op == "result" and node.inputs[0].op == "sort" and len(node.shape) > 1:
        length, longest = node.shape[-1], _LONGEST_OF_INTEGERS if _is_sorted_integers(node) else _LONGEST
    elif node.op in ("search", "member"):
        length, longest = node.inputs[node.op == "member"].shape[0], _LONGEST
    else:
        return 0
    return length if isinstance(length, int) and length <= longest else 0


def _is_sorted_integers(result: Node) -> bool:
    return result["position"] == 0 and result.dtype.kind != "f"


def _unrolled(graph: Graph, node: Node, original: Node) -> Node | None:
    if not (length := _length(original)):
        return None
    if node.op == "result":
        return _sorted(graph, node, length)
    table, values = node.inputs if node.op == "search" else reversed(node.inputs)
    keys = [ops.view(graph, table, values.shape, (at,)) for at in range(length)]
    if node.op == "member":
        return functools.reduce(
            functools.partial(graph.add, "logical_or"), (graph.add("equal", values, x) for x in keys)
        )
    if node["side"] == "left":
        passed = [_precedes(graph, key, values) for key in keys]
    else:
        passed = [graph.add("logical_not", _precedes(graph, values, key)) for key in keys]
    return functools.reduce(functools.partial(graph.add, "add"), (ops.convert(graph, x, node.dtype) for x in passed))


def _sorted(graph: Graph, result: Node, length: int) -> Node:
    keys, rows = result.inputs[0].inputs[0], result.shape[:-1]
    values = [ops.view(graph, keys, rows, (*positions(rows), column)) for column in range(length)]
    order = [ops.full(graph, rows, column, INT64) for column in range(length)]
    if _is_sorted_integers(result):
        for i, j in _merge_exchanges(length):
            values[i], values[j] = (graph.add(op, values[i], values[j]) for op in ("minimum", "maximum"))
    else:
        for i in (i for turn in range(length) for i in range(turn % 2, length - 1, 2)):  # neighbors, to be stable
            exchange = _precedes(graph, values[i + 1], values[i])
            for columns in (values, order):
                a, b = columns[i : i + 2]
                columns[i : i + 2] = graph.add("select", exchange, b, a), graph.add("select", exchange, a, b)
    parts = [ops.view(graph, x, (*rows, 1), positions(rows)) for x in (order if result["position"] else values)]
    return ops.concatenate(graph, parts, len(rows))


def _merge_exchanges(length: int) -> Iterator[tuple[int, int]]:
    """The pairs of Batcher's odd-even merge sort."""
    for level in range((length - 1).bit_length()):
        half = 1 << level
        for gap in (half >> shift for shift in range(level + 1)):
            for start in range(gap % half, length - gap, 2 * gap):
                pairs = ((i, i + gap) for i in range(start, min(start + gap, length - gap)))
                yield from ((i, j) for i, j in pairs if i // (2 * half) == j // (2 * half))


def _precedes(graph: Graph, key: Node, other: Node) -> Node:
    """NaN comes last."""
    if key.dtype.kind != "f":
        return graph.add("less", key, other)
    is_later = graph.add("logical_or", graph.add("greater_equal", key, other), graph.add("isnan", key))
    return graph.add("logical_not", is_later)
