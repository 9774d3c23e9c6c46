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
    wraps = ops.needless_wraps(nodes)

    def lighter(new: Graph, node: Node, original: Node) -> Node | None:
        if original in searches:
            new.assume(int(np.iinfo(_NARROW).max) - node.inputs[0].shape[0])
            return ops.convert(new, new.add("search", *node.inputs, side=node["side"], dtype=_NARROW), INT64)
        return node.inputs[2] if original in wraps else None

    return rewrite(graph, lighter) if searches or wraps else graph
