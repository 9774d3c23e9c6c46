"""Decorated functions as methods."""

from __future__ import annotations

import functools
from types import MethodType
from typing import Any


class Decorated:
    """A function with state of plait's own, which no call's order depends on."""

    __slots__ = ()


class BoundMethod:
    """Passes for Python's own, which would hand `.submit` on to its function and lose the instance."""

    __slots__ = ("__weakref__", "_method")

    def __init__(self, function: Any, instance: Any) -> None:
        self._method = MethodType(function, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _method_of(self)(*args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        method = _method_of(self)
        return functools.partial(method.submit, method.__self__) if name == "submit" else getattr(method, name)

    def __eq__(self, other: object) -> bool:
        return bool(_method_of(self) == (_method_of(other) if type(other) is BoundMethod else other))

    def __hash__(self) -> int:
        return hash(_method_of(self))

    def __repr__(self) -> str:
        return repr(_method_of(self))


_method_of = vars(BoundMethod)["_method"].__get__


def bind(function: Any, instance: Any) -> Any:
    return (BoundMethod if issubclass(type(function), Decorated) else MethodType)(function, instance)
