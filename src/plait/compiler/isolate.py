"""Makes a graph safe to run in place, in buffers: what must not share memory gets memory of its own."""

from plait.compiler.rewrite import rewrite
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node, Output
from plait.ir.plan import base_of
from plait.ir.primitives import RUN_AS_CALLS, is_elementwise
from plait.ir.sizes import Shape, nonnegative, positions

_THIN_BORDER = 8


def isolate(graph: Graph) -> Graph:
    result = rewrite(graph, _isolated)
    taken = set(result.parameters)

    def own(node: Node) -> Node:
        result.source = node.source
        while node in taken or node.op in ("measure", "literal"):
            node = result.add("stored", node)
        taken.add(node)
        return node

    def own_output(node: Node, axes: tuple[int, ...]) -> Output:
        # An array that an algorithm made would not own its data in another order of axes.
        maker = node
        while base := base_of(maker):
            maker = base
        maker = maker.inputs[0] if maker.op == "result" else maker
        return Output(own(result.add("stored", node) if axes and maker.op in RUN_AS_CALLS - {"call"} else node), axes)

    result.outputs = [own_output(*output) for output in result.outputs]
    result.writes = {parameter: own(value) for parameter, value in result.writes.items()}
    return result


def _isolated(graph: Graph, node: Node, _: Node) -> Node:
    in_memory = node.inputs if node.op in RUN_AS_CALLS or node.op == "measure" else [base_of(node)]
    if literals := [given for given in in_memory if given and given.op == "literal"]:
        inputs = [graph.add("stored", given) if given in literals else given for given in node.inputs]
        node = graph.add(node.op, *inputs, **{k: v for k, v in node.attributes.items() if k != "length"})
    if node.op in ("gather", "scatter", "deal"):
        _assume_something_to_clamp_to(graph, node)
    if node.op == "update" and ops.constant_of(node.inputs[0]) is not None:
        return _with_border(graph, node) or node  # as in `d = np.zeros_like(x); d[1:] = ...`
    if node.op == "update" and _reads_elsewhere(node.inputs[1], node.inputs[0], node["index"]):
        base, value = node.inputs
        return _with_border(graph, node) or graph.add("update", base, graph.add("stored", value), **node.attributes)
    if node.op == "scatter" and not ops.all_distinct(*node.inputs[2:]):
        base, *rest = node.inputs
        apart = [graph.add("stored", x) if _reads_elsewhere(x, base, None) else x for x in rest]
        return graph.add("scatter", base, *apart, **node.attributes)
    return node


def _assume_something_to_clamp_to(graph: Graph, node: Node) -> None:
    """Kernels clamp indices, since they may run before the check. That needs an axis that is not empty."""
    indices = node.inputs[2 if node.op == "scatter" else 1 :]
    table = node.shape[1:] if node.op == "deal" else node.inputs[0].shape
    for index, extent in zip(indices, table, strict=False):
        if not ops.in_range(index, extent):
            graph.assume(extent - sizes.minimum(sizes.product(index.shape), 1))


def _reads_elsewhere(value: Node, base: Node, index: Shape | None) -> bool:
    """Whether computing an element of `value` may read an element of `base` other than the one at `index`."""
    pending, seen = [(value, index is not None)], set()
    while pending:
        node, aligned = entry = pending.pop()
        if node is base:
            return True
        if node.number < base.number or entry in seen or node.op == "stored":
            continue
        seen.add(entry)
        if not (aligned and node.op == "view" and node.inputs[0] is base and node["index"] == index):
            pending += [(given, aligned and is_elementwise(node.op)) for given in node.inputs]
    return False


def _with_border(graph: Graph, update: Node) -> Node | None:
    """A stencil's result goes straight into a new array, and only the thin border around it is copied."""
    base, value = update.inputs
    if len(value.shape) != len(base.shape):
        return None
    corner = tuple(at - own for at, own in zip(update["index"], positions(value.shape), strict=True))
    for whole, start, extent in zip(base.shape, corner, value.shape, strict=True):
        border = whole - extent
        if not (isinstance(start, int) and isinstance(border, int) and border <= _THIN_BORDER):
            return None
        if not nonnegative(extent - border) and isinstance(extent, int):
            return None
    parts, corners = [value], [corner]
    for axis, whole in enumerate(base.shape):
        end = corner[axis] + value.shape[axis]
        for start, extent in ((0, corner[axis]), (end, whole - end)):
            if extent != 0:
                shape = (*value.shape[:axis], extent, *base.shape[axis + 1 :])
                corners.append((*corner[:axis], start, *(0,) * (len(corner) - axis - 1)))
                parts.append(ops.view(graph, base, shape, ops.box(corners[-1], shape)))
    return graph.add("assemble", *parts, shape=base.shape, corners=tuple(corners))
