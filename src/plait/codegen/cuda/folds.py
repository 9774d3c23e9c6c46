"""Reductions: within a team, and over the whole grid in one launch."""

from __future__ import annotations

from dataclasses import dataclass

from plait.codegen.builder import Builder
from plait.codegen.cuda.teams import STATE_WORDS, Running, Team, choose, is_float_sum, nothing, save, saved
from plait.codegen.cuda.threads import BLOCK, RELAXED, UINT32, WARPS, Thread
from plait.codegen.reductions import Reducer, State
from plait.codegen.values import Value, smaller, where
from plait.ir.graph import Node
from plait.ir.kernel import SHORT_AXIS, Kernel
from plait.ir.primitives import BOOL, INT64

MOST_BLOCKS = 2048  # of a kernel that has totals or reads their partial results

# A total's partial results, in words: its first terms, then a state for each block, then one for each warp.
_ORDERS, _BLOCKS = SHORT_AXIS, 2 * SHORT_AXIS
_WARPS = _BLOCKS + MOST_BLOCKS * STATE_WORDS
PARTIAL_WORDS = _WARPS + MOST_BLOCKS * WARPS * STATE_WORDS


@dataclass(frozen=True)
class Partials:
    """A parameter: the address of `PARTIAL_WORDS` words, which last from kernel to kernel."""

    total: Node


@dataclass(frozen=True)
class Counter:
    """A parameter: the address of a word that starts as zero."""

    owner: Node | Kernel


class Accumulator(Running):
    """One thread's part of a reduction or a scan."""

    def __init__(self, b: Builder, node: Node) -> None:
        super().__init__(b, Reducer.of(node))
        self.b, self.node = b, node

    def step(self, value: Value, ordinal: Value, active: Value, order: Value) -> None:
        """`order` grows from step to step as the plain loops would take them."""
        before = self.state
        self.state = choose(active, self.reducer.step(before, value, ordinal), before)


class RowAccumulator(Accumulator):
    """A reduction of `steps` terms by one team. If they are few, the team's leader must have taken them all."""

    def __init__(self, b: Builder, node: Node, steps: Value) -> None:
        super().__init__(b, node)
        self._steps = steps
        more_exact = type(self.reducer) is not Reducer and is_float_sum(node) and node.op == "reduce"
        self._in_order = b.variable(0.0, node.dtype) if more_exact else None

    def step(self, value: Value, ordinal: Value, active: Value, order: Value) -> None:
        super().step(value, ordinal, active, order)
        if self._in_order:
            self._in_order.value += where(active, value, 0.0)

    def finish(self, team: Team) -> Value:
        result = self.reducer.finish(team.reduce(self.reducer, self.state))
        if not is_float_sum(self.node):
            return result
        if self.node.op != "reduce":  # a segment begins with its first term, even a negative zero
            return where(self._steps > 0, result, 0.0)
        merged = self.b.variable(result + 0.0)
        if self._in_order:
            with self.b.when(self._steps < SHORT_AXIS):
                [merged.value] = team.reduce(Reducer("add", self.node.dtype), (self._in_order.value,))
        return merged.value


