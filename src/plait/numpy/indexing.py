"""Basic indexing: integers, slices, `None` and `...`."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from plait.ir import ops, sizes
from plait.ir.graph import Node
from plait.ir.sizes import Shape, Size
from plait.numpy.operands import as_int, as_size, assigned, graph, is_integer
from plait.tracing.array import LazyArray
from plait.tracing.context import current, require
from plait.tracing.extents import at_least, extent, larger, smaller

_ELEMENTS = operator.attrgetter("storage", "shape", "index", "part", "dtype")


class Run(NamedTuple):
    """The indices that a slice selects."""

    first: Size
    step: int
    length: Size


def is_basic(entry: Any) -> bool:
    return entry is None or entry is ... or isinstance(entry, slice) or is_integer(entry)


def from_start(index: Size, length: Size) -> Size:
    return index if at_least(index, 0) else index + length


def _run(bounds: slice, length: Size) -> Run:
    step = 1 if bounds.step is None else bounds.step
    require(step != 0, "a slice's step is zero")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clipped(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        return smaller(bound, high) if at_least(bound, 0) else larger(bound + length, low)

    start, stop = clipped(bounds.start, low if step > 0 else high), clipped(bounds.stop, high if step > 0 else low)
    span = larger(stop - start if step > 0 else start - stop, 0)
    return Run(start, step, extent(sizes.divide(span + abs(step) - 1, abs(step))))


def _symbolic(entry: Any) -> Any:
    if isinstance(entry, slice):
        start, stop = (None if bound is None else as_size(bound) for bound in (entry.start, entry.stop))
        return slice(start, stop, None if entry.step is None else as_int(entry.step))
    return entry if entry is None or entry is ... else as_size(entry)


def view(x: LazyArray, key: tuple[Any, ...]) -> LazyArray:
    """`x[key]` as a view, even where it has no axes."""
    entries = [_symbolic(entry) for entry in key]
    if ... not in entries:
        entries.append(...)
    skipped = x.ndim - sum(entry is not None and entry is not ... for entry in entries)
    require(skipped >= 0 and entries.count(...) == 1, "there are too many indices")
    shape: list[Size] = []
    strides: list[Size] = []
    at: list[Size] = []
    split = entries.index(...)
    for entry in [*entries[:split], *[slice(None)] * skipped, *entries[split + 1 :]]:
        if entry is None:
            shape.append(1)
            strides.append(0)
        elif isinstance(entry, slice):
            run = Run(0, 1, x.shape[len(at)]) if entry == slice(None) else _run(entry, x.shape[len(at)])
            strides.append(x.strides[len(at)] * run.step)
            at.append(run.first + run.step * sizes.position(len(shape), run.length))
            shape.append(run.length)
        else:
            index = from_start(entry, x.shape[len(at)])
            graph().assume(index)
            graph().assume(x.shape[len(at)] - 1 - index)
            at.append(index)
    current().check_assumptions()
    return x.view(tuple(shape), tuple(at), tuple(strides), operator.getitem, tuple(entries))


def selects_element(x: LazyArray, key: tuple[Any, ...]) -> bool:
    return len(key) == x.ndim and all(map(is_integer, key))


def read(x: LazyArray, key: tuple[Any, ...]) -> LazyArray:
    return LazyArray.result(view(x, key).node) if selects_element(x, key) else view(x, key)


def assign(x: LazyArray, key: tuple[Any, ...], value: Any) -> None:
    target, source = view(x, key), assigned(value, x.dtype)
    require(not (selects_element(x, key) and source.ndim), "an element is given a sequence")
    require(source.ndim <= target.ndim or not isinstance(value, list | tuple), "the sequence is too deep")
    same_elements = _ELEMENTS(source) == _ELEMENTS(target)
    if not (same_elements and target.writeable and target.storage.written):  # as after `x[key] += y`
        target.write(_fitted(source, target.shape))


def _fitted(source: LazyArray, shape: Shape) -> Node:
    """The node of `source`, broadcast as an assignment does it: leading axes of length 1 may be dropped."""
    extra = max(source.ndim - len(shape), 0)
    require(source.shape[:extra] == (1,) * extra, "the value has too many axes")
    return ops.broadcast_to(graph(), source.reshaped(source.shape[extra:]).node if extra else source.node, shape)
