"""What a call's arguments hold, and which of it the function has been seen to change."""

from __future__ import annotations

import enum
import gc
import sys
import threading
import types
from collections.abc import Callable, Collection, Hashable
from concurrent.futures import Future
from typing import Any

import numpy as np

from plait.runtime import gpu
from plait.runtime.trees import ATOMS
from plait.tracing.methods import Decorated

_MOST_FOOTPRINTS = 64
_FLAGS = frozenset({bool, str, type(None)})


_CODE = (Decorated, type, types.ModuleType, types.FunctionType, types.CodeType, types.FrameType)
_CONSTANTS = (np.number, np.bool_, np.dtype, range, slice, enum.Enum, *_CODE)


def is_array(value: Any) -> bool:
    """Whether it has addresses. A sparse tensor or a lazy parameter has none, and counts as any other object."""
    if gpu.is_tensor(value):
        torch = sys.modules["torch"]
        return value.layout is torch.strided and not (value.is_nested or torch.nn.parameter.is_lazy(value))
    return isinstance(value, np.ndarray) or gpu.is_on_gpu(value)


def contents(value: Any) -> Collection[Any]:
    """The collector knows what any container or object holds, except NumPy's."""
    if isinstance(value, np.ndarray):
        return [*value.flat] if value.dtype == object else ()
    if isinstance(value, np.flatiter | np.void):
        return [value.base]
    if is_array(value) or isinstance(value, Future):
        return ()
    held = gc.get_referents(value)
    if isinstance(attributes := getattr(value, "__dict__", None), dict):
        return [*attributes.values(), *(part for part in held if part is not attributes)]
    return held


def mutable_parts(value: Any) -> list[Any]:
    """The arrays, containers and other objects that are reached from `value`, but not through code or a future."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return [value]
    if type(value) in ATOMS:
        return []
    found: dict[int, Any] = {}
    pending = [value]
    while pending:
        part = pending.pop()
        if type(part) is np.ndarray and not part.dtype.hasobject:
            found[id(part)] = part
        elif type(part) not in ATOMS and id(part) not in found and not isinstance(part, _CONSTANTS):
            found[id(part)] = part
            if not ATOMS.issuperset(map(type, held := contents(part))):
                pending += held
    return [part for part in found.values() if not isinstance(part, tuple)]


class Footprint:
    """What the traces for one set of flags did. A replay does no more."""

    def __init__(self) -> None:
        self.replayed = False
        self.opaque = False  # whether a trace ran code that plait cannot see into
        self.changes_objects = False  # by a store or a random draw
        self.written: set[int] = set()  # the positions of arguments, keywords last


class _Listener(threading.local):
    on_miss: Callable[[], None] | None = None


listener = _Listener()  # of the submitted call that this thread runs, if it counts on a footprint


class Footprints:
    def __init__(self) -> None:
        self._known: dict[Hashable, Footprint] = {}

    def expected(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Footprint | None:
        footprint = self._known.get(_flags(args, kwargs))
        return footprint if footprint and footprint.replayed and not footprint.opaque else None

    def note(self, args: tuple[Any, ...], kwargs: dict[str, Any], written: list[Any]) -> Footprint:
        """Adds the arrays that a trace wrote."""
        key = _flags(args, kwargs)
        footprint = self._known.get(key) or Footprint()
        if len(self._known) < _MOST_FOOTPRINTS:
            footprint = self._known.setdefault(key, footprint)
        for position, value in enumerate((*args, *kwargs.values()) if written else ()):
            arrays = [part for part in mutable_parts(value) if isinstance(part, np.ndarray)]
            if any(np.may_share_memory(array, other) for array in arrays for other in written):
                footprint.written.add(position)
        return footprint


def _flags(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    """An argument such as `inplace=True` or `out=None` decides what is written."""
    return *kwargs, *[value if type(value) in _FLAGS else ... for value in (*args, *kwargs.values())]
