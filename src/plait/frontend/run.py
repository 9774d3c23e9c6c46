"""Traces one call, from its arguments to its result."""

from __future__ import annotations

from typing import Any

from plait.frontend import containers, functions, objects  # noqa: F401  # they fill the tables of handlers
from plait.frontend.calls import invoke
from plait.frontend.hooks import Abandoned
from plait.ir.graph import Source
from plait.tracing.array import LazyArray
from plait.tracing.error_mode import QUIET_MODE, error_mode, is_quiet
from plait.tracing.heap import fields, is_atom, is_tuple, items_of, make_tuple
from plait.tracing.program import Known, Program, slots
from plait.tracing.scalar import Scalar
from plait.tracing.trace import Trace

ABANDONED = object()


def run(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of the call, or `ABANDONED` if nothing was done and the function should run as it is."""
    if code := getattr(function, "__code__", None):
        trace.source = Source(code.co_filename, code.co_firstlineno)
    with trace.running():
        try:
            return _finish(trace, _start(trace, function, args, kwargs))
        except Abandoned:
            return ABANDONED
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
        finally:
            trace.eager = True  # for a generator that outlives the call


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
    trace.commit()
    if trace.program.recording:
        trace.program.finish(_rebuild(trace, result, {}))
    return trace.heap.reveal(result)


def _rebuild(trace: Trace, value: Any, made: dict[int, Known | None]) -> Known:
    """Records how a replay makes the result."""
    if type(value) in (LazyArray, Scalar):
        return value.known  # type: ignore[no-any-return]
    if original := trace.heap.original(value):
        return original
    if is_atom(value):
        return Known(value)
    if id(value) not in made:
        made[id(value)] = None  # it stays so while the parts are made, which catches a cycle
        made[id(value)] = _assemble(trace, value, made)
    if (known := made[id(value)]) is None:
        trace.stop_recording(f"it returns a {type(value).__name__} that a replay cannot make")
    return known or Known(None)


def _assemble(trace: Trace, value: Any, made: dict[int, Known | None]) -> Known | None:
    def let(template: str, parts: Any, *constants: Any) -> Known:
        operands = [_rebuild(trace, part, made) for part in parts]
        return trace.program.let(None, template, *constants, *operands, shared=False)

    kind = type(value)
    if kind is tuple:
        return let(f"({slots(len(value))})", value)
    if is_tuple(value):
        return let(f"{{}}({slots(len(value) + 1)})", items_of(value), make_tuple, kind)
    if kind is slice:
        return let("slice({}, {}, {})", (value.start, value.stop, value.step))
    if not trace.heap.is_local(value):
        return None
    if kind is list:
        return let(f"[{slots(len(value))}]", value)
    if kind is dict:
        return let("{{" + "{}: {}, " * len(value) + "}}", [part for item in value.items() for part in item])
    if objects.is_plain_class(kind) and functions.is_traceable(kind.__init__):
        stored = fields(value)
        return let(f"{{}}({slots(len(stored) + 2)})", stored.values(), _instance, kind, tuple(stored))
    return None


def _instance(kind: type, names: tuple[str, ...], *values: Any) -> Any:
    instance: Any = object.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(instance, name, value)
    return instance
