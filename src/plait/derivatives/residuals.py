"""Chooses what a backward pass that runs later keeps in memory, and what it computes again."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from plait.codegen import elementwise
from plait.derivatives.forward import ancestors
from plait.ir.graph import Node
from plait.ir.primitives import is_elementwise

_DEAREST_RECOMPUTED = 10  # in vector instructions: a square root, but no exponential
_TOLERATED_GROWTH = 1.5  # since sources are often shared, as a row and its mean are


def _is_cheap(node: Node) -> bool:
    if node.op in ("literal", "iota", "empty", "view", "gather", "convert", "bitcast"):
        return True
    if not is_elementwise(node.op) or any(x.dtype.kind == "c" for x in node.inputs):
        return False
    return elementwise.cost(node.op, node.inputs[0].dtype) <= _DEAREST_RECOMPUTED


def to_keep(needed: Iterable[Node], size: Callable[[Node], int]) -> list[Node]:
    """Values from which all that are `needed` follow by cheap steps, in order. `size` is in bytes."""
    needed = list(needed)
    sources: dict[Node, frozenset[Node]] = {}
    for node in ancestors(needed, lambda node: not _is_cheap(node)):
        sources[node] = frozenset([node])
        if _is_cheap(node):
            behind = frozenset[Node]().union(*(sources[given] for given in node.inputs))
            if sum(map(size, behind)) <= _TOLERATED_GROWTH * size(node):
                sources[node] = behind
    return ancestors((source for node in needed for source in sources[node]), lambda _: True)
