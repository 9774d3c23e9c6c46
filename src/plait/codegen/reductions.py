"""How each reduction accumulates, for any target and any number of lanes."""

from __future__ import annotations

from plait.codegen import elementwise
from plait.codegen.builder import Builder
from plait.codegen.values import INT32, Value, smaller, where
from plait.ir.graph import Node
from plait.ir.interpreter import identity
from plait.ir.kernel import SHORT_AXIS
from plait.ir.primitives import BOOL, FLOAT64, INT64, LOCATORS, DType
from plait.ir.sizes import product

_PAIRWISE_FROM = 128  # up to here NumPy keeps eight running sums
type State = tuple[Value, ...]


def combiner_of(node: Node) -> str:
    return "logical_and" if node.op == "check" else str(node["combiner"])


def depends_on_order(node: Node) -> bool:
    return node.dtype.kind == "f" and combiner_of(node) in ("add", "multiply")


def _is_pairwise(node: Node) -> bool:
    """Whether NumPy adds up the terms in a tree, as it does along the last axis."""
    shape, dtype = node.inputs[0].types[0]
    axes = node["axes"] if node.op == "reduce" else (node["axis"],) if node.op == "reduce_segments" else ()
    innermost = axes and node.inputs[0].op != "deal" and all(extent == 1 for extent in shape[axes[-1] + 1 :])
    return bool(innermost) and combiner_of(node) == "add" and dtype.kind == "f"


def _has_terms_up_to(node: Node, most: int) -> bool:
    terms = product(node.inputs[0].shape[axis] for axis in node["axes"]) if node.op == "reduce" else None
    return isinstance(terms, int) and terms <= most


def running_sums(node: Node) -> int:
    """How many must take the terms in turn, so that with plain additions none is rounded more often than in NumPy."""
    if not _is_pairwise(node) or not _has_terms_up_to(node, _PAIRWISE_FROM) or _has_terms_up_to(node, SHORT_AXIS - 1):
        return 1
    return 4 if _has_terms_up_to(node, 15) else 8


class Reducer:
    """Keeps the running combination as it is. Subclasses keep more."""

    def __init__(self, combiner: str, dtype: DType) -> None:
        self.combiner, self.dtype = combiner, dtype

    @staticmethod
    def plain(combiner: str, dtype: DType) -> Reducer:
        return (_Locator if combiner in LOCATORS else Reducer)(combiner, dtype)

    @staticmethod
    def of(node: Node) -> Reducer:
        """NumPy sums pairwise along the last axis, so there a running sum would be less accurate than it is."""
        combiner, dtype = combiner_of(node), node.inputs[0].dtype
        if _is_pairwise(node) and not _has_terms_up_to(node, _PAIRWISE_FROM):
            return (_CompensatedSum if dtype == FLOAT64 else _WidenedSum)(combiner, dtype)
        if combiner in LOCATORS and dtype == BOOL:
            return _FirstMatch(combiner, INT32 if _has_terms_up_to(node, 2**31 - 1) else INT64)
        return Reducer.plain(combiner, dtype)

    def start(self, b: Builder, lanes: int, first: Value | None = None) -> State:
        """The state before any step. `first` replaces the identity."""
        nothing = b.constant(identity(self.combiner, self.dtype).item(), self.dtype)
        return self.holding((nothing if first is None else first).splat(lanes))

    def holding(self, value: Value) -> State:
        return (value,)

    def step(self, state: State, value: Value, ordinal: Value) -> State:
        return self.merge(state, self.holding(value))

    def merge(self, state: State, other: State) -> State:
        return (elementwise.apply(self.combiner, state[0], other[0]),)

    def finish(self, state: State) -> Value:
        return state[0]

    def is_final(self, state: State) -> Value | None:
        """Whether no later step can change the result; None for a reducer that can never tell."""
        if self.dtype != BOOL or self.combiner in LOCATORS or "xor" in self.combiner:
            return None
        return state[0] != bool(identity(self.combiner, BOOL))

    def across_lanes(self, state: State) -> State:
        if self.dtype == BOOL and self.combiner in ("logical_or", "logical_and"):
            return (state[0].any() if self.combiner == "logical_or" else state[0].all(),)
        while (half := state[0].lanes // 2) > 0:
            low, high = (tuple(part.shuffle(range(at, at + half)) for part in state) for at in (0, half))
            state = self.merge(low, high)
        return state


class _WidenedSum(Reducer):
    def holding(self, value: Value) -> State:
        return (value.to(FLOAT64),)

    def finish(self, state: State) -> Value:
        return state[0].to(self.dtype)


class _CompensatedSum(Reducer):
    """The running sum, and the sum of its rounding errors, each found exactly."""

    def holding(self, value: Value) -> State:
        return value, value.like(-0.0)

    def merge(self, state: State, other: State) -> State:
        (a, a_error), (b, b_error) = state, other
        total = a + b
        b_rounded = total - a
        return total, a_error + (((a - (total - b_rounded)) + (b - b_rounded)) + b_error)

    def across_lanes(self, state: State) -> State:
        """A tree over a few lanes is accurate enough, and much shorter."""
        return self.holding(Reducer(self.combiner, self.dtype).across_lanes((self.finish(state),))[0])

    def finish(self, state: State) -> Value:
        total, error = state
        return where(abs(error) > 0, total + error, total)  # past an infinity the error is NaN


class _Locator(Reducer):
    """The extreme value and its ordinal. The first one wins, and a NaN beats every number."""

    def holding(self, value: Value) -> State:
        return value, value.builder.constant(0, INT64, value.lanes)

    def _beats(self, value: Value, best: Value) -> Value:
        no_better = value <= best if self.combiner == "argmax" else value >= best
        return ~no_better & (best == best)

    def step(self, state: State, value: Value, ordinal: Value) -> State:
        wins = self._beats(value, state[0])
        return where(wins, value, state[0]), where(wins, ordinal, state[1])

    def merge(self, state: State, other: State) -> State:
        wins = self._beats(other[0], state[0]) | (~self._beats(state[0], other[0]) & (other[1] < state[1]))
        return where(wins, other[0], state[0]), where(wins, other[1], state[1])

    def finish(self, state: State) -> Value:
        return state[1]


class _FirstMatch(Reducer):
    """A locator over booleans: the least ordinal of a match, in `dtype`, or its largest value for none."""

    def start(self, b: Builder, lanes: int, first: Value | None = None) -> State:
        return (b.constant(identity("minimum", self.dtype).item(), self.dtype, lanes),)

    def step(self, state: State, value: Value, ordinal: Value) -> State:
        matches = value if self.combiner == "argmax" else ~value
        return (where(matches, smaller(state[0], ordinal.to(self.dtype)), state[0]),)

    def merge(self, state: State, other: State) -> State:
        return (smaller(state[0], other[0]),)

    def is_final(self, state: State) -> Value:
        return state[0] != self.start(state[0].builder, 1)[0]

    def finish(self, state: State) -> Value:
        return where(self.is_final(state), state[0], 0).to(INT64)
