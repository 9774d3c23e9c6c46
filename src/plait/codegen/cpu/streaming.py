"""Writes a result that the cache could not keep straight to memory, which saves reading each line to overwrite it."""

from __future__ import annotations

import contextlib

from plait.codegen.builder import Builder
from plait.codegen.cpu import lanes as across
from plait.codegen.cpu.cursor import Cursor
from plait.codegen.cpu.lanes import Place
from plait.codegen.cpu.prefetch import prefetch
from plait.codegen.cpu.vectorize import ordered_folds
from plait.codegen.values import CACHE_LINE, Value, where
from plait.ir import sizes
from plait.ir.kernel import Loop, Store
from plait.ir.primitives import INT64
from plait.ir.sizes import Index, Size, Varying
from plait.runtime import host
from plait.runtime.machine_code import host_features

# In sizes of the cache. It keeps a part of an array that overflows it, and a later step would gain by that.
_LARGE_RESULT, _LARGE_TEMPORARY = 0.75, 2
_LONG_ROW = 16 * CACHE_LINE  # bytes


def store_or_stream(cursor: Cursor, store: Store, place: Place, value: Value) -> None:
    """Streams `value` if it fills whole lines of a large result."""
    b, lanes = cursor.b, cursor.lanes
    may_stream = place.dense_stride == 1 and lanes.mask is None and _may_stream(cursor, store, lanes.width)
    if may_stream:
        target, cursor.streams = place.memory + place.offset, True
        with b.when((target.address | (~_is_large(cursor, store)).to(INT64)) & (CACHE_LINE - 1) == 0):
            target.store(0, value.splat(lanes.width), streaming=True)
    with b.otherwise() if may_stream else contextlib.nullcontext():
        across.store(place, value, lanes, store.combiner)
        prefetch(cursor, store.element, place)


def end_streams(b: Builder) -> None:
    """Until then, other threads need not see what was streamed."""
    b.call("llvm.x86.sse.sfence", returns=None)


def store_to_align(cursor: Cursor, loop: Loop) -> Store | None:
    """One that would stream, if only the vector loop began on a cache line. A float sum must keep its lanes."""
    for store in () if ordered_folds(loop) else loop.body:
        if isinstance(store, Store) and _may_stream(cursor, store, cursor.widths[loop]):
            node = store.element.node
            stride, start = sizes.split(cursor.plan.offset(store.element), loop.variable)
            known = all(
                isinstance(a, Index) and a != loop.variable for a in sizes.atoms(start) if isinstance(a, Varying)
            )
            start = sizes.substitute(start, dict.fromkeys(loop.absorbed, 0))
            # Results start on a line, and so do the chunks of a long outer loop.
            on_a_line = sizes.remainder(start * node.dtype.itemsize, CACHE_LINE) == 0 and loop not in cursor.shares
            short = isinstance(loop.extent, int) and loop.extent * node.dtype.itemsize < _LONG_ROW
            if stride == 1 and known and not short and (cursor.plan.is_argument(node) or not on_a_line):
                return store
    return None


def end_of_head(cursor: Cursor, store: Store, first: Value, stop: Value) -> Value:
    """Where the next cache line starts, if to stop there lets the rest stream. The loop's variable is at `first`."""
    itemsize = store.element.node.dtype.itemsize
    target = cursor.memory[store.element.node] + cursor.size(cursor.plan.offset(store.element))
    head = (-target.address & (CACHE_LINE - 1)) // itemsize
    return where((head > 0) & (stop - first >= _LONG_ROW // itemsize) & _is_large(cursor, store), first + head, stop)


def _may_stream(cursor: Cursor, store: Store, lanes: int) -> bool:
    node, buffers = store.element.node, cursor.plan.buffers
    possible = cursor.may_stream and "sse2" in host_features() and host.cache_bytes()
    if not possible or lanes * node.dtype.itemsize % CACHE_LINE:
        return False
    plain = store.distinct and store.combiner == "assign" and all(isinstance(x.variable, Index) for x in cursor.nest)
    in_place = any(other is not node and buffers[other] is buffers[node] for other in cursor.memory)
    return plain and not in_place and not sizes.nonnegative(-_excess(cursor, store))


def _is_large(cursor: Cursor, store: Store) -> Value:
    return cursor.size(_excess(cursor, store)) > 0


def _excess(cursor: Cursor, store: Store) -> Size:
    """The bytes that a store writes beyond those that the cache would keep."""
    node = store.element.node
    kept = host.cache_bytes() * (_LARGE_TEMPORARY if node in cursor.plan.read else _LARGE_RESULT)
    return sizes.product(loop.extent for loop in cursor.nest) * node.dtype.itemsize - int(kept)
