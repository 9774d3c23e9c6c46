"""What each primitive means for a single element, and which loops put a node's value in memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plait.ir import ops, sizes
from plait.ir.graph import Node
from plait.ir.kernel import (
    MAX_BLOCKS,
    SHORT_AXIS,
    Accumulate,
    Chunk,
    Compute,
    Element,
    Loaded,
    Number,
    Run,
    Span,
    Store,
    level_of,
)
from plait.ir.primitives import LOCATORS, is_elementwise
from plait.ir.sizes import Index, Quotient, Shape, Size, Varying, product

_SMALLEST_BLOCK = 1 << 13
_MOST_NESTED_RUNS = 4


class Fold(NamedTuple):
    """An element that takes loops of its own."""

    loops: tuple[Varying, ...]
    step: Accumulate


class Effect(NamedTuple):
    """A store or a total, with the loops around it."""

    loops: tuple[Varying, ...]
    statements: tuple[Store | Accumulate, ...]
    held_by: int = 0  # the depth of the loop that holds its accumulator
    blocks: Size | None = None
    chunks: Size | None = None


def resolve(node: Node, at: Shape) -> Element:
    """The element `node[at]`, seen through views."""
    while node.op in ("view", "measure"):
        at = sizes.compose(node["index"], node.shape, at) if node.op == "view" else at
        node = node.inputs[0]
    return Element(node, at)


def as_size(element: Element) -> Size | None:
    """The element's value, if it is index arithmetic."""
    node, at = element
    if node.op == "iota":
        return sizes.compose((node["value"],), node.shape, at)[0]
    if node.op == "expand" and isinstance(run := sizes.as_atom(at[0]), Run) and run.expansion is node:
        return run.source
    if node.op == "gather" and node.inputs[0].op == "iota":
        value = as_size(_gathered(element))
        return None if value is None or any(isinstance(atom, Loaded) for atom in sizes.atoms(value)) else value
    return None


def _selection(indices: Sequence[Node], at: Shape, table: Shape) -> Shape:
    """The place in `table` that the element at `at` of a gather or a scatter stands for."""
    rank = len(indices[0].shape)
    selected: list[Size] = []
    for index, extent in zip(indices, table, strict=False):
        element, trusted = resolve(index, at[:rank]), ops.in_range(index, extent)
        value = as_size(element)
        if value is None or not (trusted or (sizes.nonnegative(value) and sizes.nonnegative(extent - 1 - value))):
            # A table that may be empty must not be read ahead of the mask that would have skipped it.
            level = level_of(*element.at, *(() if sizes.nonnegative(extent - 1) else at[:rank]))
            value = Loaded(level, extent, element, trusted).size
        selected.append(value)
    return *selected, *at[rank:]


def _gathered(element: Element) -> Element:
    table, *indices = element.node.inputs
    return resolve(table, _selection(indices, element.at, table.shape))


def _loops(shape: Shape, depth: int) -> tuple[tuple[Varying, ...], Shape]:
    """One loop for each axis longer than 1, from `depth` inward, and the position that they visit."""
    levels = itertools.count(depth)
    variables = [None if extent == 1 else Index(next(levels), extent) for extent in shape]
    return tuple(filter(None, variables)), tuple(variable.size if variable else 0 for variable in variables)


def is_short(node: Node) -> bool:
    """Whether a reduction is written out step by step."""
    count = product(node.inputs[0].shape[axis] for axis in node["axes"])
    return isinstance(count, int) and count < SHORT_AXIS


def define(element: Element) -> Compute | Number | Fold:
    """How to get an element from elements of its node's inputs."""
    node, at = element
    if (value := as_size(element)) is not None:
        return Number(element, value)
    if node.op == "gather":
        return Compute(element, (_gathered(element),))
    if node.op == "reduce":
        return _reduction(element)
    if node.op == "reduce_segments":
        (x, starts, stops), axis = node.inputs, node["axis"]
        start, stop = resolve(starts, at[axis : axis + 1]), resolve(stops, at[axis : axis + 1])
        span = Span(level_of(*at) + 1, x.shape[axis], start, stop, starts.shape[0])
        return Fold((span,), Accumulate(element, resolve(x, (*at[:axis], span.size, *at[axis + 1 :]))))
    return Compute(element, tuple(resolve(given, at) for given in node.inputs))


def _reduction(element: Element) -> Compute | Fold:
    node, [x], axes = element.node, element.node.inputs, element.node["axes"]
    extents = tuple(x.shape[axis] for axis in axes)

    def operand(along: Shape) -> Element:
        kept, reduced = iter(element.at), iter(along)
        return resolve(x, tuple(next(reduced if axis in axes else kept) for axis in range(len(x.shape))))

    if is_short(node):
        count = product(extents)
        assert isinstance(count, int)
        return Compute(element, tuple(operand(sizes.unravel(step, extents)) for step in range(count)))
    loops, along = _loops(extents, level_of(*element.at) + 1)
    return Fold(loops, Accumulate(element, operand(along), _ordinal(node, along, extents)))


