"""The forward rules of maxima, minima and products, each written once for reductions, segments, scatters and scans."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.derivatives.elementwise import scale
from plait.derivatives.indices import grid, segment_members, swapped, take_along, unreduced
from plait.ir import ops, sizes
from plait.ir.algebra import Real, where
from plait.ir.graph import Graph, Node
from plait.ir.interpreter import identity


class _Groups(NamedTuple):
    """Elements that are combined into `result`. They come in one array, or for a scatter in two."""

    members: list[Any]
    tangents: list[Any]
    result: Node
    combine: Callable[..., Node]  # of a combiner and arrays that are shaped like the members
    spread: Callable[[], list[Node]]  # each member's group's result

    def total(self, parts: Sequence[Any], combiner: str = "add") -> Any:
        return Real(parts[0].graph, self.combine(combiner, *(part.node for part in parts)))


def tangent_of(graph: Graph, node: Node, tangents: list[Node]) -> Node:
    """`tangents` are those of the inputs that hold data."""
    combiner = node["combiner"]
    if node.op == "scan" and combiner != "multiply":
        return _running_extreme(graph, node, tangents[0])
    groups = _GROUPS[node.op](graph, node, tangents)
    found: Node = (_product(groups) if combiner == "multiply" else _extreme(graph, groups, combiner)).node
    return swapped(graph, found, node["axis"]) if node.op == "reduce_segments" else found


def _wins(x: Any, extreme: Real, combiner: str) -> Any:
    return x == extreme if combiner.startswith("f") else (x == extreme) | np.isnan(x)


def _extreme(graph: Graph, groups: _Groups, combiner: str) -> Any:
    """Ties share the derivative equally."""
    winners = [_wins(x, Real(graph, y), combiner) for x, y in zip(groups.members, groups.spread(), strict=True)]
    ties = groups.total([won.to(groups.result.dtype) for won in winners])
    return scale(groups.total([where(won, t, 0) for won, t in zip(winners, groups.tangents, strict=True)]), 1 / ties)


def _running_extreme(graph: Graph, node: Node, tangent: Node) -> Node:
    """Of ties, the latest gets the derivative."""
    axis = node["axis"]
    place = Real(graph, grid(graph, node.shape, sizes.positions(node.shape)[axis]))
    records = where(_wins(Real(graph, node.inputs[0]), Real(graph, node), node["combiner"]), place, 0)
    return take_along(graph, tangent, graph.add("scan", records.node, combiner="maximum", axis=axis), axis)


def _product(groups: _Groups) -> Any:
    """Dividing the product by a member fails at zeros, so it is split in two: that of the zeros, and that of the rest.

    The first is a polynomial in sums over the zeros. Those sums are 0, but keep the second derivative right.
    """

    def total(term: Callable[[Any, Any], Any], combiner: str = "add") -> Any:
        return groups.total(list(map(term, groups.members, groups.tangents)), combiner)

    count = total(lambda x, t: (x == 0).to(x.node.dtype))
    rest = total(lambda x, t: where(x == 0, 1, x), "multiply")
    growth = total(lambda x, t: scale(where(x == 0, 0, t), 1 / where(x == 0, 1, x)))
    zeros, moved = total(lambda x, t: where(x == 0, x, 0)), total(lambda x, t: where(x == 0, t, 0))
    crossed = scale(moved, zeros) - total(lambda x, t: scale(where(x == 0, t, 0), x))
    with_zeros = where(count == 1, moved + scale(growth, zeros), where(count == 2, crossed, 0))
    return scale(where(count == 0, growth, with_zeros), rest)


def _reals(graph: Graph, *nodes: Node) -> list[Any]:
    return [Real(graph, node) for node in nodes]


def _along_axes(graph: Graph, node: Node, tangents: list[Node]) -> _Groups:
    def combine(combiner: str, part: Node) -> Node:
        return graph.add(node.op, part, **node.attributes | {"combiner": combiner})

    members = _reals(graph, node.inputs[0])
    return _Groups(members, _reals(graph, *tangents), node, combine, lambda: [unreduced(graph, node, node)])


def _scatter(graph: Graph, combiner: str, values: Node, indices: Sequence[Node], shape: sizes.Shape) -> Node:
    nothing = ops.full(graph, shape, identity(combiner, values.dtype))
    return graph.add("scatter", nothing, values, *indices, combiner=combiner)


def _scattered(graph: Graph, node: Node, tangents: list[Node]) -> _Groups:
    base, values, *indices = node.inputs

    def combine(combiner: str, own: Node, added: Node) -> Node:
        return graph.add(combiner, own, _scatter(graph, combiner, added, indices, node.shape))

    members = _reals(graph, base, values)
    return _Groups(
        members, _reals(graph, *tangents), node, combine, lambda: [node, graph.add("gather", node, *indices)]
    )


def _in_segments(graph: Graph, node: Node, tangents: list[Node]) -> _Groups:
    (x, starts, stops), axis = node.inputs, node["axis"]
    owner, place = segment_members(graph, starts, stops, x.shape[axis])
    members, moved = (graph.add("gather", swapped(graph, each, axis), place) for each in (x, *tangents))
    result = swapped(graph, node, axis)

    def combine(combiner: str, part: Node) -> Node:
        return _scatter(graph, combiner, part, [owner], result.shape)

    return _Groups(
        _reals(graph, members), _reals(graph, moved), result, combine, lambda: [graph.add("gather", result, owner)]
    )


_GROUPS = {"reduce": _along_axes, "scan": _along_axes, "scatter": _scattered, "reduce_segments": _in_segments}
