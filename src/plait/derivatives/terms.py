"""The contributions to a cotangent. They wait until all are known, since a sum of sparse ones needs only one array."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node
from plait.ir.sizes import Shape, Size


class Placed(NamedTuple):
    """Zero but for `values[p]` at `index(p)`. Those places are distinct."""

    values: Node
    at: Shape


class Scattered(NamedTuple):
    """Zero, with `values` added at `indices`."""

    values: Node
    indices: tuple[Node, ...]
    thin: bool = False  # whether places seldom repeat, so that work on `values` costs no more than on the whole


type Term = Node | Placed | Scattered


def add_up(graph: Graph, terms: Sequence[Term], like: Node) -> Node:
    add = functools.partial(graph.add, "add")
    dense = [term for term in terms if isinstance(term, Node)]
    placed: dict[tuple[Shape, Shape], Node] = {}
    for values, at in (term for term in terms if isinstance(term, Placed)):
        key = values.shape, at
        placed[key] = add(placed[key], values) if key in placed else values
    parts = [Placed(values, at) for (_, at), values in placed.items()]
    if parts and not dense and (joined := _side_by_side(graph, parts, like)):
        dense, parts = [joined], []
    total = functools.reduce(add, dense) if dense else ops.zeros_like(graph, like)
    is_zero = not dense
    for values, at in parts:
        summed = values if is_zero else add(ops.view(graph, total, values.shape, at), values)
        total, is_zero = graph.add("update", total, summed, index=at), False
    for values, indices, _ in (term for term in terms if isinstance(term, Scattered)):
        combiner = "assign" if is_zero and ops.all_distinct(*indices) else "add"
        total, is_zero = graph.add("scatter", total, values, *indices, combiner=combiner), False
    return total


class _Block(NamedTuple):
    values: Node
    corner: Shape


def _as_block(graph: Graph, part: Placed) -> _Block | None:
    shape, corner, axes = [], [], []
    for place in part.at:
        moving = [atom for atom in sizes.atoms(place) if isinstance(atom, sizes.Index)]
        step, start = sizes.split(place, moving[0]) if moving else (1, place)
        if len(moving) > 1 or step != 1:
            return None
        shape.append(moving[0].extent if moving else 1)
        corner.append(start)
        axes.append(moving[0].level if moving else -1)
    if any(axes.count(axis) > 1 for axis in range(len(part.values.shape))):  # a diagonal
        return None
    at = dict(zip(axes, sizes.positions(tuple(shape)), strict=True))
    index = tuple(at.get(axis, 0) for axis in range(len(part.values.shape)))
    return _Block(ops.view(graph, part.values, tuple(shape), index), tuple(corner))


def _side_by_side(graph: Graph, parts: Sequence[Placed], like: Node) -> Node | None:
    """Joins the parts, with zeros between them, if they are slices along one axis that do not overlap."""
    blocks = [block for part in parts if (block := _as_block(graph, part))]
    cut = {axis for values, _ in blocks for axis, size in enumerate(values.shape) if size != like.shape[axis]}
    if len(blocks) < len(parts) or len(cut) != 1:
        return None
    [axis] = cut

    def zeros(length: Size) -> list[Node]:
        shape = (*like.shape[:axis], length, *like.shape[axis + 1 :])
        return [ops.full(graph, shape, 0, like.dtype)] if length != 0 else []

    blocks.sort(key=lambda block: sizes.provable_order(block.corner[axis]))
    starts = [*(corner[axis] for _, corner in blocks), like.shape[axis]]
    ends = [0, *(corner[axis] + values.shape[axis] for values, corner in blocks)]
    gaps = [start - end for start, end in zip(starts, ends, strict=True)]
    if not all(map(sizes.nonnegative, gaps[1:-1])):
        return None
    pieces = [[block.values, *zeros(gap)] for block, gap in zip(blocks, gaps[1:], strict=True)]
    return ops.concatenate(graph, [*zeros(gaps[0]), *itertools.chain(*pieces)], axis)
