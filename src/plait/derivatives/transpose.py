"""Reverse mode: the transpose of the linear instructions that forward mode made."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from plait.derivatives import matrices, views
from plait.derivatives.forward import ancestors
from plait.derivatives.indices import grid, segment_members, swapped, unreduced
from plait.derivatives.terms import Scattered, Term, add_up
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node
from plait.ir.primitives import INT64, is_elementwise
from plait.ir.products import Product
from plait.ir.sizes import positions
from plait.ir.solvers import Solver


def linear_part(seeds: Collection[Node], tangents: Iterable[Node]) -> dict[Node, None]:
    """The instructions on the way from `seeds` to `tangents`, in order."""
    first = min((seed.number for seed in seeds), default=0)
    linear: dict[Node, None] = {}
    for node in ancestors(tangents, lambda node: node.number < first or node in seeds):
        if node in seeds or any(given in linear for given in node.inputs):
            linear[node] = None
    return linear


def transpose(graph: Graph, seeds: Sequence[Node], given: Sequence[tuple[Node, Node]]) -> list[Node | None]:
    """The cotangents of `seeds`, `given` pairs of a tangent and its cotangent. None is zero."""
    source, linear = graph.source, linear_part(set(seeds), (tangent for tangent, _ in given))
    terms: dict[Node, list[Term]] = {node: [] for node in (*linear, *seeds)}
    for tangent, cotangent in given:
        terms[tangent].append(cotangent)
    for node in reversed(linear):
        if node.op != "variable" and terms[node] and 0 not in node.shape:
            graph.source = node.source
            for at, term in _contributions(graph, node, terms[node], linear):
                terms[node.inputs[at]].append(term)
    graph.source = source
    return [add_up(graph, terms[seed], seed) if terms[seed] else None for seed in seeds]


def _contributions(graph: Graph, node: Node, terms: list[Term], linear: Collection[Node]) -> Iterator[tuple[int, Term]]:
    wanted = [at for at, given in enumerate(node.inputs) if given in linear]
    if len(terms) == 1 and isinstance(term := terms[0], Scattered) and term.thin:
        passed = [_still_scattered(graph, node, at, term) for at in wanted]
        if all(passed):
            return zip(wanted, filter(None, passed), strict=True)
    cotangent = add_up(graph, terms, node)
    return ((at, _transposed(graph, node, at, cotangent)) for at in wanted)


def _still_scattered(graph: Graph, node: Node, at: int, term: Scattered) -> Scattered | None:
    """Passes a contribution on without spreading it over zeros. So the rows of an embedding bag are never stored."""
    values, indices, _ = term
    rank = len(indices)
    if is_elementwise(node.op):
        chosen = [x if i == at else graph.add("gather", x, *indices) for i, x in enumerate(node.inputs)]
        return term._replace(values=_elementwise(graph, node.op, chosen, at, values))
    if node.op == "gather" and len(node.inputs[1].shape) == rank:
        return Scattered(values, tuple(graph.add("gather", index, *indices) for index in node.inputs[1:]))
    if (
        node.op == "view"
        and node.inputs[0].shape == node.shape[:rank]
        and node["index"] == positions(node.shape)[:rank]
    ):
        trailing = tuple(range(len(indices[0].shape), len(values.shape)))
        return term._replace(values=graph.add("reduce", values, combiner="add", axes=trailing))
    return None


def _elementwise(graph: Graph, op: str, inputs: Sequence[Node], at: int, cotangent: Node) -> Node:
    match op:
        case "add" | "subtract" | "negative":
            return graph.add("negative", cotangent) if (op, at) in (("negative", 0), ("subtract", 1)) else cotangent
        case "convert":
            return ops.convert(graph, cotangent, inputs[0].dtype)
        case "select":
            branches = (cotangent, 0) if at == 1 else (0, cotangent)
            return ops.insert_common(graph, "select", inputs[0], *branches)
    return graph.add(op, cotangent, inputs[1 - at])  # `scale`, or `multiply` by a constant


def _transposed(graph: Graph, node: Node, at: int, cotangent: Node) -> Term:
    """The contribution to input number `at`."""
    x = node.inputs[at]
    if is_elementwise(node.op):
        return _elementwise(graph, node.op, node.inputs, at, cotangent)
    match node.op:
        case "view":
            return views.transposed(graph, cotangent, node["index"], x.shape)
        case "update" if at:
            return ops.view(graph, cotangent, x.shape, node["index"])
        case "update":
            return graph.add("update", cotangent, ops.zeros_like(graph, node.inputs[1]), index=node["index"])
        case "assemble":
            return ops.view(graph, cotangent, x.shape, ops.box(node["corners"][at], x.shape))
        case "reduce":
            return unreduced(graph, cotangent, node)
        case "scan":
            axis = node["axis"]
            return _flip(graph, graph.add("scan", _flip(graph, cotangent, axis), combiner="add", axis=axis), axis)
        case "gather":
            return Scattered(cotangent, node.inputs[1:], thin=ops.all_distinct(*node.inputs[1:]))
        case "scatter":
            return _of_scatter(graph, node, at, cotangent)
        case "reduce_segments":
            return _of_segments(graph, node, cotangent)
        case "call" if isinstance(node["function"], Solver):  # only `solve` is linear, in its right side
            return matrices.solve(graph, matrices.flipped(graph, node.inputs[0]), cotangent)
        case "call":
            product: Product = node["function"]
            own, other = (product.right, product.left) if at else (product.left, product.right)
            return Product(product.result, other, own, absorbing=True).of(graph, cotangent, node.inputs[1 - at])
    assert node.op in ("result", "stored"), node.op
    return cotangent


def _flip(graph: Graph, x: Node, axis: int) -> Node:
    at = positions(x.shape)
    return ops.view(graph, x, x.shape, (*at[:axis], x.shape[axis] - 1 - at[axis], *at[axis + 1 :]))


def _of_scatter(graph: Graph, node: Node, at: int, cotangent: Node) -> Node:
    base, values, *indices = node.inputs
    assigns = node["combiner"] == "assign"
    if not at and assigns:
        return graph.add("scatter", cotangent, ops.zeros_like(graph, values), *indices, combiner="assign")
    if not at:
        return cotangent
    chosen = graph.add("gather", cotangent, *indices)
    if not assigns or ops.all_distinct(*indices):
        return chosen
    shape = indices[0].shape
    turn = grid(graph, shape, sizes.ravel(positions(shape), shape))
    last = graph.add(
        "scatter", ops.full(graph, base.shape[: len(indices)], 0, INT64), turn, *indices, combiner="maximum"
    )
    won = graph.add("equal", graph.add("gather", last, *indices), turn)
    won = ops.view(graph, won, values.shape, positions(values.shape)[: len(shape)])
    return ops.insert_common(graph, "select", won, chosen, 0)


def _of_segments(graph: Graph, node: Node, cotangent: Node) -> Term:
    (x, starts, stops), axis = node.inputs, node["axis"]
    owner, place = segment_members(graph, starts, stops, x.shape[axis])
    term = Scattered(graph.add("gather", swapped(graph, cotangent, axis), owner), (place,), thin=True)
    return swapped(graph, add_up(graph, [term], swapped(graph, x, axis)), axis) if axis else term
