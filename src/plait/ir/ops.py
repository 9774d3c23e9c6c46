"""Builds common combinations of primitives. `insert_common` adds the conversions and broadcasts that an op needs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.ir import sizes
from plait.ir.graph import Graph, Node
from plait.ir.primitives import BOOL, INT64, LONGEST_ARRAY, LONGEST_RUN, DType, GraphError
from plait.ir.sizes import Shape, Size, positions


class Weak(NamedTuple):
    """A Python int or float that is known only at run time. Like a constant one, it adopts its partner's dtype."""

    node: Node


type Operand = Node | Weak | bool | int | float | complex


def literal(graph: Graph, value: Any, dtype: Any = None) -> Node:
    array = np.asarray(value, dtype)
    return graph.add("literal", data=array.tobytes(), shape=array.shape, dtype=array.dtype)


def constant_of(node: Node) -> np.ndarray[Any, Any] | None:
    """The one value that every element of `node` has, if it is a literal."""
    source = node.inputs[0] if node.op == "view" else node
    return source.array if source.op == "literal" and not source.shape else None


def size_value(graph: Graph, size: Size) -> Node:
    return literal(graph, size, INT64) if isinstance(size, int) else graph.add("iota", shape=(), value=size)


def arange(graph: Graph, length: Size) -> Node:
    return graph.add("iota", shape=(length,), value=sizes.position(0, length))


def full(graph: Graph, shape: Shape, value: Any, dtype: Any = None) -> Node:
    return broadcast_to(graph, literal(graph, value, dtype), shape)


def zeros_like(graph: Graph, x: Node) -> Node:
    return full(graph, x.shape, 0, x.dtype)


def convert(graph: Graph, x: Node, dtype: Any) -> Node:
    return x if x.dtype == dtype else graph.add("convert", x, dtype=np.dtype(dtype))


def view(graph: Graph, x: Node, shape: Shape, index: Shape) -> Node:
    """`x` seen through an index map. A view of a view is one view, and one that changes nothing is `x`."""
    if x.op in ("view", "iota") and sizes.nesting(*index) and _index_nesting(x) >= sizes.DEEPEST_INDEX:
        x = graph.add("stored", x)
    if x.op == "view":
        x, index = x.inputs[0], sizes.compose(x["index"], x.shape, index)
    if x.op == "iota":
        return graph.add("iota", shape=shape, value=sizes.compose((x["value"],), x.shape, index)[0])
    return x if (shape, index) == (x.shape, positions(shape)) else graph.add("view", x, shape=shape, index=index)


def _index_nesting(x: Node) -> int:
    return sizes.nesting(*(x["index"] if x.op == "view" else [x["value"]]))


def transpose(graph: Graph, x: Node, axes: Sequence[int]) -> Node:
    shape = tuple(x.shape[axis] for axis in axes)
    at = positions(shape)
    return view(graph, x, shape, tuple(at[axes.index(axis)] for axis in range(len(axes))))


def reshape(graph: Graph, x: Node, shape: Shape) -> Node:
    graph.equate(sizes.product(x.shape), sizes.product(shape))
    return view(graph, x, shape, sizes.unravel(sizes.ravel(positions(shape), shape), x.shape))


def flatten(graph: Graph, x: Node) -> Node:
    return reshape(graph, x, (sizes.product(x.shape),))


def box(corner: Shape, shape: Shape) -> Shape:
    """The index map of the block of `shape` whose first element is at `corner`."""
    return tuple(start + at for start, at in zip(corner, positions(shape), strict=True))


def common_size(graph: Graph, a: Size, b: Size) -> Size:
    """Assumes that two sizes are equal, and gives the one that is known sooner."""
    if isinstance(a - b, int) and a != b:
        raise GraphError(f"the sizes {a} and {b} differ")
    graph.equate(a, b)
    return min(a, b, key=lambda size: [_lateness(graph, symbol) for symbol in sizes.symbols(size)])


def equate_shapes(graph: Graph, a: Shape, b: Shape) -> None:
    for have, want in zip(a, b, strict=True):
        common_size(graph, have, want)


def _lateness(graph: Graph, symbol: sizes.Symbol) -> tuple[bool, bool, str]:
    """Among those known equally soon, a symbol with a name goes before one that stands for an unknown size."""
    return symbol in graph.definitions, not symbol.name.isidentifier(), symbol.name


def may_be_huge(size: Size) -> bool:
    """One length is never near an overflow, and nor is a small multiple of it."""
    terms = sizes.terms(size).items()
    return any(len(monomial) > 1 or abs(factor) > (1 << 12 if monomial else 1 << 32) for monomial, factor in terms)


