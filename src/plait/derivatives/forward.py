"""Forward mode: adds to a graph the instructions that compute tangents."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence

from plait.derivatives import combinations, elementwise, matrices, offsets
from plait.derivatives.indices import take_along
from plait.derivatives.tangents import Missing, Tangent
from plait.ir import ops
from plait.ir.algebra import Real
from plait.ir.graph import Graph, Node
from plait.ir.primitives import GIVE_SEVERAL_RESULTS
from plait.ir.products import Product
from plait.ir.solvers import Solver

# Which inputs hold data, where the others are indices, bounds or masks.
_DATA = dict.fromkeys(("gather", "reduce_segments", "scan"), slice(1)) | {"scatter": slice(2), "select": slice(1, 3)}


def ancestors(nodes: Iterable[Node], is_leaf: Callable[[Node], bool]) -> list[Node]:
    """`nodes` and what they are computed from, in order, but nothing from behind a leaf."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += () if is_leaf(node) else node.inputs
    return sorted(found, key=operator.attrgetter("number"))


def tangents_of(graph: Graph, nodes: Sequence[Node], seeds: Mapping[Node, Tangent]) -> list[Tangent]:
    """Each new instruction is linear in the tangents, and has the source line of the one that it is derived from."""
    tangents, source = dict(seeds), graph.source
    first = min((seed.number for seed in seeds), default=len(graph.nodes))
    on_the_way = ancestors(nodes, lambda node: node.number < first or node in seeds)
    cancelling = offsets.cancelling(graph, on_the_way, nodes)
    for node in on_the_way:
        if node not in seeds and node.op not in GIVE_SEVERAL_RESULTS:
            graph.source = node.source
            tangents[node] = None if node in cancelling else _tangent(graph, node, tangents)
    graph.source = source
    return [tangents[node] for node in nodes]


def _data_of(node: Node) -> Sequence[Node]:
    """The inputs whose tangents matter."""
    if node.op == "result":
        source, position = node.inputs[0], node["position"]
        if source.attributes.get("function") == Solver("slogdet") and not position:  # the sign
            return ()
        return [source.inputs[max(position - 1, 0)]] if source.op == "sort" else source.inputs
    if node.op in elementwise.RULES:
        return [x for x, rule in zip(node.inputs, elementwise.RULES[node.op], strict=True) if rule]
    return () if node.attributes.get("frozen") else node.inputs[_DATA.get(node.op, slice(None))]


def _tangent(graph: Graph, node: Node, tangents: Mapping[Node, Tangent]) -> Tangent:
    data = _data_of(node)
    if node.dtype.kind in "iu" and node.op != "bitcast":  # an integer depends on a float smoothly only through its bits
        data = [x for x in data if x.dtype.kind in "iu"]
    given = [tangents.get(x) for x in data]
    if node.dtype.kind == "b" or not any(given):
        return None
    if missing := next((tangent for tangent in given if isinstance(tangent, Missing)), None):
        return missing
    if node.op == "bitcast":
        return Missing(node.source, "it reads the bits of a float")
    if node.dtype.kind == "c":
        return Missing(node.source, "it makes complex numbers")
    known = {x: tangent for x, tangent in zip(data, given, strict=True) if isinstance(tangent, Node)}
    if node.op in elementwise.RULES:
        values = [Real(graph, x) for x in (node, *node.inputs)]
        rules = zip(elementwise.RULES[node.op], node.inputs, strict=True)
        return _sum(graph, [rule(Real(graph, known[x]), *values).node for rule, x in rules if rule and x in known])
    if node.op == "result":
        return _of_result(graph, node, known)
    filled = [known.get(x) or ops.zeros_like(graph, x) for x in data]
    if node.op == "variable":
        return filled[0]
    if node.attributes.get("combiner", "add") not in ("add", "assign"):
        return combinations.tangent_of(graph, node, filled)
    inputs = list(node.inputs)
    inputs[_DATA.get(node.op, slice(None))] = filled
    return graph.add(node.op, *inputs, **node.attributes)  # every other primitive is linear


def _sum(graph: Graph, terms: Sequence[Node]) -> Node:
    return functools.reduce(functools.partial(graph.add, "add"), terms)


def _of_result(graph: Graph, node: Node, known: Mapping[Node, Node]) -> Tangent:
    [source] = node.inputs
    if source.op != "call":  # it moves elements, and its second or third result says from where
        [tangent] = known.values()
        origins = graph.add("result", source, position=1 if source.op == "sort" else 2)
        return take_along(graph, tangent, origins, len(node.shape) - 1)
    if isinstance(function := source["function"], Solver):
        return matrices.tangent_of(graph, node, known)
    if not isinstance(function, Product):
        return Missing(node.source, f"it calls {function.__name__}")
    (a, b), product = source.inputs, dataclasses.replace(function, absorbing=True)
    terms = [product.of(graph, known[a], b)] if a in known else []
    return _sum(graph, terms + ([product.of(graph, a, known[b])] if b in known else []))
