"""The NumPy calls that were recorded since the last commit, kept so that NumPy itself can run them after all."""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from plait.ir.graph import Source
from plait.ir.sizes import Atom, Size
from plait.tracing.context import StandIn, current


class Ticket:
    """Where a pending value's real one goes. The journal holds tickets, so that it keeps no dead temporary alive."""

    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value: Any = None


class Pending(StandIn):
    """A stand-in that refers to the graph's symbols until the next commit settles it."""

    __slots__ = ("__weakref__", "ticket")

    def __init__(self) -> None:
        self.ticket = Ticket()
        current().watch(self)

    def entry(self) -> Any:
        """What the journal keeps in its place."""
        return self.ticket

    def sizes(self) -> list[Size]:
        raise NotImplementedError

    def rename(self, measured: Mapping[Atom, Size]) -> None:
        """Takes on the sizes that a launch has just found."""
        raise NotImplementedError

    def settle(self, *, launched: bool) -> None:
        """Becomes a wrapper of its real value, which a launch or else the journal has made."""
        raise NotImplementedError


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested tuples, lists and slices, with `change` applied to everything else."""
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([map_leaves(change, part) for part in value])
    if issubclass(kind, tuple):  # a named one, such as `np.unique_all` gives
        return tuple.__new__(kind, [map_leaves(change, part) for part in value])
    if kind is slice:
        return slice(*map_leaves(change, (value.start, value.stop, value.step)))
    return change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


class _Entry(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: list[tuple[str, Any]]
    results: list[Any]
    source: Source
    filters: Any  # of warnings
    outcome: list[Any]  # empty until the call is made


class Journal:
    def __init__(self) -> None:
        self._entries: collections.deque[_Entry] = collections.deque()

    def __len__(self) -> int:
        return len(self._entries)

    def record(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], result: Any) -> None:
        kept = map_leaves(_entry, (args, list(kwargs.items()), leaves(result)))
        self._entries.append(_Entry(function, kept[0], kept[1], kept[2], current().source, warnings.filters, []))

    def last_call(self) -> tuple[Any, Any, Any, list[Any]]:
        """Its function, arguments, keywords and results, with tickets in place of pending values."""
        return self._entries[-1][:4]

    def clear(self) -> None:
        self._entries.clear()

    def run(self) -> None:
        """Makes the calls in order. One that fails raises NumPy's exception from a frame at the user's line."""
        with np.errstate(all="ignore"):  # they were recorded in a quiet mode, which may have ended since
            while self._entries:
                function, args, kwargs, results, source, filters, outcome = self._entries[0]
                if not outcome:
                    args, kwargs = redeemed((args, kwargs))
                    with _filtering(filters):
                        _caller(source)(outcome, functools.partial(function, *args, **dict(kwargs)))
                for ticket, value in zip(results, leaves(outcome), strict=True):
                    if type(ticket) is Ticket:
                        ticket.value = value
                self._entries.popleft()


@contextlib.contextmanager
def _filtering(filters: Any) -> Iterator[None]:
    with contextlib.nullcontext() if filters is warnings.filters else warnings.catch_warnings():
        warnings.filters = filters
        yield


def _entry(value: Any) -> Any:
    return value.entry() if isinstance(value, Pending) else value


def redeemed(tree: Any) -> Any:
    """`tree` with each ticket's value in its place."""
    return map_leaves(lambda value: value.value if type(value) is Ticket else value, tree)


@functools.lru_cache(256)
def _caller(source: Source) -> Callable[..., Any]:
    """It makes a call and keeps the result in one step of C, so no signal's handler can come between the two."""
    call = (lambda outcome, function: outcome.extend(map(operator.call, [function]))).__code__
    return FunctionType(
        call.replace(co_filename=source.file, co_firstlineno=source.line, co_name="<deferred>"), globals()
    )
