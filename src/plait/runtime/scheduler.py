"""The threads of an engine, and the tasks that wait for them.

Ctrl-C can strike the main thread between any two instructions. So a push only appends to an inbox, and a wait only
looks: the workers, which no signal interrupts, make every change to the order.
"""

from __future__ import annotations

import atexit
import collections
import heapq
import itertools
import queue
import sys
import threading
import time
import weakref
from collections.abc import Collection
from concurrent.futures import Future
from typing import Any

from plait.runtime import host
from plait.runtime.ordering import follow, forget
from plait.runtime.tasks import DeadlockError, Failure, Task, Variable, log, running, waits

LONG_BACKLOG = 2048

_schedulers: weakref.WeakSet[Scheduler] = weakref.WeakSet()


class Scheduler:
    def __init__(self, workers: int) -> None:
        self.workers, self.closed = workers, False
        self._reset()
        _schedulers.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._inbox: collections.deque[Task[Any]] = collections.deque()
        self._unfinished: dict[Task[Any], None] = {}
        self._ready: list[tuple[int, int, Task[Any]]] = []
        self._unseen: dict[Failure, None] = {}
        self._recent: list[Failure] = []  # the first since the last `wait_all`
        self._threads: list[threading.Thread] = []
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._idle = 0

    # Any thread

    def push(self, task: Task[Any]) -> None:
        if self.closed:
            raise RuntimeError("the engine is closed")
        if len(self._threads) < self.workers:
            self._start_threads()
        self._inbox.append(task)
        if self._idle:
            self._ring()
        if self.closed:  # just now, and the workers may be gone
            with self._lock:
                if task in self._inbox:
                    self._inbox.remove(task)
                    raise RuntimeError("the engine is closed")

    def keep_pace(self) -> None:
        """Lets the workers catch up with a thread that pushes faster, for as long as they do. So it cannot hang."""
        backlog = len(self._inbox) + len(self._unfinished)
        while backlog > LONG_BACKLOG:
            time.sleep(0.001)
            before, backlog = backlog, len(self._inbox) + len(self._unfinished)
            if backlog >= before:
                return

    def _start_threads(self) -> None:
        with self._lock:
            while len(self._threads) < self.workers:
                thread = threading.Thread(target=self._work, name=f"plait-engine-{len(self._threads)}", daemon=True)
                thread.start()
                self._threads.append(thread)

    def _ring(self) -> None:
        if self._idle > self._bell.qsize():
            self._bell.put(None)

    @property
    def is_quiet(self) -> bool:
        """Whether a new task could neither wait nor be skipped."""
        return not (self._inbox or self._unfinished or self._unseen)

    def adopt(self, task: Task[Any], reads: tuple[Variable, ...], writes: tuple[Variable, ...]) -> None:
        """Gives variables, which nothing else uses, to the task that was pushed last and has not ended."""
        with self._lock:
            task.reads, task.writes = reads, writes
            if task in self._unfinished:
                follow(task, reads, writes)

    def wait(self, variable: Variable) -> None:
        with self._lock:
            earlier = [*filter(None, [variable.writer]), *variable.readers]
            earlier += [task for task in self._inbox.copy() if variable in task.writes or variable in task.reads]
        for task in reversed(earlier):
            self.wait_for(task)
        if variable.failure:
            raise variable.failure.see()

    def wait_all(self) -> None:
        recent = self._recent  # threads that wait together share it
        self._drain()
        if self._recent is recent:
            self._recent = []
        if failures := [*self._unseen, *recent]:
            raise failures[0].see()

    def _drain(self) -> None:
        if running.task and running.task.scheduler is self:
            raise DeadlockError("this wait inside a task could never end: it waits for every task, itself included")
        while True:
            with self._lock:
                last = self._inbox[-1] if self._inbox else next(reversed(self._unfinished), None)
            if last is None:
                return
            self.wait_for(last)

    def wait_for(self, task: Task[Any]) -> None:
        (alarm := threading.Lock()).acquire()
        with self._lock:
            if task.ended:
                return
            task.sleepers += (alarm,)
        self._ring()  # in case Ctrl-C cut its push short
        with waits.on(task, lambda: task.ended):
            alarm.acquire()

    def close(self, *, cancel: bool) -> list[Failure]:
        """Gives the failures that nobody has seen."""
        try:
            if cancel:
                self._cancel()
            self._drain()
        except KeyboardInterrupt:
            self._cancel()
            self.dismiss()
            raise
        self.dismiss()
        for thread in self._threads:
            thread.join()
        return list(self._unseen)

    def dismiss(self) -> None:
        """The workers leave once the tasks have ended. It takes no lock, so a finalizer may call it."""
        self.closed = True
        self._bell.put(None)

    def _cancel(self) -> None:
        with self._lock:
            tasks = [*self._unfinished, *self._inbox.copy()]
        for task in tasks:
            task.cancel()

    # Workers

    def _work(self) -> None:
        task: Task[Any] | None = None
        while True:
            with self._lock:
                if task:
                    self._end(task)
                if self._inbox:
                    self._admit()
                task = heapq.heappop(self._ready)[2] if self._ready else None
                if self._ready and self._idle:
                    self._ring()
            running.task = task  # this frees the last one, outside the lock, since finalizers may push
            if task:
                try:
                    task.run()
                except BaseException:  # a future catches only `Exception`
                    log.exception("a future's callback failed")
                task.drop_references()
            elif not self._sleep():
                return

    def _sleep(self) -> bool:
        """False when it is time to leave."""
        with self._lock:
            if self.closed and not (self._unfinished or self._inbox):
                self._bell.put(None)
                return False
            self._idle += 1
        if not (self._inbox or self._ready):
            self._bell.get()
        with self._lock:
            self._idle -= 1
        return True

    def admit(self) -> None:
        with self._lock:
            self._admit()
            self._ring()

    def _admit(self) -> None:
        while self._inbox:
            task = self._inbox[0]
            self._unfinished[task] = None
            self._inbox.popleft()
            if (task.reads or task.writes) and (earlier := follow(task, task.reads, task.writes)):
                for each in earlier:
                    each.successors.append(task)
                task.blockers = len(earlier)
            else:
                heapq.heappush(self._ready, (-task.priority, task.number, task))

    def _unblock(self, tasks: list[Task[Any]]) -> None:
        for task in tasks:
            task.blockers -= 1
            if not task.blockers:
                heapq.heappush(self._ready, (-task.priority, task.number, task))

    def let_go(self, task: Task[Any], variables: Collection[Variable]) -> None:
        """Called by a running task that is done with some of its variables."""
        with self._lock:
            forget(task, variables, variables)
            task.reads = tuple(variable for variable in task.reads if variable not in variables)
            task.writes = tuple(variable for variable in task.writes if variable not in variables)
            held = {*task.reads, *task.writes}
            free = {each for each in task.successors if held.isdisjoint(each.reads + each.writes)}
            task.successors = [each for each in task.successors if each not in free]
            self._unblock(list(free))
            if self._ready:
                self._ring()

    def before(self, task: Task[Any]) -> list[Task[Any]]:
        """The unfinished tasks that were pushed before a running one."""
        with self._lock:
            return list(itertools.takewhile(lambda each: each is not task, self._unfinished))

    def record(self, failure: Failure) -> None:
        failure.unseen_among = self._unseen
        self._unseen[failure] = None
        if not self._recent:
            self._recent.append(failure)

    def _end(self, task: Task[Any]) -> None:
        if task.failure:
            task.failure.spoil(task.writes)
        forget(task, task.reads, task.writes)
        if task.successors:
            self._unblock(task.successors)
            task.successors.clear()
        task.reads = task.writes = ()
        task.ended = True
        del self._unfinished[task]
        for alarm in task.sleepers:
            alarm.release()

    def _abandon(self) -> None:
        """In the child of a fork, which has none of the threads. The parent answers for its own failures."""
        tasks, unseen = dict.fromkeys([*self._unfinished, *self._inbox]), list(self._unseen)
        self._reset()
        self._unfinished |= tasks
        lost = Failure(RuntimeError("this task was unfinished when the process forked, and runs only in the parent"))
        for failure in (lost, *unseen):
            failure.see()
        for task in tasks:
            Future.__init__(task)  # a thread of the parent may have held its lock
            task.failure, task.successors, task.sleepers = lost, [], ()
            task.set_exception(lost.error)
            self._end(task)


@atexit.register
def _close_all() -> None:
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    while busy := [each for each in _schedulers if each._unfinished or each._inbox]:  # one may push to another
        for scheduler in busy if interrupted else ():
            scheduler._cancel()
        for scheduler in busy:
            scheduler._drain()
    for scheduler in list(_schedulers):
        for failure in scheduler.close(cancel=False):
            failure.log_if_unseen()


def _abandon_all() -> None:
    for scheduler in _schedulers:
        scheduler._abandon()


host.in_forked_child(_abandon_all)
