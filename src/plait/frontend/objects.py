"""Making and calling objects during a trace, and the builtins that ask about their types."""

from __future__ import annotations

import abc
import functools
import operator
import sys
import types
import typing
import weakref
from typing import Any

from plait.frontend import attributes, hooks
from plait.frontend.calls import Call, handles, handles_instances, invoke, resolve
from plait.frontend.functions import is_traceable
from plait.frontend.jit import Jitted
from plait.frontend.plain import frozen
from plait.frontend.versions import PLACEHOLDER
from plait.numpy import lapack
from plait.tracing import dispatch
from plait.tracing.context import StandIn, current, is_a, kind_of, require
from plait.tracing.heap import is_named_tuple
from plait.tracing.journal import leaves

_ORDINARY_CHECKS: Any = (type.__instancecheck__, abc.ABCMeta.__instancecheck__)


@handles_instances(type)
def _instantiate(kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if "_fields" in vars(kind) and issubclass(kind, tuple) and is_named_tuple(kind):
        return kind(*args, **kwargs)
    require(attributes.is_plain_class(kind))
    if current().heap.in_class(kind, "__init__") is object.__init__:
        require(not (args or kwargs))
    else:
        require(is_traceable(kind.__init__))
    instance = current().heap.adopt(object.__new__(kind))
    if invoke(attributes.of_class(kind, "__init__"), instance, *args, **kwargs) is not None:
        raise TypeError("__init__() should return None")
    return instance


@handles(object.__init__)
def _initialize(instance: Any, /, *args: Any) -> None:
    require(not args)


@handles_instances(object)
def _call_instance(instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    kind = type(instance)
    if name := lapack.name_of_solver(instance):
        current().program.expect(current().heap.source_of(instance))
        *results, status = dispatch.record(current(), lapack.lapack, (name, *args), kwargs)
        return *results, invoke(int, status)
    require(is_traceable(current().heap.in_class(kind, "__call__")))
    return resolve(attributes.of_class(kind, "__call__"), (instance, *args), kwargs)


@handles(operator.call)
def _call(*args: Any, **kwargs: Any) -> Call:
    require(args)
    return resolve(args[0], args[1:], kwargs)


@handles(functools.partial)
def _make_partial(*args: Any, **kwargs: Any) -> Any:
    require(args and not is_a(args[0], (functools.partial, StandIn)))  # it would copy another partial's arguments
    made = functools.partial(args[0], *args[1:], **kwargs)
    current().heap.adopt(made.keywords)
    return current().heap.adopt(made)


@handles_instances(functools.partial)
def _call_partial(partial: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    function, first, keywords = (attributes.read(partial, name) for name in ("func", "args", "keywords"))
    require(len(args) >= sum(x is PLACEHOLDER for x in first))
    rest = iter(args)
    filled = [next(rest) if x is PLACEHOLDER else x for x in first]
    return resolve(function, (*filled, *rest), {**hooks.mapping(keywords), **kwargs})


@handles_instances(Jitted)
def _call_jitted(jitted: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    return resolve(attributes.read(jitted, "__wrapped__"), args, kwargs)


@handles(type)
def _type(*args: Any) -> type:
    require(len(args) == 1)
    return kind_of(args[0])


def _classes(wanted: Any) -> Any:
    """Declines if a class would answer for itself."""
    wanted = frozen(wanted)
    for part in leaves(wanted):
        for kind in part.__args__ if type(part) is types.UnionType else (part,):
            require(type(kind).__instancecheck__ in _ORDINARY_CHECKS)
    return wanted


@handles(isinstance)
def _isinstance(value: Any, wanted: Any, /) -> bool:
    kind = kind_of(value)
    require(is_a(value, (StandIn, type)) or not any("__class__" in vars(base) for base in kind.__mro__[:-1]))
    require(kind not in (weakref.ProxyType, weakref.CallableProxyType))
    return _issubclass(kind, wanted)


@handles(issubclass)
def _issubclass(kind: Any, wanted: Any, /) -> bool:
    kind, wanted = frozen(kind), _classes(wanted)
    answer = issubclass(kind, wanted)
    if any(type(part) is not type for part in leaves(wanted)):  # an abstract class may get a new member
        current().program.check("issubclass({}, {}) is {}", kind, wanted, answer)
    return answer


@handles(typing.cast)
def _cast(typ: Any, val: Any) -> Any:
    return val


@handles(callable)
def _callable(value: Any, /) -> bool:
    return callable(value)


@handles(super)
def _super(*args: Any) -> Call:
    require(not any(is_a(x, StandIn) for x in args))
    return Call({}, args, super)


@handles(locals, vars)
def _locals(*args: Any) -> Call:
    require(not args)
    return Call({}, (), lambda: {k: hooks.escape("it reads locals()", v) for k, v in sys._getframe(1).f_locals.items()})


handles(operator.is_)(hooks.identical)
