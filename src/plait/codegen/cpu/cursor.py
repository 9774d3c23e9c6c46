"""Where the code that is being written stands in a kernel's loops, and so what its indices and addresses are."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from plait.codegen.builder import Builder
from plait.codegen.cpu import lanes as across
from plait.codegen.cpu.lanes import Lanes, Place
from plait.codegen.cpu.pieces import straight_element, straightened
from plait.codegen.statements import evaluate
from plait.codegen.values import UINT64, Pointer, Value, larger, smaller
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.kernel import Compute, Element, Load, Loaded, Loop, Number
from plait.ir.plan import Plan
from plait.ir.primitives import INT64
from plait.ir.sizes import Atom, Size, Varying


class Packed(NamedTuple):
    """The position of a run under a mask: the lanes that are on have the numbers from `first` up."""

    first: Value
    mask: Value
    stop: Value


class Cursor:
    def __init__(
        self,
        b: Builder,
        plan: Plan,
        widths: Mapping[Loop, int],
        memory: Mapping[Node, Pointer],
        known: dict[Atom, Value],
    ) -> None:
        self.b, self.plan, self.widths, self.memory = b, plan, widths, memory
        self.atoms = known  # for the variable that runs across the lanes, its value in the first
        self.values: dict[Element, Value] = {}
        self.definitions: dict[Element, Load | Number | Compute] = {}
        self.shares: dict[Loop, Callable[[], tuple[Value, Value]]] = {}  # of inner loops that chunks divide
        self.lanes = Lanes()
        self.nest: list[Loop] = []
        self.may_stream, self.streams = True, False
        self._across: Varying | None = None
        self._packed: dict[Atom, Packed] = {}

    def size(self, size: Size) -> Value:
        return evaluate(self.b, size, self._atom)

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Loaded):
            index = self.values[atom.element]
            last = larger(self.size(atom.extent - 1), 0)
            return index if atom.trusted else smaller(index.to(UINT64), last.to(UINT64)).to(INT64)
        if atom in self._packed:
            return self._packed[atom].first + across.ranks(self._packed[atom].mask)
        value = self.atoms[atom]
        return value + self.b.vector(range(self.lanes.width)) if atom == self._across else value

    def offset(self, element: Element) -> Size:
        return self.plan.offset(straight_element(element, self._across))

    def place(self, element: Element) -> Place:
        node, offset = element.node, self.offset(element)
        memory = self.b.table(node.array) if node.op == "literal" else self.memory[node]
        if self._across is None:
            return Place(memory, self.size(offset), self.b.constant(0))
        stride, start = map(self.size, sizes.split(offset, self._across))
        if stride.lanes == start.lanes == 1:
            return Place(memory, start + self.atoms[self._across] * stride, stride)
        return Place(memory, self.size(offset).splat(self.lanes.width), None)

    def first_of_ramp(self, element: Element) -> Value | None:
        """Its value in the first lane, if each further lane has one more."""
        if not (self._across and isinstance(number := self.definitions.get(element), Number)):
            return None
        stride, start = map(self.size, sizes.split(straightened(number.value, self._across), self._across))
        return start + self.atoms[self._across] if stride.literal == 1 and start.lanes == 1 else None

    @contextlib.contextmanager
    def _inside(self, loop: Loop) -> Iterator[None]:
        self.atoms.update(dict.fromkeys(loop.absorbed, self.b.constant(0)))
        self.nest.append(loop)
        yield
        self.nest.pop()

    @contextlib.contextmanager
    def _working_on(self, lanes: Lanes) -> Iterator[None]:
        before, self.lanes = self.lanes, lanes
        yield
        self.lanes = before