def limit_size(graph: Graph, shape: Shape) -> None:
    """Keeps sizes and indices from overflowing, even those of an array that the compiler folds away.

    It divides, since a product could overflow in the very test.
    """
    if may_be_huge(sizes.product(shape)):
        for axis, extent in enumerate(shape):
            graph.assume(sizes.divide(LONGEST_ARRAY, sizes.product(shape[:axis])) - extent)


def broadcast_shapes(graph: Graph, *shapes: Shape) -> Shape:
    """Only the constant 1 stretches. Other sizes that meet are assumed equal."""
    result: list[Size] = []
    for extents in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        common: Size = 1
        for extent in extents:
            if extent not in (1, common):
                common = extent if common == 1 else common_size(graph, common, extent)
        result.append(common)
    if (shape := tuple(reversed(result))) not in shapes:
        limit_size(graph, shape)
    return shape


def broadcast_to(graph: Graph, x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    added = len(shape) - len(x.shape)
    if added < 0:
        raise GraphError(f"cannot broadcast {x.shape} to {shape}")
    index: list[Size] = []
    for have, want, at in zip(x.shape, shape[added:], positions(shape)[added:], strict=True):
        if have != 1:
            common_size(graph, have, want)
        index.append(0 if have == 1 else at)
    return view(graph, x, shape, tuple(index))


def promotion_type(operand: Operand) -> DType | type:
    """What `ufunc.resolve_dtypes` should be told about `operand`."""
    if isinstance(operand, Node):
        return operand.dtype
    kind = type(operand.node.dtype.type().item()) if isinstance(operand, Weak) else type(operand)
    return BOOL if kind is bool else kind


def as_node(graph: Graph, operand: Operand, dtype: DType) -> Node:
    """Raises `OverflowError`, like NumPy, for a constant that does not fit. A `Weak` must be known to fit."""
    if isinstance(operand, Node | Weak):
        return convert(graph, operand.node if isinstance(operand, Weak) else operand, dtype)
    with np.errstate(over="ignore"):
        return literal(graph, operand, dtype)


def common_dtypes(op: str, operands: Sequence[Operand]) -> tuple[DType, ...]:
    """The dtypes that NumPy converts the operands of a ufunc, or of "select", to."""
    given = [promotion_type(operand) for operand in operands]
    if op != "select":
        return tuple(getattr(np, op).resolve_dtypes((*given, None))[:-1])
    common = np.result_type(*(kind() if isinstance(kind, type) else kind for kind in given[1:]))
    return BOOL, common, common


def insert_common(graph: Graph, op: str, *operands: Operand, dtypes: Sequence[DType] | None = None) -> Node:
    """Adds the elementwise `op`, a ufunc's name or "select", after converting and broadcasting its operands.

    NumPy picks the operands' dtypes, unless `dtypes` gives them.
    """
    dtypes = common_dtypes(op, operands) if dtypes is None else dtypes
    nodes = [as_node(graph, operand, dtype) for operand, dtype in zip(operands, dtypes, strict=True)]
    shape = broadcast_shapes(graph, *(node.shape for node in nodes))
    return graph.add(op, *(broadcast_to(graph, node, shape) for node in nodes))


def concatenate(graph: Graph, parts: Sequence[Node], axis: int) -> Node:
    """Joins arrays of one dtype and rank. Their other dimensions are assumed equal."""
    shape = list(parts[0].shape)
    for part, other in itertools.product(parts, range(len(shape))):
        if other != axis:
            shape[other] = common_size(graph, shape[other], part.shape[other])
    fitted, corners = [], []
    end: Size = 0
    for part in parts:
        shape[axis] = part.shape[axis]
        fitted.append(broadcast_to(graph, part, tuple(shape)))
        corners.append(tuple(end if other == axis else 0 for other in range(len(shape))))
        end = end + part.shape[axis]
    shape[axis] = end
    return graph.add("assemble", *fitted, shape=tuple(shape), corners=tuple(corners))


def total(graph: Graph, counts: Node) -> Node:
    """Measures the sum of a mask or of counts. The result's "length" attribute is that sum as a size."""
    checks = []
    if counts.dtype != BOOL:
        unsigned = graph.add("bitcast", counts, dtype=np.dtype("u8"))
        checks.append(graph.add("check", insert_common(graph, "less", unsigned, LONGEST_RUN)))
    axes = tuple(range(len(counts.shape)))
    return graph.add("measure", graph.add("reduce", convert(graph, counts, INT64), combiner="add", axes=axes), *checks)


def expand(graph: Graph, counts: Node) -> Node:
    """`np.flatnonzero` of a mask; `np.repeat(np.arange(counts.size), counts.ravel())` of int64 counts."""
    if 0 in counts.shape:
        return graph.add("empty", shape=(0,), dtype=INT64)
    measured = total(graph, counts)
    return graph.add("expand", counts, measured, length=measured["length"])


def compress(graph: Graph, x: Node, counts: Node) -> Node:
    """`x[mask]`, or `np.repeat(x, counts, axis=0)`, where the mask or counts cover the leading axes of `x`."""
    rank = len(counts.shape)
    equate_shapes(graph, x.shape[:rank], counts.shape)
    fitted = view(graph, x, counts.shape + x.shape[rank:], positions(counts.shape + x.shape[rank:]))
    rows = reshape(graph, fitted, (sizes.product(counts.shape), *x.shape[rank:]))
    return graph.add("gather", rows, expand(graph, counts))


def coordinates(graph: Graph, mask: Node) -> list[Node]:
    """`np.nonzero`, in a form that a kernel over the mask reads off its loops."""
    if len(mask.shape) == 1:
        return [expand(graph, mask)]
    return [compress(graph, graph.add("iota", shape=mask.shape, value=at), mask) for at in positions(mask.shape)]


def index_limit(index: Node) -> Size | None:
    """A size that every element of `index` is below, none being negative, if that follows from how it was made."""
    while index.op in ("view", "gather", "stored"):
        index = index.inputs[0]
    match index.op:
        case "expand":
            return sizes.product(index.inputs[0].shape)
        case "convert" if index.dtype == INT64 and index.inputs[0].op == "search":
            return index_limit(index.inputs[0])
        case "search":
            return index.inputs[0].shape[0] + 1
        case "iota" if isinstance(atom := sizes.as_atom(index["value"]), sizes.Index):
            return atom.extent
        case "literal" if index.array.size and index.array.min() >= 0:
            return int(index.array.max()) + 1
        case "result":
            source = index.inputs[0]
            match source.op, index["position"]:
                case ("sort" | "pick", 1) | ("relabel", 2):
                    return source.inputs[0].shape[-1]
                case ("relabel", 1):
                    return source.types[0].shape[0]
    return None


def reached_limit(index: Node) -> Size | None:
    """Like `index_limit`, but only where the largest element is known to be one less, or it is 0 with no elements."""
    numbering = index.op == "result" and index["position"] == 1
    return index_limit(index) if numbering and (index.inputs[0].op == "relabel" or all_distinct(index)) else None


def in_range(index: Node, extent: Size) -> bool:
    limit = index_limit(index)
    return limit is not None and sizes.nonnegative(extent - limit)


def all_distinct(*indices: Node) -> bool:
    """Whether it follows from how `indices` were made that no place is named twice."""
    return any(map(_never_repeats, indices)) or _are_coordinates(indices)


def _never_repeats(index: Node) -> bool:
    if index.op == "result":
        return len(index.shape) == 1 and (index.inputs[0].op, index["position"]) in (("sort", 1), ("relabel", 2))
    return index.op == "expand" and index.inputs[0].dtype == BOOL


def _are_coordinates(indices: Sequence[Node]) -> bool:
    """Whether they are all the digits of positions that never repeat."""
    if not all(x.op == "gather" and x.inputs[0].op == "iota" and len(x.inputs[0].shape) == 1 for x in indices):
        return False
    tables, places = zip(*(x.inputs for x in indices), strict=True)
    digits = [x["value"] for x in tables if x["value"] != 0]
    weights = dict.fromkeys(atom.denominator for atom in sizes.atoms(*digits) if isinstance(atom, sizes.Quotient))
    number = sum(weight * digit for weight, digit in zip([*weights, 1], digits, strict=False))
    return len(set(places)) == 1 and _never_repeats(places[0]) and (number,) == positions(tables[0].shape)


def checked_index(graph: Graph, index: Node, extent: Size, *, wrap: bool = True) -> Node:
    """`index` as int64, checked against `extent`. With `wrap`, negative ones count from the end."""
    signed = index.dtype.kind == "i"
    index = convert(graph, index, INT64)
    if in_range(index, extent):
        return index
    if (reached := reached_limit(index)) is not None:
        graph.assume(extent - reached)
        return index
    limit = size_value(graph, extent)
    if wrap and signed and index_limit(index) is None:
        from_end = insert_common(graph, "add", index, limit)
        index = insert_common(graph, "select", insert_common(graph, "less", index, 0), from_end, index)
    unsigned = [graph.add("bitcast", node, dtype=np.dtype("u8")) for node in (index, limit)]
    graph.add("check", insert_common(graph, "less", *unsigned))
    return index


def needless_wraps(nodes: Sequence[Node]) -> set[Node]:
    """The wrappings of indices that a check shows are not negative. If one is, the call fails whatever follows."""
    natural = {_compared_with_zero(node.inputs[0], "greater_equal") for node in nodes if node.op == "check"} - {None}
    return {node for node in nodes if node.op == "select" and _compared_with_zero(node.inputs[0], "less") in natural}


def _compared_with_zero(condition: Node, op: str) -> Node | None:
    return condition.inputs[0] if condition.op == op and constant_of(condition.inputs[1]) == 0 else None
