"""The outer loop, and what a warp does together between its rows: carrying positions and scans, and sharing work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from plait.codegen.cuda.folds import Accumulator, start_of_warp
from plait.codegen.cuda.loops import LoopEmitter, Point, order_in_run
from plait.codegen.cuda.mapping import Carry, Mapping, steps_at_once, total_of
from plait.codegen.cuda.teams import Running, Team, choose, is_float_sum, nothing
from plait.codegen.cuda.threads import BLOCK, UINT32, WARP, WARPS, Thread, count_bits
from plait.codegen.reductions import Reducer, State
from plait.codegen.values import Value, intrinsic, larger, smaller, where
from plait.ir import sizes
from plait.ir.kernel import (
    SHORT_AXIS,
    Accumulate,
    Compute,
    Element,
    Kernel,
    Loaded,
    Loop,
    Run,
    Span,
    Statement,
    Store,
    accessed,
    bounds_of,
    level_of,
    number_in,
    walk,
)
from plait.ir.plan import Plan
from plait.ir.primitives import BOOL, INT64

TEAM, ROWS_FOR_EACH_WARP = "team", "rows for each warp"  # parameters
_LONG_SEGMENT = 32  # steps for each member of a team
_COUNTING = Reducer("add", INT64)


class RowEmitter(LoopEmitter):
    def __init__(self, thread: Thread, kernel: Kernel, plan: Plan, mapping: Mapping) -> None:
        super().__init__(thread, kernel, plan)
        self.mapping, self.indices = mapping, mapping.indices
        self.team = Team(thread, mapping.team or thread.word(TEAM), mapping.largest_team)
        self.warp = Team(thread, WARP)
        self._rehearsed: Carry | None = None
        self._own: dict[Carry, Running] = {}  # where this thread goes on
        self._next: dict[Carry, Running] = {}  # where the warp's next rows start
        for carry in mapping.carries:
            [start] = start_of_warp(thread, total_of(carry))
            if isinstance(carry, Run):
                self._own[carry], start = Running(self.b, _COUNTING), larger(start, 0)
            else:
                self._own[carry] = self.accumulators[carry] = Accumulator(self.b, carry.node)
            self._next[carry] = Running(self.b, self._own[carry].reducer, (start,))

    def is_shared(self, loop: Loop) -> bool:
        return self.mapping.is_shared(loop)

    def rows(self, outside: Point) -> None:
        b, thread, loop = self.b, self.thread, self.mapping.rows
        count, stop = steps_at_once(loop), self.size(loop.extent)
        if self.mapping.in_order:
            place, width = thread.lane // self.team.size, WARP // self.team.size
            if any(isinstance(carry, Element) and is_float_sum(carry.node) for carry in self.mapping.carries):
                width = where(stop < SHORT_AXIS, 1, width)  # one at a time, in NumPy's order
                place = where(place < width, place, stop)
            start = (thread.block * WARPS + thread.warp) * thread.word(ROWS_FOR_EACH_WARP)
            stop, stride = smaller(start + thread.word(ROWS_FOR_EACH_WARP), stop), width * count
        else:
            place, width = thread.number // self.team.size, BLOCK // self.team.size
            start, stride = thread.block * width * count, thread.blocks * width * count
        with b.loop(start, stop, stride) as first:
            rows = [first + width * k + place for k in range(count)]
            points = [outside.enter(loop.variable, smaller(row, stop - 1), row, row < stop, self.team) for row in rows]
            for statement in loop.body:
                for point in points:
                    self._together(statement, point)

    def _together(self, statement: Statement, point: Point) -> None:
        """A statement of the outer loop, which all lanes of the warp reach."""
        carries = self.mapping.carries_in(statement)
        match statement:
            case Loop(Run(is_mask=False) as run) if self.team.fixed == 1 and carries in ([], [run]):
                self._share_run(statement, run, point)
            case Loop(Span()) if self.mapping.streams and self.team.fixed not in (WARP, BLOCK):
                self._share_long_segments(statement, point)
            case _:
                for known, carry in enumerate(carries):
                    before, total = self._line_up(carry, statement, point, carries[:known])
                    self._own[carry].state = self._own[carry].reducer.merge(self._next[carry].absorb(total), before)
                self.statement(statement, point)

    # Carries

    def _line_up(self, carry: Carry, statement: Statement, point: Point, known: list[Carry]) -> tuple[State, State]:
        """What `statement` adds to `carry` in the warp's earlier rows, and in all of them."""
        if isinstance(statement, Loop) and isinstance(carry, Run) and statement.variable == carry and carry.is_mask:
            votes = self.thread.ballot((self.repeats(carry, point) != 0) & self.team.leads)
            return (count_bits(votes & ((1 << self.team.first_lane) - 1).to(UINT32)),), (count_bits(votes),)
        # A rehearsal has no effects. LLVM drops the parts of it that the carry does not need.
        own, starts = self._own[carry], [self._own[each].state for each in known]
        own.state = empty = nothing(self.b, own.reducer)
        self._rehearsed = carry
        self.statement(statement, replace(point, values=dict(point.values), steps={}))
        self._rehearsed = None
        for each, state in zip(known, starts, strict=True):
            self._own[each].state = state
        before, total = self.warp.scan(own.reducer, choose(self.team.leads, own.state, empty))
        return self.team.of_leader(before), total

    def statement(self, statement: Statement, point: Point) -> None:
        of_total = isinstance(statement, Accumulate) and statement.element in self.mapping.rows.folds
        has_effect = isinstance(statement, Store) or (of_total and not self.mapping.carries_in(statement))
        if not (self._rehearsed and has_effect):
            super().statement(statement, point)

    def run(self, loop: Loop, run: Run, point: Point) -> None:
        if run not in self._own:
            super().run(loop, run, point)
            return
        count = self.repeats(run, point)
        [start] = self._own[run].absorb((count,))
        if run != self._rehearsed:  # another stream may have changed the counts since they were summed
            self.run_between(loop, start, smaller(start + count, self.size(run.extent)), point)

    # Uneven rows

    def _borrow(self, loop: Loop, point: Point, lane: Value, team: Team) -> Point:
        """The point of another lane, as far as `loop` needs it."""
        needed = [x for x in dict.fromkeys(_operands(loop)) if x in point.values and level_of(*x.at) >= 0]
        values = point.values | {element: self.thread.shuffle(point.values[element], lane) for element in needed}
        variable = self.mapping.rows.variable
        row = self.thread.shuffle(point.atoms[variable], lane)
        return Point(team, self.b.constant(True, BOOL), row, values, {variable: row})

    def _share_run(self, loop: Loop, run: Run, point: Point) -> None:
        """The lanes take the outputs of all their rows in turn, and each finds whose output it has."""
        b, thread = self.b, self.thread
        [before], [total] = self.warp.scan(_COUNTING, (self.repeats(run, point),))
        start = b.constant(0)
        if run in self._next:
            [start] = self._next[run].absorb((total,))
            total = smaller(total, self.size(run.extent) - start)
        with b.loop(0, total, WARP) as first:
            output, owner = smaller(first + thread.lane, total - 1), b.constant(0)
            for distance in (16, 8, 4, 2, 1):
                owner = where(thread.shuffle(before, owner + distance) <= output, owner + distance, owner)
            source = self._borrow(loop, point, owner, self.alone)
            order = order_in_run(source.order, output - thread.shuffle(before, owner))
            self.emit(loop.body, [source.enter(run, start + output, order, first + thread.lane < total, self.alone)])

    def _share_long_segments(self, loop: Loop, point: Point) -> None:
        """Teams are sized for the mean segment. The whole warp takes each of the much longer ones."""
        b, team = self.b, self.team
        start, stop = self.bounds(loop, point)
        is_long = point.active & (stop - start > team.size * _LONG_SEGMENT) & (team.size < WARP)
        self.loop(loop, replace(point, active=point.active & ~is_long))
        results = {fold: b.variable(point.values[fold]) for fold in loop.folds}
        waiting = b.variable(self.thread.ballot(is_long & team.leads))
        with b.forever() as way_out:
            way_out.when(waiting.value == 0)
            owner = intrinsic("cttz", waiting.value).to(INT64)
            self.loop(loop, helped := self._borrow(loop, point, owner, self.warp))
            for fold, result in results.items():
                result.value = where(team.first_lane == owner, helped.values[fold], result.value)
            waiting.value &= waiting.value - 1
        point.values.update({fold: result.value for fold, result in results.items()})


def _operands(loop: Loop) -> Iterator[Element]:
    for statement in walk([loop]):
        match statement:
            case Loop(variable) if statement is not loop or isinstance(variable, Span):
                yield from bounds_of(variable)
            case Compute(_, operands):
                yield from operands
            case Accumulate(_, value) | Store(_, value):
                yield value
        element = accessed(statement)
        used = sizes.atoms(number_in(statement), *(element.at if element else ()))
        yield from (atom.element for atom in used if isinstance(atom, Loaded))
