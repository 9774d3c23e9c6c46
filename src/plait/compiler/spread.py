"""What `parallelize` is to a CPU's few threads, for a GPU's many: no loop is left that must run in order."""

import functools

from plait.compiler.parallelize import reduce_columns
from plait.compiler.rewrite import rewrite
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node
from plait.ir.kernel import SHORT_AXIS
from plait.ir.primitives import INT64, LOCATORS
from plait.ir.sizes import Shape, product

_ROWS_IN_A_BAND = 64  # at least
_MOST_BANDS = 1 << 12


def spread(graph: Graph, *, deterministic: bool) -> Graph:
    counted = {node.inputs[1].inputs[0] for node in graph.live() if node.op == "expand"}

    def rule(graph: Graph, node: Node, original: Node) -> Node | None:
        match node.op:
            # A warp takes whole steps of the outer loop, which would be too few if they were a mask's rows.
            case "expand":
                return graph.add("expand", ops.flatten(graph, node.inputs[0]), node.inputs[1], **node.attributes)
            case "reduce" if original in counted:
                return graph.add("reduce", ops.flatten(graph, node.inputs[0]), combiner="add", axes=(0,))
            case "reduce" if _has_few_results(node):
                return reduce_columns(graph, _with_leading_axes(graph, node), functools.partial(_through_bands, graph))
            case "reduce" if node["combiner"] not in LOCATORS:
                return reduce_columns(graph, node, functools.partial(_through_bands, graph))
            case "scatter" if not ops.all_distinct(*node.inputs[2:]):
                return _scatter(graph, node, deterministic)
        return None

    return rewrite(graph, rule)


def _has_few_results(reduction: Node) -> bool:
    """If so, each becomes a total, on which every thread works."""
    count = product(reduction.shape)
    return isinstance(count, int) and 1 < count < SHORT_AXIS


def _with_leading_axes(graph: Graph, reduction: Node) -> Node:
    [x], axes = reduction.inputs, reduction["axes"]
    moved = ops.transpose(graph, x, (*axes, *(axis for axis in range(len(x.shape)) if axis not in axes)))
    return graph.add("reduce", moved, combiner=reduction["combiner"], axes=tuple(range(len(axes))))


def _through_bands(graph: Graph, shape: Shape, combiner: str, values: Node) -> Node:
    """Each thread combines one column of one band of rows, and neighbors read neighbors."""
    rows = product(values.shape[: len(values.shape) - len(shape)])
    bands = sizes.minimum(sizes.divide(rows, _ROWS_IN_A_BAND), _MOST_BANDS - 1) + 1
    height = sizes.divide(rows + bands - 1, bands)
    starts, stops = (graph.add("iota", shape=(bands,), value=(sizes.position(0, bands) + k) * height) for k in (0, 1))
    table = ops.reshape(graph, values, (rows, *shape))
    parts = graph.add("reduce_segments", table, starts, stops, combiner=combiner, axis=0)
    return graph.add("reduce", parts, combiner=combiner, axes=(0,))


def _scatter(graph: Graph, node: Node, deterministic: bool) -> Node:
    base, values, *indices = node.inputs
    combiner = node["combiner"]
    if indices[0].shape and combiner == "assign" and ops.constant_of(values) is None:
        last = _is_last(graph, base.shape[: len(indices)], indices)
        values, *indices = (ops.compress(graph, x, last) for x in (values, *indices))
    elif indices[0].shape and deterministic and node.dtype.kind == "f" and combiner in ("add", "multiply"):
        return _in_sorted_order(graph, node)
    return graph.add("scatter", base, values, *indices, combiner=combiner, unordered=True)


def _is_last(graph: Graph, table: Shape, indices: list[Node]) -> Node:
    """Whether no later index is the same. Only the slots that are used are touched, and a spare one is never empty."""
    shape = indices[0].shape
    turn = graph.add("iota", shape=shape, value=sizes.ravel(sizes.positions(shape), shape))
    latest = graph.add("empty", shape=tuple(extent + 1 for extent in table), dtype=INT64)
    for values, combiner in ((ops.full(graph, shape, 0, INT64), "assign"), (turn, "maximum")):
        latest = graph.add("scatter", latest, values, *indices, combiner=combiner, unordered=True)
    return graph.add("equal", graph.add("gather", latest, *indices), turn)


def _in_sorted_order(graph: Graph, scatter: Node) -> Node:
    """Sorts the values by their slot, and combines each slot's run of them."""
    (base, values, *indices), combiner = scatter.inputs, scatter["combiner"]
    table, row = base.shape[: len(indices)], base.shape[len(indices) :]
    slot = indices[0]
    for index, extent in zip(indices[1:], table[1:], strict=True):
        slot = graph.add("add", ops.insert_common(graph, "multiply", slot, ops.size_value(graph, extent)), index)
    ordered = graph.add("sort", slot := ops.flatten(graph, slot))
    slots, order = (graph.add("result", ordered, position=position) for position in (0, 1))
    count = product(table)
    bounds = graph.add("search", slots, ops.arange(graph, count + 1), side="left")
    starts, stops = (ops.view(graph, bounds, (count,), ops.box((k,), (count,))) for k in (0, 1))
    runs = graph.add("gather", ops.reshape(graph, values, (*slot.shape, *row)), order)
    totals = graph.add("reduce_segments", runs, starts, stops, combiner=combiner, axis=0)
    touched = ops.reshape(graph, graph.add("less", starts, stops), table + (1,) * len(row))
    combined = graph.add(combiner, base, ops.reshape(graph, totals, base.shape))
    return ops.insert_common(graph, "select", touched, combined, base)
