"""Calls of Python functions, which are instrumented in turn."""

from __future__ import annotations

import inspect
import sys
from types import FunctionType
from typing import Any

from plait.frontend.calls import Call, handles_instances
from plait.frontend.instrument import instrument
from plait.frontend.plain import contents
from plait.tracing.context import current, require
from plait.tracing.program import Known

# Their functions do no array work that plait could record, and some look at their callers' frames.
_UNTRACED = sys.stdlib_module_names - {"__main__"} | {"numpy", "plait"}
_WRITTEN_FOR_TRACING = (
    "plait.ids",
    "plait.nn",
    "plait.frontend.transforms",
    "plait.frontend.pure_calls",
    "plait.frontend.fingerprints",
)


def is_traceable(function: Any) -> bool:
    if type(function) is not FunctionType:
        return False
    module = str(function.__globals__.get("__name__"))
    if module == "dataclasses":  # `replace` is how a function returns a changed record
        return function.__name__ in ("replace", "_replace", "_is_dataclass_instance")
    return module.partition(".")[0] not in _UNTRACED or module in _WRITTEN_FOR_TRACING


@handles_instances(FunctionType)
def _call_function(function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    require(is_traceable(function))
    return call_instrumented(function, args, kwargs)


def call_instrumented(function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace = current()
    code, literals, catches, hooks = instrument(function.__code__)
    trace.ledger.enter(code, hooks)
    trace.mind_the_cost()
    require(not trace.eager)
    if catches:
        trace.catching[id(code)] = code
        if trace.segment.may_fail:  # its handlers must not see an earlier failure
            trace.end_piece()
    trace.literals |= literals
    copy = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    if trace.program.recording and not trace.heap.is_local(function):
        _guard(function, copy, needs_defaults=len(args) < code.co_argcount)
    if code.co_flags & inspect.CO_GENERATOR:
        return trace.heap.adopt(copy(*args, **kwargs))
    return Call(kwargs, args, copy)


def _has_a_module(function: FunctionType) -> bool:
    module = sys.modules.get(str(function.__globals__.get("__name__")))
    return getattr(module, "__dict__", None) is function.__globals__


def _guard(function: FunctionType, copy: FunctionType, *, needs_defaults: bool) -> None:
    """A replay accepts any function of the same code, so a lambda that is made afresh for each call still replays."""
    heap, program = current().heap, current().program
    known = heap.source_of(function)
    code, scope = function.__code__, Known(function.__globals__)
    if known.variable is None or _has_a_module(function):
        program.check("{}.__code__ is {}", known, code)
        if known.variable is not None:
            program.check("{}.__globals__ is {}", known, scope)
    else:  # it was sent by value, and the next copy has code and globals of its own
        builtins = getattr(function, "__builtins__")  # noqa: B009  # mypy forgets this name in its cache
        program.check("{}.__code__ == {} and {}.__builtins__ is {}", known, code, known, builtins)
        scope = program.let(scope.value, "{}.__globals__", known)
        program.check("{}.get('__package__') == {}", scope, scope.value.get("__package__"))
    heap.enter_scope(scope)
    for at, cell in enumerate(function.__closure__ or ()):
        heap.enter(program.let(cell, "{}.__closure__[{}]", known, at, role="pure"))
    if needs_defaults and function.__defaults__:
        copy.__defaults__ = heap.read_attribute(known, "__defaults__")
    if function.__kwdefaults__:
        copy.__kwdefaults__ = contents(heap.read_attribute(known, "__kwdefaults__"))
