"""Stores into outside objects, such as `self.state = state`. They wait for the next commit, as array writes do.

Only a store that replaces a value may wait, so every length and every set of keys stays as it is.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from plait.tracing.array import LazyArray
from plait.tracing.context import current, require
from plait.tracing.program import Known, Program
from plait.tracing.scalar import Scalar, is_number

MOST_STORES = 64  # a replay compares the places of each pair that share a key


class Store(NamedTuple):
    function: Callable[[Any, Any, Any], None]  # `setattr` or `operator.setitem`
    place: Known
    key: Hashable
    value: Any


class Stores:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._waiting: dict[tuple[int, Hashable], Store] = {}

    def __iter__(self) -> Iterator[Store]:
        return iter(self._waiting.values())

    def __len__(self) -> int:
        return len(self._waiting)

    def defer(self, function: Callable[[Any, Any, Any], None], place: Known, key: Hashable, value: Any) -> None:
        """Declines if the store must be made now."""
        trace, slot = current(), (id(place.value), key)
        require(not (trace.eager or trace.target.cuda) and _can_wait(value))
        require(len(self) < MOST_STORES or slot in self._waiting)
        if type(value) is Scalar:
            # Threads that share a counter rely on `self.calls += 1` having no launch in the middle.
            require(_on_main_thread())
            self._program.check("{}()", _on_main_thread)
        self.find(place, key)
        self._waiting.pop(slot, None)
        self._waiting[slot] = Store(function, place, key, value)
        # If NumPy runs the work after all, the store happens only if what came before it succeeds.
        trace.journal.record(functools.partial(function, place.value, key), (value,), {}, None)

    def find(self, place: Known, key: Hashable) -> Store | None:
        """The store that a read must see. A replay requires the same places to coincide."""
        for store in self:
            if store.key == key and (store.place.variable != place.variable):
                self._program.check(
                    "{} is {}" if store.place.value is place.value else "{} is not {}", store.place, place
                )
        return self._waiting.get((id(place.value), key))

    def settle(self, reveal: Callable[[Any], Any] | None) -> None:
        """Makes the stores. Without `reveal`, the journal has made them."""
        if reveal:
            for function, place, key, value in self:
                function(place.value, key, reveal(value))
        self._waiting = {}


def _can_wait(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_can_wait, value))
    return value is None or type(value) in (LazyArray, np.ndarray, str) or is_number(value)


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
