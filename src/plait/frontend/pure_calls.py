"""A call as a pure function of its float arrays, in the form that a node of PyTorch's autograd needs.

`forward`, `back` and `forward_and_back` are traced like the user's code. The handlers work on stand-ins.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait.derivatives.tangents import DerivativeError
from plait.frontend import nests
from plait.frontend.calls import handles, invoke
from plait.frontend.differentiate import Tape, copied
from plait.frontend.transforms import Pullback, vjp
from plait.runtime import trees
from plait.tracing.array import LazyArray
from plait.tracing.context import Fixed, current, kind_of
from plait.tracing.layout import c_order

type Function = Callable[..., Any]


@dataclass(eq=False)
class Pattern(Fixed):
    """How to make a call's arguments of a flat list of values: its variables, its other floats, and then the rest."""

    structures: tuple[nests.Structure, ...]  # of each argument
    keywords: tuple[str, ...]  # the names of the last ones
    sources: tuple[int, ...]  # for each leaf, the number of its value
    variables: int
    floats: int


pattern = functools.lru_cache(1024)(Pattern)  # a replay requires the very same one


class Copy(NamedTuple):
    """What the function got for one of the floats, if it may have written it or returned a view of it."""

    number: int
    contents: Any
    is_written: bool | None  # None if code that plait cannot see into has had the chance


def forward(function: Function, /, *values: Any, pattern: Pattern) -> tuple[Any, ...]:
    """The floats that leave the function, none overlapping another; their tape and its saved values; the function's
    result; the same floats as they are in that result or in the copies; and the copies."""
    variables = _variables(pattern, values)
    outputs, pullback, aux = vjp(lambda *copies: _run(function, pattern, copies, values), *variables, has_aux=True)
    return outputs, pullback.tape, _without_copies(pullback.saved, values), *aux


def back(*values: Any, tape: Tape, count: int) -> Any:
    """Of `count` saved values, and then the cotangents."""
    return Pullback(tape, list(values[:count]))(values[count:])


def forward_and_back(function: Function, cotangents: Any, /, *values: Any, pattern: Pattern) -> Any:
    _, tape, saved, *_ = forward(function, *values, pattern=pattern)
    return Pullback(tape, list(saved))(cotangents)


def _handler[F: Function](function: F) -> F:
    """A trace calls it as it is, with stand-ins."""
    handles(function)(function)
    return function


@_handler
def _variables(pattern: Pattern, values: tuple[Any, ...]) -> tuple[Any, ...]:
    return values[: pattern.variables]


@_handler
def _run(function: Function, pattern: Pattern, variables: tuple[LazyArray, ...], values: tuple[Any, ...]) -> Any:
    copies = (*variables, *map(copied, values[pattern.variables : pattern.floats]))
    storages = [copy.storage for copy in copies]
    versions = [storage.version for storage in storages]
    result = _call(function, pattern, map((*copies, *values[pattern.floats :]).__getitem__, pattern.sources))
    _refuse_stores()
    leaves = nests.flatten(result)[0]
    if opaque := next((type(x) for x in leaves if current().heap.is_local(x)), None):
        raise TypeError(f"autograd cannot see into a {opaque.__name__}: return tuples, lists, dicts or dataclasses")
    viewed = {x.storage for x in leaves if type(x) is LazyArray}
    of_note = tuple(
        Copy(number, copy, is_written or (None if copy.settled else False))
        for number, copy in enumerate(copies)
        if (is_written := storages[number].version != versions[number]) or copy.settled or copy.storage in viewed
    )
    leaving = {id(x): x for x in (*leaves, *(copy.contents for copy in of_note)) if _is_float(x)}
    lazy = {key: x for key, x in leaving.items() if type(x) is LazyArray and not x.settled}
    sharers = collections.Counter(x.storage for x in lazy.values())
    apart = {key: copied(x) for key, x in lazy.items() if x.origin and sharers[x.storage] > 1}
    return tuple((leaving | apart).values()), (result, tuple(leaving.values()), of_note)


def _refuse_stores() -> None:
    """What is stored outside becomes a NumPy array, so a loss that used it would lack part of its gradient."""
    trace = current()
    if waiting := [x for store in trace.heap.stores for x in nests.flatten(store.value)[0] if type(x) is LazyArray]:
        trace.get_values()
        trace.levels.note_stored(waiting)
    if trace.levels[-1].has_stored:
        raise DerivativeError(
            "the function stores a value that depends on a tensor that requires a gradient, and autograd could not "
            "follow that: return the value, or store plait.stop_gradient(value)"
        )


def _call(function: Function, pattern: Pattern, leaves: Iterator[Any]) -> Any:
    arguments = [nests.rebuild(structure, leaves) for structure in pattern.structures]
    before = list(_containers(pattern.structures, arguments))
    positional = len(arguments) - len(pattern.keywords)
    keywords = dict(zip(pattern.keywords, arguments[positional:], strict=True))
    result = invoke(function, *arguments[:positional], **keywords)
    for container, parts in before:
        if not trees.has_parts(container, parts):
            raise TypeError(
                f"the function changes a {type(container).__name__} that holds float tensors, and autograd could not "
                "follow that: return the new values, or write them into the tensors"
            )
    return result


def _containers(structures: tuple[nests.Structure, ...], values: Any) -> Iterator[tuple[Any, dict[Any, Any]]]:
    for structure, value in zip(structures, values, strict=True):
        if structure.kind and (parts := trees.children(value)):
            yield value, parts
            yield from _containers(structure.parts, parts.values())


def _is_float(value: Any) -> bool:
    return issubclass(kind_of(value), np.ndarray | np.generic) and invoke(getattr, value, "dtype").kind in "fc"


def _without_copies(saved: list[Any], values: tuple[Any, ...]) -> tuple[Any, ...]:
    """`saved`. A trace puts each of `values` in the place of its copy, so the caller must watch them for changes."""
    return tuple(saved)


@handles(_without_copies)
def _without_copies_in_trace(saved: list[Any], values: tuple[Any, ...]) -> tuple[Any, ...]:
    given = set(map(id, values))
    originals = {
        storage.node: storage.home.array.value
        for storage in current().homes
        if storage.home and id(storage.home.array.value) in given
        if not storage.written and storage.order == c_order(len(storage.order))
    }

    def original(value: Any) -> Any:
        node = value.storage.node if type(value) is LazyArray and not value.settled else None
        return originals.get(node.inputs[0] if node.op == "variable" else node, value) if node else value

    return tuple(map(original, saved))
