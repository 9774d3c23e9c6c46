"""The transpose of a view: a sum where it broadcasts, another view where it reorders, and otherwise a scatter."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from plait.derivatives.indices import grid
from plait.derivatives.terms import Placed, Scattered, Term
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node
from plait.ir.sizes import Index, Quotient, Shape, Size, positions

_MOST_SPLITS = 8


def moving_axes(*index: Size) -> list[int]:
    return sorted({atom.level for atom in sizes.atoms(*index) if isinstance(atom, Index)})


def over_axes(axes: list[int], shape: Shape, index: Shape) -> tuple[Shape, Shape]:
    """An index map over just those `axes` of `shape`."""
    kept = tuple(shape[axis] for axis in axes)
    at = dict(zip(axes, positions(kept), strict=True))
    return kept, sizes.compose(index, shape, tuple(at.get(axis, 0) for axis in range(len(shape))))


def without_broadcast(graph: Graph, x: Node) -> tuple[Node, Callable[[Node], Node]]:
    """`x` without the axes along which it is the same, and a function that puts them back."""
    if x.op != "view":
        return x, lambda same: same
    axes = moving_axes(*x["index"])
    compact = ops.view(graph, x.inputs[0], *over_axes(axes, x.shape, x["index"]))
    return compact, lambda y: ops.view(graph, y, x.shape, tuple(positions(x.shape)[axis] for axis in axes))


def transposed(graph: Graph, cotangent: Node, index: Shape, target: Shape) -> Term:
    """The contribution to an array of shape `target`, of which `index` made a view."""
    for _ in range(_MOST_SPLITS):
        shape, axes = cotangent.shape, moving_axes(*index)
        if summed := tuple(axis for axis, size in enumerate(shape) if axis not in axes and size != 1):
            cotangent = graph.add("reduce", cotangent, combiner="add", axes=summed)
        shape, index = over_axes(axes, shape, index)
        cotangent = ops.reshape(graph, cotangent, shape)
        if (term := _inverted(graph, cotangent, index, target)) is not None:
            return term
        if (finer := _split_axis(shape, index)) is None:
            break
        cotangent, index = ops.reshape(graph, cotangent, finer[0]), finer[1]
    return Scattered(cotangent, tuple(grid(graph, cotangent.shape, place) for place in index))


def _split_axis(shape: Shape, index: Shape) -> tuple[Shape, Shape] | None:
    """Makes two axes of one whose position is divided, as a reshape that merges axes leaves it."""
    for atom in sizes.atoms(*index):
        if isinstance(atom, Quotient) and isinstance(position := sizes.as_atom(atom.numerator), Index):
            axis, inner = position.level, atom.denominator
            if (outer := sizes.divide(position.extent, inner)) * inner == position.extent:
                finer = (*shape[:axis], outer, inner, *shape[axis + 1 :])
                at = positions(finer)
                return finer, sizes.compose(
                    index, shape, (*at[:axis], at[axis] * inner + at[axis + 1], *at[axis + 2 :])
                )
    return None


class _Digit(NamedTuple):
    position: Index
    step: Size  # positive
    backwards: bool


def _digits(place: Size) -> list[_Digit] | None:
    """The positions that `place` is made of, least significant first, if its value determines them all."""
    digits, rest = [], place
    for position in dict.fromkeys(atom for atom in sizes.atoms(place) if isinstance(atom, Index)):
        step, rest = sizes.split(rest, position)
        if moving_axes(step) or step == 0:
            return None
        backwards = sizes.nonnegative(-step - 1)
        digits.append(_Digit(position, -step if backwards else step, backwards))
    digits.sort(key=lambda digit: sizes.provable_order(digit.step))
    reach: Size = 1
    for position, step, _ in digits:
        if not sizes.nonnegative(step - reach):
            return None
        reach = reach + step * (position.extent - 1)
    return None if moving_axes(rest) else digits


def _inverted(graph: Graph, cotangent: Node, index: Shape, target: Shape) -> Term | None:
    shape = cotangent.shape
    by_axis = list(zip(index, positions(target), strict=True))
    for readings in (by_axis, [(sizes.ravel(index, target), sizes.ravel(positions(target), target))]):
        numbers = [(_digits(place) or [], at) for place, at in readings]
        if len({digit.position for digits, _ in numbers for digit in digits}) < len(shape):
            continue
        if sizes.product(shape) != sizes.product(target):
            return Placed(cotangent, index)
        # Distinct places, and as many as there are elements: the digits have no gaps between them.
        inverse: dict[int, Size] = {}
        for digits, at in numbers:
            for position, step, backwards in reversed(digits):
                value = sizes.divide(at, step)
                at = at - value * step
                inverse[position.level] = position.extent - 1 - value if backwards else value
        return ops.view(graph, cotangent, target, tuple(inverse[axis] for axis in range(len(shape))))
    return None
