"""The ops of `plait.Graph`, each as the primitives that it stands for.

The primitives trust their builder to stay in range. These trust nothing: an op refuses its inputs and attributes, or
adds the checks that make it safe for any data.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.compiler import supports
from plait.compiler.complex import whole_exponent
from plait.ir import ops, shapes, sizes
from plait.ir.graph import Graph, Node
from plait.ir.primitives import BOOL, COMBINERS, GIVE_SEVERAL_RESULTS, INT64, LOCATORS, OF_FLOATS, PRIMITIVES, require
from plait.ir.products import Product
from plait.ir.shapes import Axes, axis_of, integer, listed
from plait.ir.sizes import Shape, positions

type Operation = Callable[..., Node]

OPERATIONS: dict[str, Operation] = {}


def operation(build: Operation) -> Operation:
    build.__qualname__ = op = build.__name__.lstrip("_")  # for Python's messages about its arguments
    OPERATIONS[op] = build
    return build


def is_ufunc(op: str) -> bool:
    ufunc = vars(np).get(op)
    return isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and not ufunc.signature


def find(op: str) -> Operation:
    if op in OPERATIONS:
        return OPERATIONS[op]
    require(op not in PRIMITIVES, "this primitive is added only as a trace made it, on inputs of the same types")
    require(is_ufunc(op) or op in OF_FLOATS, "there is no such op")
    return functools.partial(_elementwise, op)


def require_readable(op: str, inputs: Sequence[Node]) -> None:
    fits = all((x.op in GIVE_SEVERAL_RESULTS) == (op == "result") for x in inputs)
    require(fits, "`result` reads the instructions that have several results, and no other op does")


def _real(*nodes: Node) -> None:
    require(all(x.dtype.kind != "c" for x in nodes), "does not compile for complex numbers")


def _one_of(value: Any, role: str, *allowed: str) -> str:
    require(isinstance(value, str) and value in allowed, f"{role} must be one of {', '.join(sorted(allowed))}")
    return str(value)


# Elementwise


def _elementwise(op: str, graph: Graph, *inputs: Node) -> Node:
    node = graph.add(op if op in OF_FLOATS else getattr(np, op).__name__, *inputs)
    dtype = inputs[0].dtype
    if node.op == "power" and dtype.kind == "c":
        require(whole_exponent(inputs[1]) is not None, "a complex power needs a small whole literal as its exponent")
        return node
    require(supports(node.op, [x.dtype for x in inputs]), f"does not compile for {dtype}")
    if node.op == "power" and dtype.kind == "i":
        graph.add("check", ops.insert_common(graph, "greater_equal", inputs[1], 0))
    return node


def _as_it_is(op: str) -> Operation:
    return lambda graph, *inputs: graph.add(op, *inputs)


OPERATIONS |= {op: _as_it_is(op) for op in ("select", "pair", "check")}


@operation
def _convert(graph: Graph, x: Node, *, dtype: Any) -> Node:
    return ops.convert(graph, x, dtype)


@operation
def _bitcast(graph: Graph, x: Node, *, dtype: Any) -> Node:
    _real(x, node := graph.add("bitcast", x, dtype=dtype))
    return node


@operation
def _component(graph: Graph, z: Node, *, position: int) -> Node:
    return graph.add("component", z, position=integer(position, "the position"))


# Shapes


@operation
def _literal(graph: Graph, *, value: Any) -> Node:
    return ops.literal(graph, value)


@operation
def _iota(graph: Graph, *like: Node, shape: Shape) -> Node:
    shape = _filled_in(shape, like)
    return graph.add("iota", shape=shape, value=sizes.ravel(positions(shape), shape))


@operation
def _broadcast(graph: Graph, x: Node, *like: Node, shape: Shape) -> Node:
    return ops.broadcast_to(graph, x, _filled_in(shape, like))


def _filled_in(shape: Shape, like: Sequence[Node]) -> Shape:
    """An unknown dimension is that of the first of `like` which, right-aligned, has more than a 1 there."""
    filled = list(shape)
    for axis in range(-len(shape), 0):
        if not shapes.is_named(shape[axis]):
            found = [x.shape[axis] for x in like if len(x.shape) >= -axis and x.shape[axis] != 1]
            require(found, "an unknown dimension needs a further input to take it from")
            filled[axis] = found[0]
    return tuple(filled)


@operation
def _reshape(graph: Graph, x: Node, *, shape: Shape) -> Node:
    """One unknown dimension takes what the others leave. As in NumPy, none of them may be 0."""
    unknown = [axis for axis, size in enumerate(shape) if not shapes.is_named(size)]
    require(len(unknown) <= 1, "the shape may have one unknown dimension at most")
    for axis in unknown:
        others = sizes.product(shape[:axis] + shape[axis + 1 :])
        graph.assume(others - 1)
        shape = (*shape[:axis], sizes.divide(sizes.product(x.shape), others), *shape[axis + 1 :])
    return ops.reshape(graph, x, shape)


@operation
def _transpose(graph: Graph, x: Node, *, axes: Axes) -> Node:
    order = [axis_of(axis, x.shape) for axis in listed(axes)]
    require(sorted(order) == list(range(len(x.shape))), "needs each axis once")
    return ops.transpose(graph, x, order)


@operation
def _squeeze(graph: Graph, x: Node, *, axes: Axes = ()) -> Node:
    kept = shapes.squeezed(x.shape, axes)
    shape = tuple(x.shape[axis] for axis in kept)
    at = dict(zip(kept, positions(shape), strict=True))
    for axis, size in enumerate(x.shape):
        if axis not in at:
            graph.equate(size, 1)
    return ops.view(graph, x, shape, tuple(at.get(axis, 0) for axis in range(len(x.shape))))


@operation
def _unsqueeze(graph: Graph, x: Node, *, axes: Axes) -> Node:
    shape = shapes.unsqueezed(x.shape, axes)
    moving = (at for at, size in zip(positions(shape), shape, strict=True) if size != 1)
    return ops.view(graph, x, shape, tuple(0 if size == 1 else next(moving) for size in x.shape))


@operation
def _slice(graph: Graph, x: Node, *, axis: int, start: Any = None, stop: Any = None, step: int = 1) -> Node:
    """As in Python, the bounds are clipped."""
    axis, step = axis_of(axis, x.shape), _offset(step)
    require(step, "the step must not be 0")
    size = x.shape[axis]
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clipped(bound: int) -> sizes.Size:
        return sizes.maximum(size + bound, low) if bound < 0 else sizes.minimum(bound, high)

    first, end = (low, high) if step > 0 else (high, low)
    first = first if start is None else clipped(_offset(start))
    end = end if stop is None else clipped(_offset(stop))
    span = sizes.maximum(end - first if step > 0 else first - end, 0)
    shape = (*x.shape[:axis], sizes.divide(span + abs(step) - 1, abs(step)), *x.shape[axis + 1 :])
    at = positions(shape)
    return ops.view(graph, x, shape, (*at[:axis], first + step * at[axis], *at[axis + 1 :]))


def _offset(value: Any) -> int:
    require(abs(offset := integer(value, "a bound or a step")) < 2**31, "a bound or a step must be within 2**31")
    return offset


@operation
def _concatenate(graph: Graph, first: Node, *others: Node, axis: int = 0) -> Node:
    require(all(len(x.shape) == len(first.shape) for x in others), "needs inputs of one rank")
    return ops.concatenate(graph, [first, *others], axis_of(axis, first.shape))


# Combining


def _combiner(combiner: Any, x: Node, *others: str) -> str:
    name = _one_of(combiner, "the combiner", *COMBINERS, *others)
    if name not in ("add", "assign"):
        _real(x)
    if name in COMBINERS:
        require(not name.startswith("logical") or x.dtype == BOOL, f"{name} needs booleans")
        require(supports(name, [x.dtype] * 2), f"{name} does not compile for {x.dtype}")
    return name


@operation
def _reduce(graph: Graph, x: Node, *, combiner: str, axes: Axes | None = None) -> Node:
    reduced = range(len(x.shape)) if axes is None else sorted({axis_of(axis, x.shape) for axis in listed(axes)})
    if (combiner := _combiner(combiner, x, *LOCATORS)) in LOCATORS:
        graph.assume(sizes.product(x.shape[axis] for axis in reduced) - 1)
    return graph.add("reduce", x, combiner=combiner, axes=tuple(reduced))


@operation
def _scan(graph: Graph, x: Node, *, combiner: str, axis: int = 0) -> Node:
    return graph.add("scan", x, combiner=_combiner(combiner, x), axis=axis_of(axis, x.shape))


@operation
def _reduce_segments(graph: Graph, x: Node, starts: Node, stops: Node, *, combiner: str, axis: int = 0) -> Node:
    return graph.add("reduce_segments", x, starts, stops, combiner=_combiner(combiner, x), axis=axis_of(axis, x.shape))


@operation
def _matmul(graph: Graph, a: Node, b: Node) -> Node:
    require(len(a.shape) == len(b.shape) >= 2 and a.dtype == b.dtype, "needs matrices, or stacks of them, of one dtype")
    *stack, inner = map(functools.partial(ops.common_size, graph), (*a.shape[:-2], a.shape[-1]), b.shape[:-1])
    a = ops.broadcast_to(graph, a, (*stack, a.shape[-2], inner))
    b = ops.broadcast_to(graph, b, (*stack, inner, b.shape[-1]))
    labels = range(len(stack))
    return Product((*labels, "i", "j"), (*labels, "j", "k"), (*labels, "i", "k")).of(graph, a, b)


# Selecting


def _indices(graph: Graph, table: Node, indices: tuple[Node, ...]) -> list[Node]:
    require(0 < len(indices) <= len(table.shape), "needs one index array for each leading axis")
    require(all(index.dtype.kind in "iu" for index in indices), "needs integer indices")
    return list(itertools.starmap(functools.partial(ops.checked_index, graph), zip(indices, table.shape, strict=False)))


@operation
def _gather(graph: Graph, table: Node, *indices: Node) -> Node:
    return graph.add("gather", table, *_indices(graph, table, indices))


@operation
def _scatter(graph: Graph, base: Node, values: Node, *indices: Node, combiner: str = "assign") -> Node:
    combiner = _combiner(combiner, base, "assign")
    return graph.add("scatter", base, values, *_indices(graph, base, indices), combiner=combiner)


@operation
def _expand(graph: Graph, counts: Node) -> Node:
    require(counts.shape and counts.dtype in (BOOL, INT64), "needs a mask or int64 counts, with an axis")
    return ops.expand(graph, counts)


@operation
def _compress(graph: Graph, x: Node, counts: Node) -> Node:
    require(0 < len(counts.shape) <= len(x.shape), "the mask or counts must cover some leading axes")
    _expand(graph, counts)
    return ops.compress(graph, x, counts)


# Algorithms


@operation
def _sort(graph: Graph, keys: Node) -> Node:
    _real(keys)
    return graph.add("sort", keys)


@operation
def _relabel(graph: Graph, keys: Node, *, order: str = "sorted") -> Node:
    _real(keys)
    return graph.add("relabel", keys, order=_one_of(order, "the order", "sorted", "first"))


@operation
def _search(graph: Graph, table: Node, values: Node, *, side: str = "left") -> Node:
    _real(table)
    return graph.add("search", table, values, side=_one_of(side, "the side", "left", "right"))


@operation
def _member(graph: Graph, values: Node, table: Node) -> Node:
    _real(table)
    return graph.add("member", values, table)


@operation
def _result(graph: Graph, source: Node, *, position: int) -> Node:
    return graph.add("result", source, position=integer(position, "the position"))
