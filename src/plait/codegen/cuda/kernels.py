"""A kernel of a plan as modules with one entry point each, and the launches that it takes at given sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from plait.codegen.builder import Module
from plait.codegen.cuda import cuts as cut
from plait.codegen.cuda.arguments import RECENT_SIZES
from plait.codegen.cuda.atomics import Target
from plait.codegen.cuda.folds import MOST_BLOCKS, Total, finish_totals
from plait.codegen.cuda.formulas import Known, formula
from plait.codegen.cuda.lookback import Tree, tree_words
from plait.codegen.cuda.loops import LoopEmitter
from plait.codegen.cuda.mapping import TEAM, Mapping
from plait.codegen.cuda.pieces import HelperEmitter
from plait.codegen.cuda.rows import ROWS_FOR_EACH_WARP, RowEmitter
from plait.codegen.cuda.statements import is_by_value
from plait.codegen.cuda.teams import STATE_WORDS, Team
from plait.codegen.cuda.threads import BLOCK, ENTRY, WARP, WARPS, Thread, kernel_in
from plait.codegen.values import Value
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.kernel import SHORT_AXIS, Kernel, Loop, Run, Span, walk
from plait.ir.plan import Plan, row_major
from plait.ir.primitives import BOOL, LONGEST_ARRAY
from plait.runtime.ptx import DeviceFunction

_FEWEST_PARTS = 4  # that are worth more launches
_WORTH_A_LIST = 1 << 16  # steps in all
_SHARED_BYTES = 1 << 14  # for the scatters of one block: little enough to leave a multiprocessor full
_RESIDENT_BLOCKS = 8  # on one multiprocessor


def enough_blocks(multiprocessors: int) -> int:
    """Beyond these, a block takes more rows. There are several waves of them, so that the last leaves little idle."""
    return 8 * _RESIDENT_BLOCKS * multiprocessors


class Entry:
    """Its parameters are sizes, the addresses of buffers, Python's numbers, and what a `Grid` gives."""

    def __init__(self, plan: Plan, emit: Callable[[Thread], None]) -> None:
        module = Module()
        with kernel_in(module) as thread:
            emit(thread)
        self.function = DeviceFunction(str(module), ENTRY)
        self.symbols = [key for key in thread.keys if isinstance(key, sizes.Symbol)]
        self.keys = [_key_in_known(key, plan) for key in thread.keys]


def _key_in_known(key: Hashable, plan: Plan) -> Hashable:
    if isinstance(key, Node) and not is_by_value(key):
        return plan.buffers[key]
    return key.name if isinstance(key, sizes.Symbol) else key


class Grid(NamedTuple):
    launches: list[tuple[Entry, int]]  # each with its number of blocks
    numbers: dict[Hashable, int]
    cleared: dict[Hashable, int]  # the lengths in words of scratch memory that must start as zeros
    scratch: dict[Hashable, int]  # and of that which need not


