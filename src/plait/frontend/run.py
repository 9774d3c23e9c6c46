"""Traces one call, from its arguments to its result."""

from __future__ import annotations

from typing import Any

from plait.frontend import containers, functions, numpy_code, objects, results  # noqa: F401  # tables of handlers
from plait.frontend.calls import invoke
from plait.ir.graph import Source
from plait.tracing.context import Abandoned
from plait.tracing.error_mode import QUIET_MODE, error_mode, is_quiet
from plait.tracing.program import Known, Program, undo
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
            undo(trace.undo_log)
            return ABANDONED
        finally:
            trace.eager = True  # for a generator that outlives the call


def _call(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return _finish(trace, _start(trace, function, args, kwargs))
    except Exception as error:
        trace.forgive_failed_fallback()
        trace.stop_recording("it raises an exception")
        try:
            trace.commit()
        except Exception as earlier:
            raise earlier from None  # the call would never have got as far as `error`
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
    if not (trace.forced or trace.ledger.replay_pays):
        trace.stop_recording("it does too little array work")
    if trace.program.recording and not results.can_rebuild(result):
        trace.stop_recording("it returns an object that a replay cannot make")
    trace.commit()
    if trace.program.recording:
        trace.program.finish(results.rebuild(result, {}))
    return trace.heap.reveal(result)
