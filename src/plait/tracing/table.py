"""The dispatch table: which rule records a call of which function, found by the function's identity."""

from __future__ import annotations

import contextlib
import operator
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.runtime.imports import late_import
from plait.tracing.context import Declined

type Rule = Callable[..., Any]


@dataclass(frozen=True)
class Method:
    """Calls the method `name` of its first argument."""

    name: str

    def __call__(self, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(receiver, self.name)(*args, **kwargs)


@dataclass(frozen=True)
class Attribute:
    """Reads the attribute `name`, which may be dotted, of its argument."""

    name: str

    def __call__(self, owner: Any) -> Any:
        return operator.attrgetter(self.name)(owner)


class Table:
    """Maps functions to rules without hashing them, which could run foreign code."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, tuple[Any, Rule]] = {}
        self.unread: list[str] = []  # modules that enter more rules, for methods and for what NumPy or plait defines

    def __call__[R: Rule](self, *functions: Any) -> Callable[[R], R]:
        """A decorator that enters a rule. A string names a method."""

        def enter(rule: R) -> R:
            for function in functions:
                named = Method(function) if isinstance(function, str) else function
                self.entries[_key(named)] = named, rule
            return rule

        return enter

    def get(self, function: Any) -> Rule | None:
        key = _key(function)
        while self.unread and (module := self._next_to_read(function, key)):
            late_import(module)
            with contextlib.suppress(ValueError):  # another thread has read it too
                self.unread.remove(module)
        entry = self.entries.get(key)
        return entry[1] if entry else None

    def _next_to_read(self, function: Any, key: Hashable) -> str | None:
        if entry := self.entries.get(key):  # perhaps from half a module: another thread's, or one that Ctrl-C cut short
            return home if (home := entry[1].__module__) in self.unread else None
        return next(iter(self.unread), None) if _may_be_unread(function) else None


def _may_be_unread(function: Any) -> bool:
    if type(function) in (types.FunctionType, types.BuiltinFunctionType):
        return str(function.__module__).partition(".")[0] in ("numpy", "plait", "_operator")
    return type(function) in (Method, Attribute, np.ufunc, type(np.sum))


def _key(function: Any) -> Hashable:
    return function if type(function) in (Method, Attribute) else id(function)


implements = Table()
# The functions whose rules are right for complex numbers too. Any other is declined when it meets one.
_take_complex: set[Hashable] = set()


def allow_complex(*functions: Any) -> None:
    _take_complex.update(_key(Method(function) if isinstance(function, str) else function) for function in functions)


def allows_complex(function: Any) -> bool:
    return bool(implements.get(function)) and _key(function) in _take_complex


def implements_complex[R: Rule](*functions: Any) -> Callable[[R], R]:
    """Enters a rule for real and complex numbers."""
    allow_complex(*functions)
    return implements(*functions)


def rule_for(function: Any) -> Rule:
    if (rule := implements.get(function)) is None:
        raise Declined(f"{name_of(function)} does not compile")
    return rule


def name_of(function: Any) -> str:
    if type(function) in (Method, Attribute):
        return f".{function.name}"
    try:
        return str(object.__getattribute__(function, "__name__"))
    except AttributeError:
        return function.__name__ if isinstance(function, type) else type(function).__name__