class KernelCode:
    def __init__(self, kernel: Kernel, plan: Plan, carried: set[Node]) -> None:
        self._kernel, self._plan, self._carried = kernel, plan, carried
        self._ends_with_merge = bool(kernel.totals or self._scatters())
        self._grid_for = functools.lru_cache(RECENT_SIZES)(self._new_grid)
        self._helpers: dict[Hashable, Entry] = {}
        for_grid: list[sizes.Size] = []
        if kernel.outer:
            self._mapping = mapping = Mapping(kernel, kernel.outer, plan, carried)
            self._cuts = cuts = cut.Cuts(kernel, plan, mapping)
            listed = [loop.variable for loop in (*cuts.segments, *cuts.repeats)]
            for_grid = [mapping.rows.extent, *mapping.lengths, *(variable.extent for variable in listed)]
            for_grid += [variable.count for variable in listed if isinstance(variable, Span)]
        self._for_grid, self._sizes = for_grid, formula(*for_grid)
        self.main = Entry(plan, self._emit if kernel.outer else self._emit_scalars)
        self.symbols = [*sizes.symbols(*for_grid), *self.main.symbols]

    def _scatters(self) -> dict[Node, str]:
        """Those that combine into an array without gaps."""
        stores = [store for store in self._kernel.stores if store.combiner != "assign" and not store.distinct]
        combiners = {store.element.node: store.combiner for store in stores}
        return {node: op for node, op in combiners.items() if self._plan.buffers[node].strides == row_major(node.shape)}

    def _emit_scalars(self, thread: Thread) -> None:
        emitter = LoopEmitter(thread, self._kernel, self._plan)
        emitter.emit(self._kernel.body, [emitter.start(Team(thread, BLOCK))])

    def _emit(self, thread: Thread) -> None:
        kernel, scatters = self._kernel, self._scatters()
        emitter = RowEmitter(thread, kernel, self._plan, self._mapping, self._cuts)
        emitter.emit(kernel.body[:-1], [outside := emitter.start(emitter.alone)])
        totals = []
        for fold in emitter.totals:
            totals.append(Total(thread, fold.node, fold.node in self._carried, self._may_be_short(emitter, fold.node)))
            emitter.accumulators[fold] = totals[-1]
        for number, (node, combiner) in enumerate(scatters.items()):
            memory, size = thread.memory(node, node.dtype), emitter.size(sizes.product(node.shape))
            target = Target(thread, f"share{number}", memory, combiner, size, _SHARED_BYTES // len(scatters))
            emitter.targets[node] = target
            target.clear()
        if scatters:
            thread.wait_for_block()
        emitter.rows(outside)
        if scatters:
            thread.wait_for_block()
        for target in emitter.targets.values():
            target.flush()
        finish_totals(thread, kernel, totals)

    def _may_be_short(self, emitter: LoopEmitter, total: Node) -> Value:
        count = sizes.product(total.inputs[0].shape)
        if set(sizes.symbols(count)).isdisjoint(self._run_lengths()):
            return emitter.size(count) < SHORT_AXIS
        return emitter.b.constant(True, BOOL)

    def _run_lengths(self) -> Iterator[sizes.Symbol]:
        """These may not have been measured yet, or ever."""
        for statement in walk(self._kernel.body):
            if isinstance(statement, Loop) and isinstance(statement.variable, Run):
                yield from sizes.symbols(statement.variable.extent)

    def _helper(self, emit: Callable[[HelperEmitter, Loop], None], loop: Loop) -> Entry:
        """It is compiled when sizes first call for it."""
        if (emit, loop) not in self._helpers:
            details = self._kernel, self._plan, self._mapping, self._cuts
            self._helpers[emit, loop] = Entry(self._plan, lambda thread: emit(HelperEmitter(thread, *details), loop))
        return self._helpers[emit, loop]

    # Grids

    def grid(self, known: Known, multiprocessors: int) -> Grid:
        return self._grid_for(self._sizes(known), multiprocessors)

    def _new_grid(self, values: tuple[int, ...], multiprocessors: int) -> Grid:
        if not self._kernel.outer:
            return Grid([(self.main, 1)], {}, {}, {})
        mapping, cuts, value_of = self._mapping, self._cuts, dict(zip(self._for_grid, values, strict=True))
        rows, resident = value_of[mapping.rows.extent], _RESIDENT_BLOCKS * multiprocessors
        lengths = {loop: value_of[length] for loop, length in zip(mapping.shared, mapping.lengths, strict=True)}
        team = mapping.team or mapping.team_for(max(lengths.values()), resident * BLOCK // max(rows, 1))
        grid = Grid([], {TEAM: team}, {}, {})
        blocks = self._blocks(grid, max(rows, 1), team, multiprocessors)
        parts = self._cut_rows(
            grid, lengths, min(resident * BLOCK // (rows * team), MOST_BLOCKS // blocks) if rows else 1
        )
        for loop in mapping.rows.body:
            if isinstance(loop, Loop) and loop in cuts.folded:
                grid.scratch[cut.States(loop)] = _state_words(loop, rows * parts) if parts > 1 else 0
                if parts > 1:
                    grid.launches.append((self._helper(HelperEmitter.fold_rows, loop), rows * parts))
            elif isinstance(loop, Loop) and isinstance(span := loop.variable, Span) and loop in cuts.segments:
                steps = value_of[span.extent] * rows // max(value_of[span.count], 1)
                is_listed = _list_long_rows(grid, loop, steps, value_of[span.extent], cut.SHORTEST_PIECE)
                grid.scratch[cut.States(loop)] = _state_words(loop, cut.MOST_LISTED) * is_listed
                if is_listed:
                    surveying = min(-(-rows // BLOCK), enough_blocks(multiprocessors))
                    grid.launches.append((self._helper(HelperEmitter.list_segments, loop), surveying))
                    grid.launches.append((self._helper(HelperEmitter.fold_segments, loop), resident))
        grid.launches.append((self.main, blocks * parts if cuts.split else blocks))
        for loop in cuts.repeats:
            outputs, each = value_of[loop.extent], max([1, *lengths.values()])
            if _list_long_rows(grid, loop, outputs, outputs, max(cut.SHORTEST_PIECE // each, WARP), each):
                grid.launches.append((self._helper(HelperEmitter.finish_repeats, loop), resident))
        return grid

    def _blocks(self, grid: Grid, rows: int, team: int, multiprocessors: int) -> int:
        mapping, few = self._mapping, min(2 * _RESIDENT_BLOCKS * multiprocessors, MOST_BLOCKS)
        tiles = -(-rows * team // (BLOCK * mapping.at_once))
        if mapping.looks_back:
            grid.cleared.update({Tree(carry): tree_words(tiles) for carry in mapping.carries})
            return tiles
        if mapping.in_order:
            each = -(-rows // (few * WARPS))
            grid.numbers[ROWS_FOR_EACH_WARP] = each = each + (-each % WARP if each > WARP else 0)
            return -(-rows // (each * WARPS))
        return min(tiles, few if self._ends_with_merge else enough_blocks(multiprocessors))

    def _cut_rows(self, grid: Grid, lengths: dict[Loop, int], room: int) -> int:
        """The number of parts, where the GPU has `room` for that many times the threads."""
        cuts = self._cuts
        longest = max((lengths[loop] for loop in (*cuts.folded, *cuts.split)), default=0)
        parts = min(room, longest // cut.SHORTEST_PIECE, cut.MOST_PARTS)
        # All parts would read the whole of a row that is too short to cut, while one overwrites it.
        if parts < _FEWEST_PARTS or (cuts.split and cuts.is_in_place and min(lengths.values()) <= cut.LONG_ROW):
            parts = 1
        piece = -(-longest // parts)
        grid.numbers.update({cut.PARTS: parts, cut.PIECE: piece + -piece % BLOCK})
        return parts


def _state_words(loop: Loop, pieces: int) -> int:
    return pieces * len(loop.folds) * STATE_WORDS


def _list_long_rows(grid: Grid, loop: Loop, steps: int, most: int, least: int, each: int = 1) -> bool:
    """Whether a row can be long, if all take `steps` of length `each`, and none takes more than `most`.

    Long means so long that the list has room, unless segments overlap.
    """
    longest = max(least, steps // cut.MOST_LISTED)
    is_listed = most > longest and steps * each >= _WORTH_A_LIST
    grid.numbers[cut.Longest(loop)] = longest if is_listed else LONGEST_ARRAY
    grid.cleared[cut.LongRows(loop)] = cut.LIST_WORDS * is_listed
    return is_listed
