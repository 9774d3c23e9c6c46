"""A kernel as two functions: one runs a chunk, and one cuts the work into chunks, runs them and merges their totals.

Both take a frame of int64 words: the kernel's `arguments`, then what the second function works out for the first.
"""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from plait.codegen.builder import Builder, Module
from plait.codegen.cpu.folds import PARTIAL_WORDS, merge_partials, result_before, saved_state
from plait.codegen.cpu.linker import UNOPTIMIZED
from plait.codegen.cpu.loops import TILE_ROWS, LoopEmitter, Position
from plait.codegen.cpu.streaming import end_streams
from plait.codegen.cpu.support import parallel
from plait.codegen.cpu.vectorize import MODEL_LANES, Vectorizer, collapse, is_predicate, only_inner_loop, own_cost
from plait.codegen.reductions import Reducer
from plait.codegen.values import CACHE_LINE, Pointer, Value, larger, smaller, where
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.kernel import (
    MAX_BLOCKS,
    TYPICAL_RUN,
    Chunk,
    Element,
    Keep,
    Kernel,
    Load,
    Loaded,
    Loop,
    Run,
    Span,
    Statement,
    Store,
    accessed,
    number_in,
    walk,
)
from plait.ir.plan import Plan
from plait.ir.primitives import BOOL, FLOAT64, INT64
from plait.ir.sizes import Atom, Index, Size, Symbol

# Work is counted in instructions, as the vectorizer models them.
_WORK_PER_CHUNK = 24_000
_WORK_FOR_THREADS = 48_000
_BYTES_PER_INSTRUCTION = 16
_BLOCK_ALIGNMENT = 64
_LONG_ROW = 1 << 14
_SCRATCH_ON_STACK = 1 << 15  # bytes
_WIDEST_VECTOR = 64
# Otherwise, by the luck of the caller's stack, every other spilled vector may straddle two cache lines.
_ALIGNED_SPILLS = "alignstack(64)"


class Partials(NamedTuple):
    """The address of the partial results of a total, one for each chunk."""

    total: Node


type Argument = Node | Symbol | Partials


def _cost(statement: Statement, lanes: int) -> float:
    """A vector's trip to the cache takes longer than its instruction."""
    if lanes > 1 and isinstance(statement, Load | Store):
        return own_cost(statement) - 1 + statement.element.node.dtype.itemsize * lanes / _BYTES_PER_INSTRUCTION
    return own_cost(statement)


