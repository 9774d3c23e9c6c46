"""`plait.Engine`: runs tasks on threads, in the order that their read and write sets require."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Self

from plait.runtime.scheduler import Scheduler
from plait.runtime.settings import MOST_THREADS
from plait.runtime.tasks import DeadlockError, Task, Variable
from plait.runtime.workers import num_threads

__all__ = ["DeadlockError", "Engine", "Variable"]


class Engine:
    """Each variable is used in push order. Neighboring reads overlap, and a write runs alone. Any thread may push.

    A task that fails or is cancelled spoils the variables that it writes: the tasks that use them are skipped.
    """

    def __init__(self, workers: int | None = None) -> None:
        count = num_threads() if workers is None else operator.index(workers)
        if not 1 <= count <= MOST_THREADS:
            raise ValueError(f"the number of workers must be from 1 to {MOST_THREADS}, not {workers}")
        self._scheduler, self._pushes = Scheduler(count), itertools.count()
        weakref.finalize(self, self._scheduler.dismiss).atexit = False

    def variable(self) -> Variable:
        return Variable(self._scheduler)

    def push[R](
        self, task: Callable[[], R], reads: Iterable[Variable] = (), writes: Iterable[Variable] = (), priority: int = 0
    ) -> Future[R]:
        """Runs `task()` in a copy of the caller's context. Of the tasks that may start, the highest priority does."""
        if not callable(task):
            raise TypeError(f"a task must be callable, not {task!r}")
        reads, writes = tuple(reads), tuple(writes)
        if reads or writes:
            self._check(reads + writes)
        future = Task(self._scheduler, task, reads, writes, operator.index(priority))
        self._scheduler.push(future)
        if not next(self._pushes) % 512:
            self._scheduler.keep_pace()
        return future

    def wait(self, variable: Variable) -> None:
        """Waits for every earlier reader and writer of `variable`, and raises the error that spoiled it, if any."""
        self._check((variable,))
        self._scheduler.wait(variable)

    def wait_all(self) -> None:
        """Waits until no task is left. Raises if one has failed since the last time, or an error is still unseen."""
        self._scheduler.wait_all()

    def close(self, *, cancel: bool = False) -> None:
        """Waits for the tasks, or cancels those that have not begun, and ends the threads.

        Raises the first error that nobody has seen, and logs the others.
        """
        if unseen := self._scheduler.close(cancel=cancel):
            for failure in unseen[1:]:
                failure.log_if_unseen()
            raise unseen[0].see()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            for failure in self._scheduler.close(cancel=not issubclass(kind, Exception)):
                failure.log_if_unseen()

    def _check(self, variables: tuple[Variable, ...]) -> None:
        for variable in variables:
            if type(variable) is not Variable:
                raise TypeError(f"expected a variable from `engine.variable()`, not {variable!r}")
            if variable.scheduler is not self._scheduler:
                raise ValueError("this variable belongs to another engine")
