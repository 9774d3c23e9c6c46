"""Which loops of a kernel may be too long for one team, and can be cut into pieces for many blocks."""

from __future__ import annotations

from dataclasses import dataclass

from plait.codegen.cuda.mapping import Mapping
from plait.codegen.cuda.threads import RELAXED, Thread
from plait.codegen.values import Value, larger, smaller, where
from plait.ir.kernel import Accumulate, Element, Kernel, Loop, Run, Span, Statement, Store, walk
from plait.ir.plan import Plan
from plait.ir.primitives import INT64

LONG_ROW = 1 << 13  # no longer one is unrolled
SHORTEST_PIECE, MOST_PARTS = 1 << 12, 1 << 10
MOST_LISTED = 1 << 12  # rows in a list, and also pieces of them in all
PARTS, PIECE = "parts", "piece"  # parameters: how many pieces a plain long loop is cut into, and their length


@dataclass(frozen=True)
class States:
    """A parameter: the address of a state for each of the loop's folds, in each piece of each row."""

    loop: Loop


@dataclass(frozen=True)
class Longest:
    """A parameter: the most steps of this loop that a row takes by itself."""

    loop: Loop


@dataclass(frozen=True)
class LongRows:
    """A parameter: the address of a count that starts as zero, and of a row and its first step for each."""

    loop: Loop


LIST_WORDS = 1 + 2 * MOST_LISTED


class RowList:
    """The rows in which one loop is long, in no particular order."""

    def __init__(self, thread: Thread, loop: Loop) -> None:
        self._b, self._words = thread.b, thread.memory(LongRows(loop), INT64)

    def append(self, row: Value, start: Value) -> None:
        slot = self._words.atomic("add", 1, RELAXED)
        with self._b.when(slot < MOST_LISTED):
            self._words[2 * slot + 1], self._words[2 * slot + 2] = row, start

    def __getitem__(self, slot: Value) -> tuple[Value, Value]:
        return self._words[2 * slot + 1], self._words[2 * slot + 2]

    def count(self) -> Value:
        """Zero if the list has overflowed, since which rows found room in it was chance."""
        return where(self._words[0] <= MOST_LISTED, self._words[0], 0)

    def parts(self) -> Value:
        return smaller(MOST_LISTED // larger(self.count(), 1), MOST_PARTS)

    def slot_of(self, row: Value) -> Value:
        found = self._b.variable(0)
        with self._b.loop(0, self.count()) as slot:
            found.value = where(self[slot][0] == row, slot, found.value)
        return found.value


def piece_length(length: Value, parts: Value, shortest: Value | int = SHORTEST_PIECE) -> Value:
    return larger((length + parts - 1) // parts, shortest)


def piece_of(start: Value, stop: Value, length: Value, part: Value) -> tuple[Value, Value]:
    return smaller(start + part * length, stop), smaller(start + (part + 1) * length, stop)


class Cuts:
    """An earlier launch folds the pieces of the `folded` loops, and those of long `segments`. The kernel then runs
    once for each piece of its `split` loops, and leaves its long `repeats` to a later launch.
    """

    def __init__(self, kernel: Kernel, plan: Plan, mapping: Mapping) -> None:
        self._totals = set(mapping.rows.folds)
        in_row = [loop for loop in mapping.rows.body if isinstance(loop, Loop)]
        loaded = {plan.buffers[element.node] for element in kernel.loads}
        in_place = [store for store in kernel.stores if plan.buffers[store.element.node] in loaded]
        self.is_in_place = bool(in_place)

        long = [loop for loop in mapping.shared if _may_be_long(loop)]
        self.segments = [loop for loop in long if isinstance(loop.variable, Span) and loop in in_row]
        plain = [loop for loop in long if loop not in self.segments]
        self.folded = [loop for loop in plain if loop.folds]
        self.split = [loop for loop in plain if any(map(self._has_effect, walk(loop.body)))]
        # Every part repeats what lies outside the split loops, so none may overwrite what that reads.
        within = [statement for loop in self.split for statement in walk(loop.body)]
        blocks_may_repeat = not (mapping.looks_back or mapping.leaves_starts) and all(x in within for x in in_place)
        if not all(loop in in_row or not self._feeds_its_row(loop) for loop in plain) or (
            self.split and not blocks_may_repeat
        ):
            self.folded, self.split = [], []

        self.repeats = [loop for loop in in_row if not in_place and self._may_be_put_off(loop, mapping)]

    def _has_effect(self, statement: Statement) -> bool:
        return isinstance(statement, Store) or (isinstance(statement, Accumulate) and statement.element in self._totals)

    def _feeds_its_row(self, loop: Loop) -> bool:
        return bool(loop.folds) or not self._totals.issuperset(_outer_folds(loop))

    @staticmethod
    def _may_be_put_off(loop: Loop, mapping: Mapping) -> bool:
        run = loop.variable
        is_counted = isinstance(run, Run) and not run.is_mask and mapping.carries_in(loop) == [run]
        return is_counted and all(fold.node.op == "check" for fold in _outer_folds(loop))


def _may_be_long(loop: Loop) -> bool:
    return not isinstance(loop.extent, int) or loop.extent > LONG_ROW


def _outer_folds(loop: Loop) -> set[Element]:
    """Those that `loop` advances, and a loop around it holds."""
    held = {fold for each in walk([loop]) if isinstance(each, Loop) for fold in each.folds}
    return {each.element for each in walk(loop.body) if isinstance(each, Accumulate)} - held
