"""Symbolic sizes during a trace: their values in this call, and decisions about them that the graph then assumes."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Collection

from plait.ir import sizes
from plait.ir.sizes import Atom, Excess, Quotient, Size, Symbol
from plait.tracing.context import ValuesNeeded, current
from plait.tracing.program import Known, Program

_GUESS = 1000  # for a data-dependent size, where only an order or a cost depends on it


class Symbols:
    """The symbols whose values Python knows. Any other symbol depends on pending work."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.known: dict[Symbol, Known] = {}

    def bind(self, known: Known, minimum: int) -> Size:
        """A symbol for `known`. Names are reused, so that the pieces of a loop give equal graphs."""
        for symbol, bound in self.known.items():
            if bound is known:
                return symbol.size
        taken = {symbol.name for symbol in self.known}
        symbol = Symbol(next(name for i in itertools.count() if (name := f"n{i}") not in taken), minimum)
        self.known[symbol] = known
        return symbol.size

    def keep(self, used: Collection[Symbol]) -> None:
        self.known = {symbol: known for symbol, known in self.known.items() if symbol in used}

    def value(self, size: Size, unknown: int | None = None) -> int | None:
        """`size` in this call, with `unknown` for each data-dependent symbol."""
        if isinstance(size, int):
            return size
        values = {s: self.known[s].value if s in self.known else unknown for s in sizes.symbols(size)}
        return None if None in values.values() else sizes.substitute(size, values)  # type: ignore[arg-type, return-value]

    def suppose(self, size: Size) -> int | None:
        """What to take `size` for when it has no value, if no launch could find one. Decisions become assumptions."""
        return None

    def evaluate(self, size: Size) -> Known:
        """`size` as a Python int, in a replay too."""
        apply = functools.partial(self.program.apply, role="pure")

        @functools.cache  # sizes made from sizes share their parts many times over
        def atom_value(atom: Atom) -> Known:
            if isinstance(atom, Symbol):
                return self.known[atom]
            return apply(_FUNCTIONS[type(atom)], *map(polynomial, atom.parts))  # type: ignore[arg-type]

        def polynomial(size: Size) -> Known:
            summands = []
            for monomial, coefficient in sizes.terms(size).items():
                factors = [Known(coefficient)] * (coefficient != 1 or not monomial) + list(map(atom_value, monomial))
                summands.append(functools.reduce(functools.partial(apply, operator.mul), factors))
            return functools.reduce(functools.partial(apply, operator.add), summands)

        return polynomial(size)


_FUNCTIONS = {Quotient: lambda a, b: a // max(b, 1), Excess: lambda a: max(a, 0)}


def value_of(size: Size) -> int | None:
    """`size` in this call, or None while it depends on pending work."""
    return current().symbols.value(size)


def estimate(size: Size) -> int:
    return current().symbols.value(size, _GUESS) or 0


def at_least(a: Size, b: Size) -> bool:
    """Whether `a >= b` in this call. The graph assumes the same outcome. A data-dependent size costs a launch."""
    gap = a - b
    if isinstance(gap, int):
        return gap >= 0
    if (value := value_of(gap)) is None:
        if (proved := sizes.nonnegative(gap)) or sizes.nonnegative(-gap - 1):
            return proved
        if (value := current().symbols.suppose(gap)) is None:
            raise ValuesNeeded
    current().graph.assume(gap if value >= 0 else -gap - 1)
    return value >= 0


def equal(a: Size, b: Size) -> bool:
    """Whether `a == b` in this call, decided like `at_least`."""
    if (value_of(a - b) or 0) > 0:
        a, b = b, a
    return at_least(a, b) and at_least(b, a)


def smaller(a: Size, b: Size) -> Size:
    """The minimum, as the simplest size that needs no launch."""
    return sizes.minimum(a, b) if value_of(a - b) is None else b if at_least(a, b) else a


def larger(a: Size, b: Size) -> Size:
    return a + b - smaller(a, b)


def extent(size: Size) -> Size:
    """`size` as a dimension. Broadcasting and layout treat 0 and 1 specially, so a symbolic dimension is at least 2."""
    if isinstance(atom := sizes.as_atom(size), Symbol) and atom.minimum >= 2:
        return size
    if isinstance(size, int) or (value := value_of(size)) is None or at_least(size, 2):
        return size
    current().graph.equate(size, value)
    return value
