"""Calls of BLAS, LAPACK and FFT as steps of a plan. NumPy makes the call, so the values are its own.

A rule gives only the shapes of the results. Their dtypes, memory order and nesting come from a trial on miniatures.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.primitives import BOOL, DType, Type
from plait.ir.sizes import Expr, Index, Shape, Size, positions
from plait.numpy.operands import as_dtype, graph
from plait.runtime.mirrors import readable
from plait.tracing.array import LazyArray
from plait.tracing.context import ValuesNeeded
from plait.tracing.error_mode import quietly
from plait.tracing.extents import extent
from plait.tracing.journal import leaves, map_leaves
from plait.tracing.layout import Order, c_order, inverse, kept_order, permute


def miniature(value: Any) -> Any:
    """An array laid out like a lazy one, at most 2 long on each axis. Its matrices are positive definite."""
    if not isinstance(value, LazyArray):
        return 2 if isinstance(value, Expr) else value
    shape = tuple(min(size, 2) if isinstance(size, int) else 2 for size in value.shape)
    own = [size if step else min(size, 1) for size, step in zip(shape, value.spacing, strict=True)]
    array = np.ones(permute(own, value.order), value.dtype).transpose(inverse(value.order))
    if value.ndim > 1:
        array += np.eye(*own[-2:], dtype=value.dtype)
    return np.broadcast_to(array, shape)


def trial(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """The result for miniatures. What NumPy raises about ranks, dtypes or keywords declines the rule."""
    args, values = map_leaves(miniature, (args, tuple(keywords.values())))
    return quietly(lambda: function(*args, **dict(zip(keywords, values, strict=True))))


def order_of(sample: Any) -> Order:
    return kept_order(sample.shape, tuple(map(abs, sample.strides)))


def like(sample: Any, node: Node) -> LazyArray:
    """An array, or a scalar, of the kind of `sample`. The axes of `node` are in its memory order."""
    return LazyArray.new(node, order_of(sample)) if isinstance(sample, np.ndarray) else LazyArray.result(node)


def values_now(x: LazyArray) -> Any:
    """The real array, for a guess that the call will check. If `x` is pending, that costs a launch."""
    if x.storage.changed:
        raise ValuesNeeded
    return readable(x.known.value)


def shown_as(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Gives a function the name under which reports list its calls."""

    def rename(function: Callable[..., Any]) -> Callable[..., Any]:
        function.__name__ = name
        return function

    return rename


def call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    shapes: Sequence[Shape],
    *,
    sample: Any = None,
    checks: bool = False,
) -> Any:
    """Plans `function(*args, **keywords)`, which is given arrays, sizes, constants and tuples of those.

    One that `checks` may reject its data. The launch then fails, and NumPy raises the error in its proper place.
    """
    sample = trial(function, *args, **keywords) if sample is None else sample
    samples, inputs = leaves(sample), _Inputs()
    kinds = tuple((as_dtype(x.dtype.str), _unless_c(order_of(x))) for x in samples)
    routine = _Routine(function, inputs.pack(args), tuple((k, inputs.pack(v)) for k, v in keywords.items()), kinds)
    results = tuple(
        Type(tuple(map(extent, permute(shape, order_of(x)))), dtype)
        for shape, x, (dtype, _) in zip(shapes, samples, kinds, strict=True)
    )
    made = graph().add("call", *inputs.nodes, function=routine, results=results, checks=checks)
    parts = (graph().add("result", made, position=at) for at in range(len(samples)))
    return map_leaves(lambda x: like(x, next(parts)), sample)


def _unless_c(order: Order) -> Order:
    return () if order == c_order(len(order)) else order


class _Length(NamedTuple):
    """A size, which arrives as the length of an array with no elements."""

    position: int


class _View(NamedTuple):
    """An operand as a view of an array in memory."""

    position: int
    slices: Any  # the start, stop and step along each axis of that array
    shape: Any
    axes: Order


class _Inputs:
    def __init__(self) -> None:
        self.nodes: dict[Node, int] = {}

    def _position(self, node: Node) -> int:
        return self.nodes.setdefault(node, len(self.nodes))

    def pack(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self.pack, value))
        if isinstance(value, Expr):
            return _Length(self._position(graph().add("empty", shape=(value, 0), dtype=BOOL)))
        if not isinstance(value, LazyArray):
            return value
        node, axes = value.node_in(value.order), _unless_c(inverse(value.order))
        if node.op == "view" and (base := node.inputs[0]).op in ("parameter", "result"):
            slices = _slices(node)
            if slices is not None:
                return _View(self._position(base), self.pack(slices), self.pack(node.shape), axes)
        return _View(self._position(node), (), None, axes)


def _slices(view: Node) -> tuple[tuple[Size, Size, int], ...] | None:
    """The slices of its input that `view` is a reshape of, if it is that."""
    whole, index = view.inputs[0].shape, view["index"]
    in_sequence = sizes.unravel(sizes.ravel(positions(view.shape), view.shape), whole)
    if sizes.product(view.shape) == sizes.product(whole) and index == in_sequence:
        return ()
    moving = [Index(axis, size) for axis, size in enumerate(view.shape) if size != 1]
    slices = []
    for place in index:
        step, start = sizes.split(place, moving[0]) if moving else (0, place)
        if not isinstance(step, int) or step < 0 or any(isinstance(atom, Index) for atom in sizes.atoms(start)):
            return None
        slices.append((start, start + (step * moving.pop(0).extent if step else 1), step or 1))
    return None if moving else tuple(slices)


def _unpack(packed: Any, arrays: tuple[Any, ...]) -> Any:
    kind = type(packed)
    if kind is _View:
        position, slices, shape, axes = packed
        array = arrays[position]
        if slices:
            array = array[tuple(slice(*bounds) for bounds in _unpack(slices, arrays))]
        if shape is not None:
            array = array.reshape(_unpack(shape, arrays))
        return array.transpose(axes) if axes else array
    if kind is tuple:
        return tuple([_unpack(part, arrays) for part in packed])
    return len(arrays[packed.position]) if kind is _Length else packed


@dataclass(frozen=True)
class _Routine:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    results: tuple[tuple[DType, Order], ...]

    @property
    def __name__(self) -> str:
        return self.function.__name__

    def __call__(self, *arrays: Any) -> Any:
        keywords = {name: _unpack(value, arrays) for name, value in self.keywords} if self.keywords else {}
        try:
            made = self.function(*[_unpack(value, arrays) for value in self.args], **keywords)
        except ValueError:  # LinAlgError is one
            return False
        results = []
        for at, result in enumerate(made if isinstance(made, tuple) else (made,)):
            dtype, order = self.results[at]
            if result.dtype != dtype:
                return False
            ordered = result.transpose(order) if order else result  # on a GPU, a CuPy array
            results.append(np.asarray(ordered, order="C") if isinstance(ordered, np.ndarray | np.generic) else ordered)
        return tuple(results)
