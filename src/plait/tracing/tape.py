"""Reverse mode during a trace: a tape with one piece for each graph, which is transposed from last to first."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from plait.derivatives import residuals
from plait.derivatives.forward import ancestors
from plait.derivatives.tangents import variable
from plait.derivatives.transpose import linear_part, transpose
from plait.ir import ops, sizes
from plait.ir.graph import Node, map_sizes
from plait.ir.sizes import Atom, Size, Symbol
from plait.tracing.array import LazyArray
from plait.tracing.context import current
from plait.tracing.extents import estimate, value_of
from plait.tracing.levels import Level, derived, node_of
from plait.tracing.scalar import Scalar

type Slot = int  # the number of a tangent; the variables have the first ones

_JOINED_PIECES = 2  # more are launched one by one, so that those of a loop share kernels


class Piece(NamedTuple):
    """A linear function, in instructions of a graph that may be gone. Its coefficients are among the saved values."""

    steps: list[Node]
    inputs: dict[Node, Slot]
    outputs: dict[Slot, Node]
    saved: dict[Node, int]  # positions in that list
    lengths: dict[Symbol, tuple[int, int | None]]  # an array there and its axis, or an int there
    variables: frozenset[Slot]


class Reverse(Level[Slot]):
    def __init__(self, variables: int) -> None:
        super().__init__()
        self.pieces: list[Piece] = []
        self.saved: list[Any] = []
        self._slots = itertools.count(variables)
        self._inputs: dict[Node, Slot] = {}
        self._copies: dict[Any, int] = {}  # so that a loop's pieces share one copy of its weights

    def _seed(self, node: Node, carrier: Slot) -> Node:
        graph = current().graph
        placeholder = variable(graph, graph.add("empty", shape=node.shape, dtype=node.dtype))
        self._inputs[placeholder] = carrier
        return placeholder

    def _carriers(self, tangents: Sequence[Node]) -> list[Slot]:
        inputs, self._inputs = self._inputs, {}
        outputs = {next(self._slots): tangent for tangent in tangents}
        if outputs or self._variables:
            linear = linear_part(inputs, tangents)
            coefficients = (given for node in linear for given in node.inputs if given not in linear)
            kept = residuals.to_keep(coefficients, lambda x: estimate(sizes.product(x.shape)) * x.dtype.itemsize)
            saved = {node: self._save(node) for node in kept}
            steps = [node for node in ancestors([*inputs, *tangents], saved.__contains__) if node not in saved]
            variables = frozenset(self._variables.values())
            self.pieces.append(Piece(steps, inputs, outputs, saved, self._lengths(steps, saved), variables))
        return list(outputs)

    def _save(self, node: Node) -> int:
        trace = current()
        known = next((known for known, x in trace.segment.parameters.items() if x is node), None)
        key = known, trace.commits  # an outside array may change at a commit
        if known is None or key not in self._copies:
            self._copies[key] = len(self.saved)
            self.saved.append(derived(node))
        return self._copies[key]

    def _lengths(self, steps: list[Node], saved: dict[Node, int]) -> dict[Symbol, tuple[int, int | None]]:
        axes = {size: (at, axis) for node, at in saved.items() for axis, size in enumerate(node.shape)}
        used = [*(size for node in saved for size in node.shape), *(s.size for node in steps for s in node.symbols)]
        lengths: dict[Symbol, tuple[int, int | None]] = {}
        for symbol in sizes.symbols(*used):
            lengths[symbol] = axes.get(symbol.size) or (len(self.saved), None)
            if symbol.size not in axes:
                self.saved.append(Scalar.of(symbol.size))
        return lengths


def pull(pieces: Sequence[Piece], saved: Sequence[Any], cotangents: dict[Slot, Any]) -> None:
    """Replaces the cotangents of the results with those of the variables."""
    trace = current()
    for number, piece in reversed(list(enumerate(pieces))):
        if piece.variables or not cotangents.keys().isdisjoint(piece.outputs):
            _pull_through(piece, saved, cotangents)
            if number and len(pieces) > _JOINED_PIECES:
                trace.was_split = True
                trace.end_piece()


def _pull_through(piece: Piece, saved: Sequence[Any], cotangents: dict[Slot, Any]) -> None:
    graph, copies = current().graph, _copied(piece, saved)
    ends = [*piece.outputs.items(), *((slot, node) for node, slot in piece.inputs.items())]
    given = [(copies[x], fitted(cotangents.pop(slot), copies[x].shape)) for slot, x in ends if slot in cotangents]
    seeds = [copies[node] for node in piece.inputs]
    for slot, seed, found in zip(piece.inputs.values(), seeds, transpose(graph, seeds, given), strict=True):
        if found or slot in piece.variables:
            cotangents[slot] = derived(found or ops.zeros_like(graph, seed))


def fitted(array: LazyArray, shape: sizes.Shape) -> Node:
    """A tangent or cotangent, which the user may have given, as a node of the shape that it must have."""
    given = array.shape
    if len(given) != len(shape) or any(value_of(a - b) for a, b in zip(given, shape, strict=True)):
        have, want = (tuple(map(value_of, each)) for each in (given, shape))
        raise ValueError(f"a tangent or cotangent has the shape {have}, but belongs to an array of shape {want}")
    for have_size, want_size in zip(given, shape, strict=True):
        current().graph.equate(have_size, want_size)
    return node_of(array, shape)


def _copied(piece: Piece, saved: Sequence[Any]) -> dict[Node, Node]:
    """The piece in the current graph. If that is the one it came from, each instruction is its own copy."""
    trace = current()
    graph, source = trace.graph, trace.graph.source

    def length(at: int, axis: int | None) -> Size:
        value = saved[at]
        if axis is None:
            return value.as_size() if type(value) is Scalar else int(value)
        return trace.lazy(value).shape[axis]

    lengths: dict[Atom, Size] = {symbol: length(*place) for symbol, place in piece.lengths.items()}

    def resized(value: Any) -> Any:
        return map_sizes(value, lambda size: sizes.substitute(size, lengths))

    copies = {node: node_of(saved[at], resized(node.shape)) for node, at in piece.saved.items()}
    for node in piece.steps:
        graph.source = node.source
        attributes = {name: resized(value) for name, value in node.attributes.items()}
        copies[node] = graph.add(node.op, *(copies[given] for given in node.inputs), **attributes)
    graph.source = source
    return copies
