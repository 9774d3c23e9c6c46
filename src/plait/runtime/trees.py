"""Values nested in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None)})
_UNWANTED = ATOMS | {np.ndarray}


@functools.lru_cache(256)
def _is_leaf(kind: type) -> bool:
    is_sequence = kind in (list, tuple) or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
    return not (is_sequence or issubclass(kind, dict) or dataclasses.is_dataclass(kind))


def children(value: Any) -> dict[Any, Any] | None:
    """By position, key or name, or None for a leaf. A sequence of nothing but numbers and strings has none."""
    kind: type = type(value)
    if _is_leaf(kind):
        return None
    if issubclass(kind, dict):
        return dict(dict.items(value))
    if issubclass(kind, list | tuple):
        return {} if ATOMS.issuperset(map(type, value)) else dict(enumerate(value))
    declared = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return declared | getattr(value, "__dict__", {})


def has_parts(container: Any, parts: dict[Any, Any]) -> bool:
    """Whether its children are still these very objects."""
    now = children(container) or {}
    return [*now] == [*parts] and all(map(operator.is_, now.values(), parts.values()))


def leaves(tree: Any) -> list[Any]:
    """Each leaf that is no plain number or string, once."""
    return [leaf for leaf in walk(tree, children) if type(leaf) not in ATOMS]


def walk(tree: Any, parts_of: Callable[[Any], dict[Any, Any] | None]) -> Iterator[Any]:
    """Each object that has no parts, once, in order."""
    pending, seen = [tree], {}
    while pending:
        if id(value := pending.pop()) not in seen:
            seen[id(value)] = value
            if (parts := parts_of(value)) is None:
                yield value
            else:
                pending += reversed(parts.values())


def holds(is_wanted: Callable[[Any], bool], values: Iterable[Any]) -> bool:
    """Whether any of their leaves is wanted. It is quick for NumPy arrays and numbers, which never are."""
    for value in values:
        if type(value) not in _UNWANTED and (is_wanted(value) or any(map(is_wanted, leaves(value)))):
            return True
    return False


def path_to(leaf: Any, tree: Any) -> list[Any]:
    """The keys that lead to it."""
    pending: list[tuple[list[Any], Any]] = [([], tree)]
    while (entry := pending.pop(0))[1] is not leaf:
        pending += [([*entry[0], key], part) for key, part in (children(entry[1]) or {}).items()]
    return entry[0]


def replaced(tree: Any, change: Callable[[Any], Any], made: dict[int, tuple[Any, Any]]) -> Any:
    """`tree` with `change` applied to its leaves. Only the containers above a changed leaf are copied.

    `made` has the old and the new object by the identity of the old, so what was shared still is.
    """
    if type(tree) in ATOMS:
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
