"""Records how a replay makes the result of a call."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from plait.frontend.attributes import is_plain_class
from plait.frontend.functions import is_traceable
from plait.tracing.array import LazyArray
from plait.tracing.context import current
from plait.tracing.heap import fields, is_atom, is_tuple, make_instance, make_tuple
from plait.tracing.program import Known, slots
from plait.tracing.scalar import Scalar


class _Recipe(NamedTuple):
    template: str
    parts: Collection[Any]
    constants: tuple[Any, ...] = ()


def _is_leaf(value: Any) -> bool:
    return type(value) in (LazyArray, Scalar) or is_atom(value) or current().heap.original(value) is not None


def can_rebuild(value: Any, verdicts: dict[int, bool]) -> bool:
    if _is_leaf(value):
        return True
    if id(value) not in verdicts:
        verdicts[id(value)] = False  # if it holds itself
        if recipe := _recipe(value):
            verdicts[id(value)] = all(can_rebuild(part, verdicts) for part in recipe.parts)
    return verdicts[id(value)]


def rebuild(value: Any, made: dict[int, Known]) -> Known:
    """Work must have been committed. A container that appears twice is made once."""
    if type(value) in (LazyArray, Scalar):
        return value.known  # type: ignore[no-any-return]
    if _is_leaf(value):
        return current().heap.original(value) or Known(value)
    if id(value) not in made:
        recipe = _recipe(value)
        assert recipe is not None
        parts = [rebuild(part, made) for part in recipe.parts]
        made[id(value)] = current().program.let(None, recipe.template, *recipe.constants, *parts, shared=False)
    return made[id(value)]


def _recipe(value: Any) -> _Recipe | None:
    kind = type(value)
    if kind is tuple:
        return _Recipe(f"({slots(len(value))})", value)
    if is_tuple(value):
        return _Recipe(f"{{}}({slots(len(value) + 1)})", value, (make_tuple, kind))
    if kind is slice:
        return _Recipe("slice({}, {}, {})", (value.start, value.stop, value.step))
    if not current().heap.is_local(value):
        return None
    if kind is list:
        return _Recipe(f"[{slots(len(value))}]", value)
    if kind is dict:
        return _Recipe("{{" + "{}: {}, " * len(value) + "}}", [part for item in value.items() for part in item])
    if is_plain_class(kind) and (kind.__init__ is object.__init__ or is_traceable(kind.__init__)):
        stored = fields(value)
        return _Recipe(f"{{}}({slots(len(stored) + 2)})", stored.values(), (make_instance, kind, tuple(stored)))
    return None
