"""The one driver of graph-to-graph passes."""

from collections.abc import Callable, Mapping
from typing import Any

from plait.ir.graph import Graph, Node, Output, map_sizes
from plait.ir.sizes import Atom, Size, substitute

# Given the new graph, a node just copied into it, and its original: the node to use instead, or None.
type Rule = Callable[[Graph, Node, Node], Node | None]
# Given the new graph, a node of the old one, and the copies of its inputs and attributes: its own copy.
type Copier = Callable[[Graph, Node, list[Node], dict[str, Any]], Node]


def rewrite(
    graph: Graph,
    rule: Rule = lambda *_: None,
    known: Mapping[Atom, Size] | None = None,
    copier: Copier = lambda graph, node, inputs, attributes: graph.add(node.op, *inputs, **attributes),
    order: list[Node] | None = None,
) -> Graph:
    """Copies what is live in `graph`, through `rule`, with the symbols in `known` replaced, in any valid `order`.

    Copying drops dead code and merges common subexpressions.
    """
    result = Graph()
    copies: dict[Node, Node] = {}
    values = dict(known or {})

    def renamed(size: Size) -> Size:
        return substitute(size, values) if values else size

    for node in order or graph.live():
        result.source = node.source
        attributes = {name: map_sizes(value, renamed) for name, value in node.attributes.items()}
        if node.defines:
            del attributes["length"]
        copy = copier(result, node, [copies[given] for given in node.inputs], attributes)
        copies[node] = copy = rule(result, copy, node) or copy
        if node.defines and copy.defines != node.defines:
            values[node.defines] = copy["length"]
    result.outputs = [Output(copies[node], axes) for node, axes in graph.outputs]
    result.paired = graph.paired
    written = {copies[parameter]: copies[value] for parameter, value in graph.writes.items()}
    result.writes = {parameter: value for parameter, value in written.items() if parameter is not value}
    for size in graph.assumptions:
        result.assume(renamed(size))
    return result
