"""Compiles and runs a trace's graph, and moves what is still in use on to a new one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from plait import compiler
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Output
from plait.ir.sizes import Atom, Size, Symbol
from plait.runtime.tensor_writes import note_write
from plait.tracing import layout
from plait.tracing.array import LazyArray
from plait.tracing.context import is_interruption, to_the_end
from plait.tracing.journal import Pending
from plait.tracing.program import Known, slots
from plait.tracing.segment import Segment
from plait.tracing.storage import Buffer, Storage

if TYPE_CHECKING:
    from plait.tracing.trace import Trace


def launch(trace: Trace, alive: list[Pending], *, commit: bool) -> str | None:
    """Computes what is alive and starts a new graph, or else changes nothing and says why."""
    graph, storages = trace.graph, storages_of(alive)
    written = {storage: storage.home for storage in storages if commit and storage.home and storage.written}
    computed = [storage for storage in storages if storage.changed and storage not in written]
    for storage in trace.homes if written else ():  # so that the launcher compares them all for overlap
        assert storage.home is not None
        parameter = storage.parameter(storage.home)
        if storage.written:
            graph.writes[parameter] = storage.read()
    graph.outputs = [Output(storage.read(), _logical_axes(storage.order)) for storage in computed]
    used = sizes.symbols(*(size for pending in alive for size in pending.sizes()))
    measured = {symbol: _place_of(graph, symbol) for symbol in used if symbol in graph.definitions}

    outputs: list[Known] = []
    guards = trace.program.recording and (graph.parameters or graph.assumptions)
    if graph.outputs or graph.writes or trace.segment.may_fail or guards:
        if isinstance(outcome := _execute(trace), str):
            return outcome
        outputs = outcome
        trace.written = [home.array.value for home in written.values()]
        for home in written.values() if trace.notes_writes else ():
            trace.program.apply(note_write, home.array, shared=False)

    def start_afresh() -> None:
        for storage in storages:
            storage.node, storage.changed = None, False
        for storage, home in written.items():
            storage.held = home
        for storage, output in zip(computed, outputs, strict=False):
            storage.held = Buffer(output)
        trace.segment = Segment(trace.program)
        trace.symbols.keep(used)
        if graph.definitions:
            found: dict[Atom, Size] = {s: _found(trace, outputs[at], axis) for s, (at, axis) in measured.items()}
            for pending in alive:
                pending.rename(found)
            trace.segment.checked = len(trace.graph.assumptions)

    to_the_end(start_afresh)
    return None


def storages_of(alive: list[Pending]) -> list[Storage]:
    return list(dict.fromkeys(array.storage for array in alive if isinstance(array, LazyArray)))


def _logical_axes(order: layout.Order) -> layout.Order:
    return () if order == layout.c_order(len(order)) else layout.inverse(order)


def _place_of(graph: Graph, symbol: Symbol) -> tuple[int, int | None]:
    """An output and its axis that will have this length, or else an output that will hold it."""
    for at, (node, axes) in enumerate(graph.outputs):
        if symbol.size in node.shape:
            return at, (layout.permute(node.shape, axes) if axes else node.shape).index(symbol.size)
    graph.outputs.append(Output(ops.size_value(graph, symbol.size)))
    return len(graph.outputs) - 1, None


def _found(trace: Trace, output: Known, axis: int | None) -> Size:
    """A symbol for the length that a launch has left in that place."""
    if axis is None:
        length = trace.program.apply(int, trace.readable(output), role="pure", shared=False)
    else:
        length = trace.program.let(output.value.shape[axis], "{}.shape[{}]", output, axis, role="pure")
    return trace.symbols.bind(length, 0)


def _execute(trace: Trace) -> list[Known] | str:
    """The graph's outputs, or the reason why NumPy must do its work."""
    graph, program, inputs = trace.graph, trace.program, trace.segment.inputs
    trace.segment.define_symbols(trace.symbols)
    try:
        executable = compiler.compile_graph(graph, trace.target)
    except Exception as error:
        if is_interruption(error) or isinstance(error, Warning):
            raise
        trace.compile_error = error
        return f"it could not be compiled: {error!r}"
    try:
        results = trace.run_compiled(executable, [known.value for known in inputs])
    except MemoryError:
        if graph.writes or trace.target.cuda:  # some writes may have been made, and must not be made again
            raise
        return "its kernels ran out of memory"
    if type(results) is not tuple:
        return "a check on the data failed" if results is False else "the arrays do not fit the kernel"
    trace.ledger.launch(graph)
    trace.launches.append(executable)
    template, role = f"{{}}({slots(len(inputs))})", "write" if graph.writes else "launch"
    known = program.let(results, template, executable.launch, *inputs, role=role, shared=False)
    program.check("{}" if results else "{} == ()", known)
    return [program.let(x, "{}[{}]", known, at, role="pure", shared=False) for at, x in enumerate(results)]
