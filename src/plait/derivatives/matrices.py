"""The forward rules of `solve`, `inv`, `det`, `slogdet` and `cholesky`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from plait.derivatives.elementwise import scale
from plait.derivatives.indices import grid
from plait.ir import ops, sizes
from plait.ir.algebra import Real, where
from plait.ir.graph import Graph, Node
from plait.ir.products import Product
from plait.ir.solvers import Solver


def tangent_of(graph: Graph, node: Node, tangents: Mapping[Node, Node]) -> Node:
    """`node` is a result of a `Solver`, and `tangents` has those of its operands that are not zero."""
    [call] = node.inputs
    a, routine = call.inputs[0], call["function"].routine
    if routine == "solve":
        parts = [graph.add("negative", _matmul(graph, tangents[a], node))] if a in tangents else []
        parts += [tangents[b] for b in call.inputs[1:] if b in tangents]
        return solve(graph, a, graph.add("add", *parts) if parts[1:] else parts[0])
    if routine == "inv":
        return graph.add("negative", _matmul(graph, _matmul(graph, node, tangents[a]), node))
    if routine == "cholesky":
        return _of_cholesky(graph, node, tangents[a])
    slope: Any = Real(graph, flipped(graph, *Solver("inv", checks=False).of(graph, a)))
    if routine == "det":  # no `scale`, which would make 0 of a singular matrix's NaN
        slope = slope * Real(graph, ops.view(graph, node, a.shape, sizes.positions(a.shape)[:-2]))
    rank = len(a.shape)
    return graph.add("reduce", scale(Real(graph, tangents[a]), slope).node, combiner="add", axes=(rank - 2, rank - 1))


def solve(graph: Graph, a: Node, b: Node) -> Node:
    return Solver("solve", checks=False).of(graph, a, b)[0]


def flipped(graph: Graph, x: Node) -> Node:
    """Each matrix transposed."""
    *stack, rows, columns = range(len(x.shape))
    return ops.transpose(graph, x, (*stack, columns, rows))


def _matmul(graph: Graph, a: Node, b: Node) -> Node:
    stack = range(len(a.shape) - 2)
    return Product((*stack, "i", "j"), (*stack, "j", "k"), (*stack, "i", "k"), absorbing=True).of(graph, a, b)


def _of_cholesky(graph: Graph, factor: Node, tangent: Node) -> Node:
    """NumPy reads only the lower triangle, so the upper one has no effect."""
    row, column = (Real(graph, grid(graph, factor.shape, at)) for at in sizes.positions(factor.shape)[-2:])
    symmetric = where(row >= column, Real(graph, tangent), Real(graph, flipped(graph, tangent)))
    whitened = Real(graph, solve(graph, factor, flipped(graph, solve(graph, factor, symmetric.node))))
    return _matmul(graph, factor, where(row > column, whitened, where(row == column, scale(whitened, 0.5), 0)).node)
