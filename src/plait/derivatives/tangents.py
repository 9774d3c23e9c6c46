"""What tracing must know of derivatives, whether or not it takes one. It brings in none of the rules."""

from __future__ import annotations

from typing import NamedTuple

from plait.ir.graph import Graph, Node, Source


class DerivativeError(TypeError):
    """The result depends on a differentiated argument through a step that has no derivative."""


class Missing(NamedTuple):
    """Stands for a tangent that cannot be found. That is an error only if a result needs it."""

    source: Source | None
    reason: str

    def error(self) -> DerivativeError:
        place = f"{self.source.file}:{self.source.line}: " if self.source else ""
        advice = "If its result should count as a constant, pass its operands through plait.stop_gradient"
        return DerivativeError(f"{place}this step has no derivative: {self.reason}. {advice}.")


type Tangent = Node | Missing | None  # None is zero


def variable(graph: Graph, x: Node, *, frozen: bool = False) -> Node:
    """`x` under an identity that no other instruction has. A `frozen` one passes no derivative on."""
    return graph.add("variable", x, number=len(graph.nodes), frozen=frozen)
