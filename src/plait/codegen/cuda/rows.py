"""The outer loop, and what a warp does together between its rows: carrying positions and scans, and sharing work."""

from __future__ import annotations

import functools
import itertools
from dataclasses import replace

from plait.codegen.cuda.cuts import Cuts, RowList
from plait.codegen.cuda.folds import Accumulator, start_of_warp
from plait.codegen.cuda.lookback import LookBack, Tree, take_ticket
from plait.codegen.cuda.mapping import Carry, Mapping
from plait.codegen.cuda.packing import UNPACKED
from plait.codegen.cuda.pieces import PieceEmitter
from plait.codegen.cuda.points import Point, order_in_run, pack_at
from plait.codegen.cuda.teams import COUNTING, Running, Team, choose, is_float_sum, nothing
from plait.codegen.cuda.threads import BLOCK, UINT32, WARP, WARPS, Thread, count_bits
from plait.codegen.reductions import State
from plait.codegen.values import Value, intrinsic, larger, smaller, where
from plait.ir.kernel import SHORT_AXIS, Element, Kernel, Loop, Run, Span, Statement, level_of
from plait.ir.plan import Plan
from plait.ir.primitives import BOOL, INT64

ROWS_FOR_EACH_WARP = "rows for each warp"  # a parameter
_LONG_SEGMENT = 32  # steps for each member of a team


