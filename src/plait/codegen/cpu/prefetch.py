"""Asks for memory ahead of its use.

Hardware prefetchers lose a stream that is read in bursts, between stretches of arithmetic or one row at a time, and
cannot follow indices at all. Asking ahead makes such kernels two to three times as fast.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from plait.codegen.cpu.cursor import Cursor
from plait.codegen.cpu.lanes import Place
from plait.codegen.values import CACHE_LINE, Value
from plait.ir import sizes
from plait.ir.kernel import Chunk, Compute, Element, Load, Loaded, Loop, Number, Run, Span, Statement
from plait.ir.plan import row_major
from plait.ir.primitives import INT64
from plait.ir.sizes import Index, Shape, Size, Varying

_STREAM_DISTANCE = 4096  # bytes
_ROWS_AHEAD, _ELEMENTS_AHEAD, _RUNS_AHEAD = 48, 64, 12
_RUN_BYTES = 128
_MOST_BYTES_AHEAD = 6144  # of rows; asking for more only fills the queue
_STENCIL_REACH = 8
_CACHED_TABLE = 1 << 20  # bytes


def prefetch(cursor: Cursor, element: Element, place: Place) -> None:
    """Called beside each access. A wrong guess costs only time, since any address may be prefetched."""
    offset = cursor.offset(element)
    if indices := {atom for atom in sizes.atoms(offset) if isinstance(atom, Loaded)}:
        if len(indices) == 1 and element.node.op != "literal":
            _follow_index(cursor, element, place, *indices)
    elif place.dense_stride:
        ahead = _stream_distance(offset, cursor.nest, _STREAM_DISTANCE // place.memory.dtype.itemsize)
        if ahead is not None:
            _prefetch_lanes(place, place.offset + cursor.size(ahead), cursor.lanes.width)


def trailing_loads(body: list[Statement]) -> set[Element]:
    """Those that read what another load in `body` had a few steps or rows ago, as all but one of a stencil's do."""
    neighbors: defaultdict[Hashable, dict[Shape, Element]] = defaultdict(dict)
    for node, at in (statement.element for statement in body if isinstance(statement, Load)):
        shifts = tuple(sizes.terms(index).get((), 0) for index in at[-2:])
        rest = tuple(index - shift for index, shift in zip(at[-2:], shifts, strict=True))
        if 0 not in rest and all(abs(shift) <= _STENCIL_REACH for shift in shifts):
            neighbors[node, at[:-2], rest][shifts] = Element(node, at)
    return {group[shifts] for group in neighbors.values() for shifts in sorted(group)[:-1]}


def _prefetch_lanes(place: Place, start: Value, width: int) -> None:
    per_line = CACHE_LINE // place.memory.dtype.itemsize
    for line in range(0, max(width * abs(place.dense_stride), 1), per_line):
        place.memory.prefetch(start + line)


def _stream_distance(offset: Size, nest: Sequence[Loop], elements: int) -> Size | None:
    """How far on in memory the loops will be after so many `elements`; None if what they read stays cached."""
    used = set(sizes.atoms(offset))
    if Chunk() in used or (nest[0].variable not in used and not any(isinstance(atom, Span | Run) for atom in used)):
        return None
    for loop in (loop for loop in reversed(nest) if loop.variable in used):
        extent = loop.extent
        if loop is nest[0] or not isinstance(loop.variable, Index) or not isinstance(extent, int) or extent > elements:
            step = sizes.split(offset, loop.variable)[0]
            return None if any(isinstance(atom, Varying) for atom in sizes.atoms(step)) else step * elements
        elements = -(-elements // max(extent, 1))
    return None


def _index_source(element: Element, cursor: Cursor) -> Element | None:
    """The load that an index is, give or take its dtype and the wrapping of negative ones.

    Within a run it may also be the load that the index counts on from, as in `np.repeat(starts, counts) + rank`.
    """
    in_run = isinstance(cursor.nest[-1].variable, Run)
    pending, seen = [element], set()
    while pending:
        seen.add(element := pending.pop())
        match cursor.definitions.get(element):
            case Load() if element.at:
                return element
            case Compute(_, operands) if element.node.op in ("convert", "select", "gather"):
                pending.append(operands[-1])
            case Compute(_, (left, right)) if in_run and element.node.op in ("add", "subtract"):
                pending += [x for x in ((right, left) if element.node.op == "add" else (left,)) if x not in seen]
    return None


def _follow_index(cursor: Cursor, element: Element, place: Place, index: Loaded) -> None:
    """Prefetches what the index a few steps on will select."""
    source = _index_source(index.element, cursor) if cursor.nest else None
    if source is None or source.node.dtype.kind not in "iu":
        return
    stored, here = cursor.plan.buffers[source.node], cursor.place(source)
    found_by = (cursor.definitions.get(atom.element) for atom in sizes.atoms(*source.at) if isinstance(atom, Loaded))
    if not all(isinstance(each, Number) for each in found_by) or stored.strides != row_major(stored.shape):
        return
    scale, rest = map(cursor.size, sizes.split(cursor.offset(element), index))
    width = cursor.lanes.width
    if here.is_uniform and place.stride is not None:
        rows = min(_ROWS_AHEAD, _MOST_BYTES_AHEAD // (width * place.memory.dtype.itemsize))
        count, first = 1, here.offset + (rows if place.dense_stride else _ELEMENTS_AHEAD)
        rest = place.offset - scale * cursor.size(index.size)
    elif here.is_uniform and rest.lanes == 1 and isinstance(cursor.nest[-1].variable, Run):
        count, first = 1, here.offset + _RUNS_AHEAD
        place, width = place._replace(stride=rest.like(1)), _RUN_BYTES // place.memory.dtype.itemsize
    elif here.dense_stride == 1 and rest.lanes == 1:
        count, first = width, here.offset + _ELEMENTS_AHEAD
    else:
        return
    table_bytes = scale * cursor.size(index.extent) * place.memory.dtype.itemsize
    in_range = first + count <= cursor.size(sizes.product(stored.shape))
    with cursor.b.when((table_bytes > _CACHED_TABLE) & in_range):
        for step in range(count):
            start = rest + scale * here.memory[first + step].to(INT64)
            _prefetch_lanes(place, start, width)
            if place.dense_stride == 1:  # a row rarely starts on a cache line, so it ends on one more
                place.memory.prefetch(start + (width - 1))
