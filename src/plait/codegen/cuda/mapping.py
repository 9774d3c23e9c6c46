"""Decides how a kernel's loops are laid over threads.

A step of the outer loop is a row. Each row goes to a team, whose members share the steps of the loops within it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from plait.codegen.cuda.packing import UNPACKED, WIDEST_ACCESS, Packing, packing_of
from plait.codegen.cuda.threads import BLOCK, WARP
from plait.codegen.statements import op_cost
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.kernel import (
    SHORT_AXIS,
    Accumulate,
    Compute,
    Element,
    Kernel,
    Load,
    Loaded,
    Loop,
    Number,
    Run,
    Span,
    Statement,
    Store,
    accessed,
    bounds_of,
    level_of,
    walk,
)
from plait.ir.plan import Plan
from plait.ir.sizes import Atom, Index, Size, Varying

TEAM = "team"  # a parameter
STEPS_AT_ONCE = 4  # in one thread, so that its loads wait together
_LONGEST_WARP_ROW = 1024
_LONGEST_THREAD_ROW = 256  # of those that are known when compiling
_CHEAP_TO_REPEAT = 24  # instructions
_LONGEST_INTERLEAVED, _LONGEST_UNROLLED = 400, 1600  # instructions
_MOST_UNROLLED_STEPS = 32
_MOST_SCANNED = 16  # rows that a thread holds while it waits for the earlier tiles

type Carry = Run | Element  # a position or a scan, which goes on from row to row


@dataclass(frozen=True)
class Flat(Varying):
    """The variable of one loop that stands for a nest of them."""

    def __str__(self) -> str:
        return "flat"


def is_predicate(statement: Statement) -> bool:
    return isinstance(statement, Loop) and isinstance(statement.variable, Run) and statement.variable.is_mask


def is_short(loop: Loop) -> bool:
    return isinstance(loop.variable, Index) and isinstance(loop.extent, int) and loop.extent < SHORT_AXIS


def _is_innermost(loop: Loop) -> bool:
    return all(is_predicate(inner) for inner in walk(loop.body) if isinstance(inner, Loop))


def only_folds(loop: Loop) -> bool:
    """Whether it reduces a segment and does nothing else."""
    reduces = isinstance(loop.variable, Span) and all(fold.node.op != "scan" for fold in loop.folds)
    return reduces and not any(isinstance(each, Loop | Store) for each in loop.body)


def _is_common(inner: Loop, outer: Loop) -> bool:
    """Whether all steps of `outer` go through one segment, as the columns of its rows do."""
    return only_folds(inner) and all(level_of(*end.at) < outer.variable.level for end in bounds_of(inner.variable))


def _cost(body: list[Statement]) -> float:
    return sum(op_cost(each.element.node) if isinstance(each, Compute) else 2 for each in walk(body))


def steps_at_once(loop: Loop, most: int = STEPS_AT_ONCE) -> int:
    """A power of two."""
    side_by_side = _is_innermost(loop) or all(_is_common(x, loop) for x in loop.body if isinstance(x, Loop))
    fitting = _LONGEST_INTERLEAVED // max(_cost(loop.body), 1) if side_by_side else 1
    return 1 << int(max(min(fitting, most), 1)).bit_length() - 1


def unrolled_steps(loop: Loop, threads: int | None, width: int) -> int | None:
    """How many steps each of `threads` takes, if they are few enough to write out. Values then stay in registers."""
    if not (threads and isinstance(loop.variable, Index) and isinstance(loop.extent, int) and _is_innermost(loop)):
        return None
    steps = -(-loop.extent // (threads * width)) * width
    return steps if steps <= _MOST_UNROLLED_STEPS and steps * _cost(loop.body) <= _LONGEST_UNROLLED else None


class Mapping:
    """If `in_order`, each warp takes one stretch of the rows, the same in all kernels over that many rows. But if the
    kernel `looks_back`, it needs no earlier one, and a stretch is just the rows that a warp takes `at_once`.
    """

    def __init__(self, kernel: Kernel, outer: Loop, plan: Plan, carried: set[Node]) -> None:
        scans = [fold for fold in outer.folds if fold.node.op == "scan"]
        self.carries: list[Carry] = sorted([*kernel.counted_runs, *scans], key=_number_of)
        self.looks_back, self.leaves_starts = bool(scans), not carried.isdisjoint(kernel.totals)
        self.in_order = bool(self.carries) or self.leaves_starts

        nest, body = [outer.variable], outer.body
        while not self.in_order and (inner := _only_loop(body)):
            nest, body = [*nest, inner.variable], [*body[:-1], *inner.body]
        extents = tuple(variable.extent for variable in nest)
        flat = Flat(0, sizes.product(extents))
        self.rows = Loop(flat, loads_first(body), outer.folds)
        self.indices: dict[Atom, Size] = dict(zip(nest, sizes.unravel(flat.size, extents), strict=True))

        self.shared = shared = list(self._shared_loops(body))
        self.lengths = [_typical_length(loop.variable) for loop in shared]
        self.streams = any(_streams(loop, nest, plan) for loop in shared)
        self.largest_team = WARP if self.in_order else BLOCK
        self.team: int | None = None  # unless it follows from sizes that are known only at run time
        known = [length for length in self.lengths if isinstance(length, int)]
        if known == self.lengths and (self.streams or max(known, default=0) <= _LONGEST_THREAD_ROW):
            self.team = self.team_for(max(known, default=0), threads_for_each_row=1)

        self.packings = self._inner_packings(plan)
        if self.team == 1 and not kernel.counted_runs:  # neighboring threads should write neighboring outputs
            packing = packing_of(self.rows, plan, self.flattened, steps_at_once(self.rows, WIDEST_ACCESS))
            self.packings[self.rows] = packing if packing.streams else UNPACKED
        width = self.packings.get(self.rows, UNPACKED).width
        most = min(STEPS_AT_ONCE * width, _MOST_SCANNED) if self.looks_back else STEPS_AT_ONCE
        self.at_once = steps_at_once(self.rows, max(most, width))

    def flattened(self, size: Size) -> Size:
        return sizes.substitute(size, self.indices)

    def _inner_packings(self, plan: Plan) -> dict[Loop, Packing]:
        """Loops over one variable get one width, so that a later one finds what an earlier one kept."""
        packings: dict[Loop, Packing] = {}
        for variable in dict.fromkeys(loop.variable for loop in self.shared if isinstance(loop.variable, Index)):
            loops = [loop for loop in self.shared if loop.variable == variable]
            alone = [packing_of(loop, plan, self.flattened, steps_at_once(loop)) for loop in loops]
            scans = any(fold.node.op == "scan" for loop in loops for fold in loop.folds)
            if any(packing.streams for packing in alone) and not scans:
                width = min(packing.width for packing in alone)
                packings |= {loop: packing_of(loop, plan, self.flattened, width) for loop in loops}
        return packings

    def carries_in(self, statement: Statement) -> list[Carry]:
        """Those that `statement` advances. None needs one that comes later in the list."""
        inside = [
            each.variable if isinstance(each, Loop) else each.element
            for each in walk([statement])
            if isinstance(each, Loop | Accumulate)
        ]
        return [carry for carry in self.carries if carry in inside]

    def is_shared(self, loop: Loop) -> bool:
        """Whether a team that reaches `loop` shares its steps out. Otherwise every member takes them all."""
        return not (is_short(loop) or isinstance(loop.variable, Run) or self.carries_in(loop))

    def _shared_loops(self, body: list[Statement]) -> Iterator[Loop]:
        for statement in body:
            if isinstance(statement, Loop):
                yield from [statement] if self.is_shared(statement) else self._shared_loops(statement.body)

    def team_for(self, length: int, threads_for_each_row: int) -> int:
        """Neighbors should read neighbors, and few rows should still fill the GPU."""
        useful = -(-length // STEPS_AT_ONCE)
        wanted = useful if self.streams else min(useful, threads_for_each_row)
        if wanted >= BLOCK and length > _LONGEST_WARP_ROW:
            return self.largest_team
        return min(1 << max(wanted - 1, 0).bit_length(), WARP)


def _number_of(carry: Carry) -> int:
    return (carry.total if isinstance(carry, Run) else carry.node).number


def loads_first(body: list[Statement]) -> list[Statement]:
    """So that a thread waits for memory once."""
    return sorted(body, key=lambda statement: not _is_plain_load(statement))


def _is_plain_load(statement: Statement) -> bool:
    at = statement.element.at if isinstance(statement, Load) else None
    return at is not None and not any(isinstance(atom, Loaded) for atom in sizes.atoms(*at))


def _only_loop(body: list[Statement]) -> Loop | None:
    """The plain loop that ends `body`, if what comes before it may as well be done at each of its steps."""
    *before, last = body
    if not (isinstance(last, Loop) and isinstance(last.variable, Index)) or last.folds:
        return None
    pure = all(isinstance(statement, Load | Number | Compute) for statement in before)
    return last if pure and _cost(before) <= _CHEAP_TO_REPEAT else None


def _typical_length(variable: Varying) -> Size:
    return sizes.divide(variable.extent, variable.count) if isinstance(variable, Span) else variable.extent


def _variables(*used: Size) -> Iterator[Atom]:
    for atom in sizes.atoms(*used):
        yield atom
        if isinstance(atom, Loaded):
            yield from _variables(*atom.element.at)


def _streams(loop: Loop, nest: list[Varying], plan: Plan) -> bool:
    """Whether `loop` walks through memory of the row's own, which the next row's is not interleaved with."""
    own = []
    for element in filter(None, map(accessed, walk(loop.body))):
        used = set(_variables(offset := plan.offset(element)))
        if loop.variable in used and any(atom in nest or isinstance(atom, Run | Span) for atom in used):
            own.append(offset)
    return bool(own) and all(sizes.split(offset, nest[-1])[0] not in (1, -1) for offset in own)
