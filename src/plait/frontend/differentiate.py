"""What the transforms do during a trace: they open a level, call the function, and make arrays of the derivatives."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from plait.derivatives.tangents import variable
from plait.frontend import nests, plain
from plait.frontend.calls import invoke
from plait.ir import ops
from plait.tracing import tape
from plait.tracing.array import LazyArray
from plait.tracing.context import Declined, Fixed, current, kind_of
from plait.tracing.heap import is_atom
from plait.tracing.layout import Order
from plait.tracing.levels import Forward, Level, derived, node_of

_FLOATS = (np.dtype("f4"), np.dtype("f8"))
_PLAIN = (np.ndarray, np.generic, int, float, complex, slice, enum.Enum, FunctionType, np.random.Generator)


class _Kind(NamedTuple):
    """What a derivative has in common with its array, besides the shape."""

    dtype: np.dtype[Any]
    order: Order
    is_scalar: bool


def _dtype_of(leaf: Any) -> np.dtype[Any]:
    if issubclass(kind := kind_of(leaf), np.ndarray):
        return invoke(getattr, leaf, "dtype")  # type: ignore[no-any-return]
    return np.dtype(kind if issubclass(kind, int | float | complex | np.generic) else object)


def copied(leaf: Any, dtype: np.dtype[Any] | None = None) -> LazyArray:
    """A lazy array in memory of its own, or a lazy scalar for a number."""
    if not (
        _dtype_of(leaf).kind in "biuf" and (not issubclass(kind_of(leaf), np.ndarray) or kind_of(leaf) is np.ndarray)
    ):
        raise TypeError(f"derivatives are for NumPy arrays and numbers that are real, not for {_described(leaf)}")
    copy = invoke(np.array, leaf, dtype)
    try:
        if type(copy) is not LazyArray:
            copy = invoke(np.array, copy)  # NumPy has mended a layout that does not compile
            current().lazy(copy)
    except Declined as refusal:
        raise TypeError(f"{_described(leaf)} cannot be differentiated: {refusal}") from None
    return copy if kind_of(leaf) is np.ndarray else invoke(operator.getitem, copy, ())  # type: ignore[no-any-return]


def _described(leaf: Any) -> str:
    return (
        f"an array of {_dtype_of(leaf)}" if kind_of(leaf) is np.ndarray else f"a value of type {kind_of(leaf).__name__}"
    )


def _is_plain(leaf: Any) -> bool:
    """Whether it is no container, whose arrays would go unnoticed."""
    return is_atom(leaf) or issubclass(kind_of(leaf), _PLAIN)


def _inexact(leaves: Sequence[Any]) -> dict[int, LazyArray]:
    """Copies of the leaves that have derivatives, by position."""
    for leaf in leaves:
        if not _is_plain(leaf):
            raise TypeError(
                f"derivatives cannot look for arrays in {_described(leaf)}: use tuples, lists, dicts and dataclasses"
            )
    return {at: copied(leaf) for at, leaf in enumerate(leaves) if _dtype_of(leaf).kind in "fc"}


def _merged(leaves: list[Any], copies: dict[int, LazyArray]) -> Iterator[Any]:
    return (copies.get(at, leaf) for at, leaf in enumerate(leaves))


def _without_aux(result: Any, has_aux: Any) -> tuple[Any, tuple[Any, ...]]:
    if not plain.frozen(has_aux):
        return result, ()
    if kind_of(result) not in (tuple, list) or invoke(len, result) != 2:
        raise TypeError("with has_aux=True, the function must return a pair: its result and the auxiliary data")
    return invoke(operator.getitem, result, 0), (invoke(operator.getitem, result, 1),)


def _closed[Carrier](level: Level[Carrier], results: dict[int, LazyArray]) -> dict[int, Carrier | None]:
    return dict(zip(results, level.close([current().lazy(y).node for y in results.values()]), strict=True))


def jvp(function: Callable[..., Any], primals: Any, tangents: Any, has_aux: Any) -> tuple[Any, ...]:
    if not all(kind_of(given) in (tuple, list) for given in (primals, tangents)):
        raise TypeError("jvp needs its primals and its tangents in tuples or lists")
    trace, (leaves, structure) = current(), nests.flatten(primals)
    directions, level = nests.leaves_like(structure, tangents), Forward()
    with trace.levels.running(level):
        variables = _inexact(leaves)
        for at in (at for at, direction in enumerate(directions) if direction is not None):
            if at not in variables:
                raise TypeError(f"only floats have tangents: that of {_described(leaves[at])} must be None")
            direction = copied(directions[at], variables[at].dtype)
            node = tape.fitted(direction, (x := trace.lazy(variables[at])).shape)
            level.watch(x, derived(ops.transpose(trace.graph, node, x.storage.order)))
        arguments = nests.with_leaves(primals, _merged(leaves, variables))
        result, aux = _without_aux(invoke(function, *arguments), has_aux)
        leaves, structure = nests.flatten(result)
        results = _inexact(leaves)
        found = _closed(level, results)

    def tangent(at: int) -> LazyArray | None:
        if at not in results:
            return None
        y, carrier = trace.lazy(results[at]), found[at]
        node = ops.full(trace.graph, y.shape, 0, y.dtype) if carrier is None else node_of(carrier, y.shape)
        return derived(node, is_scalar=results[at].is_scalar)

    return result, nests.rebuild(structure, map(tangent, range(len(leaves)))), *aux


class Tape(Fixed):
    """All that a pullback needs but its saved arrays. It is the same in each replay of the forward pass."""

    def __init__(self, pieces: list[tape.Piece]) -> None:
        self.pieces = pieces
        self.arguments = self.results = nests.LEAF
        self.variables: list[tuple[tape.Slot, _Kind] | None] = []  # for each leaf of the arguments
        self.outputs: list[tuple[tape.Slot, np.dtype[Any]] | None] = []  # for each leaf of the results
        self.runner: Any = None  # it keeps the replays of calls from outside any trace


class Recording(NamedTuple):
    result: Any
    tape: Tape
    saved: list[Any]
    aux: tuple[Any, ...]  # empty without `has_aux`


def record(function: Callable[..., Any], primals: Any, has_aux: Any) -> Recording:
    return _record(functools.partial(invoke, function), primals, has_aux)


def _record(call: Callable[..., Any], primals: Any, has_aux: Any) -> Recording:
    trace, (leaves, structure) = current(), nests.flatten(primals)
    level = tape.Reverse(len(leaves))
    made = Tape(level.pieces)
    with trace.levels.running(level):
        variables = _inexact(leaves)
        made.arguments, made.variables = structure, [None] * len(leaves)
        for at in variables:
            level.watch(x := trace.lazy(variables[at]), at)
            made.variables[at] = at, _Kind(x.dtype, x.storage.order, variables[at].is_scalar)
        arguments = nests.with_leaves(primals, _merged(leaves, variables))
        result, aux = _without_aux(call(*arguments), has_aux)
        leaves, made.results = nests.flatten(result)
        results, made.outputs = _inexact(leaves), [None] * len(leaves)
        for at, slot in _closed(level, results).items():
            made.outputs[at] = None if slot is None else (slot, results[at].dtype)
    return Recording(result, made, trace.heap.adopt(level.saved), aux)


def pull(made: Tape, saved: Any, cotangent: Any) -> Any:
    trace, saved = current(), nests.flatten(saved)[0]
    given = zip(made.outputs, nests.leaves_like(made.results, cotangent), strict=True)
    copies = {output[0]: copied(leaf, output[1]) for output, leaf in given if output and leaf is not None}
    cotangents = {slot: trace.lazy(copies.pop(slot)) for slot in list(copies)}
    tape.pull(made.pieces, saved, cotangents)

    def gradient(slot: tape.Slot, kind: _Kind) -> LazyArray:
        return derived(cotangents[slot].node, kind.order, is_scalar=kind.is_scalar)

    return nests.rebuild(made.arguments, (entry and gradient(*entry) for entry in made.variables))


class Options(NamedTuple):
    argnums: int | tuple[int, ...]
    has_aux: bool
    allow_int: bool


def value_and_grad(function: Callable[..., Any], options: Options, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    argnums, has_aux, allow_int = plain.frozen(options)
    numbers = (argnums,) if isinstance(argnums, int) else argnums
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise TypeError(f"argnums is {argnums}, but the function is called with {len(args)} positional arguments")
    places = [number % len(args) for number in numbers]
    if len(set(places)) < len(places):
        raise ValueError(f"argnums names an argument twice: {argnums}")
    primals = tuple(args[at] for at in places)
    for leaf in () if allow_int else nests.flatten(primals)[0]:
        if leaf is not None and _dtype_of(leaf).kind not in "fc":
            raise TypeError(
                f"grad needs floats, but is given {_described(leaf)}; with allow_int=True its gradient is None"
            )

    def of_primals(*variables: Any) -> Any:
        chosen = dict(zip(places, variables, strict=True))
        return invoke(function, *(chosen.get(at, arg) for at, arg in enumerate(args)), **kwargs)

    value, made, saved, aux = _record(of_primals, primals, has_aux)
    if _dtype_of(value) not in _FLOATS or (kind_of(value) is np.ndarray and invoke(getattr, value, "ndim")):
        shape = (
            f" with the shape {plain.frozen(invoke(getattr, value, 'shape'))}" if kind_of(value) is np.ndarray else ""
        )
        raise TypeError(
            f"grad needs a function that gives one float, not {_described(value)}{shape}; see has_aux and vjp"
        )
    gradients = pull(made, saved, 1.0)
    return (value, *aux) if aux else value, gradients[0] if isinstance(argnums, int) else gradients


def grad(function: Callable[..., Any], options: Options, /, *args: Any, **kwargs: Any) -> Any:
    value, gradient = value_and_grad(function, options, *args, **kwargs)
    return (gradient, value[1]) if plain.frozen(options.has_aux) else gradient


def stop_gradient(value: Any) -> Any:
    trace, leaves = current(), nests.flatten(value)[0]
    frozen = _inexact(leaves)
    for storage in (trace.lazy(copy).storage for copy in frozen.values()):
        storage.write(variable(trace.graph, storage.read(), frozen=True))
    return nests.with_leaves(value, _merged(leaves, frozen), stop_gradient)
