"""The dispatch table: which rule records a call of which function, found by the function's identity."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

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

    def __call__[R: Rule](self, *functions: Any) -> Callable[[R], R]:
        """A decorator that enters a rule. A string names a method."""

        def enter(rule: R) -> R:
            for function in functions:
                named = Method(function) if isinstance(function, str) else function
                self.entries[_key(named)] = named, rule
            return rule

        return enter

    def get(self, function: Any) -> Rule | None:
        entry = self.entries.get(_key(function))
        return entry[1] if entry else None


def _key(function: Any) -> Hashable:
    return function if type(function) in (Method, Attribute) else id(function)


implements = Table()
# The functions whose rules are right for complex numbers too. Any other is declined when it meets one.
_take_complex: set[Hashable] = set()


def allow_complex(*functions: Any) -> None:
    _take_complex.update(_key(Method(function) if isinstance(function, str) else function) for function in functions)


def allows_complex(function: Any) -> bool:
    return _key(function) in _take_complex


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
