"""Unifies equal sizes, folds constants and views, and forwards writes to their readers. No float changes a bit."""

import numpy as np

from plait.compiler.rewrite import rewrite
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node
from plait.ir.interpreter import evaluate
from plait.ir.primitives import is_elementwise
from plait.ir.sizes import Atom, Shape, Size, nonnegative, positions


def simplify(graph: Graph) -> Graph:
    known = _solve_equalities(graph)
    simplified = rewrite(graph, _simpler, known)
    for symbol, value in known.items():
        assert isinstance(symbol, sizes.Symbol)
        simplified.assume(value - symbol.minimum)
    return simplified


def _solve_equalities(graph: Graph) -> dict[Atom, Size]:
    """Eliminates parameters' symbols, so that loops over equal lengths are seen to be one loop."""
    order = sizes.symbols(*(size for parameter in graph.parameters for size in parameter.shape))
    known: dict[Atom, Size] = {}
    for assumption in graph.assumptions:
        if -assumption not in graph.assumptions or any(s not in order for s in sizes.symbols(assumption)):
            continue
        zero = sizes.substitute(assumption, known)
        for symbol in sorted(sizes.symbols(zero), key=order.index, reverse=True):
            factor, rest = sizes.split(zero, symbol)
            if factor in (1, -1) and symbol not in sizes.symbols(rest):
                solution: dict[Atom, Size] = {symbol: -factor * rest}
                known = {other: sizes.substitute(value, solution) for other, value in known.items()} | solution
                break
    return known


def _simpler(graph: Graph, node: Node) -> Node | None:
    if 0 in node.shape and node.op not in ("parameter", "sort", "relabel", "call"):
        return graph.add("empty", shape=node.shape, dtype=node.dtype)
    if is_elementwise(node.op):
        return _elementwise(graph, node)
    match node.op:
        case "view":
            return _view(graph, node.inputs[0], node.shape, node["index"])
        case "update":
            return _update(graph, node)
        case "assemble":
            return _assemble(graph, node)
        case "gather":
            return _gather(graph, node)
        case "scatter" if 0 in node.inputs[1].shape:
            return node.inputs[0]
    return None


def _elementwise(graph: Graph, node: Node) -> Node | None:
    constants = [ops.constant_of(given) for given in node.inputs]
    if all(constant is not None for constant in constants):
        with np.errstate(all="ignore"):
            return ops.full(graph, node.shape, evaluate(node, constants, node.attributes))
    if node.op == "select" and constants[0] is not None:
        return node.inputs[1 if constants[0] else 2]
    if node.op in ("convert", "bitcast") and node.inputs[0].dtype == node.dtype:
        return node.inputs[0]
    return None


def _view(graph: Graph, x: Node, shape: Shape, index: Shape) -> Node:
    if x.op == "view":
        x, index = x.inputs[0], sizes.compose(x["index"], x.shape, index)
    if x.op == "update" and (x.inputs[1].shape, x["index"]) == (shape, index):
        return x.inputs[1]
    if x.op == "literal" and x.shape and all(isinstance(at, int) for at in index):
        return ops.full(graph, shape, x.array[index])  # type: ignore[index]
    if x.op == "assemble":
        for part, corner in zip(x.inputs, x["corners"], strict=True):
            within = tuple(at - start for at, start in zip(index, corner, strict=True))
            if all(nonnegative(at) and nonnegative(n - 1 - at) for at, n in zip(within, part.shape, strict=True)):
                return _view(graph, part, shape, within)
    return ops.view(graph, x, shape, index)


def _update(graph: Graph, node: Node) -> Node:
    (base, value), index = node.inputs, node["index"]
    if base.op == "update" and (base.inputs[1].shape, base["index"]) == (value.shape, index):
        base = base.inputs[0]
    if 0 in value.shape or value is _view(graph, base, value.shape, index):
        return base
    if (value.shape, index) == (base.shape, positions(base.shape)):
        return value
    return graph.add("update", base, value, index=index)


def _assemble(graph: Graph, node: Node) -> Node:
    placed: list[tuple[Node, Shape]] = []
    for part, corner in zip(node.inputs, node["corners"], strict=True):
        if part.op == "assemble":
            for inner, offset in zip(part.inputs, part["corners"], strict=True):
                placed.append((inner, tuple(a + b for a, b in zip(corner, offset, strict=True))))
        elif 0 not in part.shape:
            placed.append((part, corner))
    if len(placed) == 1 and placed[0][0].shape == node.shape:
        return placed[0][0]
    parts, corners = zip(*placed, strict=True)
    return graph.add("assemble", *parts, shape=node.shape, corners=corners)


def _gather(graph: Graph, node: Node) -> Node | None:
    table, *indices = node.inputs
    if (constant := ops.constant_of(table)) is not None:
        return ops.full(graph, node.shape, constant)
    if all(at.op == "iota" and ops.in_range(at, extent) for at, extent in zip(indices, table.shape, strict=False)):
        trailing = positions(node.shape)[len(indices[0].shape) :]
        return _view(graph, table, node.shape, (*(at["value"] for at in indices), *trailing))
    return None
