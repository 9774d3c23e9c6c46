"""The one dependency rule, for the engine's tasks and for the steps of a plan.

Each variable is used in the order in which the steps come. Neighboring reads overlap, and a write runs alone.
Repeats are dropped, and a variable in both of a step's sets is written, so that `a += a` does not wait for itself.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable


class History[Step: Hashable]:
    """The uses of one variable that a new step may have to wait for. Earlier ones end before these begin."""

    __slots__ = ("readers", "writer")

    def __init__(self) -> None:
        self.writer: Step | None = None
        self.readers: set[Step] = set()  # since that write


def follow[Step: Hashable](step: Step, reads: Iterable[History[Step]], writes: Iterable[History[Step]]) -> set[Step]:
    """Records `step`, and gives the steps that must end before it begins."""
    earlier: set[Step] = set()
    for history in writes:
        if history.writer is not None:
            earlier.add(history.writer)
        if history.readers:
            earlier |= history.readers
            history.readers = set()
        history.writer = step
    for history in reads:
        if history.writer is not step:
            if history.writer is not None:
                earlier.add(history.writer)
            history.readers.add(step)
    earlier.discard(step)
    return earlier


def forget[Step: Hashable](step: Step, reads: Iterable[History[Step]], writes: Iterable[History[Step]]) -> None:
    """Drops a step that has ended, so that a history holds only what is unfinished."""
    for history in writes:
        if history.writer is step:
            history.writer = None
    for history in reads:
        history.readers.discard(step)


def dependencies(steps: Iterable[tuple[Iterable[Hashable], Iterable[Hashable]]]) -> list[set[int]]:
    """For each step, given as the variables that it reads and writes, the positions of the steps that it waits for."""
    histories: defaultdict[Hashable, History[int]] = defaultdict(History)
    return [
        follow(position, [histories[each] for each in reads], [histories[each] for each in writes])
        for position, (reads, writes) in enumerate(steps)
    ]
