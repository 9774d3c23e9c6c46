"""Runs a band so that each sweep finds the rows of the one before it still in the cache.

The rows are cut into tiles. Within a tile the sweeps take turns, a slab at a time, each one `reach` rows behind the
last. Each also keeps that much further from the tile's ends, so tiles are independent. A second round fills the
seams between them. The first and last rows count as one seam, and the borders run with it.

    sweep 2   ======.......===========......======
    sweep 1   ====...........=======..........====      . first round
    sweep 0   ==...............===..............==      = second round
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.codegen.builder import Builder
from plait.codegen.cpu.bands import Band
from plait.codegen.cpu.kernels import Argument, KernelCode, SlabCode
from plait.codegen.cpu.linker import UNOPTIMIZED
from plait.codegen.cpu.support import parallel
from plait.codegen.cpu.workers import wanted_threads
from plait.codegen.values import Pointer, Value, larger, smaller, where
from plait.ir.primitives import BOOL, INT64, LONGEST_ARRAY
from plait.ir.sizes import Size

LEAST_BYTES = 1 << 20  # Less stays in the cores' own caches anyway.
SLAB_BYTES = 1 << 17
_TILES_A_THREAD = 4  # so that a slow thread can be helped

# Words of a band's table, and of each kernel's entry in it. A border's margin is negative.
_ROWS, _REACH, _WIDEST_MARGIN, _SLAB_ROWS, _TILES, _COUNT, _ENTRIES = range(7)
_WHOLE, _SLAB, _FRAME, _MARGIN, _ENTRY_WORDS = range(5)


def run_band(
    b: Builder,
    band: Band,
    codes: Sequence[KernelCode],
    size: Callable[[Size], Value],
    argument: Callable[[Argument], Value],
) -> None:
    table = b.stack(INT64, _ENTRIES + _ENTRY_WORDS * len(codes))
    margins = {sweep: band.margin + number * band.reach for number, sweep in enumerate(band.sweeps)}
    least_rows = 1
    for number, (kernel, code) in enumerate(zip(band.kernels, codes, strict=True)):
        assert isinstance(code, SlabCode)
        frame, entry = b.stack(INT64, code.frame_words), table + (_ENTRIES + _ENTRY_WORDS * number)
        for word, each in enumerate(code.arguments):
            frame[word] = argument(each)
        entry[_WHOLE], entry[_SLAB] = b.symbol(code.name), b.symbol(code.slab_name)
        entry[_FRAME], entry[_MARGIN] = frame.address, margins.get(kernel, -1)
        least_rows = max(least_rows, code.least_rows if kernel in margins else 1)
    table[_ROWS], table[_REACH], table[_COUNT] = size(band.rows), band.reach, len(codes)
    table[_WIDEST_MARGIN] = margins[band.sweeps[-1]]
    if "plait_band" not in b.module.definitions:
        for name, define in (("plait_tile", _tile), ("plait_seam", _seam)):
            with b.module.function(name, [INT64] * 2, None, UNOPTIMIZED) as (inner, (address, which)):
                define(inner, address.pointer(INT64), which)
        with b.module.function("plait_band", [INT64] * 3, None, UNOPTIMIZED) as (inner, (address, *rest)):
            _run(inner, address.pointer(INT64), *rest)
    b.call("plait_band", table, size(band.row_bytes), least_rows, returns=None)


def _entry(table: Pointer, number: Value) -> Pointer:
    return table + (_ENTRIES + _ENTRY_WORDS * number)


def _run(b: Builder, table: Pointer, row_bytes: Value, least_rows: Value) -> None:
    rows, threads = table[_ROWS], wanted_threads(b)
    # Seams must not touch, and should be a small part of the whole.
    least_height = 2 * (2 * table[_WIDEST_MARGIN] + table[_REACH] + least_rows)
    table[_TILES] = tiles = threads * smaller(rows // (threads * least_height), _TILES_A_THREAD)
    table[_SLAB_ROWS] = larger(SLAB_BYTES // larger(row_bytes * least_rows, 1), 1) * least_rows
    with b.when((tiles > 0) & (rows * row_bytes >= LEAST_BYTES)):
        for round_ in ("plait_tile", "plait_seam"):
            parallel(b, b.symbol(round_), table, tiles, b.constant(True, BOOL))
    with b.otherwise(), b.loop(0, table[_COUNT]) as number:
        b.call(_entry(table, number)[_WHOLE], _entry(table, number)[_FRAME], returns=BOOL)


def _start_of(table: Pointer, tile: Value) -> Value:
    return table[_ROWS] * tile // table[_TILES]


def _run_slab(entry: Pointer, first: Value, end: Value) -> None:
    with entry.builder.when(first < end):
        entry.builder.call(entry[_SLAB], entry[_FRAME], first, end, returns=None)


def _tile(b: Builder, table: Pointer, tile: Value) -> None:
    top, bottom, height = _start_of(table, tile), _start_of(table, tile + 1), table[_SLAB_ROWS]
    with b.loop(top, bottom, height) as front, b.loop(0, table[_COUNT]) as number:
        entry = _entry(table, number)
        margin = entry[_MARGIN]
        with b.when(margin >= 0):
            _run_slab(entry, larger(front - margin, top + margin), smaller(front + height, bottom) - margin)


def _seam(b: Builder, table: Pointer, seam: Value) -> None:
    middle = _start_of(table, seam)
    with b.loop(0, table[_COUNT]) as number:
        entry = _entry(table, number)
        margin = entry[_MARGIN]
        with b.when(seam > 0):
            _run_slab(entry, middle - margin, middle + margin)
        with b.otherwise():
            _run_slab(entry, middle, where(margin < 0, LONGEST_ARRAY, margin))
            _run_slab(entry, table[_ROWS] - margin, table[_ROWS])
