"""What a key that holds arrays selects, and how to read and write those elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from plait.ir import ops, sizes
from plait.ir.graph import Node
from plait.ir.primitives import BOOL, INT64
from plait.ir.sizes import Index, Shape, Size
from plait.numpy import indexing
from plait.numpy.masks import nonzero
from plait.numpy.operands import as_array, graph, is_integer, result_order
from plait.numpy.ufuncs import elementwise
from plait.tracing.array import LazyArray
from plait.tracing.context import current, require
from plait.tracing.layout import Order, c_order, inverse, kept_order, permute


class Selection(NamedTuple):
    """The result has the `other` axes of `base`, with the selected axes inserted among them at `place`."""

    base: LazyArray  # the indexed array under the key's slices and integers
    covered: Order  # the axes of `base` that the arrays index
    arrays: list[LazyArray]  # one mask, or integers for each covered axis
    place: int

    @property
    def other(self) -> Order:
        return tuple(axis for axis in range(self.base.ndim) if axis not in self.covered)

    @property
    def mask(self) -> LazyArray | None:
        return self.arrays[0] if self.arrays[0].dtype == BOOL else None

    @property
    def rank(self) -> int:
        """The number of selected axes."""
        return 1 if self.mask is not None else max(array.ndim for array in self.arrays)

    @property
    def ndim(self) -> int:
        return self.rank + len(self.other)

    def result_axes(self, selected: Order, other: Order, at: int = 0) -> Order:
        """The result's numbers for some order of the selected axes, put at `at` into some order of the others."""
        others = [axis if axis < self.place else axis + self.rank for axis in other]
        return *others[:at], *(self.place + axis for axis in selected), *others[at:]


def is_pending(entry: Any) -> bool:
    """Whether it would take a launch to learn the value of `entry`."""
    return isinstance(entry, LazyArray) and entry.storage.changed


def as_indices(entry: Any) -> LazyArray:
    """A mask or an array of integers. An empty list counts as integers."""
    array = as_array(entry)
    if isinstance(entry, list | tuple) and array.size == 0:
        return array.copy(c_order(array.ndim), INT64)
    require(array.dtype.kind in "biu", "an index is not an integer or a mask")
    return array


def select(x: LazyArray, key: tuple[Any, ...]) -> Selection:
    entries = [entry if indexing.is_basic(entry) and not is_pending(entry) else as_indices(entry) for entry in key]
    skipped = x.ndim - sum(map(_axes_taken, entries))
    basic: list[Any] = []
    covered: list[int] = []
    arrays: list[LazyArray] = []
    axis = 0
    for entry in entries:
        if isinstance(entry, LazyArray):
            whole: list[Any] = [slice(None)] * _axes_taken(entry) or [None]  # a lone truth value masks a new axis
            arrays.append(entry if _axes_taken(entry) else entry.reshaped((1,)))
            covered += range(axis, axis := axis + len(whole))
            basic += whole
        else:
            basic.append(entry)
            axis += skipped if entry is ... else not is_integer(entry)
    base = indexing.view(x, tuple(basic))
    extents = iter(permute(base.shape, tuple(covered)))
    for array in arrays:
        for length in array.shape if array.dtype == BOOL else [None]:
            extent = next(extents)
            ops.common_size(graph(), extent, extent if length is None else length)
    if len(arrays) > 1:
        arrays = [part for array in arrays for part in (nonzero(array) if array.dtype == BOOL else [array])]
    # Integers count as arrays here: if anything else stands between two of them, the selected axes come first.
    advanced = [at for at, entry in enumerate(entries) if isinstance(entry, LazyArray) or is_integer(entry)]
    adjacent = advanced[-1] - advanced[0] < len(advanced)
    return Selection(base, tuple(covered), arrays, covered[0] if adjacent else 0)


def _axes_taken(entry: Any) -> int:
    if isinstance(entry, LazyArray) and entry.dtype == BOOL:
        return entry.ndim
    return entry is not None and entry is not ...


def _indices(selection: Selection, order: Order) -> list[Node]:
    """The integer arrays: checked, broadcast, and with their axes in `order`."""
    extents = permute(selection.base.shape, selection.covered)
    pairs = zip(selection.arrays, extents, strict=True)
    nodes = [ops.checked_index(graph(), array.node_in(order), extent) for array, extent in pairs]
    shape = ops.broadcast_shapes(graph(), *(node.shape for node in nodes))
    return [ops.broadcast_to(graph(), node, shape) for node in nodes]


def _selected_order(selection: Selection) -> Order:
    """NumPy follows the memory of the indices only where each selects a single element."""
    single = all(selection.base.shape[axis] == 1 for axis in selection.other)
    return result_order(selection.arrays) if single and selection.mask is None else c_order(selection.rank)


def _other_order(selection: Selection) -> Order:
    base, other = selection.base, selection.other
    return kept_order(permute(base.shape, other), permute(base.spacing, other))


