"""Calls that plait cannot see into, while a derivative is being taken. What they make of active values has none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.derivatives.forward import Missing
from plait.runtime import trees
from plait.tracing.context import current
from plait.tracing.heap import is_atom
from plait.tracing.losses import is_inexact


def _leaves(value: Any) -> list[Any]:
    found, pending, seen = [], [value], set()
    while pending:
        if id(value := pending.pop()) not in seen:
            seen.add(id(value))
            parts = dict(enumerate(value)) if type(value) in (tuple, list) else trees.children(value)
            found += [value] if parts is None else []
            pending += parts.values() if parts else ()
    return found


def _is_transparent(value: Any) -> bool:
    """Whether it can neither hold nor reach other values."""
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    return is_atom(value) or isinstance(value, np.generic | np.random.Generator | np.random.RandomState)


def watched(name: str, call: Callable[[], Any], operands: Any, *, only_looks: bool) -> Any:
    """Makes the call. One that `only_looks` prints or stores its operands, and changes none."""
    trace, given = current(), _leaves(operands)
    missing = Missing(trace.source, f"{name} does not compile")
    may_reach_anything = not all(map(_is_transparent, given))
    touched = {id(level): any(map(level.losses.of, given)) for level in trace.levels}
    result = call()
    for level in trace.levels:
        if not (touched[id(level)] or (level.leaked and may_reach_anything)):
            continue
        made = [x for x in _leaves(result) if not trace.levels.is_lent(x) or not only_looks]
        # What it changes in place, or hides in an object, cannot be followed.
        in_place = result is None or any(map(trace.levels.is_lent, made))
        if not only_looks and ((in_place and touched[id(level)]) or not all(map(_is_transparent, made))):
            raise missing.error()
        for value in (x for x in made if is_inexact(x) or type(x) is bytes):
            level.losses.add(value, missing)
    return result
