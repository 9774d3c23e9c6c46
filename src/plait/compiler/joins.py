"""Writes a roll or a thin padding as an index map, so that it can be computed where it is used."""

from collections.abc import Sequence

from plait.compiler.rewrite import rewrite
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node
from plait.ir.primitives import is_elementwise
from plait.ir.sizes import Excess, Index, Shape, Size, positions

_THIN = 4  # each element of a border costs as much as a vector
_SHORT_ROW = 64  # below this, a copy costs less than going through a row in pieces


def fold_joins(graph: Graph) -> Graph:
    nodes = graph.live()
    in_memory = set(graph.roots())
    for node in reversed(nodes):
        if node in in_memory if node.op == "view" else not (is_elementwise(node.op) or node.op == "reduce"):
            in_memory.update(node.inputs)
    joins = {node for node in nodes if node.op == "assemble" and node.shape and node not in in_memory}

    def folded(result: Graph, node: Node, original: Node) -> Node | None:
        if original not in joins or (isinstance(node.shape[-1], int) and node.shape[-1] < _SHORT_ROW):
            return None
        return _rearranged(result, node) or _framed(result, node)

    return rewrite(graph, folded) if joins else graph


def is_folded_join(node: Node) -> bool:
    """Whether `node` is what this pass makes, with a last axis that bends."""
    source = node.inputs[-1] if node.op in ("convert", "select") else node
    if source is node or source.op != "view" or not node.shape:
        return False
    along = Index(len(node.shape) - 1, node.shape[-1])
    return any(isinstance(atom, Excess) and along in sizes.atoms(atom.value) for atom in sizes.atoms(*source["index"]))


def _rearranged(graph: Graph, node: Node) -> Node | None:
    """Stretches of one array, end to end along the last axis."""
    axis, parts = len(node.shape) - 1, node.inputs
    sources = {part.inputs[0] if part.op == "view" else part for part in parts}
    starts = [corner[axis] for corner in node["corners"]]
    in_a_row = starts == [sum(part.shape[axis] for part in parts[:number]) for number in range(len(parts))]
    if len(sources) > 1 or not in_a_row or any(part.shape[:axis] != node.shape[:axis] for part in parts):
        return None
    *rows, at = positions(node.shape)
    maps = [part["index"] if part.op == "view" else positions(part.shape) for part in parts]
    index = [
        _joined_index(each, [part.shape[axis] for part in parts], len(rows), at) for each in zip(*maps, strict=True)
    ]
    if None in index:
        return None
    # A view would dissolve into its users. This leaves fusion a node that it can store after all.
    return graph.add("convert", ops.view(graph, sources.pop(), node.shape, tuple(index)), dtype=node.dtype)  # type: ignore[arg-type]


def _joined_index(indices: Shape, lengths: Sequence[Size], axis: int, at: Size) -> Size | None:
    """The index that is each of `indices` in turn, if they are linear and all but thin ones have the same slope."""
    lines = [sizes.split(index, Index(axis, length)) for index, length in zip(indices, lengths, strict=True)]
    slopes = {slope for (slope, _), length in zip(lines, lengths, strict=True) if not _is_thin(length)}
    curved = any(isinstance(atom, Index) and atom.level == axis for line in lines for atom in sizes.atoms(*line))
    if curved or len(slopes) != 1 or not all(isinstance(slope, int) for slope, _ in lines):
        return None
    [usual] = slopes
    lines = [(usual if length == 1 else slope, first) for (slope, first), length in zip(lines, lengths, strict=True)]
    (slope, first), start = lines[0], lengths[0]
    index, reached = first + slope * at, first + slope * start
    for (next_slope, first), length in zip(lines[1:], lengths[1:], strict=True):
        index += (first - reached) * _step_at(start, at) + (next_slope - slope) * sizes.maximum(at - start, 0)
        slope, start, reached = next_slope, start + length, first + next_slope * length
    return index


def _framed(graph: Graph, node: Node) -> Node | None:
    """One array inside a thin border of one value."""
    match [number for number, part in enumerate(node.inputs) if part.op != "view" or part.inputs[0].shape]:
        case [number]:
            inner, corner = node.inputs[number], node["corners"][number]
        case _:
            return None
    fills = {part.inputs[0] for part in node.inputs if part is not inner}
    before, after = corner[-1], node.shape[-1] - corner[-1] - inner.shape[-1]
    if len(fills) != 1 or not (_is_thin(before) and _is_thin(after)):
        return None
    if not all(sizes.nonnegative(extent - 1) for extent in inner.shape):  # the border reads its nearest element
        return None
    index, outside = [], []
    for at, start, extent in zip(positions(node.shape), corner, inner.shape, strict=True):
        index.append(sizes.maximum(at - start, 0) - sizes.maximum(at - start - extent + 1, 0))
        outside.append(1 - _step_at(start, at) + _step_at(start + extent, at))
    in_border = ops.insert_common(graph, "greater", graph.add("iota", shape=node.shape, value=sum(outside)), 0)
    return ops.insert_common(graph, "select", in_border, fills.pop(), ops.view(graph, inner, node.shape, tuple(index)))


def _step_at(start: Size, at: Size) -> Size:
    """1 from `start` on, and 0 before."""
    return sizes.maximum(at - start + 1, 0) - sizes.maximum(at - start, 0)


def _is_thin(length: Size) -> bool:
    return isinstance(length, int) and length <= _THIN
