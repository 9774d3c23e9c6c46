"""Finds the offsets that cancel, such as the maximum in a softmax. Their share of a derivative is zero, and dear.

It follows the tangent of an offset, in symbols, through sums, products, `exp` and `log`, and gives up elsewhere.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from plait.derivatives.views import moving_axes, over_axes
from plait.ir import ops, sizes
from plait.ir.graph import Node
from plait.ir.sizes import Shape


class _Effect(NamedTuple):
    """The offset's tangent `t` adds `times * t[at]` to a node's: or, if `relative`, that times the node's value."""

    times: int
    at: Shape = ()
    relative: bool = False


_NO_EFFECT = _Effect(0)


def cancelling(nodes: Sequence[Node], results: Collection[Node]) -> set[Node]:
    """Each `m` of an `exp(x - m)` on which no result depends. `nodes` has all that lies between them."""
    exponents = [node.inputs[0] for node in nodes if node.op == "exp" and node.inputs[0].op == "subtract"]
    offsets = {term.inputs[0] for exponent in exponents for term in exponent.inputs if term.op == "view"}
    users: dict[Node, list[Node]] = collections.defaultdict(list)
    for node in nodes if offsets else ():
        for given in node.inputs:
            users[given].append(node)
    return {offset for offset in offsets if _cancels(offset, users, results)}


def _cancels(offset: Node, users: Mapping[Node, list[Node]], results: Collection[Node]) -> bool:
    effects, waiting = {offset: _Effect(1, sizes.positions(offset.shape))}, set(users[offset])
    while waiting:
        waiting.remove(node := min(waiting, key=operator.attrgetter("number")))
        if (effect := _effect_on(node, [effects.get(given, _NO_EFFECT) for given in node.inputs])) is None:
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


def _combined(a: _Effect, b: _Effect, *, sign: int, relative: bool) -> _Effect | None:
    at = a.at if a.times else b.at
    fits = all((effect.at, effect.relative) == (at, relative) for effect in (a, b) if effect.times)
    return _Effect(a.times + sign * b.times, at, relative) if fits else None
