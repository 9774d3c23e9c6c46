"""Calls that plait cannot see into, while a derivative is being taken. What they make of active values has none."""

from __future__ import annotations

import collections
import functools
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from plait.derivatives.tangents import Missing
from plait.runtime import trees
from plait.tracing.context import current, is_a
from plait.tracing.heap import is_atom
from plait.tracing.losses import is_inexact
from plait.tracing.table import name_of

_HOLDERS = (tuple, list, dict, collections.deque, collections.OrderedDict, collections.defaultdict)
_COLLECTIONS = (tuple, list, set, frozenset, collections.deque)
_MAKE_HOLDERS = (
    *(collections.deque, collections.OrderedDict, collections.defaultdict, types.SimpleNamespace, functools.partial),
    *(iter, itertools.chain, itertools.combinations, itertools.islice, itertools.pairwise, itertools.product),
)
_OF_NAMED_TUPLES = {"_asdict", "_make", "_replace"}
_MAY_LOOP = {"extend", "extendleft", "update", "iadd", "setitem", "deque", "OrderedDict", "defaultdict", "_make"}
_SAVE = (np.save, np.savez, np.savez_compressed, np.savetxt)


def only_reports(function: Any, module: str) -> bool:
    """Whether it keeps nothing of its operands that the caller could get back."""
    return _is_among(function, _SAVE) or f"{module}.".startswith(("logging.", "warnings.", "numpy.testing."))


def only_moves(function: Any, receiver: Any, module: str) -> bool:
    """Whether it puts values into a container, or takes them out, as they are."""
    if type(receiver) in _HOLDERS or _is_among(function, _MAKE_HOLDERS):
        return True
    return module in ("queue", "inspect") or (module == "collections" and name_of(function) in _OF_NAMED_TUPLES)


def _is_among(function: Any, functions: tuple[Any, ...]) -> bool:
    return any(function is each for each in functions)


def reported(call: Callable[[], Any], operands: Any) -> Any:
    """Makes a call that `only_reports`, or one that formats its operand."""
    if type(result := call()) is str:
        current().levels.note_text([result], list(_leaves(operands)))
    return result


def moved(name: str, call: Callable[[], Any], receiver: Any, operands: Any) -> Any:
    """Makes a call that `only_moves`. If it loops over an array, the numbers that it keeps are new ones."""
    if name.lstrip(".") not in _MAY_LOOP:
        return _taken_back(call())
    return watched(f"{name} does not compile", lambda: (call(), receiver), (receiver, operands), only_looks=True)[0]


def _leaves(value: Any) -> Iterator[Any]:
    """Numbers too, since they are followed by identity."""
    return trees.walk(value, lambda x: dict(enumerate(x)) if is_a(x, _COLLECTIONS) else trees.children(x))


def _is_transparent(value: Any) -> bool:
    """Whether it can neither hold nor reach other values."""
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    return is_atom(value) or isinstance(value, np.generic | np.random.Generator | np.random.RandomState)


def _taken_back(result: Any) -> Any:
    levels = current().levels
    return levels.recovered(result) if levels.is_lent(result) else result


def watched(reason: str, call: Callable[[], Any], operands: Any, *, only_looks: bool) -> Any:
    """Makes the call. One that `only_looks` prints or stores its operands, and changes none."""
    trace, given = current(), list(_leaves(operands))
    missing = Missing(trace.source, reason)
    may_reach_anything = not all(map(_is_transparent, given))
    touched = {id(level): any(map(level.losses.of, given)) for level in trace.levels}
    result, unchanged = call(), set(map(id, given))
    trace.levels.note_text(_leaves(result), given)
    for level in trace.levels:
        if not (touched[id(level)] or (level.leaked and may_reach_anything)):
            continue
        made = [x for x in _leaves(result) if not (only_looks and (id(x) in unchanged or trace.levels.is_lent(x)))]
        # What it changes in place, or hides in an object, cannot be followed.
        in_place = result is None or any(map(trace.levels.is_lent, made))
        if not only_looks and ((in_place and touched[id(level)]) or not all(map(_is_transparent, made))):
            raise missing.error()
        for value in (x for x in made if is_inexact(x) or type(x) is bytes):
            level.losses.add(value, missing)
    return _taken_back(result)
