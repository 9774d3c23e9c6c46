"""Emits a kernel's statements for one thread.

All members of a team go through a loop together. One that has no step left repeats the last, with its effects
switched off, so that shuffles and barriers are always reached by all.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from plait.codegen import elementwise
from plait.codegen.cuda import atomics
from plait.codegen.cuda.folds import Accumulator, RowAccumulator
from plait.codegen.cuda.mapping import is_predicate, steps_at_once, unrolled_steps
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
    kept: dict[Element, Value] = field(default_factory=dict)  # from this step of earlier loops
    steps: dict[object, dict[Element, Value]] = field(default_factory=dict)  # the `kept` of the unrolled steps within

    def enter(self, variable: Atom, at: Value, order: Value, active: Value, team: Team) -> Point:
        return Point(team, active, order, dict(self.values), self.atoms | {variable: at})


class LoopEmitter:
    """The loops within one row."""

    def __init__(self, thread: Thread, kernel: Kernel, plan: Plan) -> None:
        self.thread, self.b, self.plan = thread, thread.b, plan
        self.alone = Team(thread, 1)
        self.indices: dict[Atom, Size] = {}  # for the variables of loops that were flattened
        self.accumulators: dict[Element, Accumulator] = {}
        self.targets: dict[Node, atomics.Target] = {}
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

    # Statements

    def emit(self, body: list[Statement], points: list[Point]) -> None:
        """Each statement for all points before the next, so that no store comes between their loads."""
        for statement in body:
            for point in points:
                self.statement(statement, point)

    def statement(self, statement: Statement, point: Point) -> None:
        values = point.values
        match statement:
            case Compute(element, operands) if element.node.op != "literal" or not element.at:
                values[element] = compute(self.b, element.node, [values[x] for x in operands])
            case Load(element) | Compute(element):
                values[element] = self._cell(element, point)[0]
            case Number(element, value):
                values[element] = self.size(value, point)
            case Accumulate(element, value) if element.node.op == "scan":
                values[element] = self._scan(element, values[value], point)
            case Accumulate(element, value, ordinal):
                active = point.active & point.team.leads
                self.accumulators[element].step(values[value], self.size(ordinal, point), active, point.order)
            case Store():
                self._store(statement, point)
            case Keep(element):
                point.kept[element] = values[element]
            case Recall(element) if element in point.kept:
                values[element] = point.kept[element]
            case Recall(element) if element not in values:  # computing it again is cheaper than a trip to memory
                self.emit([each for each in self._keepers[element].body if _defines_values(each)], [point])
            case Loop(Run() as run):
                self.run(statement, run, point)
            case Loop():
                self.loop(statement, point)

    def _scan(self, element: Element, value: Value, point: Point) -> Value:
        running = self.accumulators[element]
        reducer = running.reducer
        own = choose(point.active, (value,), nothing(self.b, reducer))
        before, total = self._scanning.get(element, self.alone).scan(reducer, own)
        return reducer.merge(reducer.merge(running.absorb(total), before), own)[0]

    def _store(self, store: Store, point: Point) -> None:
        node, value = store.element.node, point.values[store.value]
        if self.plan.buffers[node] in self._loaded:
            point.team.wait()  # the other members may have yet to read what this replaces
        active = point.active & point.team.leads
        for atom in sizes.atoms(*store.element.at):  # a check may not have failed yet on an index into an empty axis
            if isinstance(atom, Loaded) and not (atom.trusted or sizes.nonnegative(atom.extent - 1)):
                active &= self.size(atom.extent) > 0
        with self.b.when(active):
            cell = self._cell(store.element, point)
            if store.combiner == "assign":
                cell[0] = value
            elif store.distinct:
                cell[0] = elementwise.apply(store.combiner, cell[0], value)
            elif node in self.targets:
                self.targets[node].combine(self.size(self.plan.offset(store.element), point), value)
            else:
                atomics.combine(cell, store.combiner, value)

    # Loops

    def is_shared(self, loop: Loop) -> bool:
        return not isinstance(loop.variable, Index) or not isinstance(loop.extent, int) or loop.extent >= SHORT_AXIS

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
        for points in self._steps(loop, start, stop, point, sharing):
            self.emit(loop.body, points)
        point.values.update({fold: accumulator.finish(point.team) for fold, accumulator in finished.items()})

    def _steps(self, loop: Loop, start: Value, stop: Value, point: Point, sharing: Team) -> Iterator[list[Point]]:
        variable, team = loop.variable, point.team if sharing is self.alone else self.alone

        def step(at: Value, active: Value | None) -> Point:
            """`active` is None for a step that is sure to be in range."""
            if isinstance(variable, Run):
                order = order_in_run(point.order, at - start)
            else:
                order = point.order * self.size(variable.extent) + at
            if active is None:
                return point.enter(variable, at, order, point.active, team)
            return point.enter(variable, smaller(at, stop - 1), order, active & (at < stop), team)

        if (count := unrolled_steps(loop, sharing.fixed)) is not None:
            assert sharing.fixed and isinstance(loop.extent, int)
            whole = loop.extent // sharing.fixed
            points = [
                step(sharing.member + k * sharing.fixed, None if k < whole else point.active) for k in range(count)
            ]
            yield [
                replace(each, kept=point.steps.setdefault((variable, sharing, k), {})) for k, each in enumerate(points)
            ]
            return
        width, count = sharing.size, steps_at_once(loop)
        if _sums_floats(loop):
            width = where(stop - start < SHORT_AXIS, 1, width)  # the leader adds them in NumPy's order
        with self.b.loop(start, where(point.active, stop, start), width * count) as first:
            yield [step(first + width * k + sharing.member, sharing.member < width) for k in range(count)]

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
            for points in self._steps(loop, start, stop, point, self.alone):
                self.emit(loop.body, points)


def order_in_run(source: Value, rank: Value) -> Value:
    """Orders matter only where there are few steps in all."""
    return source * SHORT_AXIS + smaller(rank, SHORT_AXIS - 1)


def _terms_of(reduction: Node) -> Size:
    return sizes.product(reduction.inputs[0].shape[axis] for axis in reduction["axes"])


def _defines_values(statement: Statement) -> bool:
    return (
        bool(statement.folds) if isinstance(statement, Loop) else not isinstance(statement, Accumulate | Store | Keep)
    )


def _sums_floats(loop: Loop) -> bool:
    return any(isinstance(each, Accumulate) and is_float_sum(each.element.node) for each in walk(loop.body))
