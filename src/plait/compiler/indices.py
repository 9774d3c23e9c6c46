"""Makes arrays of indices cheaper: narrow where only kernels read them, and unwrapped where none is negative."""

import numpy as np

from plait.compiler.rewrite import rewrite
from plait.ir import ops
from plait.ir.graph import Graph, Node
from plait.ir.primitives import INT64, RUN_AS_CALLS

_NARROW = np.dtype(np.uint32)


def lighten_indices(graph: Graph) -> Graph:
    nodes = graph.live()
    whole = {*graph.roots(), *(given for node in nodes if node.op in RUN_AS_CALLS for given in node.inputs)}
    searches = {node for node in nodes if node.op == "search" and node not in whole}
    # If one is negative after all, the call fails whatever is computed from it.
    natural = {_compared_with_zero(node.inputs[0], "greater_equal") for node in nodes if node.op == "check"} - {None}
    wraps = {node for node in nodes if node.op == "select" and _compared_with_zero(node.inputs[0], "less") in natural}

    def lighter(new: Graph, node: Node, original: Node) -> Node | None:
        if original in searches:
            new.assume(int(np.iinfo(_NARROW).max) - node.inputs[0].shape[0])
            return ops.convert(new, new.add("search", *node.inputs, side=node["side"], dtype=_NARROW), INT64)
        return node.inputs[2] if original in wraps else None

    return rewrite(graph, lighter) if searches or wraps else graph


def _compared_with_zero(condition: Node, op: str) -> Node | None:
    return condition.inputs[0] if condition.op == op and ops.constant_of(condition.inputs[1]) == 0 else None
