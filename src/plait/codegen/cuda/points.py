"""Where a thread is in a kernel's loops. It may be at several points at once, so that their loads overlap."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from plait.codegen.cuda.teams import Team
from plait.codegen.values import Value, smaller, where
from plait.ir.kernel import SHORT_AXIS, Element
from plait.ir.sizes import Atom


@dataclass
class Point:
    """One step of the enclosing loops. Every member of `team` is at it, and its leader has the effects."""

    team: Team
    active: Value
    order: Value  # grows with each step of the plain loops
    values: dict[Element, Value] = field(default_factory=dict)
    atoms: dict[Atom, Value] = field(default_factory=dict)
    steps: dict[object, dict[Element, Value]] = field(default_factory=dict)  # the `values` of unrolled steps within
    intact: Value | None = None  # if it begins a pack: whether all the steps of that exist

    def enter(self, variable: Atom, at: Value, order: Value, active: Value, team: Team) -> Point:
        return Point(team, active, order, dict(self.values), self.atoms | {variable: at})


type Enter = Callable[[Value, Value, Value], Point]  # from where a step is, where it would be, and whether it is active


def whole_pack_at(enter: Enter, first: Value, width: int, active: Value) -> list[Point]:
    pack = [enter(first + k, first + k, active) for k in range(width)]
    pack[0].intact = first & (width - 1) == 0
    return pack


def pack_at(enter: Enter, first: Value, width: int, start: Value, stop: Value, active: Value) -> list[Point]:
    """The points of `width` steps from `first` on. A pack that is wholly past the end repeats the one at `start`."""
    base = first if width == 1 else where(first < stop, first, start)
    pack = [enter(smaller(base + k, stop - 1), first + k, active & (first + k < stop)) for k in range(width)]
    if width > 1:
        pack[0].intact = (base + width <= stop) & (base & (width - 1) == 0)
    return pack


def order_in_run(source: Value, rank: Value) -> Value:
    """Orders matter only where there are few steps in all."""
    return source * SHORT_AXIS + smaller(rank, SHORT_AXIS - 1)
