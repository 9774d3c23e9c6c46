"""The names of a function's parameters, by which a wrapper sorts its arguments. A replay asks for them again."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType, MappingProxyType
from typing import Any

from plait.frontend.calls import handles
from plait.tracing.context import Deferred, current, require


class Description(Deferred):
    """What `inspect` has said about a function, for as long as only names are read from it."""

    def __init__(self, described: Any) -> None:
        self.described = described

    @property
    def kind(self) -> type:
        return type(self.described)

    def make(self) -> Any:
        if self.kind is inspect.FullArgSpec:  # its lists may have been local
            current().heap.reveal((self.described.args, self.described.kwonlyargs))
        return self.described

    def read(self, name: str) -> Any:
        require(self.real is None)
        if self.kind is inspect.Signature and name == "parameters":
            return Description(self.described.parameters)
        require(self.kind is inspect.FullArgSpec and name in ("args", "varargs", "varkw", "kwonlyargs"))
        names = getattr(self.described, name)
        return current().heap.adopt(names) if type(names) is list else names

    def names(self) -> tuple[str, ...]:
        require(self.real is None and self.kind is MappingProxyType)
        return tuple(self.described)


def _names_in_signature(function: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def _names_by_kind(function: Any) -> tuple[Any, ...]:
    found = inspect.getfullargspec(function)
    return tuple(found.args), found.varargs, found.varkw, tuple(found.kwonlyargs)


def _describe(describe: Callable[[Any], Any], names: Callable[[Any], Any], function: Any) -> Description:
    heap = current().heap
    require(type(function) is FunctionType and not heap.is_local(function))
    require(type(inspect.unwrap(function)) is FunctionType)
    heap.ask(names, function)
    return Description(describe(function))


@handles(inspect.signature)
def _signature(obj: Any) -> Description:
    return _describe(inspect.signature, _names_in_signature, obj)


@handles(inspect.getfullargspec)
def _getfullargspec(func: Any) -> Description:
    return _describe(inspect.getfullargspec, _names_by_kind, func)
