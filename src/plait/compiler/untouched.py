"""Leaves huge arrays of zeros to NumPy, whose pages cost nothing until they are written.

A kernel would write every page, so `np.zeros(10**10)` or `np.bincount` of one large number could exhaust memory.
"""

from plait.compiler.rewrite import rewrite
from plait.ir import ops
from plait.ir.graph import Graph, Node
from plait.ir.plan import base_of
from plait.ir.sizes import Size, product

_ALWAYS_ALLOWED = 1 << 30  # bytes
_TIMES_THE_ARGUMENTS = 16


def limit_zeros(graph: Graph) -> Graph:
    limited = rewrite(graph)
    allowed = _ALWAYS_ALLOWED + _TIMES_THE_ARGUMENTS * sum(map(_bytes, limited.parameters))
    for node in (*(output.node for output in limited.outputs), *filter(None, map(base_of, limited.live()))):
        if ops.constant_of(node) == 0:
            limited.assume(allowed - _bytes(node))
    return limited


def _bytes(node: Node) -> Size:
    return product(node.shape) * node.dtype.itemsize
