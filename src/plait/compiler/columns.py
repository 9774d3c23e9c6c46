"""Turns a series of writes to columns, as in `out[:, 0] = x; out[:, 1] = y`, into one pass that writes whole rows."""

from typing import NamedTuple

from plait.compiler.rewrite import rewrite
from plait.compiler.simplify import part_read_by
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node
from plait.ir.sizes import Shape, positions

_WIDEST = 16


class _Column(NamedTuple):
    """The elements of an array that have this `number` along a short `axis`."""

    axis: int
    number: int


def merge_columns(graph: Graph) -> Graph:
    merged = _mergeable(graph)
    superseded = {update.inputs[0] for update in merged} & merged.keys()

    def rule(result: Graph, node: Node, original: Node) -> Node | None:
        if original in merged:
            return _assembled(result, node, *merged[original])
        return _forwarded(result, node) if original.op == "view" and original.inputs[0] in superseded else None

    return rewrite(graph, rule) if merged else graph


def _mergeable(graph: Graph) -> dict[Node, _Column]:
    """The writes of each series that fills at least half of the columns, with no other use of the steps between."""
    nodes = graph.live()
    written = {node: column for node in nodes if node.op == "update" and (column := _column_written(node))}
    seen_whole = set(graph.roots())
    for node in nodes:
        for place, given in enumerate(node.inputs):
            if given in written:
                axis = written[given].axis
                continues = place == 0 and node in written and written[node].axis == axis
                if not (continues or (node.op == "view" and isinstance(node["index"][axis], int))):
                    seen_whole.add(given)
    merged: dict[Node, _Column] = {}
    for last in reversed(written):
        series, axis = [last], written[last].axis
        while last not in merged and (base := series[-1].inputs[0]) in written and base not in seen_whole:
            series.append(base)
        start, count = series[-1].inputs[0], len({written[update] for update in series})
        # Copying the other columns costs nothing if they share cache lines with these, or hold nothing yet.
        free = axis == len(last.shape) - 1 or start.op == "empty" or ops.constant_of(start) is not None
        if count > 1 and (count == last.shape[axis] or (free and sizes.nonnegative(2 * count - last.shape[axis]))):
            merged.update({update: written[update] for update in series})
    return merged


def _column_written(update: Node) -> _Column | None:
    index, shape = update["index"], update.shape
    for axis, (number, width) in enumerate(zip(index, shape, strict=True)):
        if isinstance(number, int) and isinstance(width, int) and 1 < width <= _WIDEST:
            rest = _without(shape, axis)
            if update.inputs[1].shape == rest and _without(index, axis) == positions(rest):
                return _Column(axis, number)
    return None


def _assembled(graph: Graph, update: Node, axis: int, written: int) -> Node:
    (base, value), width = update.inputs, update.shape[axis]
    assert isinstance(width, int)
    shape = (*update.shape[:axis], 1, *update.shape[axis + 1 :])
    at, parts = positions(shape), []
    for number in range(width):
        old = ops.view(graph, base, shape, (*at[:axis], number, *at[axis + 1 :]))
        parts.append(ops.view(graph, value, shape, _without(at, axis)) if number == written else _forwarded(graph, old))
    return ops.concatenate(graph, parts, axis)


def _forwarded(graph: Graph, view: Node) -> Node:
    found = part_read_by(view)
    return ops.view(graph, found[0], view.shape, found[1]) if found else view


def _without(items: Shape, axis: int) -> Shape:
    return items[:axis] + items[axis + 1 :]
