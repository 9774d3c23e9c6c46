"""Emits a kernel's statements for one chunk, with one loop of each nest spread across vector lanes."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from plait.codegen.builder import Builder, Variable
from plait.codegen.cpu import lanes as across
from plait.codegen.cpu.comparisons import narrowed
from plait.codegen.cpu.cursor import Cursor, Packed
from plait.codegen.cpu.folds import Accumulator
from plait.codegen.cpu.interleaving import interleaved, load_group, store_group
from plait.codegen.cpu.lanes import Lanes, Place, has_mask_registers
from plait.codegen.cpu.masks import EMPTY_STREAK, may_run_empty, only_for_the_mask
from plait.codegen.cpu.pieces import end_of_piece, intercepts, straight_element, straightened
from plait.codegen.cpu.prefetch import prefetch, trailing_loads
from plait.codegen.cpu.short_rows import ShortRows
from plait.codegen.cpu.streaming import end_of_head, store_or_stream, store_to_align
from plait.codegen.cpu.vectorize import HEAVY_BODY, Vectorizer, body_cost, is_predicate, tail_lanes
from plait.codegen.reductions import combiner_of
from plait.codegen.statements import compute
from plait.codegen.values import UINT8, UINT64, Pointer, Value, larger, smaller, where
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.kernel import (
    Accumulate,
    Compute,
    Element,
    Keep,
    Load,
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
from plait.ir.sizes import Atom, Index, Varying

TILE_ROWS = 32
_LONG_SEARCH = 256


class Position(NamedTuple):
    """Where a counted run goes on, and where this chunk's share of it ends."""

    next: Variable
    stop: Value


