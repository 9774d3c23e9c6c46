"""One graph under construction, with the real objects that its parameters stand for."""

from __future__ import annotations

import numpy as np

from plait.ir import sizes
from plait.ir.graph import Graph, Node
from plait.ir.primitives import BOOL, DType, Layout
from plait.ir.sizes import Shape
from plait.tracing.extents import Symbols
from plait.tracing.program import Known, Program


class Segment:
    def __init__(self, program: Program) -> None:
        self.graph = Graph()
        self.inputs: list[Known] = []
        self.may_fail = False  # whether a check depends on data
        self.checked = 0  # how many assumptions have been looked at
        self._program = program
        self.parameters: dict[Known, Node] = {}

    def parameter(self, known: Known, shape: Shape, dtype: DType, layout: Layout, axes: tuple[int, ...] = ()) -> Node:
        """The parameter that receives `known`, transposed by `axes` if there are any."""
        if known not in self.parameters:
            self.parameters[known] = self.graph.parameter(f"p{len(self.inputs)}", shape, dtype, layout)
            self.inputs.append(self._program.apply(np.ndarray.transpose, known, axes, shared=False) if axes else known)
        return self.parameters[known]

    def define_symbols(self, symbols: Symbols) -> None:
        """Passes each size that is no parameter's dimension as the length of an array with no elements."""
        defined = {sizes.as_atom(size) for parameter in self.graph.parameters for size in parameter.shape}
        if missing := [symbol for symbol in symbols.known if symbol not in defined]:
            used = set(sizes.symbols(*self.graph.assumptions)).union(*(node.symbols for node in self.graph.nodes))
            for symbol in filter(used.__contains__, missing):
                carrier = self._program.apply(_carrier, symbols.known[symbol])
                self.parameter(carrier, (symbol.size, 0), BOOL, "strided")


def _carrier(length: int) -> object:
    return np.empty((length, 0), bool)
