"""Real values that depend on a differentiated argument, but were made where no derivative could follow."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from plait.derivatives.tangents import Missing


def is_inexact(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "fcO"
    return isinstance(value, float | complex | np.inexact)


def may_spell_a_float(value: Any) -> bool:
    """A word or a single character is often one object for the whole process, so its identity says nothing."""
    if type(value) is np.ndarray:
        return value.dtype.kind in "SUT"
    return type(value) is str and len(value) > 1 and any(map(str.isdigit, value))


def _owner(value: Any) -> Any:
    """The last array along the chain of bases, which all views of some memory share."""
    owner = value
    while isinstance(owner, np.ndarray) and (value := getattr(value, "base", None)) is not None:
        owner = value if isinstance(value, np.ndarray) else owner
    return owner


class Losses:
    """Values are known by identity, so they need no wrapper and may pass through any code."""

    def __init__(self) -> None:
        self._reasons: dict[int, tuple[Missing, Any]] = {}  # with what keeps the identity from being reused

    def __bool__(self) -> bool:
        return bool(self._reasons)

    def of(self, value: Any) -> Missing | None:
        entry = self._reasons.get(id(_owner(value)))
        return entry[0] if entry else None

    def add(self, value: Any, missing: Missing) -> None:
        owner, reasons = _owner(value), self._reasons
        key = id(owner)
        reasons[key] = (
            missing,
            weakref.ref(owner, lambda _: reasons.pop(key)) if isinstance(owner, np.ndarray) else owner,
        )
