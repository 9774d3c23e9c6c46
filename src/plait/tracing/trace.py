"""One traced call: its pending work, and the flushes that run it.

A flush for a value leaves the arguments alone, and keeps their new contents in temporaries. Only a commit writes them.
A commit also turns every lazy array into a wrapper of a real one, so what follows starts from nothing.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from plait import compiler
from plait.ir import sizes
from plait.ir.graph import Graph, Source
from plait.ir.sizes import Size
from plait.runtime import mirrors
from plait.tracing import cost
from plait.tracing.array import LazyArray
from plait.tracing.context import Abandoned, ValuesNeeded, active, is_interruption, require, to_the_end
from plait.tracing.error_mode import error_mode, set_error_mode
from plait.tracing.extents import Symbols, estimate
from plait.tracing.heap import Heap
from plait.tracing.homes import Homes
from plait.tracing.journal import Journal, Pending
from plait.tracing.launch import launch, storages_of
from plait.tracing.levels import Levels
from plait.tracing.program import Known, Program, UndoLog, undo
from plait.tracing.segment import Segment
from plait.tracing.storage import Storage

LARGEST_GRAPH = 2_000  # instructions


class Fallback(NamedTuple):
    """Array work that ran in NumPy."""

    source: Source
    operation: str
    reason: str

    def __str__(self) -> str:
        return f"{self.source.file}:{self.source.line}: {self.operation}: {self.reason}"


class Trace:
    def __init__(
        self,
        *,
        forced: bool,
        extents_seen: dict[Hashable, int | None],
        target: compiler.Target = compiler.CPU,
    ) -> None:
        self.target = target
        self.forced = forced  # whether the cost rule is off
        self.notes_writes = False  # whether its arrays may stand for tensors, whose writes PyTorch must be told of
        self.eager = False  # whether tracing has stopped, and everything runs as it comes
        self.abandoned = False  # whether the traced frames are unwinding, so that the call can start again
        self.half_committed = False  # whether an exception has cut a commit short
        self.in_rule = False
        self.allows_complex = True  # false only in a rule that is for real numbers alone
        self.had_effects = False
        self.warming = False  # whether its only effects were of the kind that a later call will not have
        self.was_split = False  # whether a loop has been cut into pieces, which should share kernels
        self.source = Source("<unknown>", 0)
        self.error_mode = error_mode()
        self.literals: set[Any] = {-1, 0, 1}  # the numbers that are written in the traced code
        self.catching: dict[int, CodeType] = {}  # the traced code that has exception handlers

        self.program = Program()
        self.heap = Heap(self.program)
        self.homes = Homes(extents_seen)
        self.journal = Journal()
        self.ledger = cost.Ledger()
        self.symbols = Symbols(self.program)
        self.segment = Segment(self.program)
        self.levels = Levels()
        self.commits = 0

        self.launches: list[compiler.Executable] = []
        self.fallbacks: list[Fallback] = []
        self.library_calls: list[str] = []
        self.left_gpu: Fallback | None = None
        self.undo_log: UndoLog = {}
        self.written: list[Any] = []  # the outside arrays that the last launch wrote
        self.made_stores = False
        self.compile_error: Exception | None = None

        self._spent_at_fallback: int | None = None
        self._watched: list[weakref.ref[Pending]] = []

    @property
    def graph(self) -> Graph:
        return self.segment.graph

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        outer, active.trace = active.trace, self
        try:
            yield
        finally:
            active.trace = outer

    def watch(self, pending: Pending) -> None:
        self._watched.append(weakref.ref(pending))

    def stop_recording(self, reason: str) -> None:
        if self.program.recording:
            self.program.stop(f"{self.source.file}:{self.source.line}: {reason}")
            self.heap.forget_sources()

    def effect(self, reason: str) -> None:
        """Prepares for something that the world outside can see, or that can see it."""
        self.warming = False
        self._expose(reason)

    def warm_up(self, reason: str) -> None:
        """Prepares for an effect that happens once, such as filling a cache. The call compiles as its replays will."""
        self.warming = self.promising
        self._expose(reason)

    @property
    def promising(self) -> bool:
        """Whether this call can be replayed, or the next one may be."""
        return self.program.recording or self.warming

    def _expose(self, reason: str) -> None:
        self.stop_recording(reason)
        self.commit()
        self._leave_gpu(reason)
        self.had_effects = True

    def _leave_gpu(self, reason: str) -> None:
        visit = mirrors.current_visit() if self.target.cuda else None
        if visit and not visit.has_left:
            self.left_gpu = Fallback(self.source, "every array is copied to the host", reason) if visit.stay else None
            visit.leave()

    def readable(self, array: Known) -> Known:
        """An array whose elements Python is about to read."""
        return self.program.apply(mirrors.readable, array, role="pure", shared=False) if self.target.cuda else array

    def fall_back(self, operation: str, reason: str) -> None:
        self.fallbacks.append(Fallback(self.source, operation, reason))
        self._spent_at_fallback = self.ledger.spent

    def forgive_failed_fallback(self, spent_since: int = 0) -> None:
        """Called on an exception. A call that has just gone to NumPy only to raise it was no fallback."""
        if self._spent_at_fallback == self.ledger.spent - spent_since:
            self._spent_at_fallback = None
            self.fallbacks.pop()

    def could_be_caught(self) -> bool:
        """Whether an exception raised now might reach a handler in the traced code."""
        frame: FrameType | None = sys._getframe() if self.catching else None
        while frame and id(frame.f_code) not in self.catching:
            frame = frame.f_back
        return frame is not None

    def abandon_if_possible(self) -> None:
        if not self.had_effects:
            self.abandoned = True
            raise Abandoned

    def roll_back(self) -> None:
        """Undoes what an abandoned call has done: its draws, and the blocks that it never left."""
        undo(self.undo_log)
        set_error_mode(self.error_mode)

    def mind_the_cost(self, *, looking_ahead: bool = False) -> None:
        """Stops tracing once it has fallen too far behind NumPy, or will have when its loops end."""
        if self.forced or self.eager:
            return
        if self.ledger.exhausted(replayable=self.promising) or (looking_ahead and self.ledger.hopeless):
            self.stop_recording("it makes too many steps on too little data")
            self.abandon_if_possible()
            self.effect("")
            self.turn_eager()

    def turn_eager(self) -> None:
        self.eager = True
        self.heap.mortals.clear()

    @property
    def worth_repeating(self) -> bool:
        """Whether to trace calls like this one again."""
        return self.forced or self.ledger.pays

    def lazy(self, array: Any) -> LazyArray:
        """A lazy array that has not settled, for a lazy or a real one."""
        if type(array) is LazyArray and not array.settled:
            return array
        return self.homes.lift(np.asarray(array.reveal() if type(array) is LazyArray else array))

    def check_assumptions(self) -> None:
        """Declines if the graph has just assumed something about sizes that is false in this call."""
        segment, assumptions = self.segment, self.graph.assumptions
        for size in itertools.islice(reversed(assumptions), len(assumptions) - segment.checked):
            value = self.symbols.value(size)
            require(value is None or value >= 0, "the shapes or indices do not fit")
            segment.may_fail |= value is None
        segment.checked = len(assumptions)

    def suppose(self, function: Callable[..., Any], args: tuple[Any, ...]) -> bool | None:
        """The outcome of a comparison of numbers that no launch could decide. A real call has none."""
        return None

    def retract_assumptions(self, kept: int) -> None:
        while len(self.graph.assumptions) > kept:
            self.graph.assumptions.popitem()
        self.segment.checked = min(self.segment.checked, kept)

    # Flushing

    def get_values(self) -> None:
        """Runs pending work because Python needs a result. A rule holds nodes of this graph, so it starts again."""
        if self.in_rule:
            raise ValuesNeeded
        self._flush(commit=False)

    def end_operation(self) -> None:
        """Called once a NumPy call is in the graph and in the journal."""
        if (self.segment.may_fail and self.could_be_caught()) or len(self.graph.nodes) > LARGEST_GRAPH:
            self.end_piece()

    def end_piece(self) -> None:
        """Runs pending work though nobody needs a result yet."""
        self.get_values()

    def commit(self) -> None:
        """Runs pending work, writes the outside arrays and makes the stores."""
        self.half_committed = False
        if not (self._watched or self.journal or self.graph.nodes):
            return
        # A handler would commit again. That is harmless if the first commit only copied finished results home.
        if any(home.changed for home in self.homes) and self.could_be_caught():
            self._flush(commit=False)
        self.half_committed = True
        self._flush(commit=True)
        self.half_committed = False

    def _alive(self) -> list[Pending]:
        self.heap.drop_dead()
        alive = [pending for reference in self._watched if (pending := reference()) is not None]
        self._watched = list(map(weakref.ref, alive))
        return alive

    def _flush(self, *, commit: bool) -> None:
        for level in reversed(self.levels):  # an outer one differentiates what an inner one adds
            level.before_launch(storages_of(self._alive()))
        alive = self._alive()
        copies_pay = self.forced or commit or self._copies_pay(alive)
        if not copies_pay:
            self.stop_recording("a replay would copy a large array to change a little of it")
        at_any_cost = self.forced or self.promising
        if self.ledger.rounded_differently and not (at_any_cost or self.ledger.solvent):
            self.abandon_if_possible()  # Python may hold numbers whose last bits later calls would not repeat
        if not (copies_pay and (at_any_cost or self.ledger.launch_pays(self.graph))):
            self._run_in_numpy(alive)
        elif failure := launch(self, alive, commit=commit):
            self.stop_recording(failure)
            self._run_in_numpy(alive)
            self.fallbacks.append(Fallback(self.source, "the work before this line", failure))
        else:
            for level in self.levels:
                level.after_launch()
            if commit:
                to_the_end(lambda: self._settle(alive, launched=True))

    def _copies_pay(self, alive: list[Pending]) -> bool:
        """A launch for a value gives each changed array anew, where NumPy would have written in place."""
        changed = [s for s in storages_of(alive) if s.changed and s.held]
        copied: Size = sum(sizes.product(storage.shape) for storage in changed)
        if estimate(copied) <= 2 * self.ledger.unlaunched_elements:
            return True
        if small := estimate(copied) <= cost.SMALL_COPY:
            self.graph.assume(cost.SMALL_COPY - copied)
        return small

    def _run_in_numpy(self, alive: list[Pending]) -> None:
        self.had_effects = True
        self._leave_gpu("NumPy runs the work before this line")
        try:
            self.journal.run()
        except BaseException as error:
            if is_interruption(error) and self.could_be_caught():  # the handler may use any variable
                self.journal.run()
            raise
        finally:
            to_the_end(lambda: self._settle(alive, launched=False))

    def _settle(self, alive: list[Pending], *, launched: bool) -> None:
        kept = []
        if launched:
            self.levels.update_lent()
        for pending in alive:  # parents come before their views
            if self.levels and launched and isinstance(pending, LazyArray) and self.levels.stays_lazy(pending):
                pending.ticket.value = pending.known.value
                kept.append(pending)
            else:
                pending.settle(launched=launched)
        self._watched = list(map(weakref.ref, kept))
        if self.levels:
            self.levels.note_stored([store.value for store in self.heap.stores])
        self.heap.stores.settle(self.heap.reveal if launched else None)
        self.journal.clear()
        self.ledger.commit(launched=launched)
        self.symbols.keep(sizes.symbols(*(size for array in kept for size in array.sizes())))
        self.homes.clear()
        self.segment = Segment(self.program)
        self.commits += 1

    def settle_late(self, storage: Storage) -> None:
        """For arrays that outlasted the commit that has just been made."""
        alive = self._alive()
        views = {id(x): x for x in alive if isinstance(x, LazyArray) and x.storage is storage}
        self._watched = [weakref.ref(pending) for pending in alive if id(pending) not in views]
        for view in views.values():
            view.settle(launched=True)

    def run_compiled(self, executable: compiler.Executable, arguments: list[Any]) -> Any:
        return executable.launch(*arguments)
