"""Unifies equal sizes, folds constants and views, and forwards writes to their readers. No float changes a bit."""

import numpy as np

from plait.compiler.rewrite import rewrite
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node
from plait.ir.interpreter import evaluate
from plait.ir.primitives import is_elementwise
from plait.ir.sizes import Atom, Shape, Size, nonnegative, positions

_MOST_MERGED_PARTS = 32  # without a limit, appending again and again would take quadratic time to compile


def simplify(graph: Graph) -> Graph:
    known = _solve_equalities(graph)
    simplified = rewrite(graph, _Simplifier(graph).simpler, known)
    for symbol, value in known.items():
        assert isinstance(symbol, sizes.Symbol)
        simplified.assume(value - symbol.minimum)
    return simplified


def _solve_equalities(graph: Graph) -> dict[Atom, Size]:
    """Eliminates parameters' symbols, so that loops over equal lengths are seen to be one loop."""
    declared = sizes.symbols(*(size for parameter in graph.parameters for size in parameter.shape))
    order = {symbol: number for number, symbol in enumerate(declared)}
    known: dict[Atom, Size] = {}  # a solution may use symbols that were solved after it

    def solved(size: Size) -> Size:
        while any(symbol in known for symbol in sizes.symbols(size)):
            size = sizes.substitute(size, known)
        return size

    for assumption in graph.assumptions:
        if -assumption not in graph.assumptions or any(s not in order for s in sizes.symbols(assumption)):
            continue
        zero = solved(assumption)
        for symbol in sorted(sizes.symbols(zero), key=order.__getitem__, reverse=True):
            factor, rest = sizes.split(zero, symbol)
            if factor in (1, -1) and symbol not in sizes.symbols(rest):
                known[symbol] = -factor * rest
                break
    for atom in reversed(known):
        known[atom] = solved(known[atom])
    return known


class _Simplifier:
    def __init__(self, graph: Graph) -> None:
        # Reading past an array that is built anyway would keep its parts in memory beside it.
        self._built = set(graph.roots())
        for node in graph.live():
            for given in node.inputs:
                if not (part_read_by(node) or (_overwrites_part(node) and given is node.inputs[0])):
                    self._built.add(given)

    def simpler(self, graph: Graph, node: Node, original: Node) -> Node | None:
        if 0 in node.shape and node.op not in ("parameter", "sort", "relabel", "call"):
            return graph.add("empty", shape=node.shape, dtype=node.dtype)
        if is_elementwise(node.op):
            return _elementwise(graph, node)
        bypass = bool(node.inputs) and original.inputs[0] not in self._built
        match node.op:
            case "view":
                x, index = (part_read_by(node) if bypass else None) or (node.inputs[0], node["index"])
                return _view(graph, x, index, node.shape)
            case "variable":
                return node.inputs[0]
            case "update":
                return _update(graph, node, bypass)
            case "assemble":
                return _assemble(graph, node)
            case "gather":
                return _gather(graph, node)
            case "scatter" if 0 in node.inputs[1].shape:
                return node.inputs[0]
        return None


def part_read_by(view: Node) -> tuple[Node, Shape] | None:
    """The one written part of an array that a view lies in, and the view's index map into that part."""
    if view.op != "view":
        return None
    [x], index = view.inputs, view["index"]
    if x.op == "update" and (x.inputs[1].shape, x["index"]) == (view.shape, index):
        return x.inputs[1], positions(view.shape)
    for part, corner in zip(x.inputs, x["corners"], strict=True) if x.op == "assemble" else ():
        within = tuple(at - start for at, start in zip(index, corner, strict=True))
        if all(nonnegative(at) and nonnegative(n - 1 - at) for at, n in zip(within, part.shape, strict=True)):
            return part, within
    return None


def _overwrites_part(update: Node) -> bool:
    """Whether an update replaces just what the one before it wrote."""
    if update.op != "update" or (base := update.inputs[0]).op != "update":
        return False
    return (base.inputs[1].shape, base["index"]) == (update.inputs[1].shape, update["index"])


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


def _view(graph: Graph, x: Node, index: Shape, shape: Shape) -> Node:
    if x.op == "literal" and x.shape and all(isinstance(at, int) for at in index):
        return ops.full(graph, shape, x.array[index])  # type: ignore[index]
    return ops.view(graph, x, shape, index)


def _update(graph: Graph, node: Node, bypass: bool) -> Node:
    (base, value), index = node.inputs, node["index"]
    if 0 in value.shape or value is _view(graph, base, index, value.shape):
        return base
    if (value.shape, index) == (base.shape, positions(base.shape)):
        return value
    return graph.add("update", base.inputs[0], value, index=index) if bypass and _overwrites_part(node) else node


def _assemble(graph: Graph, node: Node) -> Node:
    placed: list[tuple[Node, Shape]] = []
    for part, corner in zip(node.inputs, node["corners"], strict=True):
        if part.op == "assemble" and len(part.inputs) < _MOST_MERGED_PARTS:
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
    places = [place for pair in zip(indices, table.shape, strict=False) if (place := _place(*pair)) is not None]
    if len(places) < len(indices):
        return None
    index = (*places, *positions(node.shape)[len(indices[0].shape) :])
    view = _view(graph, table, index, node.shape)
    return _view(graph, *found, node.shape) if (found := part_read_by(view)) else view


def _place(index: Node, extent: Size) -> Size | None:
    """An index as index arithmetic, if it is that and is known to be in range."""
    if not ops.in_range(index, extent):
        return None
    if (constant := ops.constant_of(index)) is not None:
        return int(constant)
    return index["value"] if index.op == "iota" else None
