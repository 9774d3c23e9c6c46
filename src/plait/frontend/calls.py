"""Decides what a call does during a trace. Whatever is not known to be safe is an effect, and gets real objects."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from types import FunctionType, GeneratorType, MethodType
from typing import Any, NamedTuple

import numpy as np

import plait.numpy  # noqa: F401  # fills the dispatch table
from plait.frontend import plain
from plait.frontend.foreign_derivatives import moved, only_moves, only_reports, reported, watched
from plait.tracing import dispatch
from plait.tracing.context import Declined, current, is_a
from plait.tracing.heap import LONGEST_GUARDED
from plait.tracing.table import Attribute, Method, Table, implements, name_of
from plait.tracing.trace import Trace


class Call(NamedTuple):
    """What the user's frame calls next, in the order that its stack needs."""

    kwargs: dict[str, Any]
    args: tuple[Any, ...]
    function: Any


# A handler gives the result of a builtin, or a `Call`. If it raises `Declined`, it must have changed nothing.
handles = Table()
# The same by the type of what is called. These get the callable, its arguments and its keywords.
handles_instances = Table()
# By the type of what is subscripted. These get `operator.getitem` or `operator.setitem`, and its arguments.
subscripts = Table()
# By operator: the last resort, which calls the special method of a Python class.
overloads = Table()

_LIBRARY_MODULES = ("numpy.random", "numpy.linalg", "numpy.fft")
_LIBRARY_FUNCTIONS = {id(f) for f in (np.dot, np.matmul, np.vdot, np.inner, operator.matmul)}
_MODULES_WITHOUT_ARRAY_WORK = {"logging", "warnings", "collections", "queue", "inspect"}
_ACT_ON_FIRST = {id(f) for f in (operator.getitem, operator.setitem, operator.delitem, operator.iadd)}
_PRINTS = {id(f) for f in (print, format, repr, str)}
_DO_NO_ARRAY_WORK = _PRINTS | {id(f) for f in (id, len, getattr, setattr, hasattr, isinstance, next)}


