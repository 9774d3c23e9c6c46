"""Runs rows that are shorter than a vector, such as the x, y and z of points, in the order of memory.

The lanes of the loop around them hold a few rows. Those fill as many vectors as a row has columns:

    row      0 0 0 1   1 1 2 2   2 3 3 3
    column   0 1 2 0   1 2 0 1   2 0 1 2

A value for each row is shuffled into that order. An operand with a value for each column is laid out so beforehand.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from plait.codegen.cpu import lanes as across
from plait.codegen.cpu.lanes import Place
from plait.codegen.cpu.prefetch import prefetch
from plait.codegen.cpu.streaming import unless_streamed
from plait.codegen.statements import compute, evaluate
from plait.codegen.values import Pointer, Value
from plait.ir import sizes
from plait.ir.kernel import Compute, Element, Loop, Number, Store, accessed
from plait.ir.sizes import Atom

if TYPE_CHECKING:
    from plait.codegen.cpu.loops import LoopEmitter


class ShortRows:
    """Made before the loop over `rows` starts."""

    def __init__(self, emitter: LoopEmitter, rows: Loop, columns: Loop) -> None:
        assert isinstance(columns.extent, int)
        self._emitter, self._rows, self._columns = emitter, rows, columns
        self._length, self._width = columns.extent, emitter.widths[rows]
        self._repeated: dict[Element, Pointer] = {}
        b = emitter.b
        for element in filter(None, map(accessed, columns.body)):
            if rows.variable not in sizes.atoms(emitter.offset(element)):
                self._repeated[element] = table = b.stack(element.node.dtype, self._length * self._width)
                with b.loop(0, self._length) as emitter.atoms[columns.variable]:
                    value = across.load(emitter.place(element), emitter.lanes)
                    with b.loop(emitter.atoms[columns.variable], self._length * self._width, self._length) as at:
                        table[at] = value

    def emit(self) -> None:
        for start in range(0, self._length * self._width, self._width):
            self._emit_vector(start)

    def _emit_vector(self, start: int) -> None:
        emitter, b, lanes = self._emitter, self._emitter.b, self._emitter.lanes
        rows, columns = zip(*(divmod(start + lane, self._length) for lane in range(self._width)), strict=True)
        own: dict[Element, Value] = {}

        def value(element: Element) -> Value:
            if element in own:
                return own[element]
            outer = emitter.values[element]
            return outer if outer.lanes == 1 else outer.shuffle(rows)

        def position(atom: Atom) -> Value:
            if atom == self._columns.variable:
                return b.vector(columns)
            return emitter.atoms[atom] + b.vector(rows) if atom == self._rows.variable else emitter.atoms[atom]

        def place(element: Element) -> Place:
            emitter.atoms[self._columns.variable] = b.constant(start)  # the rows run on from one into the next
            return emitter.place(element)._replace(stride=b.constant(1))

        for statement in self._columns.body:
            element = accessed(statement)
            if isinstance(statement, Store):
                target, stored = place(statement.element), value(statement.value)
                with unless_streamed(emitter, statement, target, stored):
                    across.store(target, stored, lanes, statement.combiner)
                    prefetch(emitter, statement.element, target)
            elif element in self._repeated:
                own[element] = self._repeated[element].load(start, self._width)
            elif element:
                own[element] = across.load(source := place(element), lanes)
                prefetch(emitter, element, source)
            elif isinstance(statement, Number):
                own[statement.element] = evaluate(b, statement.value, position)
            elif isinstance(statement, Compute):
                own[statement.element] = compute(b, statement.element.node, list(map(value, statement.operands)))
