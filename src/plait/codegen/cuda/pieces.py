"""Emits loops that are cut into pieces, and the kernels that work on the pieces before and after the main one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from plait.codegen.cuda.cuts import PARTS, PIECE, Cuts, Longest, RowList, States, piece_length, piece_of
from plait.codegen.cuda.folds import Accumulator, Total, finish_totals
from plait.codegen.cuda.loops import LoopEmitter
from plait.codegen.cuda.mapping import TEAM, Mapping
from plait.codegen.cuda.points import Point
from plait.codegen.cuda.teams import Team, save, saved
from plait.codegen.cuda.threads import BLOCK, UINT32, Thread
from plait.codegen.values import Value, smaller, where
from plait.ir.kernel import SHORT_AXIS, Accumulate, Element, Kernel, Loop, Run, Statement, Store, bounds_of
from plait.ir.plan import Plan
from plait.ir.primitives import BOOL, INT64


class PieceEmitter(LoopEmitter):
    """A row's loops, of which the long ones take their pieces' states from earlier launches."""

    def __init__(self, thread: Thread, kernel: Kernel, plan: Plan, mapping: Mapping, cuts: Cuts) -> None:
        super().__init__(thread, kernel, plan)
        self.mapping, self.cuts, self.indices, self.packings = mapping, cuts, mapping.indices, mapping.packings
        self.block, self.blocks, self.part = thread.block, thread.blocks, self.b.constant(0)

    def take_a_part(self) -> None:
        """Neighboring blocks take the same rows, and the first of them has the effects outside the split loops."""
        parts, block = self.thread.word(PARTS).to(UINT32), self.thread.block.to(UINT32)
        self.block, self.part = (block // parts).to(INT64), (block % parts).to(INT64)
        self.blocks, self.has_effects = (self.thread.blocks.to(UINT32) // parts).to(INT64), self.part == 0

    def row_team(self) -> Team:
        return Team(self.thread, self.mapping.team or self.thread.word(TEAM), self.mapping.largest_team)

    def row_of(self, point: Point) -> Value:
        return point.atoms[self.mapping.rows.variable]

    def is_shared(self, loop: Loop) -> bool:
        return self.mapping.is_shared(loop)

    def take_steps(self, loop: Loop, start: Value, stop: Value, point: Point) -> None:
        if loop in self.cuts.split:
            self._take_own_piece(loop, start, stop, point)
        elif loop in self.cuts.folded:
            parts = self.thread.word(PARTS)
            is_cut = (parts > 1) & (stop >= SHORT_AXIS)
            super().take_steps(loop, start, where(is_cut, start, stop), point)
            self._absorb(loop, point.team, self.row_of(point) * parts, where(is_cut, parts, 0))
        elif loop in self.cuts.segments:
            self._take_segment(loop, start, stop, point)
        else:
            super().take_steps(loop, start, stop, point)

    def _take_own_piece(self, loop: Loop, start: Value, stop: Value, point: Point) -> None:
        if loop.folds:  # scans, which go on from the earlier pieces
            with self.b.when(self.part > 0):
                self._absorb(loop, point.team, self.row_of(point) * self.thread.word(PARTS), self.part)
                for running in map(self.accumulators.__getitem__, loop.folds):
                    running.state = point.team.reduce(running.reducer, running.state)
        outside, self.has_effects = self.has_effects, self.b.constant(True, BOOL)
        super().take_steps(loop, *piece_of(start, stop, self.thread.word(PIECE), self.part), point)
        self.has_effects = outside

    def _take_segment(self, loop: Loop, start: Value, stop: Value, point: Point) -> None:
        rows, end = RowList(self.thread, loop), self.b.variable(stop)
        with self.b.when(point.active & self.is_long(loop, stop - start), rare=True), self.b.when(rows.count() > 0):
            parts = rows.parts()
            length = piece_length(stop - start, parts)
            first = rows.slot_of(self.row_of(point)) * parts
            self._absorb(loop, point.team, first, (stop - start + length - 1) // length)
            end.value = start
        super().take_steps(loop, start, end.value, point)

    def is_long(self, loop: Loop, steps: Value) -> Value:
        return steps > self.thread.word(Longest(loop))

    def _absorb(self, loop: Loop, team: Team, first: Value, count: Value) -> None:
        """The members share out the states of `count` pieces."""
        states = self.thread.memory(States(loop), INT64)
        with self.b.loop(first + team.member, first + count, team.size) as piece:
            for number, fold in enumerate(loop.folds):
                running = self.accumulators[fold]
                running.absorb(saved(states, piece * len(loop.folds) + number, running.state))


class HelperEmitter(PieceEmitter):
    """Each public method is a whole kernel, which serves one loop of the main kernel's rows."""

    def __init__(self, thread: Thread, kernel: Kernel, plan: Plan, mapping: Mapping, cuts: Cuts) -> None:
        super().__init__(thread, kernel, plan, mapping, cuts)
        self._kernel, self.muted = kernel, True
        self._folding: list[Element] = []
        self.emit(kernel.body[:-1], [outside := self.start(self.alone)])
        self._outside = outside

    def list_segments(self, loop: Loop) -> None:
        with self.thread.across_grid(self.size(self.mapping.rows.extent)) as row:
            start, stop = self.bounds(loop, self._reach(row, bounds_of(loop.variable), self.alone))
            with self.b.when(self.is_long(loop, stop - start), rare=True):
                RowList(self.thread, loop).append(row, start)

    def fold_segments(self, loop: Loop) -> None:
        with self._listed_pieces(loop, Team(self.thread, BLOCK)) as (piece, point, _, parts):
            start, stop = self.bounds(loop, point)
            self._fold(loop, point, piece, *piece_of(start, stop, piece_length(stop - start, parts), piece % parts))

    def fold_rows(self, loop: Loop) -> None:
        """There is a block for each piece."""
        piece, parts = self.thread.block, self.thread.word(PARTS)
        point = self._reach(piece // parts, self.operands(loop), Team(self.thread, BLOCK))
        self._fold(loop, point, piece, *piece_of(*self.bounds(loop, point), self.thread.word(PIECE), piece % parts))

    def finish_repeats(self, loop: Loop) -> None:
        run, team = loop.variable, self.row_team()
        assert isinstance(run, Run)
        checks = {x: Total(self.thread, x.node, False, self.has_effects) for x in self.totals if x.node.op == "check"}
        self.accumulators.update(checks)
        with self._listed_pieces(loop, team) as (piece, point, start, parts):
            stop = smaller(start + self.repeats(run, point), self.size(run.extent))
            start, stop = piece_of(start, stop, piece_length(stop - start, parts, BLOCK // team.size), piece % parts)
            self.muted = False
            with self.b.loop(start, stop, BLOCK // team.size) as first:
                at = first + self.thread.number // team.size
                self.emit(loop.body, [point.enter(run, smaller(at, stop - 1), at, at < stop, team)])
        finish_totals(self.thread, self._kernel, list(checks.values()))

    @contextlib.contextmanager
    def _listed_pieces(self, loop: Loop, team: Team) -> Iterator[tuple[Value, Point, Value, Value]]:
        """A block's pieces: the number of each, its row, the row's first step, and the pieces in a row."""
        rows = RowList(self.thread, loop)
        parts = rows.parts()
        with self.b.loop(self.thread.block, rows.count() * parts, self.thread.blocks) as piece:
            row, start = rows[piece // parts]
            yield piece, self._reach(row, [*bounds_of(loop.variable), *self.operands(loop)], team), start, parts

    def _reach(self, row: Value, wanted: Iterable[Element], team: Team) -> Point:
        """The point of `row`, with no more computed than `wanted` needs."""
        needed, body = set(wanted), list[Statement]()
        for statement in reversed(self.mapping.rows.body):
            defined = statement.folds if isinstance(statement, Loop) else [statement.element]
            if not (isinstance(statement, Accumulate | Store) or needed.isdisjoint(defined)):
                body.insert(0, statement)
                needed.update(self.operands(statement))
        point = self._outside.enter(self.mapping.rows.variable, row, row, self._outside.active, team)
        self.emit(body, [point])
        return point

    def _fold(self, loop: Loop, point: Point, piece: Value, start: Value, stop: Value) -> None:
        accumulators, self._folding = [Accumulator(self.b, fold.node) for fold in loop.folds], loop.folds
        self.accumulators.update(zip(loop.folds, accumulators, strict=True))
        LoopEmitter.take_steps(self, loop, start, stop, point)
        for number, running in enumerate(accumulators):
            state = point.team.reduce(running.reducer, running.state)
            with self.b.when(point.team.leads):
                save(self.thread.memory(States(loop), INT64), piece * len(loop.folds) + number, state)

    def scan(self, element: Element, value: Value, point: Point) -> Value:
        """Only the total of a piece matters, and nothing but a store uses the running value."""
        if element in self._folding:
            self.accumulators[element].step(value, point.order, point.active, point.order)
        return value
