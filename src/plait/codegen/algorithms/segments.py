"""Sorts many short segments, each within one core's cache: the rows of an array, or the buckets of a partition."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from plait.codegen.algorithms.digits import sort_by_digits
from plait.codegen.algorithms.keys import Extremes, wide_code_of
from plait.codegen.algorithms.loops import UNSIGNED, Array, bit_length, chunks_for, vectors
from plait.codegen.builder import Builder
from plait.codegen.cpu.routines import Buffer, Chunk, routine
from plait.codegen.cpu.support import pooled_empty
from plait.codegen.values import INT32, UINT64, Pointer, Value, larger, where
from plait.ir.primitives import INT64
from plait.runtime.abi import sort_function

_POSITION = UNSIGNED[4]
_RANK_UP_TO = 6


def sort_values(values: Array, bounds: Array | None) -> None:
    """Sorts in place, with NumPy's vectorized and unstable sort. Without `bounds`, the segments are the rows."""
    count = values.size // values.shape[-1] if bounds is None else len(bounds)
    _sort_values(min(count, chunks_for(values.size)), bounds, count, values, sort_function(values.dtype))


def sort_columns(keys: Array, bounds: Array | None, moves: Sequence[Array | None]) -> None:
    """Puts columns into the stable order of each segment's keys. `moves` has a source and a target for each.

    With `bounds`, each source is its own target. Without, the segments are the rows, and a source of None stands for
    the positions in a row.
    """
    if bounds is None:
        count, longest = keys.size // keys.shape[-1], keys.shape[-1]
    else:
        count, longest = len(bounds), int((bounds[:, 1] - bounds[:, 0]).max(initial=0))
    if longest >= 2**32:
        raise MemoryError("a segment is too long to sort")
    chunks = min(count, chunks_for(keys.size, 4))
    scratch = pooled_empty((chunks, 3 * (longest + 8 & -8)), UINT64)
    _sort_columns(chunks, bounds, count, keys, sort_function(UINT64), scratch, *moves)


@contextmanager
def _segments(b: Builder, chunk: Chunk, bounds: Buffer | None, count: Value, size: Value) -> Iterator[list[Value]]:
    """A loop that gives the start and length of each of this chunk's segments."""
    row_length = size // count
    with b.loop(*chunk.share(count)) as k:
        yield [k * row_length, row_length] if bounds is None else [bounds[2 * k], bounds[2 * k + 1] - bounds[2 * k]]


@routine
def _sort_values(b: Builder, chunk: Chunk, bounds: Buffer | None, count: Value, values: Buffer, sort: Value) -> None:
    with _segments(b, chunk, bounds, count, values.size) as (start, length):
        b.call(sort, values + start, length, 0, returns=INT32)


@routine
def _sort_columns(
    b: Builder,
    chunk: Chunk,
    bounds: Buffer | None,
    count: Value,
    keys: Buffer,
    sort: Value,
    scratch: Buffer,
    *moves: Buffer,
) -> None:
    codes = chunk.row(scratch)
    spare, order = codes + codes.size // 3, (codes + codes.size // 3 * 2).view(_POSITION)
    with _segments(b, chunk, bounds, count, keys.size) as (start, length):
        extremes = Extremes(b)
        for i, lanes in vectors(b, 0, length):
            code = wide_code_of(keys.load(start + i, lanes))
            codes.store(i, code)
            extremes.see(code)
        targets = [target + start for target in moves[1::2]]
        with b.when(length <= _RANK_UP_TO):
            _order_by_ranking(b, codes, length, order)
        with b.otherwise():
            low, high = extremes.result()
            with b.when(high - low < 2 * length.to(UINT64)):
                _order_by_counting(b, codes, length, low, high, spare.view(_POSITION), order, targets)
            with b.otherwise():
                _order_by_packing(b, codes, length, low, high, spare, order, sort)

        for source, target in zip(moves[::2], targets, strict=True):
            origin = None if source is None else source + start
            if bounds is not None:
                origin = spare.view(target.dtype)
                b.call("memcpy", origin, target, length * target.dtype.itemsize)
            with b.loop(0, length) as i:
                target[i] = order[i].to(target.dtype) if origin is None else origin[order[i]]


def _order_by_ranking(b: Builder, codes: Pointer, length: Value, order: Pointer) -> None:
    """Compares every pair, with no branch that depends on the codes."""
    with b.loop(0, length) as i:
        code, rank = codes[i], b.variable(0)
        with b.loop(0, length) as j:
            rank.value += where(j < i, codes[j] <= code, codes[j] < code).to(INT64)
        order[rank.value] = i.to(order.dtype)


def _order_by_counting(
    b: Builder,
    codes: Pointer,
    length: Value,
    low: Value,
    high: Value,
    cursors: Pointer,
    order: Pointer,
    targets: list[Pointer],
) -> None:
    distinct = (high - low).to(INT64) + 1
    Buffer(cursors.address, cursors.dtype, distinct).fill_bytes(0)
    with b.loop(0, length) as i:
        cursors[codes[i] - low] += 1
    total = b.variable(0, cursors.dtype)
    with b.loop(0, distinct) as code:
        cursors[code], total.value = total.value, total.value + cursors[code]
    with b.loop(0, length) as i:
        cursor = cursors + (codes[i] - low)
        place = cursor[0]
        for target in targets:  # They are moved next, and memory is idle now.
            target.prefetch(i, write=True)
        order[place], cursor[0] = i.to(order.dtype), place + 1


def _order_by_packing(
    b: Builder, codes: Pointer, length: Value, low: Value, high: Value, words: Pointer, order: Pointer, sort: Value
) -> None:
    """Sorts words that hold a code above its position. Low bits of the code that do not fit get a second round."""
    position_bits = bit_length(length)
    position_mask = (1 << position_bits) - 1
    dropped = larger(bit_length(high - low) + position_bits, 64) - 64
    for i, lanes in vectors(b, 0, length):
        position = (i + b.vector(range(lanes))).to(UINT64)
        words.store(i, (codes.load(i, lanes) - low) >> dropped << position_bits | position)
    highest = position_bits + bit_length(high - low) - dropped
    with b.when(~sort_by_digits(b, words, order.view(UINT64), length, position_bits, highest)):
        b.call(sort, words, length, 0, returns=INT32)

    def tie_ends(at: Value, step: int, end: Value) -> Value:
        """The first index from `at` on, going by `step`, that is `end` or whose code differs in the bits kept."""
        j = b.variable(at)
        with b.forever() as found:
            found.when(j.value == end)
            found.when(offset_at(j.value) >> dropped != offset_at(at) >> dropped)
            j.value += step
        return j.value

    def offset_at(index: Value) -> Value:
        return codes[words[index] & position_mask] - low

    # Codes rarely differ in the dropped bits alone, so look for one that is out of order.
    with b.when(dropped != 0), b.loop(1, length) as i, b.when(offset_at(i) < offset_at(i - 1), rare=True):
        start, stop = tie_ends(i, -1, b.constant(-1)) + 1, tie_ends(i, 1, length)
        with b.loop(start, stop) as j:
            words[j] = (offset_at(j) & (1 << dropped) - 1) << position_bits | words[j] & position_mask
        b.call(sort, words + start, stop - start, 0, returns=INT32)

    for k, lanes in vectors(b, 0, length):
        order.store(k, (words.load(k, lanes) & position_mask).to(order.dtype))
