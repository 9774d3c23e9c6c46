"""Memory as an engine's variables: each stretch of addresses that unfinished calls use is one variable."""

from __future__ import annotations

import bisect
import itertools
import operator
import weakref
from collections.abc import Iterable
from typing import Any

from plait.runtime.scheduler import Scheduler
from plait.runtime.tasks import Failure, Task, Variable

type Span = tuple[int, int]  # the first address, and the one past the last

_start, _end = operator.itemgetter(0), operator.itemgetter(1)


class Region(Variable):
    """Memory outlives an error: a failure skips only the calls that were submitted before anyone saw it."""

    __slots__ = ("__weakref__", "latest", "spans")

    def __init__(self, scheduler: Scheduler, *spans: Span) -> None:
        super().__init__(scheduler)
        self.spans = spans
        self.latest = -1  # the highest number of a call that has used it

    def spoil(self, failure: Failure) -> None:
        self.failure = failure

    def stops(self, task: Task[Any]) -> bool:
        return self.failure is not None and task.number < self.failure.seen_at


class Addresses:
    """Some spans, arranged so that it is quick to ask about others: a model may have thousands of arrays."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._spans = sorted(spans)
        self._reach = [0, *itertools.accumulate(map(_end, self._spans), max)]  # of the spans before each

    def overlap(self, spans: Iterable[Span]) -> bool:
        return any(start < self._reach[bisect.bisect_left(self._spans, end, key=_start)] for start, end in spans)


class Regions:
    """A region lasts while a task holds it. Each change here is one assignment, so Ctrl-C leaves the table sound."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._table: list[tuple[int, int, weakref.ref[Region]]] = []  # in order, and disjoint
        self._sweep_at = 64

    def cover(self, span: Span, filler: Region | None = None) -> list[Region]:
        """The regions that hold `span`, and perhaps more. Addresses that have none go to `filler`, or to a new one."""
        (reached, end), table = span, self._table
        if reached == end:
            return []
        first, last = bisect.bisect_right(table, reached, key=_end), bisect.bisect_left(table, end, key=_start)
        pieces = []
        for low, high, reference in table[first:last]:
            if region := reference():
                if reached < low:
                    pieces.append((reached, low, filler or Region(self._scheduler, (reached, low))))
                pieces.append((low, high, region))
                reached = high
        if reached < end:
            pieces.append((reached, end, filler or Region(self._scheduler, (reached, end))))
        table[first:last] = [(low, high, weakref.ref(region)) for low, high, region in pieces]
        if len(table) > self._sweep_at:
            self._table = [entry for entry in table if entry[2]()]
            self._sweep_at = 64 + 2 * len(self._table)
        return [region for _, _, region in pieces]

    def cut(self, address: int) -> None:
        """Ends a region at `address`, so that writes to the two sides can overlap."""
        at = bisect.bisect_right(self._table, address, key=_end)
        if at < len(self._table):
            low, high, reference = self._table[at]
            if low < address and (whole := reference()):
                left, right = Region(self._scheduler, (low, address)), Region(self._scheduler, (address, high))
                self._scheduler.push(Task(self._scheduler, lambda: None, (), (whole, left, right)))
                self._table[at : at + 1] = (low, address, weakref.ref(left)), (address, high, weakref.ref(right))