class Total(Accumulator):
    """A reduction by all threads. A `carried` one also leaves what comes before each warp, for `start_of_warp`."""

    def __init__(self, thread: Thread, node: Node, carried: bool, may_be_short: Value) -> None:
        super().__init__(thread.b, node)
        self._thread, self._carried = thread, carried
        # A sum of few terms keeps NumPy's order, so threads note their terms until they find that there are more.
        self._noting = self.b.variable(may_be_short) if is_float_sum(node) else None
        self._may_be_short = may_be_short

    def step(self, value: Value, ordinal: Value, active: Value, order: Value) -> None:
        super().step(value, ordinal, active, order)
        if not self._noting:
            return
        b, count = self.b, self._thread.memory(Counter(self.node), INT64)
        with b.when(self._noting.value & active, rare=True), b.block() as done:
            self._noting.value = False
            done.when(count.atomic_load(RELAXED) >= SHORT_AXIS)
            place = count.atomic("add", 1, RELAXED)
            done.when(place >= SHORT_AXIS)
            notes = self._thread.memory(Partials(self.node), INT64)
            notes.view(value.dtype)[place], notes[_ORDERS + place] = value, order
            self._noting.value = True

    def leave_partial(self, block: Team) -> None:
        thread, partials = self._thread, self._thread.memory(Partials(self.node), INT64)
        if self._carried:
            before, state = block.scan(self.reducer, self.state)
            with self.b.when(thread.lane == 0):
                save(partials + _WARPS, thread.block * WARPS + thread.warp, before)
        else:
            state = block.reduce(self.reducer, self.state)
        with self.b.when(block.leads):
            save(partials + _BLOCKS, thread.block, state)

    def merge_partials(self, block: Team) -> None:
        b, thread, reducer = self.b, self._thread, self.reducer
        states, like = thread.memory(Partials(self.node), INT64) + _BLOCKS, nothing(b, reducer)
        each = (thread.blocks + (BLOCK - 1)) // BLOCK
        start, stop = (smaller(number * each, thread.blocks) for number in (thread.number, thread.number + 1))
        own = Running(b, reducer)
        with b.loop(start, stop) as number:
            own.absorb(saved(states, number, like))
        if self._carried:
            own.state, state = block.scan(reducer, own.state)
            with b.loop(start, stop) as number:
                save(states, number, own.absorb(saved(states, number, like)))
        else:
            state = block.reduce(reducer, own.state)
        with b.when(block.leads):
            result = thread.memory(self.node, self.node.dtype)
            result[0] = reducer.finish(state) + 0.0 if self._noting else reducer.finish(state)
            if self._noting:
                count = thread.memory(Counter(self.node), INT64).atomic_load(RELAXED)
                with b.when(self._may_be_short & (count < SHORT_AXIS)):
                    result[0] = self._add_notes(count)

    def _add_notes(self, count: Value) -> Value:
        b, notes = self.b, self._thread.memory(Partials(self.node), INT64)
        total = b.variable(0.0, self.node.dtype)
        with b.loop(0, count) as turn, b.loop(0, count) as note:
            earlier = b.variable(0)
            with b.loop(0, count) as other:
                earlier.value += (notes[_ORDERS + other] < notes[_ORDERS + note]).to(INT64)
            total.value += where(earlier.value == turn, notes.view(self.node.dtype)[note], 0.0)
        return total.value


def finish_totals(thread: Thread, kernel: Kernel, totals: list[Total]) -> None:
    """The block that finishes last merges the results of all, in the order of their numbers."""
    b, block = thread.b, Team(thread, BLOCK)
    for total in totals:
        if total.node.op == "check":  # it starts as true
            with b.when(~total.state[0], rare=True):
                thread.memory(total.node, BOOL)[0] = False
    if not (merged := [total for total in totals if total.node.op != "check"]):
        return
    for total in merged:
        total.leave_partial(block)
    is_last = thread.shared("is_last", BOOL, 1)
    thread.fence()
    thread.wait_for_block()
    with b.when(block.leads):
        thread.fence()
        finished = thread.memory(Counter(kernel), UINT32).atomic("add", 1, RELAXED)
        is_last[0] = finished.to(INT64) == thread.blocks - 1
        thread.fence()
    thread.wait_for_block()
    with b.when(is_last[0]):
        thread.fence()
        for total in merged:
            total.merge_partials(block)


def start_of_warp(thread: Thread, block: Value, total: Node) -> State:
    """The value of a carried total over the rows of all earlier warps."""
    reducer, partials = Reducer.of(total), thread.memory(Partials(total), INT64)
    like = nothing(thread.b, reducer)
    blocks = saved(partials + _BLOCKS, block, like)
    warps = saved(partials + _WARPS, block * WARPS + thread.warp, like)
    return (reducer.finish(reducer.merge(blocks, warps)),)
