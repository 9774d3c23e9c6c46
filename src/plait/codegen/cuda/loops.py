"""Emits a kernel's statements for one thread.

All members of a team go through a loop together. One that has no step left repeats the last, with its effects
switched off, so that shuffles and barriers are always reached by all.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from plait.codegen import elementwise
from plait.codegen.cuda import atomics
from plait.codegen.cuda.folds import Accumulator, RowAccumulator
from plait.codegen.cuda.mapping import is_predicate, is_short, loads_first, only_folds, steps_at_once, unrolled_steps
from plait.codegen.cuda.packing import UNPACKED, Packing, load_pack, store_pack
from plait.codegen.cuda.teams import Team, choose, is_float_sum, nothing
from plait.codegen.cuda.threads import Thread
from plait.codegen.statements import compute, evaluate
from plait.codegen.values import UINT64, Pointer, Value, larger, smaller, where
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.kernel import (
    SHORT_AXIS,
    Accumulate,
    Compute,
    Element,
    Keep,
    Kernel,
    Load,
    Loaded,
    Loop,
    Number,
    Recall,
    Run,
    Span,
    Statement,
    Store,
    accessed,
    bounds_of,
    number_in,
    walk,
)
from plait.ir.plan import Plan
from plait.ir.primitives import BOOL, INT64, LONGEST_RUN
from plait.ir.sizes import Atom, Index, Size, Symbol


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


Enter = Callable[[Value, Value, Value], Point]  # from where a step is, where it would be, and whether it is active


class LoopEmitter:
    """The loops within one row."""

    def __init__(self, thread: Thread, kernel: Kernel, plan: Plan) -> None:
        self.thread, self.b, self.plan = thread, thread.b, plan
        self.alone = Team(thread, 1)
        self.indices: dict[Atom, Size] = {}  # for the variables of loops that were flattened
        self.accumulators: dict[Element, Accumulator] = {}
        self.targets: dict[Node, atomics.Target] = {}
        self.packings: dict[Loop, Packing] = {}
        self.totals = [fold for fold in kernel.outer.folds if fold.node.op != "scan"] if kernel.outer else []
        # The effects are stores and the steps of totals. None is emitted while `muted`.
        self.muted, self.has_effects = False, self.b.constant(True, BOOL)
        self._scanning: dict[Element, Team] = {}
        self._loaded = {plan.buffers[element.node] for element in kernel.loads}
        loops = [statement for statement in walk(kernel.body) if isinstance(statement, Loop)]
        self._keepers = {each.element: loop for loop in loops for each in loop.body if isinstance(each, Keep)}

    def start(self, team: Team) -> Point:
        return Point(team, self.b.constant(True, BOOL), self.b.constant(0))

    # Indices and addresses

    def size(self, size: Size, point: Point | None = None) -> Value:
        def leaf(atom: Atom) -> Value:
            if isinstance(atom, Symbol):
                return self.thread.word(atom)
            assert point is not None
            if not isinstance(atom, Loaded):
                return point.atoms[atom]
            index = point.values[atom.element]
            return index if atom.trusted else smaller(index.to(UINT64), self.size(atom.extent - 1).to(UINT64)).to(INT64)

        return evaluate(self.b, sizes.substitute(size, self.indices), leaf)

    def _cell(self, element: Element, point: Point) -> Pointer:
        node = element.node
        memory = self.b.table(node.array) if node.op == "literal" else self.thread.memory(node, node.dtype)
        return memory + self.size(self.plan.offset(element), point)

    def operands(self, outermost: Statement) -> Iterator[Element]:
        """What `outermost` uses, apart from the count of a run that it is itself."""
        for statement in walk([outermost]):
            match statement:
                case Loop(variable) if statement is not outermost or isinstance(variable, Span):
                    yield from bounds_of(variable)
                case Compute(_, operands):
                    yield from operands
                case Accumulate(_, value) | Store(_, value):
                    yield value
                case Recall(element) if self._keepers[element] not in walk([outermost]):
                    yield from self.operands(self._keepers[element])
            place = accessed(statement)
            used = sizes.atoms(number_in(statement), *(place.at if place else ()))
            yield from (atom.element for atom in used if isinstance(atom, Loaded))

    # Statements

    def emit(self, body: list[Statement], points: list[Point], packing: Packing = UNPACKED) -> None:
        """Each statement for all points before the next, so that no store comes between their loads."""
        packs = [points[at : at + packing.width] for at in range(0, len(points), packing.width)]
        for is_packed_load, statements in itertools.groupby(body, lambda x: isinstance(x, Load) and packing.covers(x)):
            if is_packed_load:
                self._load_packs([load.element for load in statements if isinstance(load, Load)], packs, packing)
                continue
            for statement in statements:
                if isinstance(statement, Store) and packing.covers(statement):
                    self._store_packs(statement, packs, packing)
                else:
                    self.for_all(statement, packs)

    def for_all(self, statement: Statement, packs: list[list[Point]]) -> None:
        points = list(itertools.chain(*packs))
        if isinstance(statement, Loop) and self._share_a_segment(statement, points):
            self._fold_side_by_side(statement, points)
        else:
            for point in points:
                self.statement(statement, point)

    def statement(self, statement: Statement, point: Point) -> None:
        values = point.values
        match statement:
            case Compute(element, operands) if element.node.op == "divide":
                values[element] = _divide(*(values[x] for x in operands))
            case Compute(element, operands) if element.node.op != "literal" or not element.at:
                values[element] = compute(self.b, element.node, [values[x] for x in operands])
            case Load(element) if is_by_value(element.node):
                word, dtype = self.thread.word(element.node), element.node.dtype
                values[element] = word.to(dtype) if dtype == BOOL else word.view(dtype)
            case Load(element) | Compute(element):
                values[element] = self._cell(element, point)[0]
            case Number(element, value):
                values[element] = self.size(value, point)
            case Accumulate(element, value) if element.node.op == "scan":
                values[element] = self.scan(element, values[value], point)
            case Store() | Accumulate() if self.muted and (isinstance(statement, Store) or statement[0] in self.totals):
                pass
            case Accumulate(element, value, ordinal):
                active = point.active & point.team.leads & (self.has_effects if element in self.totals else True)
                self.accumulators[element].step(values[value], self.size(ordinal, point), active, point.order)
            case Store():
                self._store(statement, point)
            case Recall(element) if element not in values:  # computing it again is cheaper than a trip to memory
                self.emit([each for each in self._keepers[element].body if _defines_values(each)], [point])
            case Loop(Run() as run):
                self.run(statement, run, point)
            case Loop():
                self.loop(statement, point)

    def scan(self, element: Element, value: Value, point: Point) -> Value:
        running = self.accumulators[element]
        reducer = running.reducer
        own = choose(point.active, (value,), nothing(self.b, reducer))
        before, total = self._scanning.get(element, self.alone).scan(reducer, own)
        return reducer.merge(reducer.merge(running.absorb(total), before), own)[0]

    def _store(self, store: Store, point: Point) -> None:
        node, value = store.element.node, point.values[store.value]
        if self.plan.buffers[node] in self._loaded:
            point.team.wait()  # the other members may have yet to read what this replaces
        with self.b.when(self._may_store(store, point)):
            cell = self._cell(store.element, point)
            if store.combiner == "assign":
                cell[0] = value
            elif store.distinct:
                cell[0] = elementwise.apply(store.combiner, cell[0], value)
            elif node in self.targets:
                self.targets[node].combine(self.size(self.plan.offset(store.element), point), value)
            else:
                atomics.combine(cell, store.combiner, value)

    def _may_store(self, store: Store, point: Point) -> Value:
        active = point.active & point.team.leads & self.has_effects
        for atom in sizes.atoms(*store.element.at):  # a check may not have failed yet on an index into an empty axis
            if isinstance(atom, Loaded) and not (atom.trusted or sizes.nonnegative(atom.extent - 1)):
                active &= self.size(atom.extent) > 0
        return active

    # Packs

    def _can_move_whole(self, elements: list[Element], packs: list[list[Point]], packing: Packing) -> Value:
        """A view may begin anywhere, so addresses are tested where they are used."""
        conditions = []
        for first, *_ in packs:
            assert first.intact is not None
            conditions += [first.intact, *(self.size(x, first) & (packing.width - 1) == 0 for x in packing.multiples)]
            for element in elements:
                size = element.node.dtype.itemsize
                address = self.thread.word(element.node) + self.size(self.plan.offset(element), first) * size
                conditions.append(address & (packing.width * size - 1) == 0)
        return functools.reduce(operator.and_, conditions)

    def _load_packs(self, elements: list[Element], packs: list[list[Point]], packing: Packing) -> None:
        """One branch for all, so that they are in flight together."""
        b, wanted = self.b, list(itertools.product(elements, packs))
        slots = [[b.variable(0, element.node.dtype) for _ in pack] for element, pack in wanted]

        def fill(load: Callable[[Element, list[Point]], list[Value]]) -> None:
            for variables, (element, pack) in zip(slots, wanted, strict=True):
                for variable, value in zip(variables, load(element, pack), strict=True):
                    variable.value = value

        with b.when(~self._can_move_whole(elements, packs, packing), rare=True):
            fill(lambda element, pack: [self._cell(element, point)[0] for point in pack])
        with b.otherwise():
            fill(lambda element, pack: load_pack(self._cell(element, pack[0]), packing.width))
        for variables, (element, pack) in zip(slots, wanted, strict=True):
            for variable, point in zip(variables, pack, strict=True):
                point.values[element] = variable.value

    def _store_packs(self, store: Store, packs: list[list[Point]], packing: Packing) -> None:
        for pack in () if self.muted else packs:
            is_whole = self._may_store(store, pack[0]) & self._can_move_whole([store.element], [pack], packing)
            with self.b.when(~is_whole, rare=True):
                for point in pack:
                    self._store(store, point)
            with self.b.otherwise():
                store_pack(self._cell(store.element, pack[0]), [point.values[store.value] for point in pack])

    # Loops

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


def is_by_value(node: Node) -> bool:
    """A Python number is a parameter of the kernel, so that no copy to the GPU need come before the launch."""
    return node.op == "parameter" and node["layout"] == "python"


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


def _terms_of(reduction: Node) -> Size:
    return sizes.product(reduction.inputs[0].shape[axis] for axis in reduction["axes"])


def _is_at_hand(statement: Statement, point: Point) -> bool:
    return isinstance(statement, Load | Number | Compute) and statement.element in point.values


def _divide(a: Value, b: Value) -> Value:
    """The hardware takes a slow path for a zero dividend, which masks and ReLUs make common."""
    is_zero = a == 0.0
    quotient = where(is_zero, float(np.finfo(a.dtype).eps), a) / b  # finite, unless `b` is zero or NaN
    return where(is_zero, a * quotient, quotient)


def _defines_values(statement: Statement) -> bool:
    return (
        bool(statement.folds) if isinstance(statement, Loop) else not isinstance(statement, Accumulate | Store | Keep)
    )


def _sums_floats(loop: Loop) -> bool:
    return any(isinstance(each, Accumulate) and is_float_sum(each.element.node) for each in walk(loop.body))