class KernelCode:
    """`name(frame)` runs the kernel, and gives False if it ran out of memory. Equal kernels get equal names."""

    def __init__(self, kernel: Kernel, plan: Plan) -> None:
        self._plan = plan
        self._kernel = kernel = dataclasses.replace(kernel, body=collapse(kernel.body, plan))
        self._vectorizer = Vectorizer(kernel, plan)
        self._widths = self._vectorizer.lanes
        self._divided = self._inner_loop_to_divide()
        self._nodes = list(dict.fromkeys([*(element.node for element in kernel.loads), *kernel.written]))
        self._symbols = sizes.symbols(*self._sizes())
        partials = map(Partials, [*kernel.carries, *kernel.totals])
        self.arguments: list[Argument] = [*self._nodes, *self._symbols, *partials]
        keys = [*self.arguments, "rows", "blocks", "chunks", "needed", "ok"]
        self._words = {key: word for word, key in enumerate(keys)}
        self.frame_words = len(self._words)

        self._may_end_early = False
        self.module = Module()
        self._define_chunk()
        self._define_entry()
        self.name = f"kernel_{hashlib.sha256(str(self.module).encode()).hexdigest()[:24]}"
        parts = (part for part in ("rows", "slab", "chunk") if part in self.module.definitions)
        self.module.rename({"entry": self.name} | {part: f"{self.name}_{part}" for part in parts})

    def _inner_loop_to_divide(self) -> Loop | None:
        """Rows that may be long and few are divided among chunks too."""
        kernel, outer = self._kernel, self._kernel.outer
        if not outer or kernel.blocks or kernel.chunks or outer in self._widths or outer in self._vectorizer.tiled:
            return None
        inner = only_inner_loop(outer)
        if not inner or not isinstance(inner.variable, Index):
            return None
        return None if isinstance(inner.extent, int) and inner.extent < _LONG_ROW else inner

    def _sizes(self) -> Iterator[Size]:
        kernel = self._kernel
        yield from (kernel.blocks or 0, kernel.chunks or 0, *(run.extent for run in kernel.counted_runs))
        yield from (size for node in self._nodes for size in node.shape)
        for statement in walk(kernel.body):
            if not isinstance(statement, Loop):
                element = accessed(statement)
                yield (size := number_in(statement) if element is None else self._plan.offset(element))
                yield from (atom.extent for atom in sizes.atoms(size) if isinstance(atom, Loaded))
            elif not isinstance(variable := statement.variable, Run):
                yield from (*(each.extent for each in statement.absorbed), variable.extent)
                yield variable.count if isinstance(variable, Span) else 0

    def _emitter(self, b: Builder, frame: Pointer) -> LoopEmitter:
        memory = {node: frame[self._words[node]].pointer(node.dtype) for node in self._nodes}
        known: dict[Atom, Value] = {symbol: frame[self._words[symbol]] for symbol in self._symbols}
        return LoopEmitter(b, self._plan, self._vectorizer, memory, known)

    def _partials(self, frame: Pointer, total: Node) -> Pointer:
        return frame[self._words[Partials(total)]].pointer(INT64)

    # One chunk

    def _define_chunk(self) -> None:
        kernel, outer = self._kernel, self._kernel.outer
        with self.module.function("chunk", [INT64, INT64], attributes=_ALIGNED_SPILLS) as (b, (address, chunk)):
            frame = address.pointer(INT64)
            emitter = self._emitter(b, frame)
            emitter.atoms[Chunk()] = chunk
            if outer is None:
                emitter.emit(kernel.body)
                return
            self._clear_tables(emitter, chunk)
            rows, blocks, chunks = (frame[self._words[name]] for name in ("rows", "blocks", "chunks"))
            first_block, end_block = (c * blocks // chunks if kernel.chunks else c for c in (chunk, chunk + 1))
            start, stop = self._rows_of(emitter, outer, first_block * rows, end_block * rows)
            heap = self._reserve_scratch(emitter)
            enough = b.constant(True, BOOL)
            for block in heap:
                enough &= block != 0
            with b.when(~enough, rare=True):
                frame[self._words["ok"]] = 0
            needed = frame + self._words["needed"]
            with b.when(enough & (chunk < needed.atomic_load("monotonic"))):
                emitter.emit(kernel.body[:-1])
                emitter.begin_folds(outer, start, stop)
                has_output = self._resume(emitter, frame, first_block, end_block)
                emitter.loop(outer, start, where(has_output, stop, start))
                for total in kernel.totals:
                    [fold] = (fold for fold in outer.folds if fold.node is total)
                    emitter.accumulators[fold].save(self._partials(frame, total) + chunk * PARTIAL_WORDS)
                if (final := self._is_final(frame, chunk)) is not None:
                    self._may_end_early = True
                    with b.when(final):
                        needed.atomic("min", chunk + 1)
            if emitter.streams:
                end_streams(b)
            for block in heap:
                b.call("free", block, returns=None)

    def _rows_of(self, emitter: LoopEmitter, outer: Loop, start: Value, stop: Value) -> tuple[Value, Value]:
        """The steps of the outer loop that a chunk takes, given its bounds in the units that were cut."""
        extent = emitter.size(outer.extent)
        if self._divided is None:
            return smaller(start, extent), smaller(stop, extent)
        length = emitter.size(self._divided.extent)

        def share() -> tuple[Value, Value]:
            before = emitter.atoms[outer.variable] * length
            return larger(start - before, 0), smaller(stop - before, length)

        emitter.shares[self._divided] = share
        return smaller(start // larger(length, 1), extent), smaller((stop + length - 1) // larger(length, 1), extent)

    def _is_final(self, frame: Pointer, chunk: Value) -> Value | None:
        """Whether the chunks after this one have become pointless, as when `any` has found one."""
        kernel = self._kernel
        if kernel.stores or kernel.blocks or len(kernel.totals) != 1 or (total := kernel.totals[0]).op == "check":
            return None
        return Reducer.of(total).is_final(saved_state(total, self._partials(frame, total) + chunk * PARTIAL_WORDS))

    def _clear_tables(self, emitter: LoopEmitter, chunk: Value) -> None:
        b = emitter.b
        for node in self._kernel.written:
            if node.op == "deal":  # its buffer has room for a vector past each table
                table = emitter.memory[node] + chunk * emitter.size(self._plan.buffers[node].strides[0])
                [identity] = Reducer.plain(node["combiner"], node.dtype).start(b, CACHE_LINE // node.dtype.itemsize)
                with b.loop(0, emitter.size(sizes.product(node.shape[1:])), identity.lanes) as at:
                    table[at] = identity

    def _reserve_scratch(self, emitter: LoopEmitter) -> list[Value]:
        """Gives the blocks that came from the heap."""
        heap, room = [], _SCRATCH_ON_STACK
        loops = [statement for statement in walk(self._kernel.body) if isinstance(statement, Loop)]
        counts: dict[Element, Size] = {}  # loops in different nests may keep the same element
        for loop in loops:
            rows = max([self._widths.get(outer, 1) for outer in loops if loop in walk(outer.body)], default=1)
            for element in (statement.element for statement in loop.body if isinstance(statement, Keep)):
                counts[element] = sizes.maximum(counts.get(element, 0), loop.extent * rows + _WIDEST_VECTOR)
        for element, count in counts.items():
            dtype = element.node.dtype
            if isinstance(count, int) and count * dtype.itemsize <= room:
                emitter.scratch[element], room = emitter.b.stack(dtype, count), room - count * dtype.itemsize
            else:
                heap.append(emitter.b.call("malloc", emitter.size(count * dtype.itemsize + CACHE_LINE - 1)))
                emitter.scratch[element] = ((heap[-1] + (CACHE_LINE - 1)) & -CACHE_LINE).pointer(dtype)
        return heap

    def _resume(self, emitter: LoopEmitter, frame: Pointer, first: Value, end: Value) -> Value:
        """Starts the runs and scans where the blocks before `first` leave them. Gives whether there is work to do."""
        has_output, loop = emitter.b.constant(True, BOOL), self._kernel.outer
        while loop and not isinstance(loop.variable, Run):
            loop = only_inner_loop(loop)
        for run in self._kernel.counted_runs:
            ends = (result_before(run.total, self._partials(frame, run.total), block) for block in (first, end))
            start, stop = (smaller(larger(count, 0), emitter.size(run.extent)) for count in ends)
            emitter.positions[run] = Position(emitter.b.variable(start), stop)
            if loop and loop.variable == run:
                has_output = start < stop
        for fold, accumulator in emitter.accumulators.items():
            if fold.node.op == "scan" and (total := fold.node.inputs[1:]):
                accumulator.state = (result_before(total[0], self._partials(frame, total[0]), first),)
        return has_output

    # All chunks

    def _define_entry(self) -> None:
        kernel, outer = self._kernel, self._kernel.outer
        with self.module.function("entry", [INT64], BOOL, UNOPTIMIZED) as (b, (address,)):
            frame = address.pointer(INT64)
            frame[self._words["ok"]] = 1
            if outer is None:
                b.call("chunk", frame, 0, returns=None)
                b.leave(b.constant(True, BOOL))
                return
            emitter = self._emitter(b, frame)
            work = self._work(emitter, outer, 1)
            chunks = self._cut(emitter, frame, outer, work)
            needed = frame + self._words["needed"]
            needed[0] = chunks
            if not self._may_end_early:
                parallel(b, b.symbol("chunk"), frame, chunks, work > _WORK_FOR_THREADS)
            else:  # often the first chunk settles it, sooner than a worker can wake
                b.call("chunk", frame, 0, returns=None)
                with b.when(needed[0] > 1):
                    parallel(b, b.symbol("chunk"), frame, chunks, work > _WORK_FOR_THREADS)
            complete = frame[self._words["ok"]] != 0
            with b.when(complete):
                for total in kernel.totals:
                    emitter.memory[total][0] = merge_partials(b, total, self._partials(frame, total), needed[0])
            b.leave(complete)

    def _work(self, emitter: LoopEmitter, loop: Loop, lanes: int) -> Value:
        variable, lanes = loop.variable, MODEL_LANES if loop in self._widths else lanes
        step = emitter.b.constant(sum(_cost(statement, lanes) for statement in loop.body) / lanes, FLOAT64)
        for inner in loop.body:
            if isinstance(inner, Loop):
                step += self._work(emitter, inner, lanes)
        if isinstance(variable, Run):
            return step if is_predicate(loop) else (step + 1) * TYPICAL_RUN
        step *= emitter.size(loop.extent).to(FLOAT64)
        return step / larger(emitter.size(variable.count), 1).to(FLOAT64) if isinstance(variable, Span) else step

    def _cut(self, emitter: LoopEmitter, frame: Pointer, outer: Loop, work: Value) -> Value:
        """Cuts the outer loop into blocks and chunks, from its size alone, and gives the number of chunks."""
        kernel = self._kernel
        assert isinstance(outer.variable, Index)
        # Kernels that must agree count the rows of the outermost loop, whether or not they collapsed it.
        first, *rest = (*outer.absorbed, outer.variable)
        units = first.extent if kernel.blocks else outer.extent * (self._divided.extent if self._divided else 1)
        extent, fewest = emitter.size(units), TILE_ROWS if outer in self._vectorizer.tiled else 1
        if wanted := kernel.blocks or kernel.chunks:
            blocks = emitter.size(wanted)
        else:
            blocks = larger(smaller(smaller(work / _WORK_PER_CHUNK, MAX_BLOCKS).to(INT64), extent // fewest), 1)
        rows = (extent + blocks - 1) // blocks
        # Less than a vector takes as long as a whole one. Lanes differ among hosts only where the cut changes no bit.
        lanes = emitter.b.constant(1 if wanted else self._widths.get(outer, 1))
        multiple = where(rows > 8 * _BLOCK_ALIGNMENT, _BLOCK_ALIGNMENT, lanes)
        rows = (rows + multiple - 1) & -multiple
        blocks = blocks if wanted else larger((extent + rows - 1) // larger(rows, 1), 1)
        frame[self._words["rows"]] = rows * emitter.size(sizes.product(x.extent for x in rest) if kernel.blocks else 1)
        frame[self._words["blocks"]] = blocks
        frame[self._words["chunks"]] = chunks = emitter.size(kernel.chunks) if kernel.chunks else blocks
        return chunks


class SlabCode(KernelCode):
    """For a kernel of a band. `slab_name(frame, first, end)` runs some steps of its outermost loop, on this thread."""

    @property
    def slab_name(self) -> str:
        return f"{self.name}_slab"

    @property
    def least_rows(self) -> int:
        """Fewer would waste lanes or cache lines."""
        outer = self._kernel.outer
        if outer in self._vectorizer.tiled:
            return TILE_ROWS
        return self._widths.get(outer, 1) if outer and not outer.absorbed else 1

    def _define_chunk(self) -> None:
        body, outer = self._kernel.body, self._kernel.outer
        with self.module.function("rows", [INT64] * 3, attributes=_ALIGNED_SPILLS) as (b, (address, start, stop)):
            emitter = self._emitter(b, address.pointer(INT64))
            emitter.may_stream = False  # the next kernel is about to read it
            emitter.emit(body[:-1] if outer else body)
            if outer:
                emitter.loop(outer, *self._rows_of(emitter, outer, start, stop))
        with self.module.function("chunk", [INT64] * 2, None, UNOPTIMIZED) as (b, (address, chunk)):
            rows = address.pointer(INT64)[self._words["rows"]] if outer else b.constant(0)
            b.call("rows", address, chunk * rows, (chunk + 1) * rows, returns=None)
        with self.module.function("slab", [INT64] * 3, None, UNOPTIMIZED) as (b, (address, *bounds)):
            if outer:
                inner = [self._divided.extent] if self._divided else []
                extent, *rest = (*(each.extent for each in (*outer.absorbed, outer.variable)), *inner)
                size = self._emitter(b, address.pointer(INT64)).size
                bounds = [smaller(bound, size(extent)) * size(sizes.product(rest)) for bound in bounds]
            b.call("rows", address, *bounds, returns=None)
