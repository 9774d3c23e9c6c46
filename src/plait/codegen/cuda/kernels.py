"""A kernel of a plan as a module with one entry point, and the grid that it needs."""

from __future__ import annotations

from collections.abc import Iterator

from plait.codegen.builder import Module
from plait.codegen.cuda.atomics import Target
from plait.codegen.cuda.folds import MOST_BLOCKS, Total, finish_totals
from plait.codegen.cuda.formulas import Known, formula
from plait.codegen.cuda.loops import LoopEmitter
from plait.codegen.cuda.mapping import Mapping, steps_at_once
from plait.codegen.cuda.rows import ROWS_FOR_EACH_WARP, TEAM, RowEmitter
from plait.codegen.cuda.teams import Team
from plait.codegen.cuda.threads import BLOCK, ENTRY, WARP, WARPS, Thread, kernel_in
from plait.codegen.values import Value
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.kernel import SHORT_AXIS, Kernel, Loop, Run, walk
from plait.ir.plan import Plan, row_major
from plait.ir.primitives import BOOL
from plait.runtime.ptx import DeviceFunction

_SHARED_BYTES = 1 << 14  # for the scatters of one block: little enough to leave a multiprocessor full
_RESIDENT_BLOCKS = 8  # on one multiprocessor


def enough_blocks(multiprocessors: int) -> int:
    """Beyond these, a block takes more rows. There are several waves of them, so that the last leaves little idle."""
    return 8 * _RESIDENT_BLOCKS * multiprocessors


class KernelCode:
    """`keys` name its parameters: nodes, symbols, `Partials`, `Counter`s, and what `grid` works out."""

    def __init__(self, kernel: Kernel, plan: Plan, carried: set[Node]) -> None:
        self._kernel, self._plan, self._carried = kernel, plan, carried
        self._mapping = mapping = Mapping(kernel, kernel.outer, plan, carried) if kernel.outer else None
        for_grid = (mapping.rows.extent, *mapping.lengths) if mapping else ()
        self._sizes = formula(*for_grid)
        self._at_once = steps_at_once(mapping.rows) if mapping else 1
        self._ends_with_merge = bool(kernel.totals or self._scatters())
        module = Module()
        with kernel_in(module) as thread:
            if mapping:
                self._emit(thread, mapping)
            else:
                emitter = LoopEmitter(thread, kernel, plan)
                emitter.emit(kernel.body, [emitter.start(Team(thread, BLOCK))])
        self.keys = thread.keys
        self.symbols = [*sizes.symbols(*for_grid), *(key for key in self.keys if isinstance(key, sizes.Symbol))]
        self.function = DeviceFunction(str(module), ENTRY)

    def _scatters(self) -> dict[Node, str]:
        """Those that combine into an array without gaps."""
        stores = [store for store in self._kernel.stores if store.combiner != "assign" and not store.distinct]
        combiners = {store.element.node: store.combiner for store in stores}
        return {node: op for node, op in combiners.items() if self._plan.buffers[node].strides == row_major(node.shape)}

    def _emit(self, thread: Thread, mapping: Mapping) -> None:
        kernel, scatters = self._kernel, self._scatters()
        emitter = RowEmitter(thread, kernel, self._plan, mapping)
        emitter.emit(kernel.body[:-1], [outside := emitter.start(emitter.alone)])
        totals = []
        for fold in mapping.rows.folds:
            if fold.node.op != "scan":
                may_be_short = self._may_be_short(emitter, fold.node)
                totals.append(Total(thread, fold.node, fold.node in self._carried, may_be_short))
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

    def grid(self, known: Known, multiprocessors: int) -> tuple[int, dict[str, int]]:
        """The number of blocks, and the parameters that go with it."""
        if not (mapping := self._mapping):
            return 1, {}
        rows, *lengths = self._sizes(known)
        rows, resident = max(rows, 1), _RESIDENT_BLOCKS * multiprocessors
        team = mapping.team or mapping.team_for(max(lengths), resident * BLOCK // rows)
        few = min(2 * resident, MOST_BLOCKS)
        if mapping.in_order:
            each = rows if rows < SHORT_AXIS else -(-rows // (few * WARPS))
            each += -each % WARP if each > WARP else 0
            return -(-rows // (each * WARPS)), {TEAM: team, ROWS_FOR_EACH_WARP: each}
        blocks = -(-rows * team // (BLOCK * self._at_once))
        return min(blocks, few if self._ends_with_merge else enough_blocks(multiprocessors)), {TEAM: team}
