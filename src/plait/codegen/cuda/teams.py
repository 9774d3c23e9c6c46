"""Teams of neighboring threads, and reductions and scans across one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from plait.codegen.builder import Builder
from plait.codegen.cuda.threads import BLOCK, UINT32, WARP, WARPS, Thread
from plait.codegen.reductions import Reducer, State, combiner_of
from plait.codegen.values import Pointer, Value, smaller, where
from plait.ir.graph import Node
from plait.ir.primitives import INT64

STATE_WORDS = 2  # the most parts that a reducer's state has
COUNTING = Reducer("add", INT64)


def choose(condition: Value, chosen: State, otherwise: State) -> State:
    return tuple(where(condition, a, b) for a, b in zip(chosen, otherwise, strict=True))


def save(states: Pointer, number: Value, state: State) -> None:
    for word, part in enumerate(state):
        (states + (number * STATE_WORDS + word)).view(part.dtype)[0] = part


def saved(states: Pointer, number: Value | int, like: State) -> State:
    return tuple((states + (number * STATE_WORDS + word)).view(part.dtype)[0] for word, part in enumerate(like))


def is_float_sum(node: Node) -> bool:
    return node.dtype.kind == "f" and combiner_of(node) == "add"


def nothing(b: Builder, reducer: Reducer) -> State:
    """The state that changes no other when merged with it, not even the sign of a zero."""
    sums_floats = reducer.combiner == "add" and reducer.dtype.kind == "f"
    return reducer.start(b, 1, b.constant(-0.0, reducer.dtype) if sums_floats else None)


class Running:
    """A reducer's state in one thread's variables."""

    def __init__(self, b: Builder, reducer: Reducer, state: State | None = None) -> None:
        self.reducer = reducer
        self._variables = [b.variable(part) for part in state or nothing(b, reducer)]

    @property
    def state(self) -> State:
        return tuple(variable.value for variable in self._variables)

    @state.setter
    def state(self, state: State) -> None:
        for variable, part in zip(self._variables, state, strict=True):
            variable.value = part

    def absorb(self, other: State) -> State:
        """Merges `other` in, and gives the state from before."""
        before = self.state
        self.state = self.reducer.merge(before, other)
        return before


class Team:
    """`size` neighboring threads: a power of two up to a warp, or the whole block. All must make each call together.

    Results depend on the size and on nothing else, so they are the same on every run.
    """

    def __init__(self, thread: Thread, size: Value | int, largest: int = BLOCK) -> None:
        b = self._b = thread.b
        self._thread = thread
        self.fixed = size if isinstance(size, int) else None
        self.largest = self.fixed or largest
        self.size = b.coerce(size, INT64)
        self.member = b.constant(0) if self.fixed == 1 else thread.number & (self.size - 1)
        self.leads = self.member == 0
        self._lanes = smaller(self.size, WARP)  # in this warp
        self.first_lane = thread.lane & -self._lanes
        self._members = (((1 << self._lanes) - 1) << self.first_lane).to(UINT32)

    def _from_lane(self, state: State, lane: Value) -> State:
        return tuple(self._thread.shuffle(part, lane, self._members) for part in state)

    def _distances(self) -> Iterator[int]:
        for distance in (1, 2, 4, 8, 16):
            if distance < self.largest:
                with contextlib.nullcontext() if self.fixed else self._b.when(self.size > distance):
                    yield distance

    def _warp_results(self, state: State) -> Iterator[tuple[int, State]]:
        """If the team is a block, gives each warp's `state`, which all its lanes agree on."""
        thread = self._thread
        if self.largest > WARP:
            with self._b.when(self.size > WARP):
                states = thread.shared("warp_results", INT64, WARPS * STATE_WORDS)
                with self._b.when(thread.lane == 0):
                    save(states, thread.warp, state)
                thread.wait_for_block()
                yield from ((warp, saved(states, warp, state)) for warp in range(WARPS))
                thread.wait_for_block()

    def wait(self) -> None:
        if self.largest > 1:
            with self._b.when(self.size <= WARP):
                self._thread.wait_for_lanes(self._members)
            with self._b.otherwise():
                self._thread.wait_for_block()

    def of_leader(self, state: State) -> State:
        """For a team within a warp."""
        return self._from_lane(state, self.first_lane) if self.largest > 1 else state

    def reduce(self, reducer: Reducer, state: State) -> State:
        """All members' states merged."""
        total = Running(self._b, reducer, state)
        for distance in self._distances():
            total.absorb(self._from_lane(total.state, self._thread.lane ^ distance))
        total.state = self.of_leader(total.state)  # the others merged in another order
        for warp, result in self._warp_results(total.state):
            total.state = reducer.merge(total.state, result) if warp else result
        return total.state

    def scan(self, reducer: Reducer, state: State) -> tuple[State, State]:
        """The merged states of the members before this one, and of all."""
        b, lane, empty = self._b, self._thread.lane, nothing(self._b, reducer)
        if self.largest == 1:
            return empty, state
        place, through = lane - self.first_lane, Running(b, reducer, state)
        for distance in self._distances():
            own = through.state
            earlier = self._from_lane(own, lane - smaller(place, distance))
            through.state = choose(place >= distance, reducer.merge(earlier, own), own)
        previous = self._from_lane(through.state, lane - smaller(place, 1))
        before = Running(b, reducer, choose(place > 0, previous, empty))
        total = Running(b, reducer, self._from_lane(through.state, self.first_lane + self._lanes - 1))
        for warp, result in self._warp_results(total.state):
            if warp:
                own = before.state
                before.state = choose(self._thread.warp == warp, reducer.merge(total.state, own), own)
            total.state = reducer.merge(total.state, result) if warp else result
        return before.state, total.state