def _ordinal(node: Node, at: Shape, shape: Shape) -> Size:
    return sizes.ravel(at, shape) if node.attributes.get("combiner") in LOCATORS else 0


def is_total(node: Node) -> bool:
    """Whether a node combines a whole array into one number, so that its loop is the parallel one."""
    return node.op == "check" or (node.op == "reduce" and product(node.shape) == 1 and not is_short(node))


def copy_effect(source: Node, target: Node) -> Effect:
    loops, at = _loops(source.shape, 0)
    return Effect(loops, (Store(Element(target, at), Element(source, at)),))


class Domains:
    """Chooses the loops over a node's elements.

    Where the rows of a node come from an `expand`, they are visited from its source, so that `x[mask]` reads `x`
    in order. Where a reshape has joined axes, they get a loop each again, so that no index is divided,
    unless the target needs its outer loops long and does not `split_axes`.
    """

    def __init__(self, nodes: Sequence[Node], *, split_axes: bool) -> None:
        self._expansions: dict[Node, Node] = {}
        self._depths: dict[Node | None, int] = {}  # how many runs are nested where an expansion is visited
        self._factors: dict[Node, tuple[Shape, ...]] = {}
        for node in nodes:
            inherited = self._factored(*node.inputs) if is_elementwise(node.op) or node.op == "stored" else None
            if split_axes and (factors := _factors(node) if node.op in ("view", "iota") else inherited):
                self._factors[node] = factors
            if node.op == "expand":
                self._expansions[node] = node
                self._depths[node] = self._depths.get(self._expansion(node.inputs[0]), 0) + 1
            elif node.op == "gather" and node.inputs[1].op == "expand":
                self._expansions[node] = node.inputs[1]
            elif found := self._expansion(*_row_inputs(node)):
                self._expansions[node] = found

    def ends_nest(self, node: Node) -> bool:
        """Whether `node` must go to memory, so that what follows need not visit the first source again."""
        return self._depths.get(self._expansions.get(node)) == _MOST_NESTED_RUNS

    def _expansion(self, *nodes: Node) -> Node | None:
        return next((self._expansions[n] for n in nodes if n in self._expansions and not self.ends_nest(n)), None)

    def _factored(self, *nodes: Node) -> tuple[Shape, ...] | None:
        return next((self._factors[node] for node in nodes if node in self._factors), None)

    def _visit(self, like: Node, expansion: Node | None) -> tuple[tuple[Varying, ...], Shape]:
        shape = like.shape
        if expansion is None:
            factors = self._factored(like) or tuple((extent,) for extent in shape)
            loops, at = _loops(sum(factors, ()), 0)
            digits = iter(at)
            return loops, tuple(sizes.ravel([next(digits) for _ in axis], axis) for axis in factors)
        counts = expansion.inputs[0]
        outer, source = self._whole(counts)
        run = Run(len(outer), shape[0], resolve(counts, source), sizes.ravel(source, counts.shape), expansion)
        inner, at = _loops(shape[1:], len(outer) + 1)
        return (*outer, run, *inner), (run.size, *at)

    def _over(self, *nodes: Node) -> tuple[tuple[Varying, ...], Shape]:
        return self._visit(nodes[0], self._expansion(*nodes))

    def _whole(self, node: Node) -> tuple[tuple[Varying, ...], Shape]:
        loops, at = self._over(node)
        return loops or (Index(0, 1),), at

    def effects(self, node: Node, *, carried: bool) -> Iterator[Effect]:
        """What puts `node` in memory. A `carried` total is one that later kernels read the partial results of."""
        for effect in self._effects(node, carried):
            resumes = any(isinstance(loop, Run) for loop in effect.loops) or (node.op == "scan" and node.inputs[1:])
            if carried or resumes:
                blocks = _blocks(effect.loops)
                effect = effect._replace(blocks=blocks, chunks=blocks if carried else effect.chunks)
            yield effect

    def _effects(self, node: Node, carried: bool) -> Iterator[Effect]:
        inputs = node.inputs
        if carried or is_total(node):
            loops, at = self._whole(inputs[0])
            total = Element(node, (0,) * len(node.shape))
            yield Effect(loops, (Accumulate(total, resolve(inputs[0], at), _ordinal(node, at, inputs[0].shape)),))
        elif node.op in ("update", "assemble"):
            for number, part in enumerate(inputs[1:] if node.op == "update" else inputs):
                loops, at = self._over(part)
                index = node["index"] if node.op == "update" else ops.box(node["corners"][number], part.shape)
                target = Element(node, sizes.compose(index, part.shape, at))
                yield Effect(loops, (Store(target, resolve(part, at)),))
        elif node.op == "scatter":
            _, values, *indices = inputs
            loops, at = self._visit(values, self._expansion(*(indices if indices[0].shape else ()), values))
            distinct = ops.all_distinct(*indices)
            places = [(at, resolve(values, at))]
            if distinct and len(values.shape) > 1 and _has_columns(values):
                loops, places = (
                    loops[:-1],
                    [((*at[:-1], k), resolve(x, (*at[:-1], 0))) for k, x in enumerate(values.inputs)],
                )
            stores = tuple(
                Store(Element(node, _selection(indices, at, node.shape)), value, node["combiner"], distinct)
                for at, value in places
            )
            yield Effect(loops, stores, chunks=None if distinct or node.attributes.get("unordered") else 1)
        elif node.op == "deal":
            values, *indices = inputs
            loops, at = self._visit(values, self._expansion(*(i for i in indices if i.shape), values))
            place = _selection(indices, at, node.shape[1:]) if indices else at[len(at) + 1 - len(node.shape) :]
            store = Store(Element(node, (Chunk().size, *place)), resolve(values, at), node["combiner"], False)
            yield Effect(loops or (Index(0, 1),), (store,), chunks=node.shape[0])
        elif node.op == "scan":
            yield self._scan(node)
        elif node.op != "empty":
            loops, at = self._visit(node, self._expansions.get(node))
            value = resolve(inputs[0] if node.op == "stored" else node, at)
            yield Effect(loops, (Store(Element(node, at), value),))

    def _scan(self, node: Node) -> Effect:
        x, axis = node.inputs[0], node["axis"]
        if product(x.shape) == x.shape[axis]:
            (loops, at), held_by, chunks = self._whole(x), 0, None if node.inputs[1:] else 1
            if node.dtype.kind == "f" and any(isinstance(loop, Run) and loop.is_mask for loop in loops):
                loops, at = self._visit(x, None)  # it takes one element at a time, and would mispredict the mask
        else:
            outer, others = _loops(x.shape[:axis] + x.shape[axis + 1 :], 0)
            along = Index(len(outer), x.shape[axis])
            loops, at, held_by, chunks = (*outer, along), (*others[:axis], along.size, *others[axis:]), len(outer), None
        running = Element(node, at)
        return Effect(loops, (Accumulate(running, resolve(x, at)), Store(running, running)), held_by, chunks=chunks)


