"""Emits the loops within a row, for one thread.

All members of a team go through a loop together. One that has no step left repeats the last, with its effects
switched off, so that shuffles and barriers are always reached by all.
"""

from __future__ import annotations

import functools
import itertools

from plait.codegen.cuda.folds import Accumulator, RowAccumulator
from plait.codegen.cuda.mapping import is_predicate, is_short, loads_first, only_folds, steps_at_once, unrolled_steps
from plait.codegen.cuda.packing import UNPACKED
from plait.codegen.cuda.points import Point, order_in_run, pack_at, whole_pack_at
from plait.codegen.cuda.statements import StatementEmitter
from plait.codegen.cuda.teams import Team, is_float_sum
from plait.codegen.values import UINT64, Value, larger, smaller, where
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.kernel import (
    SHORT_AXIS,
    Accumulate,
    Compute,
    Load,
    Loop,
    Number,
    Run,
    Span,
    Statement,
    bounds_of,
    walk,
)
from plait.ir.primitives import BOOL, INT64, LONGEST_RUN
from plait.ir.sizes import Index, Size


class LoopEmitter(StatementEmitter):
    def for_all(self, statement: Statement, packs: list[list[Point]]) -> None:
        points = list(itertools.chain(*packs))
        if isinstance(statement, Loop) and self._share_a_segment(statement, points):
            self._fold_side_by_side(statement, points)
        else:
            super().for_all(statement, packs)

    def is_shared(self, loop: Loop) -> bool:
        return not (isinstance(loop.variable, Run) or is_short(loop))

    def bounds(self, loop: Loop, point: Point) -> tuple[Value, Value]:
        """Bounds from the data are clamped, since the check of that data may not have run yet."""
        variable, extent = loop.variable, self.size(loop.extent)
        if not isinstance(variable, Span):
            return self.b.constant(0), extent
        start, stop = (smaller(larger(point.values[end], 0), extent) for end in (variable.start, variable.stop))
        return start, larger(start, stop)

    def loop(self, loop: Loop, point: Point) -> None:
        start, stop = self.bounds(loop, point)
        sharing = point.team if self.is_shared(loop) else self.alone
        finished = {}
        for fold in loop.folds:
            if fold.node.op == "scan":
                self.accumulators[fold], self._scanning[fold] = Accumulator(self.b, fold.node), sharing
            else:
                steps = self.size(_terms_of(fold.node)) if fold.node.op == "reduce" else stop - start
                self.accumulators[fold] = finished[fold] = RowAccumulator(self.b, fold.node, steps)
        self.take_steps(loop, start, stop, point)
        point.values.update({fold: accumulator.finish(point.team) for fold, accumulator in finished.items()})

    def _share_a_segment(self, loop: Loop, points: list[Point]) -> bool:
        first, *others = points
        if not (others and only_folds(loop) and first.team is self.alone):
            return False
        return all(x.values[end] is first.values[end] for x in others for end in bounds_of(loop.variable))

    def _fold_side_by_side(self, loop: Loop, points: list[Point]) -> None:
        """One loop serves all the points, so that they wait for memory together."""
        (start, stop), count = self.bounds(loop, points[0]), steps_at_once(loop)
        folds = [{fold: RowAccumulator(self.b, fold.node, stop - start) for fold in loop.folds} for _ in points]
        with self.b.loop(start, stop, count) as first:
            for point, accumulators in zip(points, folds, strict=True):
                self.accumulators.update(accumulators)
                enter = functools.partial(self._enter, loop, start, point, self.alone)
                self.emit(loop.body, [pack_at(enter, first + k, 1, start, stop, point.active)[0] for k in range(count)])
        for point, accumulators in zip(points, folds, strict=True):
            point.values.update({fold: accumulator.finish(self.alone) for fold, accumulator in accumulators.items()})

    def _enter(
        self, loop: Loop, start: Value, point: Point, team: Team, at: Value, unclamped: Value, active: Value
    ) -> Point:
        if isinstance(loop.variable, Run):
            order = order_in_run(point.order, unclamped - start)
        else:
            order = point.order * self.size(loop.variable.extent) + unclamped
        return point.enter(loop.variable, at, order, active, team)

    def take_steps(self, loop: Loop, start: Value, stop: Value, point: Point) -> None:
        variable, packing = loop.variable, self.packings.get(loop, UNPACKED)
        sharing, team = (point.team, self.alone) if self.is_shared(loop) else (self.alone, point.team)
        body, width = loads_first(loop.body) if packing.streams else loop.body, packing.width

        enter = functools.partial(self._enter, loop, start, point, team)
        if (count := unrolled_steps(loop, sharing.fixed, width)) is not None:
            assert sharing.fixed and isinstance(loop.extent, int)
            points = []
            for turn in range(count // width):
                first = (sharing.member + turn * sharing.fixed) * width
                if (turn + 1) * sharing.fixed * width > loop.extent:
                    points += pack_at(enter, first, width, start, stop, point.active)
                else:
                    points += whole_pack_at(enter, first, width, point.active)
            for k, each in enumerate(points):
                each.values |= point.steps.get((variable, sharing, width, k), {})
            self.emit([each for each in body if not _is_at_hand(each, points[0])], points, packing)
            point.steps |= {(variable, sharing, width, k): each.values for k, each in enumerate(points)}
            return
        threads, count = sharing.size, steps_at_once(loop)
        if _sums_floats(loop):
            threads = where(stop - start < SHORT_AXIS, 1, threads)  # the leader adds them in NumPy's order
        rest, end = start, where(point.active, stop, start)
        if isinstance(variable, Index) and count > 1:  # whole turns need no test of each step
            always = self.b.constant(True, BOOL)
            rest = where(threads == sharing.size, start + ((end - start) & -(threads * count)), start)
            with self.b.loop(start, rest, threads * count) as first:
                firsts = [first + (threads * turn + sharing.member) * width for turn in range(count // width)]
                self.emit(body, [x for each in firsts for x in whole_pack_at(enter, each, width, always)], packing)
        with self.b.loop(rest, end, threads * count) as first:
            firsts = [first + (threads * turn + sharing.member) * width for turn in range(count // width)]
            packs = [pack_at(enter, each, width, start, stop, sharing.member < threads) for each in firsts]
            self.emit(body, list(itertools.chain(*packs)), packing)

    def repeats(self, run: Run, point: Point) -> Value:
        count = point.values[run.repeats]
        if run.is_mask:
            return (count & point.active).to(INT64)
        return where((count.to(UINT64) < LONGEST_RUN) & point.active, count, 0)

    def run(self, loop: Loop, run: Run, point: Point) -> None:
        self.run_between(loop, self.b.constant(0), self.repeats(run, point), point)

    def run_between(self, loop: Loop, start: Value, stop: Value, point: Point) -> None:
        if is_predicate(loop):
            with self.b.when(start < stop):
                active = self.b.constant(True, BOOL)
                self.emit(loop.body, [point.enter(loop.variable, start, point.order, active, point.team)])
        else:
            self.take_steps(loop, start, stop, point)


def _terms_of(reduction: Node) -> Size:
    return sizes.product(reduction.inputs[0].shape[axis] for axis in reduction["axes"])


def _is_at_hand(statement: Statement, point: Point) -> bool:
    return isinstance(statement, Load | Number | Compute) and statement.element in point.values


def _sums_floats(loop: Loop) -> bool:
    return any(isinstance(each, Accumulate) and is_float_sum(each.element.node) for each in walk(loop.body))
