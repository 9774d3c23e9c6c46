"""Runs rows that are shorter than a vector, such as the x, y and z of points, in the order of memory.

The lanes of the loop around them hold a few rows. Those fill as many vectors as a row has columns:

    row      0 0 0 1   1 1 2 2   2 3 3 3
    column   0 1 2 0   1 2 0 1   2 0 1 2

A value for each row is shuffled into that order. An operand with a value for each column is laid out so beforehand.
"""

from __future__ import annotations

from plait.codegen.cpu import lanes as across
from plait.codegen.cpu.cursor import Cursor
from plait.codegen.cpu.lanes import Place
from plait.codegen.cpu.prefetch import prefetch
from plait.codegen.cpu.streaming import store_or_stream
from plait.codegen.statements import compute, evaluate
from plait.codegen.values import Pointer, Value
from plait.ir import sizes
from plait.ir.kernel import Compute, Element, Loop, Number, Store, accessed
from plait.ir.sizes import Atom


class ShortRows:
    """Made before the loop over `rows` starts."""

    def __init__(self, cursor: Cursor, rows: Loop, columns: Loop) -> None:
        assert isinstance(columns.extent, int)
        self._cursor, self._rows, self._columns = cursor, rows, columns
        self._length, self._width = columns.extent, cursor.widths[rows]
        self._repeated: dict[Element, Pointer] = {}
        b = cursor.b
        for element in filter(None, map(accessed, columns.body)):
            if rows.variable not in sizes.atoms(cursor.offset(element)):
                self._repeated[element] = table = b.stack(element.node.dtype, self._length * self._width)
                with b.loop(0, self._length) as cursor.atoms[columns.variable]:
                    value = across.load(cursor.place(element), cursor.lanes)
                    with b.loop(cursor.atoms[columns.variable], self._length * self._width, self._length) as at:
                        table[at] = value

    def emit(self) -> None:
        for start in range(0, self._length * self._width, self._width):
            self._emit_vector(start)

    def _emit_vector(self, start: int) -> None:
        cursor, b, lanes = self._cursor, self._cursor.b, self._cursor.lanes
        rows, columns = zip(*(divmod(start + lane, self._length) for lane in range(self._width)), strict=True)
        own: dict[Element, Value] = {}

        def value(element: Element) -> Value:
            if element in own:
                return own[element]
            outer = cursor.values[element]
            return outer if outer.lanes == 1 else outer.shuffle(rows)

        def position(atom: Atom) -> Value:
            if atom == self._columns.variable:
                return b.vector(columns)
            return cursor.atoms[atom] + b.vector(rows) if atom == self._rows.variable else cursor.atoms[atom]

        def place(element: Element) -> Place:
            cursor.atoms[self._columns.variable] = b.constant(start)  # the rows run on from one into the next
            return cursor.place(element)._replace(stride=b.constant(1))

        for statement in self._columns.body:
            element = accessed(statement)
            if isinstance(statement, Store):
                store_or_stream(cursor, statement, place(statement.element), value(statement.value))
            elif element in self._repeated:
                own[element] = self._repeated[element].load(start, self._width)
            elif element:
                own[element] = across.load(source := place(element), lanes)
                prefetch(cursor, element, source)
            elif isinstance(statement, Number):
                own[statement.element] = evaluate(b, statement.value, position)
            elif isinstance(statement, Compute):
                own[statement.element] = compute(b, statement.element.node, list(map(value, statement.operands)))
