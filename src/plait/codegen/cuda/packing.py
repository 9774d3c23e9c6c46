"""Finds the loops in which a thread can move its neighboring elements with one access of up to 128 bits.

Which thread takes which element is settled here, so results do not depend on how an array happens to be aligned.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from plait.codegen.values import UINT8, Pointer, Value, llvm_type
from plait.ir import sizes
from plait.ir.kernel import Element, Load, Loaded, Loop, Statement, Store, level_of, walk
from plait.ir.plan import Plan
from plait.ir.primitives import BOOL, DType
from plait.ir.sizes import Atom, Quotient, Size, Symbol

WIDEST_ACCESS = 16  # bytes
_NEAR = 8  # elements: steps that are closer than this share sectors, which packing would pull apart


class Packing(NamedTuple):
    """A thread takes `width` steps in a row. `streams` then lie side by side, if `multiples` divide by `width`."""

    width: int = 1
    streams: frozenset[Element] = frozenset()
    multiples: tuple[Size, ...] = ()

    def covers(self, statement: Statement) -> bool:
        return isinstance(statement, Load | Store) and statement.element in self.streams


UNPACKED = Packing()


def packing_of(loop: Loop, plan: Plan, flattened: Callable[[Size], Size], most: int) -> Packing:
    """The widest, up to `most`, under which every stream of `loop` can be moved whole. It may have no streams."""
    streams: dict[Element, Size] = {}
    for statement in walk(loop.body):
        if isinstance(statement, Load | Store):
            step, rest = sizes.split(flattened(plan.offset(statement.element)), loop.variable)
            is_plain = isinstance(statement, Load) or (statement.combiner == "assign" and statement.distinct)
            if step == 1 and is_plain and any(statement is each for each in loop.body):
                streams[statement.element] = rest
            elif isinstance(step, int) and 0 < abs(step) < _NEAR:
                return UNPACKED
    width = min([most, *(WIDEST_ACCESS // element.node.dtype.itemsize for element in streams)])
    multiples = [size for rest in streams.values() for size in _multiples(rest, loop.variable, flattened)]
    if width == 1 or not all(_may_divide(size, width) for size in (*streams.values(), *multiples)):
        return UNPACKED
    return Packing(width, frozenset(streams), tuple(dict.fromkeys(x for x in multiples if not isinstance(x, int))))


def _multiples(size: Size, variable: Atom, flattened: Callable[[Size], Size]) -> Iterator[Size]:
    """What must be a multiple of the width, for `size` to stay the same over a pack. A 1 says that it never does."""
    for atom in (atom for monomial in sizes.terms(size) for atom in monomial):
        if atom == variable:
            yield 1
        elif isinstance(atom, Quotient) and atom.numerator == variable.size:
            yield atom.denominator
        elif level_of(atom.size) >= 0:  # a length has too many shared parts to walk, and none varies
            for part in map(flattened, atom.element.at) if isinstance(atom, Loaded) else atom.parts:
                yield from _multiples(part, variable, flattened)


def _may_divide(size: Size, width: int) -> bool:
    """A length that is not known yet may well be round."""
    terms = sizes.terms(size).items()
    return all(factor % width == 0 or any(isinstance(x, Symbol) for x in monomial) for monomial, factor in terms)


def _in_memory(dtype: DType) -> DType:
    return UINT8 if dtype == BOOL else dtype


def load_pack(cell: Pointer, width: int) -> list[Value]:
    """`cell` must be aligned to the size of the pack."""
    b, dtype = cell.builder, _in_memory(cell.dtype)
    name = b.impure(f"load {llvm_type(dtype, width)}, ptr {cell.name}, align {width * dtype.itemsize}")
    return [Value(b, name, dtype, width).lane(k).to(cell.dtype) for k in range(width)]


def store_pack(cell: Pointer, values: list[Value]) -> None:
    b, dtype = cell.builder, _in_memory(cell.dtype)
    pack = b.constant(0, dtype, len(values))
    for k, value in enumerate(values):
        pack = pack.with_lane(k, value.to(dtype))
    b.emit(f"store {pack}, ptr {cell.name}, align {len(values) * dtype.itemsize}")