class LoopEmitter(Cursor):
    def __init__(
        self, b: Builder, plan: Plan, vectorizer: Vectorizer, memory: Mapping[Node, Pointer], known: dict[Atom, Value]
    ) -> None:
        super().__init__(b, plan, vectorizer.lanes, memory, known)
        self.accumulators: dict[Element, Accumulator] = {}
        self.positions: dict[Varying, Position] = {}
        self.scratch: dict[Element, Pointer] = {}
        self._vectorizer = vectorizer
        self._empty_streaks: dict[Varying, Variable] = {}
        self._short_rows: dict[Loop, ShortRows] = {}

    # Statements

    def emit(self, body: list[Statement], variable: Varying | None = None) -> None:
        whole = Lanes(self.lanes.width)  # scratch has room for every lane
        deferred = only_for_the_mask(body)
        body = [statement for statement in body if statement not in deferred] if deferred else body
        groups = interleaved(body, self.plan, self._across) if self._across else {}
        trailing = trailing_loads(body)
        for statement in body:
            if isinstance(statement, Load | Number | Compute):
                self.definitions[statement.element] = statement
            match statement:
                case Load() | Store() if statement in groups:
                    if statement is next(access for access in body if access in groups[statement]):
                        self._access_together(groups[statement])
                case Compute(element, operands) if element.node.op != "literal" or not element.at:
                    self.values[element] = compute(self.b, element.node, narrowed(self, element.node, operands))
                case Load(element) if found := self._packed_at(element):
                    self.values[element] = across.load_packed(self.memory[element.node], found[0], found[1].mask)
                case Load(element) | Compute(element):
                    self.values[element] = across.load(place := self.place(element), self.lanes)
                    if element not in trailing:
                        prefetch(self, element, place)
                case Number(element, value):
                    self.values[element] = self.size(straightened(value, self._across) if self._across else value)
                case Accumulate(element, value, ordinal):
                    accumulator = self.accumulators[element]
                    if element.node.op == "scan":
                        self.values[element] = accumulator.scan(self.values[value], self.lanes)
                    elif (flags := self._counted_by(statement)) is not None and accumulator.spread:
                        accumulator.count(self.lanes.narrowed(flags))
                    else:
                        accumulator.step(self.values[value], self.size(ordinal), self.lanes)
                case Store():
                    self._store(statement)
                case Keep(element) if variable:
                    across.store(self._scratch_place(element, variable), self.values[element], whole)
                case Recall(element) if variable:
                    self.definitions.pop(element, None)
                    self.values[element] = across.load(self._scratch_place(element, variable), whole)
                case Loop(Run(is_mask=True) as run):
                    self._under_mask(statement, run, deferred)
                case Loop() if statement in self._short_rows:
                    with self._inside(statement):
                        self._short_rows[statement].emit()
                case Loop():
                    self._inner_loop(statement)

    def _scratch_place(self, element: Element, variable: Varying) -> Place:
        rows = 1 if variable == self._across else self.lanes.width
        return Place(self.scratch[element], self.atoms[variable] * rows, self.b.constant(self.lanes.width > 1))

    def _counted_by(self, step: Accumulate) -> Value | None:
        """The booleans that a step adds up as int64, if it does."""
        match self.definitions.get(step.value):
            case Compute(Element(node), [flags]) if (node.op, node.dtype, flags.node.dtype) == ("convert", INT64, BOOL):
                return self.values[flags] if combiner_of(step.element.node) == "add" else None
        return None

    def _access_together(self, group: list[Load | Store]) -> None:
        """It may run at the first of the group, as stores follow all that a body computes."""
        place = self.place(group[0].element)
        if isinstance(group[0], Load):
            loaded = load_group(place, len(group), self.lanes)
            self.values.update(zip((load.element for load in group), loaded, strict=True))
        else:
            store_group(place, [self.values[store.value] for store in group if isinstance(store, Store)], self.lanes)
        prefetch(self, group[0].element, place)

    def _packed_at(self, element: Element) -> tuple[Value, Packed] | None:
        """If the lanes that are on have neighbors in memory: the offset of the first, and their run's position."""
        for run, packed in self._packed.items():
            stride, rest = sizes.split(self.offset(element), run)
            if stride == 1 and packed.mask is self.lanes.mask and (start := self.size(rest)).lanes == 1:
                return start + packed.first, packed
        return None

    def _store(self, store: Store) -> None:
        value = self.values[store.value]
        if store.combiner == "assign" and (found := self._packed_at(store.element)):
            start, (first, mask, stop) = found
            spare = (first + mask.lanes <= stop) & self.plan.starts_empty(store.element.node)
            across.store_packed(self.memory[store.element.node], start, value, mask, spare)
            return
        place = self.place(store.element)
        if value.dtype == BOOL and store.combiner == "assign":  # LLVM takes apart flags that live across a branch
            value, place = value.to(UINT8), place._replace(memory=place.memory.view(UINT8))
        if (room := self._room_past_run(store, place)) is not None:
            with self.b.when(room):
                across.store(place, value, Lanes(self.lanes.width))
            with self.b.otherwise():
                across.store(place, value, self.lanes)
            prefetch(self, store.element, place)
            return
        store_or_stream(self, store, place, value)

    def _room_past_run(self, store: Store, place: Place) -> Value | None:
        """Whether a `repeat` may store a whole vector, since its next runs will write over the lanes that are off."""
        run = self._across
        if run not in self.positions or self.lanes.mask is None or store not in self.nest[-1].body:
            return None
        plain = store.distinct and store.combiner == "assign" and self.plan.starts_empty(store.element.node)
        if not (run and plain and place.dense_stride == 1):
            return None
        return self.atoms[run] + self.lanes.width <= self.positions[run].stop

    # Loops

    def _inner_loop(self, loop: Loop) -> None:
        start, stop = self._bounds(loop)
        self.begin_folds(loop, start, stop)
        self.loop(loop, start, stop)
        for fold in loop.folds:
            if fold.node.op != "scan":
                self.values[fold] = self.accumulators[fold].finish()

    def _bounds(self, loop: Loop) -> tuple[Value, Value]:
        """Bounds from the data are clamped, since the check of that data may not have run yet."""
        variable = loop.variable
        if isinstance(variable, Span):
            extent = self.size(variable.extent)
            start, stop = (smaller(larger(self.values[end], 0), extent) for end in (variable.start, variable.stop))
            return start, larger(start, stop)
        if not isinstance(variable, Run):
            return self.shares[loop]() if loop in self.shares else (self.b.constant(0), self.size(loop.extent))
        count = self.values[variable.repeats]
        count = where(count.to(UINT64) < LONGEST_RUN, count, 0)
        if variable not in self.positions:
            return self.b.constant(0), count
        position = self.positions[variable]
        start = position.next.value
        position.next.value = stop = smaller(start + count, position.stop)
        return start, stop

    def begin_folds(self, loop: Loop, start: Value, stop: Value) -> None:
        for fold in loop.folds:
            path = _path_to(fold, loop)
            spread = next((inner for inner in path if inner in self.widths), None)
            lanes = self.widths[spread] if spread else self.lanes.width
            self.accumulators[fold] = Accumulator(self.b, fold.node, lanes, stop - start, path, spread is not None)

    def loop(self, loop: Loop, start: Value, stop: Value) -> None:
        if not self.nest:
            masks = (inner.variable for inner in walk(loop.body) if isinstance(inner, Loop) and is_predicate(inner))
            self._empty_streaks = {run: self.b.variable(0) for run in masks}
        with self._inside(loop):
            if loop in self._vectorizer.tiled:
                self._tiles(loop, start, stop)
            elif loop in self.widths and (short := self._vectorizer.short_rows(loop)):
                self._with_short_rows(loop, short, start, stop)
            elif loop in self.widths:
                with self._each_piece(loop, start, stop) as piece:
                    self._vectors(loop, *piece, lambda: self.emit(loop.body, loop.variable))
            else:
                with self.b.loop(start, stop) as self.atoms[loop.variable]:
                    self.emit(loop.body, loop.variable)

    @contextlib.contextmanager
    def _each_piece(self, loop: Loop, start: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
        """The bounds of each stretch along which the indices are linear. One may also end where streaming begins."""
        needed, aligned = intercepts(loop), store_to_align(self, loop)
        if not (needed or aligned):
            yield start, stop
            return
        position = self.b.variable(start)
        with self.b.forever() as pieces:
            self.atoms[loop.variable] = first = position.value
            pieces.when(first >= stop)
            self.atoms.update({each: self.size(each.bent) - first * each.slope for each in needed})
            end = end_of_piece(needed, loop.variable, stop, self.size)
            position.value = end = end_of_head(self, aligned, first, end) if aligned else end
            yield first, end

    def _tiles(self, loop: Loop, start: Value, stop: Value) -> None:
        """Takes each vector of columns down several rows, so that a transposed access uses all of its cache lines."""
        *before, inner = loop.body
        assert isinstance(inner, Loop)

        def down_the_tile() -> None:
            with self.b.loop(top, smaller(top + TILE_ROWS, stop)) as self.atoms[loop.variable]:
                self.emit([*before, *inner.body])

        with self.b.loop(start, stop, TILE_ROWS) as top, self._inside(inner):
            self._vectors(inner, *self._bounds(inner), down_the_tile)

    def _with_short_rows(self, loop: Loop, short: list[Loop], start: Value, stop: Value) -> None:
        """The rows left over go one by one: masks for so many vectors would take long to compile."""
        width, variable = self.widths[loop], loop.variable
        tail = start + ((stop - start) & -width)
        with self.b.when(start < tail):
            for inner in short:
                with self._inside(inner):
                    self._short_rows[inner] = ShortRows(self, loop, inner)
            self._across = variable
            with self.b.loop(start, tail, width) as self.atoms[variable], self._working_on(Lanes(width)):
                self.emit(loop.body, variable)
        self._across, self._short_rows = None, {}
        with self.b.loop(tail, stop) as self.atoms[variable]:
            self.emit(loop.body, variable)

    def _vectors(self, loop: Loop, start: Value, stop: Value, body: Callable[[], None]) -> None:
        b, width = self.b, self.widths[loop]

        def step(first: Value, lanes: int, masked: bool) -> None:
            self.atoms[loop.variable], self._across = first, loop.variable
            with self._working_on(Lanes(lanes, across.first_lanes(stop - first, lanes) if masked else None)):
                body()
            self._across = None

        fixed = loop.extent if isinstance(loop.variable, Index) and start.literal == 0 else None
        has_tail = not isinstance(fixed, int) or fixed % width
        # One masked body is half the code, and has no tail to mispredict.
        masks_freely = all(self._masks_freely(statement, loop) for statement in walk(loop.body))
        if loop.variable in self.positions and masks_freely and may_run_empty(loop):
            with b.loop(start, larger(stop, start + 1), width) as first:  # to skip an empty run would be a wrong guess
                step(first, width, masked=True)
            return
        heavy = body_cost(loop) > HEAVY_BODY and masks_freely
        if has_tail and has_mask_registers() and (heavy or not isinstance(loop.variable, Index)):
            with b.loop(start, stop, width) as first:
                step(first, width, masked=True)
            return
        tail = start + ((stop - start) & -width)
        with b.block() as done:
            if not isinstance(fixed, int) or fixed >= width:
                with b.loop(start, tail, width) as first:
                    step(first, width, masked=False)
                    if (settled := self._is_settled(loop)) is not None:
                        done.when(settled)
            if has_tail and (narrow := tail_lanes(loop, width)) < width:
                with b.loop(tail, stop, narrow) as first:
                    step(first, narrow, masked=True)
            elif has_tail:
                with b.when(tail < stop):
                    step(tail, width, masked=True)

    def _masks_freely(self, statement: Statement, loop: Loop) -> bool:
        """A mask would have to be shuffled for a strided access, and walked bit by bit for a scatter."""
        if not isinstance(statement, Load | Store):
            return True
        stride = sizes.split(self.plan.offset(straight_element(statement.element, loop.variable)), loop.variable)[0]
        return stride in (0, 1) and (isinstance(statement, Load) or statement.distinct)

    def _is_settled(self, loop: Loop) -> Value | None:
        """Whether the rest of a long loop has become pointless, as when `any` has found one."""
        effects = [statement for statement in loop.body if not isinstance(statement, Load | Number | Compute)]
        steps = [x.element for x in effects if isinstance(x, Accumulate) and x.element in loop.folds]
        searches = [self.accumulators[fold].is_final() for fold in steps if fold.node.op != "scan"]
        known = [search for search in searches if search is not None]
        if not known or len(known) < len(effects) or (isinstance(loop.extent, int) and loop.extent < _LONG_SEARCH):
            return None
        return functools.reduce(operator.and_, known)

    def _under_mask(self, loop: Loop, run: Run, deferred: list[Statement]) -> None:
        lanes = self.lanes.narrowed(self.values[run.repeats])
        assert lanes.mask is not None
        position, proceed = self.positions.get(run), lanes.mask.any()
        if lanes.width > 1 and may_run_empty(loop):
            streak = self._empty_streaks[run]
            streak.value = (streak.value + 1) & (proceed.to(INT64) - 1)
            proceed = streak.value < EMPTY_STREAK
        if position:
            first = position.next.value
            following = first + (across.count_lanes(lanes.mask) if lanes.width > 1 else lanes.mask.to(INT64))
            position.next.value = following
            proceed &= following <= position.stop  # another thread may have changed the mask since the count
            self.atoms[run] = first
            if lanes.width > 1:
                self._packed[run] = Packed(first, lanes.mask, position.stop)
        with self.b.when(proceed):
            self.emit(deferred)
            with self._working_on(lanes if lanes.width > 1 else Lanes()):
                self.emit(loop.body, run)
        self._packed.pop(run, None)


def _path_to(fold: Element, loop: Loop) -> list[Loop]:
    """The loops from `loop` down to the step of `fold`."""
    for statement in loop.body:
        if isinstance(statement, Accumulate) and statement.element == fold:
            return [loop]
        if isinstance(statement, Loop) and (path := _path_to(fold, statement)):
            return [loop, *path]
    return []
