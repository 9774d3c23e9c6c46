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

_SMALL_TABLE = 256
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
    """A region lasts while a task holds it. Each change here is one assignment, so Ctrl-C leaves the table sound.

    Calls tend to come back to the same addresses, so a region also lasts until another needs its place.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._table: list[tuple[int, int, weakref.ref[Region]]] = []  # in order, and disjoint
        self._recent: dict[Span, Region] = {}  # some entries of the table
        self._sweep_at = _SMALL_TABLE

    def cover(self, spans: Iterable[Span], filler: Region | None = None) -> set[Region]:
        """The regions that hold `spans`, and perhaps more. Addresses that have none go to `filler`, or to a new one."""
        found = set()
        for span in spans:
            if not filler and (region := self._recent.get(span)):
                found.add(region)
            elif span[0] != span[1]:
                found.update(self._cover_anew(span, filler))
        return found

    def _cover_anew(self, span: Span, filler: Region | None) -> list[Region]:
        (reached, end), table = span, self._table
        first, last = bisect.bisect_right(table, reached, key=_end), bisect.bisect_left(table, end, key=_start)
        pieces = []
        for low, high, reference in table[first:last]:
            self._recent.pop((low, high), None)
            if region := reference():
                if reached < low:
                    pieces.append((reached, low, filler or Region(self._scheduler, (reached, low))))
                pieces.append((low, high, region))
                reached = high
        if reached < end:
            pieces.append((reached, end, filler or Region(self._scheduler, (reached, end))))
        table[first:last] = [(low, high, weakref.ref(region)) for low, high, region in pieces]
        if len(table) > self._sweep_at:
            self.forget_idle()
            self._table = [entry for entry in table if entry[2]()]
            self._sweep_at = _SMALL_TABLE + 2 * len(self._table)
        low, high, region = pieces[0]
        if (low, high) == span and not region.failure:
            self._recent[span] = region
        return [region for _, _, region in pieces]

    def forget_idle(self) -> None:
        """After a failure too, since a spoiled region keeps the error, and that keeps the arguments."""
        self._recent = {}

    def cover_exactly(self, spans: list[Span]) -> set[Region]:
        """So that writes to them overlap with the calls on their neighbors."""
        for span in spans:
            if span not in self._recent:
                self._cut(span[0])
                self._cut(span[1])
        return self.cover(spans)

    def _cut(self, address: int) -> None:
        at = bisect.bisect_right(self._table, address, key=_end)
        if at < len(self._table) and self._table[at][0] < address:
            low, high, reference = self._table[at]
            self._recent.pop((low, high), None)
            if whole := reference():
                left, right = Region(self._scheduler, (low, address)), Region(self._scheduler, (address, high))
                self.join(whole, left, right)
                self._table[at : at + 1] = (low, address, weakref.ref(left)), (address, high, weakref.ref(right))

    def join(self, *regions: Region) -> None:
        """Later calls on any of them follow the calls so far on all of them."""
        self._scheduler.push(Task(self._scheduler, lambda: None, (), regions))