def read(selection: Selection) -> tuple[Node, Order]:
    """The result and its memory order. NumPy puts the selected axes outermost, wherever they are in the shape."""
    inner = _other_order(selection)
    table = selection.base.node_in(selection.covered + permute(selection.other, inner))
    if (mask := selection.mask) is not None:
        return ops.compress(graph(), table, mask.node), selection.result_axes((0,), inner)
    outer = _selected_order(selection)
    return graph().add("gather", table, *_indices(selection, outer)), selection.result_axes(outer, inner)


def write(selection: Selection, values: Node, combiner: str = "assign") -> None:
    """Combines `values`, which are broadcast to the result's shape, into the selected elements."""
    require(len(values.shape) <= selection.ndim, "the value has too many axes")
    values = ops.broadcast_to(graph(), values, (1,) * (selection.ndim - len(values.shape)) + values.shape)
    base, covered, other, mask = selection.base, selection.covered, selection.other, selection.mask
    same_for_all = mask is not None and combiner == "assign" and values.shape[selection.place] == 1
    if not same_for_all and _scatter_into_storage(selection, values, combiner):
        return
    old = base.node_in(covered + other)
    values = ops.transpose(graph(), values, selection.result_axes(c_order(selection.rank), c_order(len(other))))
    if mask is None:
        new = _scatter(old, values, _indices(selection, c_order(selection.rank)), combiner)
    elif same_for_all:
        chosen = ops.view(graph(), mask.node, old.shape, sizes.positions(old.shape)[: mask.ndim])
        new = elementwise("select", chosen, ops.broadcast_to(graph(), values, old.shape), old)
    else:
        new = _scatter(old, values, ops.coordinates(graph(), mask.node), combiner)
    base.write(ops.transpose(graph(), new, inverse(covered + other)))


def _scatter(table: Node, values: Node, indices: Sequence[Node], combiner: str) -> Node:
    values = ops.broadcast_to(graph(), values, indices[0].shape + table.shape[len(indices) :])
    return graph().add("scatter", table, values, *indices, combiner=combiner)


def _scatter_into_storage(selection: Selection, values: Node, combiner: str) -> bool:
    """Writes straight into the memory that `base` views, so that the rest of it is not copied.

    That takes a view whose place in memory is linear in each covered axis, as it is under slices and transposes.
    """
    base, covered, other, mask = selection.base, selection.covered, selection.other, selection.mask
    unknowns = [Index(axis, base.shape[axis]) for axis in covered]
    maps = [_linear(place, unknowns) for place in base.index]
    if None in maps or not maps or base.dtype != base.storage.dtype or (mask is not None and mask.ndim > 1):
        return False
    outer, inner = _selected_order(selection), _other_order(selection)
    indices = _indices(selection, outer) if mask is None else [ops.expand(graph(), mask.node)]

    # The loops follow memory, with the selected axes in place of the outermost covered one.
    loops, spacing = permute(other, inner), base.spacing
    at = sum(spacing[axis] > max(permute(spacing, covered)) for axis in loops) if any(permute(spacing, covered)) else 0
    after = at + selection.rank
    shape = permute(base.shape, loops[:at]) + indices[0].shape + permute(base.shape, loops[at:])
    here = sizes.positions(shape)
    position = dict(zip(loops, here[:at] + here[after:], strict=True))
    at_zero = tuple(position.get(axis, 0) for axis in range(base.ndim))
    places = [(sizes.compose((start,), base.shape, at_zero)[0], steps) for start, steps in filter(None, maps)]

    # Trailing axes that are written whole need no index.
    rank = len(shape)
    while rank > after and len(places) > 1 and base.storage.shape[len(places) - 1] == shape[rank - 1]:
        if places[-1] != (here[rank - 1], [0] * len(covered)):
            break
        places.pop()
        rank -= 1
    if any(isinstance(atom, Index) and atom.level >= rank for atom in sizes.atoms(*(start for start, _ in places))):
        return False
    spread = [ops.view(graph(), index, shape[:rank], here[at:after]) for index in indices]
    targets = [_evaluate(start, steps, spread) for start, steps in places]
    values = ops.transpose(graph(), values, selection.result_axes(outer, inner, at))
    new = _scatter(base.storage.read(), values, targets, combiner)
    require(base.writeable, "it writes a read-only array")
    current().check_assumptions()
    base.storage.write(new)
    return True


def _linear(place: Size, unknowns: Sequence[Index]) -> tuple[Size, list[Size]] | None:
    """`place` as a start plus a multiple of each unknown, if it is that."""
    steps = []
    for unknown in unknowns:
        step, place = sizes.split(place, unknown)
        steps.append(step)
    nested = any(atom in unknowns for atom in sizes.atoms(place))
    return None if nested or any(isinstance(atom, Index) for atom in sizes.atoms(*steps)) else (place, steps)


def _evaluate(start: Size, steps: list[Size], indices: list[Node]) -> Node:
    """A plain index stays itself, so that what is known about its range is not lost."""
    shape: Shape = indices[0].shape
    total = None if start == 0 and any(step != 0 for step in steps) else graph().add("iota", shape=shape, value=start)
    for step, index in zip(steps, indices, strict=True):
        if step != 0:
            term = index if step == 1 else elementwise("multiply", index, ops.size_value(graph(), step))
            total = term if total is None else elementwise("add", total, term)
    assert total is not None
    return total
