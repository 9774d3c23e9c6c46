"""An engine's tasks, which are their own futures; the variables that order them; and the waits among them."""

from __future__ import annotations

import _thread
import collections
import contextlib
import contextvars
import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from concurrent.futures._base import PENDING
from typing import TYPE_CHECKING, Any

from plait.runtime import host
from plait.runtime.ordering import History

if TYPE_CHECKING:
    from plait.runtime.scheduler import Scheduler

log = logging.getLogger("plait")
_clock = itertools.count()  # orders the pushes, and the moments at which failures are seen


class DeadlockError(RuntimeError):
    """A task began a wait that could never end."""


class Failure:
    """What stopped a task. The tasks that are skipped for it share it."""

    def __init__(self, error: BaseException) -> None:
        self.error, self._traceback = error, error.__traceback__
        self.seen_at = math.inf
        self.unseen_among: dict[Failure, None] = {}
        self._kept: dict[int, object] = {}

    @property
    def seen(self) -> bool:
        return self.seen_at != math.inf

    def see(self) -> BaseException:
        """The error, for a caller who takes it over. Its traceback does not grow from one wait to the next."""
        self.seen_at = min(self.seen_at, next(_clock))
        self.unseen_among.pop(self, None)
        self._kept = {}
        return self.error.with_traceback(self._traceback)

    def spoil(self, variables: tuple[Variable, ...]) -> None:
        for variable in variables:
            variable.spoil(self)
            self.keep(variable)

    def keep(self, spoiled: object) -> None:
        """Until it is seen, so that a spoiled address does not pass to another array."""
        if not self.seen:
            self._kept[id(spoiled)] = spoiled

    def log_if_unseen(self) -> None:
        if not self.seen:
            log.error("a task failed, and no wait raised its error", exc_info=self.see())

    __del__ = log_if_unseen


class Variable(History["Task[Any]"]):
    """Stands for whatever its tasks agree that it does."""

    __slots__ = ("failure", "scheduler")

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self.scheduler = scheduler
        self.failure: Failure | None = None

    def spoil(self, failure: Failure) -> None:
        self.failure = self.failure or failure

    def stops(self, task: Task[Any]) -> bool:
        """Whether its failure skips `task`."""
        return True


class _Monitor(_thread.RLock):  # type: ignore[misc]
    """What a future needs of a `threading.Condition`, which would cost more than all the rest of an empty task."""

    _alarms: tuple[threading.Lock, ...] = ()

    def wait(self, timeout: float | None) -> None:
        (alarm := threading.Lock()).acquire()
        self._alarms += (alarm,)
        try:
            self.release()
            alarm.acquire(timeout=-1 if timeout is None else max(timeout, 0))
        finally:
            self.acquire()
            self._alarms = tuple([each for each in self._alarms if each is not alarm])

    def notify_all(self) -> None:
        for alarm in self._alarms:
            if alarm.locked():
                alarm.release()


class Task[R](Future[R]):
    _state, _result, _exception = PENDING, None, None
    failure: Failure | None = None
    sleepers: tuple[threading.Lock, ...] = ()
    started = ended = False  # it ends after its future's callbacks
    blockers = 0

    def __init__(
        self,
        scheduler: Scheduler,
        function: Callable[[], R],
        reads: tuple[Variable, ...],
        writes: tuple[Variable, ...],
        priority: int = 0,
    ) -> None:
        self._condition: Any = _Monitor()
        self._waiters = []
        self._done_callbacks: list[Any] = []
        self.scheduler, self.function = scheduler, function
        self.reads, self.writes = reads, writes
        self.priority, self.number = priority, next(_clock)
        self.context = contextvars.copy_context()
        self.successors: list[Task[Any]] = []

    def run(self) -> None:
        self.started = True
        for variable in self.reads + self.writes:
            if variable.failure and variable.stops(self):
                self.failure = variable.failure
                if isinstance(self.failure.error, CancelledError) and self.failure.seen:
                    self.cancel()
                break
        if not self.set_running_or_notify_cancel():
            self._note_cancelled()
        elif self.failure:
            self.set_exception(self.failure.error)
        else:
            try:
                result = self.context.run(self.function)
            except BaseException as error:
                self.failure = Failure(error)
                self.scheduler.record(self.failure)
                self.set_exception(error)
            else:
                self.set_result(result)

    def drop_references(self) -> None:
        """A future that is kept must not keep its arguments."""
        del self.function, self.context

    def _note_cancelled(self) -> None:
        if not self.failure:
            self.failure = Failure(CancelledError("a task that this depends on was cancelled"))
            self.failure.see()

    def cancel(self) -> bool:
        if cancelled := super().cancel():
            self._note_cancelled()
        return cancelled

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if timeout is None and running.task:
            with waits.on(self, self.done):
                super().exception()
        else:
            super().exception(timeout)
        return self.failure.see() if self.failure else None

    def result(self, timeout: float | None = None) -> R:
        if (error := self.exception(timeout)) is not None:
            raise error
        return self._result  # type: ignore[return-value]


class _Running(threading.local):
    task: Task[Any] | None = None


running = _Running()


class _Waits:
    """The tasks, of every engine, that are waiting for another."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._targets: dict[Task[Any], tuple[Task[Any], Callable[[], bool]]] = {}

    def on(self, target: Task[Any], is_over: Callable[[], bool]) -> contextlib.AbstractContextManager[None]:
        """Surrounds a wait. Only a new wait can close a circle, so this is the one place to look for one."""
        waiter = running.task
        return contextlib.nullcontext() if waiter is None or is_over() else self._checked(waiter, target, is_over)

    @contextlib.contextmanager
    def _checked(self, waiter: Task[Any], target: Task[Any], is_over: Callable[[], bool]) -> Iterator[None]:
        with self._lock:
            self._targets[waiter] = target, is_over
            if waiter in (stuck := self._stuck()):
                del self._targets[waiter]
                starved = target not in _held_up_by(stuck)
                cause = "every worker would be waiting" if starved else "what it waits for must wait for this task"
                raise DeadlockError(f"this wait inside a task could never end: {cause}")
        try:
            yield
        finally:
            with self._lock:
                del self._targets[waiter]

    def _stuck(self) -> set[Task[Any]]:
        """The largest set of waiting tasks of which each needs one of the set to end first."""
        targets = {waiter: target for waiter, (target, is_over) in self._targets.items() if not is_over()}
        for scheduler in {target.scheduler for target in targets.values()}:
            scheduler.admit()
        stuck = set(targets)
        while True:
            held_up, busy = _held_up_by(stuck), collections.Counter(task.scheduler for task in stuck)
            starved = {t for t in targets.values() if not t.started and busy[t.scheduler] == t.scheduler.workers}
            if (still := {task for task in stuck if targets[task] in held_up or targets[task] in starved}) == stuck:
                return stuck
            stuck = still


def _held_up_by(tasks: set[Task[Any]]) -> set[Task[Any]]:
    found, pending = set(tasks), list(tasks)
    while pending:
        new = set(pending.pop().successors) - found
        found |= new
        pending += new
    return found


waits = _Waits()


def _forget_waits() -> None:
    running.task = None
    _Waits.__init__(waits)


host.in_forked_child(_forget_waits)
