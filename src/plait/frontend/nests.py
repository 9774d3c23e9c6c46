"""Takes apart and rebuilds the containers that hold arrays, during a trace, with the guards that a replay needs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from plait.frontend.calls import invoke
from plait.tracing.context import StandIn, current, is_a
from plait.tracing.heap import is_atom, make_instance, make_tuple


class Structure(NamedTuple):
    kind: type | None  # None for a leaf
    keys: tuple[Hashable, ...] = ()
    parts: tuple[Structure, ...] = ()

    def __str__(self) -> str:
        if self.kind is None:
            return "*"
        names = [f"{key!r}: " * (self.kind is dict) for key in self.keys]
        return f"{self.kind.__name__}({', '.join(map('{}{}'.format, names, self.parts))})"


LEAF = Structure(None)


def _children(value: Any) -> tuple[type, dict[Any, Any]] | None:
    kind, heap = type(value), current().heap
    if is_a(value, StandIn):
        return None
    if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return kind, dict(enumerate(value))
    if kind in (list, dict) and not heap.is_local(value) and (kind is list or all(map(is_atom, value))):
        keys = range(heap.ask(len, value)) if kind is list else heap.ask(tuple, value)
        return kind, {key: heap.read_item(value, key) for key in keys}
    if dataclasses.is_dataclass(kind):
        return kind, {field.name: invoke(getattr, value, field.name) for field in dataclasses.fields(value)}
    if not issubclass(kind, Mapping):
        return (list, dict(enumerate(value))) if kind is list else None
    if not heap.is_local(value):
        current().effect(f"it reads a {kind.__name__}")
    return dict, dict(value)


def flatten(value: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _collect(value, leaves)


def _collect(value: Any, leaves: list[Any]) -> Structure:
    """No closure: its cycle would keep the leaves alive, and a launch would store them."""
    if (found := _children(value)) is None:
        leaves.append(value)
        return LEAF
    return Structure(found[0], tuple(found[1]), tuple(_collect(part, leaves) for part in found[1].values()))


def leaves_like(structure: Structure, value: Any) -> list[Any]:
    """The leaves of `value`, which must be nested in the same way. A list may stand for a tuple."""
    if structure.kind is None:
        return [value]
    if (found := _children(value)) is None or set(found[1]) != set(structure.keys):
        raise TypeError(
            f"tangents and cotangents must be nested like their values: {structure}, not {flatten(value)[1]}"
        )
    return [leaf for key, part in zip(*structure[1:], strict=True) for leaf in leaves_like(part, found[1][key])]


def rebuild(structure: Structure, leaves: Iterator[Any]) -> Any:
    kind, keys, parts = structure
    return next(leaves) if kind is None else _container(kind, keys, [rebuild(part, leaves) for part in parts])


def with_leaves(value: Any, leaves: Iterator[Any], change: Callable[[Any], Any] = lambda other: other) -> Any:
    """Like `rebuild`, but a dataclass keeps its attributes that are not fields, after `change`."""
    if (found := _children(value)) is None:
        return next(leaves)
    kind, parts = found[0], {key: with_leaves(part, leaves, change) for key, part in found[1].items()}
    if dataclasses.is_dataclass(kind) and kind.__dictoffset__:
        heap = current().heap
        for name in _attribute_names(value) if heap.is_local(value) else heap.ask(_attribute_names, value):
            # What a cached property has kept is made again, of the new leaves.
            if name not in parts and type(heap.in_class(kind, name)) is not functools.cached_property:
                parts[name] = change(invoke(getattr, value, name))
    return _container(kind, tuple(parts), list(parts.values()))


def _attribute_names(instance: Any) -> tuple[str, ...]:
    return tuple(vars(instance))


def _container(kind: type, keys: tuple[Any, ...], values: list[Any]) -> Any:
    if issubclass(kind, tuple):
        return make_tuple(kind, *values)
    if kind in (list, dict):
        return current().heap.adopt(values if kind is list else dict(zip(keys, values, strict=True)))
    return current().heap.adopt(make_instance(kind, keys, *values))
