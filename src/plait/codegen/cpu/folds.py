"""Reductions and scans in vector registers, and the partial results that chunks leave for each other."""

from __future__ import annotations

from plait.codegen import elementwise
from plait.codegen.builder import Builder
from plait.codegen.cpu import lanes as across
from plait.codegen.cpu.lanes import Lanes
from plait.codegen.cpu.pieces import intercepts
from plait.codegen.reductions import Reducer, State, depends_on_order, running_sums
from plait.codegen.values import Pointer, Value, larger, where
from plait.ir.graph import Node
from plait.ir.kernel import SHORT_AXIS, Loop
from plait.ir.primitives import INT64
from plait.ir.sizes import Index

# A chunk's partial result, in 8-byte words: the reducer's state, and then the result up to this chunk,
# or, for a float sum, a count and that many of its first terms.
_SO_FAR, _COUNT, _TERMS = 2, 2, 3
PARTIAL_WORDS = _TERMS + SHORT_AXIS - 1


def _is_float_sum(node: Node) -> bool:
    return depends_on_order(node) and node["combiner"] == "add"


class Accumulator:
    """One reduction or scan while its loops run.

    If the lanes are `spread` along its own axis, they are merged at the end. Otherwise each has its own result.
    """

    def __init__(self, b: Builder, node: Node, lanes: int, steps: Value, path: list[Loop], spread: bool) -> None:
        self._b, self._node, self._reducer, self.spread = b, node, Reducer.of(node), spread
        self._identity = None
        if _is_float_sum(node) and node.op != "reduce":  # these begin with their first term, even a negative zero
            self._identity = where(steps > 0, b.constant(-0.0, node.dtype), 0.0)
        # An exact step costs several plain ones, so terms first meet in pairs, as they do in NumPy.
        self._pairs_up = spread and _is_float_sum(node) and type(self._reducer) is not Reducer
        kept = min(lanes, SHORT_AXIS) if self._pairs_up else 1 if spread and node.op == "scan" else lanes
        start = self._reducer.start(b, kept, self._identity)
        self._state = [b.variable(part) for part in start]
        self._counted = b.variable(0) if spread and node.dtype == INT64 and node.op != "scan" else None
        # Lanes that are spread are running sums enough. Otherwise further ones queue behind the state.
        self._waiting = [] if spread else [b.variable(start[0]) for _ in range(running_sums(node) - 1)]

        # A sum of few terms keeps NumPy's order. One plain loop leaves such terms in the first lanes; under any
        # other loops they are noted as they come, a vector at a time if each lane has a sum of its own.
        surely_long = all(isinstance(x.variable, Index) and isinstance(x.extent, int) for x in path)
        may_be_short = _is_float_sum(node) and node.op == "reduce" and not surely_long
        self._steps = steps if may_be_short and spread and len(path) == 1 and not intercepts(path[0]) else None
        self._noted, self._term_lanes = None, 1 if spread else lanes
        if may_be_short and self._steps is None and (spread or type(self._reducer) is not Reducer):
            self._noted = b.variable(0), b.stack(node.dtype, SHORT_AXIS * self._term_lanes + lanes)

    @property
    def state(self) -> State:
        return tuple(variable.value for variable in self._state)

    @state.setter
    def state(self, state: State) -> None:
        for variable, part in zip(self._state, state, strict=True):
            variable.value = part

    def step(self, value: Value, ordinal: Value, lanes: Lanes) -> None:
        before, value = self.state, value.splat(lanes.width)
        after = self._reducer.step(before, _paired_up(value, lanes) if self._pairs_up else value, ordinal)
        if self.spread and lanes.mask is not None and not self._pairs_up:
            after = tuple(where(lanes.mask, new, old) for new, old in zip(after, before, strict=True))
        for waiting in self._waiting:
            after, waiting.value = (waiting.value,), after[0]
        self.state = after
        if self._noted:
            count, terms = self._noted
            with self._b.when(count.value < SHORT_AXIS, rare=True):
                if self.spread:
                    across.append_lanes(terms, count, value, lanes)
                else:
                    terms[count.value * lanes.width] = value
                    count.value += 1

    def count(self, lanes: Lanes) -> None:
        """Adds 1 for each lane that is on, far faster than widening each."""
        assert self._counted and lanes.mask is not None
        self._counted.value += across.count_lanes(lanes.mask)

    def scan(self, value: Value, lanes: Lanes) -> Value:
        combiner, value, [carry] = self._reducer.combiner, value.splat(lanes.width), self.state
        if self.spread:
            [identity] = self._reducer.start(self._b, 1)
            value = value if lanes.mask is None else where(lanes.mask, value, identity)
            value = across.running(value, lambda a, b: elementwise.apply(combiner, a, b), identity)
        value = elementwise.apply(combiner, carry.splat(lanes.width), value)
        self.state = (value.lane(lanes.width - 1) if self.spread else value,)
        return value

    def is_final(self) -> Value | None:
        final = self._reducer.is_final(self.state)
        return None if final is None else final.any()

    def _merged(self) -> State:
        state = self.state
        if not self.spread:
            return (_add_in_a_tree([*state, *(each.value for each in self._waiting)]),) if self._waiting else state
        merged = [self._b.variable(part) for part in self._reducer.across_lanes(state)]
        if self._counted and self._reducer.combiner == "add":
            merged[0].value += self._counted.value
        if self._steps is not None:
            with self._b.when(self._steps < SHORT_AXIS, rare=True):
                first, *rest = (state[0].lane(lane).to(self._node.dtype) for lane in range(SHORT_AXIS - 1))
                for variable, part in zip(merged, self._reducer.holding(sum(rest, first)), strict=True):
                    variable.value = part
        return tuple(variable.value for variable in merged)

    def finish(self) -> Value:
        result = self._b.variable(self._reducer.finish(self._merged()))
        if self._noted:
            count, terms = self._noted
            with self._b.when(count.value < SHORT_AXIS, rare=True):
                result.value = _add_in_order(
                    self._b.constant(0.0, self._node.dtype, self._term_lanes), terms, count.value
                )
        return result.value

    def save(self, partial: Pointer) -> None:
        for word, part in enumerate(self._merged()):
            (partial + word).view(part.dtype)[0] = part
        if _is_float_sum(self._node):
            partial[_COUNT] = self._noted[0].value if self._noted else SHORT_AXIS
        if self._noted:
            (partial + _TERMS).view(self._node.dtype)[0] = self._noted[1].load(0, SHORT_AXIS - 1)


