"""Splits work whose steps depend on each other into parts that do not, and a merge."""

import functools
from collections.abc import Callable

import numpy as np

from plait.compiler.rewrite import rewrite
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node
from plait.ir.interpreter import identity
from plait.ir.kernel import SHORT_AXIS
from plait.ir.primitives import BOOL, LOCATORS
from plait.ir.sizes import Shape, Size, product

_MOST_TABLES = 32
_WIDE_ROW = 1 << 14  # from here on, the columns alone keep every core busy
_FEW_ROWS = 32


def parallelize(graph: Graph) -> Graph:
    return rewrite(graph, _split)


def _split(graph: Graph, node: Node, _: Node) -> Node | None:
    match node.op:
        case "reduce" if node["combiner"] not in LOCATORS:
            return reduce_columns(graph, node, functools.partial(_through_tables, graph))
        case "scatter" if node["combiner"] != "assign":
            return _scatter_into_constant(graph, node)
        case "scatter":
            return _mark(graph, node)
        case "scan" if node.dtype.kind != "f":  # floats keep NumPy's order
            return _scan_with_total(graph, node)
    return None


def _scan_with_total(graph: Graph, node: Node) -> Node | None:
    """The total's partial results tell each part of a scan over a whole array where it starts."""
    if len(node.inputs) > 1 or product(node.shape) != node.shape[node["axis"]]:
        return None
    total = graph.add("reduce", node.inputs[0], combiner=node["combiner"], axes=tuple(range(len(node.shape))))
    return graph.add("scan", node.inputs[0], total, **node.attributes)


def _through_tables(graph: Graph, shape: Shape, combiner: str, values: Node, *indices: Node) -> Node:
    """Each chunk fills a table of its own. There are few enough that clearing and merging them costs little."""
    pairs: Size = sizes.divide(product(values.shape) + 6 * product(shape), 8 * product(shape) + (1 << 15))
    count = sizes.maximum(2 * sizes.minimum(pairs, _MOST_TABLES // 2), 1)
    tables = graph.add("deal", values, *indices, shape=(count, *shape), combiner=combiner)
    return graph.add("reduce", tables, combiner=combiner, axes=(0,))


def reduce_columns(graph: Graph, node: Node, in_parts: Callable[[Shape, str, Node], Node]) -> Node | None:
    """A reduction of leading axes must still read its input row by row."""
    [x], axes, combiner = node.inputs, node["axes"], node["combiner"]
    leading = sum(axis == place for place, axis in enumerate(axes))
    rows, columns = product(x.shape[:leading]), product(node.shape)
    if x.op == "deal" or columns == 1 or (isinstance(rows, int) and rows <= _FEW_ROWS):
        return None
    if isinstance(columns, int) and columns >= _WIDE_ROW:
        return None
    if inner := axes[leading:]:
        x = graph.add("reduce", x, combiner=combiner, axes=inner)
    if not isinstance(columns, int) or columns >= SHORT_AXIS:
        return in_parts(node.shape, combiner, x)
    # So few totals fit in registers.
    shape, corners = x.shape[:leading], tuple(sizes.unravel(column, node.shape) for column in range(columns))
    parts = []
    for corner in corners:
        column = ops.view(graph, x, shape, sizes.positions(shape) + corner)
        total = graph.add("reduce", column, combiner=combiner, axes=axes[:leading])
        parts.append(ops.broadcast_to(graph, total, (1,) * len(corner)))
    return graph.add("assemble", *parts, shape=node.shape, corners=corners)


def _mark(graph: Graph, node: Node) -> Node | None:
    """`seen[ids] = True` in a new mask is the same in any order."""
    base, values, *indices = node.inputs
    start, mark = ops.constant_of(base), ops.constant_of(values)
    if node.dtype != BOOL or len(node.shape) > 1 or not values.shape or start is None or mark is None or start == mark:
        return None
    return _through_tables(graph, node.shape, "logical_or" if mark else "logical_and", values, *indices)


def _scatter_into_constant(graph: Graph, node: Node) -> Node | None:
    """Any other base may be far larger than the scatter, so it is updated where it lies."""
    base, values, *indices = node.inputs
    start, combiner = ops.constant_of(base), node["combiner"]
    if start is None or (start == 0 and np.signbit(start)):  # merging would lose the sign of the zero
        return None
    merged = _through_tables(graph, node.shape, combiner, values, *indices)
    return merged if start == identity(combiner, node.dtype) else graph.add(combiner, base, merged)
