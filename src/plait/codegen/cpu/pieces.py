"""Indices that bend, as those of `roll` and `pad` do, are linear piece by piece.

A vector loop over such indices runs once for each piece. Within one, they are a multiple of its variable plus a
number, so memory is read in whole vectors, and the code for the interior serves the borders too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from plait.codegen.values import Value, smaller, where
from plait.ir import sizes
from plait.ir.kernel import TYPICAL_LENGTH, Element, Loop, accessed, number_in, walk
from plait.ir.sizes import Atom, Excess, Index, Size, Symbol, Varying

_SAMPLES = (0.11, 0.37, 0.61, 0.89)  # places along a loop that are unlikely to be bends


@dataclass(frozen=True)
class Intercept(Atom):
    """What a bent index adds to `slope` times its variable. It is constant within a piece."""

    bent: Size
    slope: int


@functools.lru_cache(4096)
def straightened(size: Size, variable: Varying) -> Size:
    """`size` as it is within a piece, if it bends along `variable` and has one slope nearly everywhere."""
    slope = _usual_slope(size, variable) if any(_bends(size, variable)) else None
    return size if slope is None else slope * variable.size + Intercept(size, slope).size


def straight_element(element: Element, variable: Varying | None) -> Element:
    return Element(element.node, tuple(straightened(at, variable) for at in element.at)) if variable else element


def intercepts(loop: Loop) -> list[Intercept]:
    """Those that the statements in `loop` need, if it runs across lanes."""
    found = [straightened(size, loop.variable) for size in _indices(loop)]
    return list(dict.fromkeys(atom for atom in sizes.atoms(*found) if isinstance(atom, Intercept)))


def end_of_piece(needed: list[Intercept], variable: Varying, stop: Value, evaluate: Callable[[Size], Value]) -> Value:
    """Where the piece ends that begins at the variable's present value. It has at least one element."""
    here, end = evaluate(variable.size), stop
    slopes = {intercept.bent: intercept.slope for intercept in needed}
    for bend in dict.fromkeys(bend for size in slopes for bend in _bends(size, variable)):
        slopes[bend.value] = slope = _usual_slope(bend.value, variable) or 0
        if slope:
            distance = evaluate(-bend.value if slope > 0 else bend.value)
            end = where(distance > 0, smaller(end, here + distance // abs(slope) + 1), end)
    # Up to there, all is linear if the first step is as expected. Otherwise this element is a piece of its own.
    for size, slope in slopes.items():
        surprise = sizes.substitute(size, {variable: variable.size + 1}) - size - slope
        if surprise != 0:
            end = where(evaluate(surprise) == 0, end, here + 1)
    return end


def _indices(loop: Loop) -> Iterator[Size]:
    for statement in walk(loop.body):
        element = accessed(statement)
        yield from (number_in(statement),) if element is None else element.at


def _bends(size: Size, variable: Varying) -> Iterator[Excess]:
    return (atom for atom in sizes.atoms(size) if isinstance(atom, Excess) and variable in sizes.atoms(atom.value))


@functools.lru_cache(4096)
def _usual_slope(size: Size, variable: Varying) -> int | None:
    """A guess, which `end_of_piece` checks. There is none unless `size` is piecewise linear and known outside."""
    used = sizes.atoms(size, variable.extent)
    inner = (atom for atom in used if isinstance(atom, Varying) and atom.level >= variable.level)
    if not isinstance(variable, Index) or set(inner) - {variable}:
        return None
    typical: dict[Atom, Size] = {
        atom: TYPICAL_LENGTH if isinstance(atom, Symbol) else 0 for atom in used if isinstance(atom, Symbol | Varying)
    }
    extent = sizes.substitute(variable.extent, typical)
    assert isinstance(extent, int)
    first, *rest = (_slope(size, variable, typical | {variable: int(share * extent)}) for share in _SAMPLES)
    return first if isinstance(first, int) and all(slope == first for slope in rest) else None


def _slope(size: Size, variable: Varying, point: dict[Atom, Size]) -> Size | None:
    moving: Atom
    total: Size = 0
    for monomial, factor in sizes.terms(size).items():
        match [atom for atom in monomial if variable in sizes.atoms(atom.size)]:
            case []:
                continue
            case [Excess(value) as moving] if isinstance(inner := _slope(value, variable, point), int):
                slope = inner * sizes.nonnegative(sizes.substitute(value, point))
            case [moving] if moving == variable:
                slope = 1
            case _:
                return None
        total += factor * slope * sizes.product(atom.size for atom in monomial if atom != moving)
    return total