def _add_in_a_tree(terms: list[Value]) -> Value:
    half = len(terms) // 2
    return _add_in_a_tree(terms[:half]) + _add_in_a_tree(terms[half:]) if half else terms[0]


def _paired_up(terms: Value, lanes: Lanes) -> Value:
    terms = terms if lanes.mask is None else where(lanes.mask, terms, -0.0)
    while (half := terms.lanes // 2) >= SHORT_AXIS:
        terms = terms.shuffle(range(half)) + terms.shuffle(range(half, 2 * half))
    return terms


def _add_in_order(start: Value, terms: Pointer, count: Value) -> Value:
    total = start.builder.variable(start)
    with start.builder.loop(0, count) as term:
        total.value += terms.load(term * start.lanes, start.lanes)
    return total.value


def saved_state(node: Node, partial: Pointer) -> State:
    start = Reducer.of(node).start(partial.builder, 1)
    return tuple((partial + word).view(part.dtype)[0] for word, part in enumerate(start))


def merge_partials(b: Builder, node: Node, partials: Pointer, count: Value) -> Value:
    """The result over the first `count` chunks. Leaves what `result_before` reads."""
    reducer = Reducer.of(node)
    state = [b.variable(part) for part in reducer.start(b, 1)]
    terms, in_order = b.variable(0), b.variable(0, node.dtype)
    with b.loop(0, count) as chunk:
        partial, before = partials + chunk * PARTIAL_WORDS, tuple(variable.value for variable in state)
        after = reducer.merge(before, saved_state(node, partial))
        for variable, part in zip(state, after, strict=True):
            variable.value = part
        if _is_float_sum(node):
            terms.value += (noted := partial[_COUNT])
            with b.when(terms.value < SHORT_AXIS):
                in_order.value = _add_in_order(in_order.value, (partial + _TERMS).view(node.dtype), noted)
        else:
            (partial + _SO_FAR).view(node.dtype)[0] = reducer.finish(after)
    result = reducer.finish(tuple(variable.value for variable in state))
    return where(terms.value < SHORT_AXIS, in_order.value, result) if _is_float_sum(node) else result


def result_before(node: Node, partials: Pointer, chunk: Value) -> Value:
    """The result over the chunks before `chunk`, once the partial results have been merged."""
    [nothing] = Reducer.of(node).start(partials.builder, 1)
    previous = partials + (larger(chunk, 1) - 1) * PARTIAL_WORDS
    return where(chunk > 0, (previous + _SO_FAR).view(node.dtype)[0], nothing)
