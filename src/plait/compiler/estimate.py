"""Guesses of sizes and costs. They pick between legal choices, and depend on the graph alone, never on a call."""

from collections.abc import Collection, Sequence

from plait.codegen.statements import LOAD_COST, op_cost
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.kernel import TYPICAL_LENGTH, TYPICAL_RUN, Run, Span
from plait.ir.primitives import BOOL, is_elementwise
from plait.ir.sizes import Atom, Size, Varying

# These can be computed where they are used. Any other node is always read from memory.
_INLINED = frozenset({"literal", "empty", "iota", "view", "gather", "reduce", "reduce_segments"})


def can_inline(node: Node) -> bool:
    return node.op in _INLINED or is_elementwise(node.op)


class Estimates:
    def __init__(self, nodes: Sequence[Node], stored: Collection[Node]) -> None:
        self._lengths: dict[Atom, Size] = {}
        self._sizes: dict[Size, int] = {}
        self._costs: dict[Node, float] = {}
        for node in nodes:
            if node.op == "expand":
                counts = node.inputs[0]
                length = self.size(sizes.product(counts.shape)) * (1 if counts.dtype == BOOL else TYPICAL_RUN)
                self._lengths[sizes.symbols(node["length"])[0]] = length
            self._costs[node] = min(self._own_cost(node), LOAD_COST if node in stored else 1e6)

    def size(self, size: Size) -> int:
        if size not in self._sizes:
            known = {symbol: self._lengths.get(symbol, TYPICAL_LENGTH) for symbol in sizes.symbols(size)}
            value = sizes.substitute(size, known)  # type: ignore[arg-type]
            assert isinstance(value, int)
            self._sizes[size] = max(value, 1)
        return self._sizes[size]

    def steps(self, loops: Sequence[Varying]) -> float:
        """How often the body of the innermost of `loops` runs."""
        count = 1.0
        for loop in loops:
            share = self.size(loop.count) if isinstance(loop, Span) else count if isinstance(loop, Run) else 1
            count *= self.size(loop.extent) / share
        return count

    def cost(self, node: Node) -> float:
        """The instructions for one element, if all that can be is computed in place and nothing is shared."""
        return self._costs[node]

    def _own_cost(self, node: Node) -> float:
        if not can_inline(node):
            return LOAD_COST if node.shape and node.op != "expand" else 0
        inputs = sum(self._costs[given] for given in set(node.inputs))
        if node.op == "view" and self.size(sizes.product(node.inputs[0].shape)) < self.size(sizes.product(node.shape)):
            return min(inputs, LOAD_COST)  # what is broadcast will be hoisted or stored
        if node.op.startswith("reduce"):
            share = self.size(sizes.product(node.inputs[0].shape)) / self.size(sizes.product(node.shape))
            inputs = (inputs + 1) * (share if node.op == "reduce" else max(share, TYPICAL_RUN))
        # What is computed from scalars is computed once, outside all loops.
        return inputs + op_cost(node) if node.shape else 0
