"""Emits a kernel's loads, arithmetic and stores for one thread."""

from __future__ import annotations

import functools
import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from plait.codegen import elementwise
from plait.codegen.cuda import atomics
from plait.codegen.cuda.folds import Accumulator
from plait.codegen.cuda.packing import UNPACKED, Packing, load_pack, store_pack
from plait.codegen.cuda.points import Point
from plait.codegen.cuda.teams import Team, choose, nothing
from plait.codegen.cuda.threads import Thread
from plait.codegen.statements import compute, evaluate
from plait.codegen.values import UINT64, Pointer, Value, smaller, where
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.kernel import (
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
from plait.ir.primitives import BOOL, INT64
from plait.ir.sizes import Atom, Size, Symbol


class StatementEmitter(ABC):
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

    @abstractmethod
    def loop(self, loop: Loop, point: Point) -> None: ...

    @abstractmethod
    def run(self, loop: Loop, run: Run, point: Point) -> None: ...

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
        for point in itertools.chain(*packs):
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


def is_by_value(node: Node) -> bool:
    """A Python number is a parameter of the kernel, so that no copy to the GPU need come before the launch."""
    return node.op == "parameter" and node["layout"] == "python"


def _divide(a: Value, b: Value) -> Value:
    """The hardware takes a slow path for a zero dividend, which masks and ReLUs make common."""
    is_zero = a == 0.0
    quotient = where(is_zero, float(np.finfo(a.dtype).eps), a) / b  # finite, unless `b` is zero or NaN
    return where(is_zero, a * quotient, quotient)


def _defines_values(statement: Statement) -> bool:
    return (
        bool(statement.folds) if isinstance(statement, Loop) else not isinstance(statement, Accumulate | Store | Keep)
    )
