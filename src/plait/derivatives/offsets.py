"""Finds the offsets that cancel, such as the maximum in a softmax. Their share of a derivative is zero, and dear.

It follows the tangent of an offset, in symbols, through sums, products, `exp`, `log` and groups of rows, and gives up
elsewhere.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from plait.derivatives.views import moving_axes, over_axes
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node, users_among
from plait.ir.sizes import Shape


class _Effect(NamedTuple):
    """The offset's tangent `t` adds `times * t[at]` to a node's: or, if `relative`, that times the node's value."""

    times: int
    at: Shape = ()
    relative: bool = False
    through: Node | None = None  # a vector of indices: if there is one, `t` stands for `t[through]`


_NO_EFFECT = _Effect(0)
_SPREADING = ("view", "gather")


def cancelling(graph: Graph, nodes: Sequence[Node], results: Collection[Node]) -> set[Node]:
    """Each `m` of an `exp(x - m)` on which no result depends. `nodes` has all that lies between them."""
    exponents = [node.inputs[0] for node in nodes if node.op == "exp" and node.inputs[0].op == "subtract"]
    offsets = {_spread_from(term) for exponent in exponents for term in exponent.inputs if term.op in _SPREADING}
    if not offsets:
        return offsets
    users = users_among(nodes)
    unwrapped = {wrap: wrap.inputs[2] for wrap in ops.needless_wraps(graph.nodes)}
    return {offset for offset in offsets if _cancels(offset, users, results, unwrapped)}


def _spread_from(node: Node) -> Node:
    return _spread_from(node.inputs[0]) if node.op in _SPREADING else node


def _cancels(
    offset: Node, users: Mapping[Node, list[Node]], results: Collection[Node], unwrapped: Mapping[Node, Node]
) -> bool:
    effects, waiting = {offset: _Effect(1, sizes.positions(offset.shape))}, set(users[offset])
    while waiting:
        waiting.remove(node := min(waiting, key=operator.attrgetter("number")))
        given = [effects.get(x, _NO_EFFECT) for x in node.inputs]
        if node.op in ("gather", "scatter"):
            effect = _effect_through(unwrapped.get(node.inputs[-1], node.inputs[-1]), node, given)
        else:
            effect = _effect_on(node, given)
        if effect is None:
            return False
        if effect.times:
            effects[node] = effect
            waiting.update(users[node])
    return effects.keys().isdisjoint(results)


def _effect_on(node: Node, given: list[_Effect]) -> _Effect | None:
    """None if it is not of that form."""
    first = given[0]
    match node.op:
        case _ if node.dtype.kind == "b" or node.attributes.get("frozen"):
            return _NO_EFFECT
        case "convert" if node.dtype.kind == "f":
            return first
        case "view":
            return first._replace(at=sizes.compose(first.at, node.inputs[0].shape, node["index"]))
        case "exp" if not first.relative:
            return first._replace(relative=True)
        case "log" if first.relative:
            return first._replace(relative=False)
        case "negative":
            return first if first.relative else first._replace(times=-first.times)
        case "add" | "subtract" if first.relative:
            return first if given[1] == first else None
        case "add" | "subtract":
            return _combined(*given, sign=1 if node.op == "add" else -1, relative=False)
        case "multiply" | "divide":
            return _combined(*given, sign=1 if node.op == "multiply" else -1, relative=True)
        case "select":  # zero is any multiple of itself
            effect = given[1] if given[1].times else given[2]
            branches = zip(given[1:], node.inputs[1:], strict=True)
            agree = (own == effect or (effect.relative and ops.constant_of(x) == 0) for own, x in branches)
            return effect if all(agree) else None
        case "reduce" if node["combiner"] == "add" and first.relative:
            shape = node.inputs[0].shape
            kept = [axis for axis in range(len(shape)) if axis not in node["axes"]]
            is_common = set(moving_axes(*first.at)).issubset(kept)
            return first._replace(at=over_axes(kept, shape, first.at)[1]) if is_common else None
    return None


def _effect_through(index: Node, node: Node, given: list[_Effect]) -> _Effect | None:
    """Of a gather of rows, or a sum of rows into zeros, by one vector of indices."""
    gathers = node.op == "gather"
    if len(index.shape) != 1 or len(given) != 3 - gathers or given[-1].times:
        return None
    source, effect = node.inputs[-2], given[-2]
    rows, others = effect.at[:1], effect.at[1:]
    if rows != sizes.positions(source.shape)[:1] or 0 in moving_axes(*others):
        return None
    moved = effect._replace(at=(sizes.positions(node.shape)[0], *others), through=index if gathers else None)
    if gathers:
        return moved if effect.through is None else None
    is_sum = node["combiner"] == "add" and ops.constant_of(node.inputs[0]) == 0
    return moved if is_sum and effect.relative and effect.through is index else None


def _combined(a: _Effect, b: _Effect, *, sign: int, relative: bool) -> _Effect | None:
    form = (a if a.times else b)._replace(relative=relative)
    fits = all(effect._replace(times=form.times) == form for effect in (a, b) if effect.times)
    return form._replace(times=a.times + sign * b.times) if fits else None
