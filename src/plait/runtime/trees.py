"""Values nested in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

_ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None)})


def children(value: Any) -> dict[Any, Any] | None:
    """By position, key or name. None for a leaf."""
    kind = type(value)
    if issubclass(kind, dict):
        return dict(dict.items(value))
    if kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return {} if _ATOMS.issuperset(map(type, value)) else dict(enumerate(value))
    if hasattr(kind, "__dataclass_fields__"):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def leaves(tree: Any) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each leaf that is no plain number or string, with the keys that lead to it."""
    pending: list[tuple[tuple[Any, ...], Any]] = [((), tree)]
    seen = set()
    while pending:
        path, value = pending.pop()
        if type(value) not in _ATOMS and id(value) not in seen:
            seen.add(id(value))
            if (parts := children(value)) is None:
                yield path, value
            else:
                pending += [((*path, key), part) for key, part in reversed(parts.items())]


def replaced(tree: Any, change: Callable[[Any], Any], made: dict[int, tuple[Any, Any]]) -> Any:
    """`tree` with `change` applied to its leaves. Only the containers above a changed leaf are copied.

    `made` has the old and the new object by the identity of the old, so what was shared still is.
    """
    if type(tree) in _ATOMS:
        return tree
    if id(tree) not in made:
        made[id(tree)] = tree, tree  # which ends a cycle
        if (parts := children(tree)) is None:
            made[id(tree)] = tree, change(tree)
        elif new := {key: x for key, part in parts.items() if (x := replaced(part, change, made)) is not part}:
            made[id(tree)] = tree, _with(tree, parts, new)
    return made[id(tree)][1]


def _with(container: Any, parts: dict[Any, Any], new: dict[Any, Any]) -> Any:
    if isinstance(container, tuple):
        return tuple.__new__(type(container), (parts | new).values())
    twin = copy.copy(container)
    for key, value in new.items():
        (type(twin).__setitem__ if isinstance(twin, list | dict) else object.__setattr__)(twin, key, value)
    return twin


def refill(container: Any, source: Any, change: Callable[[Any], Any]) -> None:
    """Gives a mutable `container` the contents of `source`, which is of its type, through `change`."""
    if isinstance(container, list):
        container[:] = map(change, source)
    elif isinstance(container, dict):
        contents = {key: change(value) for key, value in source.items()}
        container.clear()
        container.update(contents)
    elif not isinstance(container, tuple):
        for name, value in (getattr(source, "__dict__", None) or children(source) or {}).items():
            object.__setattr__(container, name, change(value))
