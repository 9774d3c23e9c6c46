"""Traces one call, from its arguments to its result."""

from __future__ import annotations

from typing import Any

from plait.frontend import containers, functions, numpy_code, objects, overloads, results  # noqa: F401  # tables of handlers
from plait.frontend.calls import invoke
from plait.frontend.iteration import is_local_generator
from plait.ir.graph import Source
from plait.tracing.context import Abandoned, is_interruption
from plait.tracing.error_mode import QUIET_MODE, error_mode, is_quiet
from plait.tracing.program import Known, Program
from plait.tracing.trace import Trace

ABANDONED = object()


def run(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of the call, or `ABANDONED` if nothing was done and the function should run as it is."""
    if code := getattr(function, "__code__", None):
        trace.source = Source(code.co_filename, code.co_firstlineno)
    with trace.running():
        try:
            return _call(trace, function, args, kwargs)
        except Abandoned:
            trace.roll_back()
            return ABANDONED
        finally:
            trace.turn_eager()  # for a generator that outlives the call


def _call(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return _finish(trace, _start(trace, function, args, kwargs))
    except Exception as error:
        trace.forgive_failed_fallback()
        trace.stop_recording("it raises an exception")
        # Pending work is dropped, as if the signal had come before it.
        if trace.half_committed or is_interruption(error):
            raise
        if isinstance(error, RecursionError):  # the hooks need frames of their own
            trace.fall_back("the call", "it recurses too deeply")
            trace.abandon_if_possible()
        try:
            trace.commit()
        except Exception as earlier:  # the call would never have got as far as `error`
            earlier.__context__ = error.__context__
            raise
        if isinstance(error, StopIteration):
            error.value = trace.heap.reveal(error.value)
        raise


def _start(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    program, heap = trace.program, trace.heap
    if is_quiet():
        program.check("({}() is {} or {}())", error_mode, QUIET_MODE, is_quiet)
    else:
        trace.stop_recording("floating-point errors are not quiet")
    positional, named = Known(args, Program.ARGS), Known(kwargs, Program.KWARGS)
    program.check("len({}) == {}", positional, len(args))
    if kwargs:
        program.check("tuple({}) == {}", named, tuple(kwargs))
    else:
        program.check("not {}", named)
    given = [heap.admit(program.let(value, "{}[{}]", positional, at)) for at, value in enumerate(args)]
    keywords = {name: heap.admit(program.let(value, "{}[{}]", named, name)) for name, value in kwargs.items()}
    return invoke(heap.admit(Known(function)), *given, **keywords)


def _finish(trace: Trace, result: Any) -> Any:
    if is_local_generator(result):
        trace.stop_recording("it returns a generator")
        trace.fall_back(result.__name__, "a generator's work runs after the call has ended")
        trace.abandon_if_possible()
    steps = sum(step.role != "pure" for step in trace.program.steps)
    if not (trace.forced or trace.notes_writes or trace.ledger.replay_pays(steps)):
        trace.stop_recording("it does too little array work")
    if trace.program.recording and not results.can_rebuild(result, {}):
        trace.stop_recording("it returns an object that a replay cannot make")
    stores = list(trace.heap.stores)
    trace.made_stores = bool(stores)
    trace.commit()
    if trace.program.recording:
        made: dict[int, Known] = {}
        for store in stores:
            value = results.rebuild(store.value, made)
            trace.program.let(None, "{}({}, {}, {})", store.function, store.place, store.key, value, shared=False)
        trace.program.finish(results.rebuild(result, made))
    return trace.heap.reveal(result)