def invoke(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function` as instrumented code would."""
    kwargs, args, function = resolve(function, args, kwargs)
    return function(*args, **kwargs)


def resolve(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    trace = current()
    while type(function) is MethodType:
        function, args = function.__func__, (function.__self__, *args)
    args = tuple(map(plain.unsettled, args))
    reason = ""
    for way in () if trace.eager else (*_ways(function, args, kwargs), _overload):
        try:
            result = way(function, args, kwargs)
        except Declined as refusal:
            reason = str(refusal) or reason
        else:
            return result if type(result) is Call else Call({}, (result,), _same)
    return _foreign(trace, function, args, kwargs, reason)


def _same(value: Any) -> Any:
    return value


def _ways(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Callable[..., Any]]:
    """What to try, in order, before the call counts as foreign."""
    if plain.is_arithmetic(function, args, kwargs):
        return [plain.calculate]
    ways: list[Callable[..., Any]] = [_handle] if handles.get(function) else []
    if _has_rule(function, args):
        ways.append(_record)
    elif plain.is_pure(function, args):
        ways.append(plain.evaluate)
    if ways and (outside := current().heap.original(function)):  # these ways follow from its identity
        current().program.expect(outside)
    if ways or is_a(function, (Method, Attribute)):
        return ways
    kind = type if is_a(function, type) else type(function)
    return [handles_instances.get(kind) or handles_instances.get(object)]  # type: ignore[list-item]


def _handle(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    handler = handles.get(function)
    assert handler is not None
    if kwargs:
        try:
            inspect.signature(handler).bind(*args, **kwargs)
        except TypeError:
            raise Declined from None
    return handler(*args, **kwargs)


def _overload(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (handler := overloads.get(function)) is None or kwargs:
        raise Declined
    return handler(*args)


def _record(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return dispatch.record(current(), function, args, kwargs)


def _has_rule(function: Any, args: tuple[Any, ...]) -> bool:
    """Operators, builtins and methods have rules too, but only for arrays."""
    if type(function) in (Method, Attribute) or function is operator.getitem or function is operator.setitem:
        return bool(args and (plain.is_array(args[0]) or type(args[0]) is np.ufunc) and implements.get(function))
    if not implements.get(function):
        return False
    return _module_of(function).startswith("numpy") or any(map(plain.is_array, args))


def _module_of(function: Any) -> str:
    if type(function) is np.ufunc:
        return "numpy"
    try:
        return str(function.__module__ if is_a(function, type) else object.__getattribute__(function, "__module__"))
    except AttributeError:
        return ""


def _foreign(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> Call:
    name = "" if trace.eager else name_of(function)
    trace.effect(f"{name}: {reason}" if reason else f"it calls {name}")
    if trace.levels:
        return _foreign_while_differentiating(trace, function, args, kwargs, reason)
    return _real_call(trace, function, args, kwargs, reason)


def _foreign_while_differentiating(
    trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str
) -> Call:
    leaked = [level.leaked for level in trace.levels]
    given = tuple(map(trace.levels.recovered, args))
    named, args, real = _real_call(trace, function, given, kwargs, reason)
    on_first = type(function) in (Method, Attribute) or id(function) in _ACT_ON_FIRST
    receiver = args[0] if on_first and type(function) is not Method else getattr(real, "__self__", None)
    module = _module_of(type(receiver) if on_first else function)
    call = functools.partial(real, *args, **named)
    operands, name = (receiver if on_first else real, args, named), name_of(function)
    if function is setattr or function is object.__setattr__ or (on_first and only_moves(function, receiver, module)):
        trace.levels.note_stored(given[1:])
    if id(function) in _PRINTS or only_reports(function, module):
        for level, before in zip(trace.levels, leaked, strict=True):
            level.leaked = before
        call = functools.partial(reported, call, operands)
    elif only_moves(function, receiver, module):
        call = functools.partial(moved, name, call, receiver, operands)
    else:
        why = f"{name} does not compile" + (f" ({reason})" if reason else "")
        call = functools.partial(watched, why, call, operands, only_looks=_only_passes_arrays_on(function))
    return Call({}, (), call)


def _real_call(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> Call:
    reveal = trace.heap.reveal
    function, args, kwargs = reveal(function), tuple(map(reveal, args)), {k: reveal(v) for k, v in kwargs.items()}
    if not trace.eager:
        _account(trace, function, args, kwargs, reason)
        for generator in (x for x in args if type(x) is GeneratorType):
            trace.heap.outlast(generator)
        if is_a(function, type) and type(trace.heap.in_class(function, "__del__")) is FunctionType:
            return Call({}, (), lambda: trace.heap.outlast(function(*args, **kwargs)))
    if type(function) is Method:
        return Call(kwargs, args[1:], getattr(args[0], function.name))
    return Call(kwargs, args, operator.attrgetter(function.name) if type(function) is Attribute else function)


def _account(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> None:
    """Notes a foreign call that does array work, as a library call or as a fallback."""
    acts_on_first = bool(args) and (type(function) in (Method, Attribute) or id(function) in _ACT_ON_FIRST)
    module = _module_of(type(args[0]) if acts_on_first else function)
    operands = (*args, *kwargs.values())
    if acts_on_first:  # a list that is handed an array does no work on it
        operands = () if type(args[0]) in (tuple, list) else args[:1]
    if module.startswith(_LIBRARY_MODULES) or id(function) in _LIBRARY_FUNCTIONS or _is_method(function, "dot"):
        trace.library_calls.append(name_of(function))
    elif _only_passes_arrays_on(function) or module.partition(".")[0] in _MODULES_WITHOUT_ARRAY_WORK:
        return
    elif module.startswith("numpy") or _holds_arrays(operands) or (reason and _may_use_numpy(function)):
        trace.fall_back(name_of(function), reason or "it does not compile")


def _may_use_numpy(function: Any) -> bool:
    """For a function that cannot be instrumented, whose work nobody sees."""
    return type(function) is FunctionType and any(value is np for value in function.__globals__.values())


def _only_passes_arrays_on(function: Any) -> bool:
    """Printing or storing an array is an effect, but no work that a kernel could have done."""
    if is_a(function, type) and issubclass(function, BaseException):
        return True
    return id(function) in _DO_NO_ARRAY_WORK or type(function) is Attribute or _is_method(function, "tolist")


def _is_method(function: Any, name: str) -> bool:
    return type(function) is Method and function.name == name


def _holds_arrays(values: tuple[Any, ...]) -> bool:
    items = [item for x in values for item in (x[:LONGEST_GUARDED] if type(x) in (tuple, list) else (x,))]
    return any(hasattr(type(x), "__array__") and not is_a(x, (np.generic, type)) for x in items)