def _factors(node: Node) -> tuple[Shape, ...] | None:
    """Each axis of a view as a product, if splitting them so removes a division from its index map."""
    used = list(sizes.atoms(*(node["index"] if node.op == "view" else [node["value"]])))
    result = []
    for extent, at in zip(node.shape, sizes.positions(node.shape), strict=True):
        divisors = [atom.denominator for atom in used if isinstance(atom, Quotient) and atom.numerator == at]
        factors: list[Size] = []
        while divisors := [d for d in divisors if d != extent and sizes.remainder(extent, d) == 0]:
            largest = max(divisors, key=lambda d: sum(sizes.remainder(d, other) == 0 for other in divisors))
            factors.append(sizes.divide(extent, largest))
            extent = largest
        result.append((*factors, extent))
    return tuple(result) if any(len(axis) > 1 for axis in result) else None


def _has_columns(node: Node) -> bool:
    """Whether the inputs of `node` are its columns, as the two parts of complex numbers are."""
    if node.op != "assemble" or not 1 < len(node.inputs) < SHORT_AXIS or node.shape[-1] != len(node.inputs):
        return False
    return all(corner[-1] == number for number, corner in enumerate(node["corners"]))


def _row_inputs(node: Node) -> Sequence[Node]:
    """The inputs whose row `i` is all that row `i` of `node` needs from them."""
    if not node.shape:
        return ()
    if node.op == "gather":
        return node.inputs[1:] if node.inputs[1].shape else ()
    if node.op == "view":
        aligned = node["index"][:1] == sizes.positions(node.shape)[:1] and node.inputs[0].shape[0] == node.shape[0]
        return node.inputs if aligned else ()
    rowwise = is_elementwise(node.op) or node.op == "stored" or (node.op == "reduce" and 0 not in node["axes"])
    return node.inputs if rowwise else ()


def _blocks(loops: tuple[Varying, ...]) -> Size:
    """The number of blocks for kernels that must agree on them: it depends on nothing but the source's size."""
    source = product(loop.extent for loop in itertools.takewhile(lambda loop: not isinstance(loop, Run), loops))
    return sizes.minimum(sizes.divide(source, _SMALLEST_BLOCK), MAX_BLOCKS - 1) + 1