class RowEmitter(PieceEmitter):
    def __init__(self, thread: Thread, kernel: Kernel, plan: Plan, mapping: Mapping, cuts: Cuts) -> None:
        super().__init__(thread, kernel, plan, mapping, cuts)
        self.team, self.warp = self.row_team(), Team(thread, WARP)
        if cuts.split:
            self.take_a_part()
        elif mapping.looks_back:
            self.block = take_ticket(thread, thread.memory(Tree(mapping.carries[0]), INT64))
        self._rehearsed: Carry | None = None
        self._own: dict[Carry, Running] = {}  # where this thread goes on
        self._next: dict[Carry, Running] = {}  # where the warp's next rows start
        for carry in mapping.carries:
            if isinstance(carry, Run):
                self._own[carry] = Running(self.b, COUNTING)
            else:
                self._own[carry] = self.accumulators[carry] = Accumulator(self.b, carry.node)
            self._next[carry] = Running(self.b, self._own[carry].reducer)
            if isinstance(carry, Run) and not mapping.looks_back:
                self._next[carry].state = (larger(start_of_warp(thread, self.block, carry.total)[0], 0),)

    def rows(self, outside: Point) -> None:
        thread, mapping, loop = self.thread, self.mapping, self.mapping.rows
        packing, count, rows = self.packings.get(loop, UNPACKED), mapping.at_once, self.size(loop.extent)
        member, threads = (thread.lane, WARP) if mapping.in_order else (thread.number, BLOCK)
        place, teams = member // self.team.size * packing.width, threads // self.team.size
        one_by_one = self.b.constant(False, BOOL)
        if mapping.looks_back:
            if any(isinstance(carry, Element) and is_float_sum(carry.node) for carry in mapping.carries):
                one_by_one = rows < SHORT_AXIS  # in NumPy's order
            place, tile = place + thread.warp * teams * count, WARPS * teams * count
            start, stop, stride = self.block * tile, smaller((self.block + 1) * tile, rows), where(one_by_one, 1, tile)
        elif mapping.in_order:
            start = (self.block * WARPS + thread.warp) * thread.word(ROWS_FOR_EACH_WARP)
            stop, stride = smaller(start + thread.word(ROWS_FOR_EACH_WARP), rows), teams * count
        else:
            start, stop, stride = self.block * teams * count, rows, self.blocks * teams * count

        def enter(row: Value, order: Value, active: Value) -> Point:
            return outside.enter(loop.variable, row, order, active, self.team)

        with self.b.loop(start, stop, stride) as first:
            end = where(one_by_one, first + 1, stop)
            firsts = [first + teams * k + place for k in range(0, count, packing.width)]
            packs = [pack_at(enter, each, packing.width, first, end, outside.active) for each in firsts]
            self.emit(loop.body, list(itertools.chain(*packs)), packing)

    def for_all(self, statement: Statement, packs: list[list[Point]]) -> None:
        """All lanes of the warp reach a statement of the outer loop together."""
        if not any(statement is each for each in self.mapping.rows.body):
            super().for_all(statement, packs)
            return
        carries, points = self.mapping.carries_in(statement), itertools.chain(*packs)
        match statement:
            case Loop(Run(is_mask=False) as run) if self.team.fixed == 1 and carries in ([], [run]):
                for point in points:
                    self._share_run(statement, run, point)
            case Loop(Span()) if self.mapping.streams and self.team.fixed not in (WARP, BLOCK):
                for point in points:
                    self._share_long_segments(statement, point)
            case _:
                for pack, starts in zip(packs, self._starts(statement, packs, carries), strict=True):
                    self._resume(starts)
                    super().for_all(statement, [pack])

    # Carries

    def _resume(self, starts: dict[Carry, State]) -> None:
        for carry, state in starts.items():
            self._own[carry].state = state

    def _starts(self, statement: Statement, packs: list[list[Point]], carries: list[Carry]) -> list[dict[Carry, State]]:
        """Where each of `carries` stands as each pack begins."""
        starts: list[dict[Carry, State]] = [{} for _ in packs]
        for carry in carries:
            reducer, following = self._own[carry].reducer, self._next[carry]
            lined_up = [self._line_up(carry, statement, *each) for each in zip(packs, starts, strict=True)]
            if self.mapping.looks_back:
                of_warp = functools.reduce(reducer.merge, (total for _, total in lined_up))
                tree = self.thread.memory(Tree(carry), INT64)
                following.absorb(LookBack(self.thread, tree, reducer, self.block).before_warp(of_warp))
            for known, (before, total) in zip(starts, lined_up, strict=True):
                known[carry] = reducer.merge(following.absorb(total), before)
        return starts

    def _line_up(
        self, carry: Carry, statement: Statement, pack: list[Point], known: dict[Carry, State]
    ) -> tuple[State, State]:
        """What `statement` adds to `carry` in the packs of the warp's earlier lanes, and of all."""
        if isinstance(statement, Loop) and isinstance(carry, Run) and statement.variable == carry and carry.is_mask:
            [point] = pack
            votes = self.thread.ballot((self.repeats(carry, point) != 0) & self.team.leads)
            return (count_bits(votes & ((1 << self.team.first_lane) - 1).to(UINT32)),), (count_bits(votes),)
        # A rehearsal has no effects. LLVM drops the parts of it that the carry does not need.
        own = self._own[carry]
        self._resume(known | {carry: (empty := nothing(self.b, own.reducer))})
        self._rehearsed, self.muted = carry, True
        for point in pack:
            self.statement(statement, replace(point, values=dict(point.values), steps={}))
        self._rehearsed, self.muted = None, False
        before, total = self.warp.scan(own.reducer, choose(self.team.leads, own.state, empty))
        return self.team.of_leader(before), total

    def run(self, loop: Loop, run: Run, point: Point) -> None:
        if run not in self._own:
            super().run(loop, run, point)
            return
        count = self.repeats(run, point)
        [start] = self._own[run].absorb((count,))
        if run != self._rehearsed:  # another stream may have changed the counts since they were summed
            stop = start + self._keep_if_short(loop, point, start, count)
            self.run_between(loop, start, smaller(stop, self.size(run.extent)), point)

    # Uneven rows

    def _borrow(self, loop: Loop, point: Point, lane: Value, team: Team) -> Point:
        """The point of another lane, as far as `loop` needs it."""
        needed = [x for x in dict.fromkeys(self.operands(loop)) if x in point.values and level_of(*x.at) >= 0]
        values = point.values | {element: self.thread.shuffle(point.values[element], lane) for element in needed}
        variable = self.mapping.rows.variable
        row = self.thread.shuffle(point.atoms[variable], lane)
        return Point(team, self.b.constant(True, BOOL), row, values, {variable: row})

    def _keep_if_short(self, loop: Loop, point: Point, start: Value, count: Value) -> Value:
        """`count`, or zero if the run is left to a later launch."""
        if loop not in self.cuts.repeats:
            return count
        with self.b.when((is_long := self.is_long(loop, count)) & point.team.leads & self.has_effects, rare=True):
            RowList(self.thread, loop).append(self.row_of(point), start)
        return where(is_long, 0, count)

    def _share_run(self, loop: Loop, run: Run, point: Point) -> None:
        """The lanes take the outputs of all their rows in turn, and each finds whose output it has."""
        b, thread, count = self.b, self.thread, self.repeats(run, point)
        [before], [total] = self.warp.scan(COUNTING, (count,))
        start, end = before, total
        if run in self._next:
            start, end = self._next[run].absorb((total,))[0] + before, self.size(run.extent)
            kept, turns = self._keep_if_short(loop, point, start, count), [b.variable(before), b.variable(total)]
            with b.when(thread.ballot(kept != count) != 0, rare=True):
                [turns[0].value], [turns[1].value] = self.warp.scan(COUNTING, (kept,))
            before, total = turns[0].value, smaller(turns[1].value, end)
        with b.loop(0, total, WARP) as first:
            output, owner = smaller(first + thread.lane, total - 1), b.constant(0)
            for distance in (16, 8, 4, 2, 1):
                owner = where(thread.shuffle(before, owner + distance) <= output, owner + distance, owner)
            source, rank = self._borrow(loop, point, owner, self.alone), output - thread.shuffle(before, owner)
            at, order = smaller(thread.shuffle(start, owner) + rank, end - 1), order_in_run(source.order, rank)
            self.emit(loop.body, [source.enter(run, at, order, first + thread.lane < total, self.alone)])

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
