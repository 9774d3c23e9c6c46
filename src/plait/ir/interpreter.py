"""Runs a graph one NumPy call at a time. It defines what the primitives mean, and is the oracle for every pass."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from plait.ir import pairs, sizes
from plait.ir.graph import Graph, Node, map_sizes
from plait.ir.pairs import Array
from plait.ir.primitives import LOCATORS, DType
from plait.ir.sizes import Atom, Excess, Index, Quotient, Shape, Size, Symbol


class CheckFailed(Exception):
    """The graph does not apply to these arguments."""


def identity(combiner: str, dtype: DType) -> np.generic:
    """What `combiner` gives for no elements."""
    if combiner in ("fmax", "fmin") and dtype.kind == "f":
        return np.array(np.nan, dtype).flat[0]
    if "max" in combiner or "min" in combiner:
        ends = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1) if dtype.kind == "b" else None
        value = (ends or (np.iinfo(dtype).min, np.iinfo(dtype).max))["min" in combiner]
        return np.array(value, dtype).flat[0]
    return np.array(getattr(np, combiner).identity).astype(dtype).flat[0]  # type: ignore[no-any-return]


def _as_declared(graph: Graph, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    given = zip(graph.parameters, arguments, strict=True)
    return tuple(pairs.as_pairs(x) if p.attributes.get("paired") and np.iscomplexobj(x) else x for p, x in given)


def bind(graph: Graph, arguments: tuple[Any, ...]) -> dict[Atom, Size]:
    """The values that `arguments` give to the parameters' symbols."""
    known: dict[Atom, Size] = {}
    arguments = _as_declared(graph, arguments)
    for parameter, argument in zip(graph.parameters, arguments, strict=True):
        if np.ndim(argument) != len(parameter.shape) or np.asarray(argument).dtype != parameter.dtype:
            raise CheckFailed(f"the argument for {parameter} is not a {parameter.types[0]}")
        for size, extent in zip(parameter.shape, np.shape(argument), strict=True):
            if isinstance(atom := sizes.as_atom(size), Symbol) and extent >= atom.minimum:
                known.setdefault(atom, extent)
    for parameter, argument in zip(graph.parameters, arguments, strict=True):
        if tuple(sizes.substitute(size, known) for size in parameter.shape) != np.shape(argument):
            raise CheckFailed(f"the argument for {parameter} is not a {parameter.types[0]}")
    return known


def interpret(graph: Graph, *arguments: Any) -> tuple[Array, ...]:
    """Gives the outputs and writes the arguments, or raises `CheckFailed` and writes none."""
    known = bind(graph, arguments)
    values: dict[Node, Any] = dict(zip(graph.parameters, map(np.asarray, _as_declared(graph, arguments)), strict=True))
    _test_assumptions(graph, known)
    with np.errstate(all="ignore"):
        for node in graph.live():
            if node.op == "parameter":
                continue
            settings = {k: map_sizes(v, lambda size: sizes.substitute(size, known)) for k, v in node.attributes.items()}
            value = values[node] = evaluate(node, [values[given] for given in node.inputs], settings)
            if symbol := node.defines:
                known[symbol] = int(value) if node.op == "measure" else len(value[0])
                _test_assumptions(graph, known)
    outputs = tuple(np.array(values[node], order="C") for node, _ in graph.outputs)
    for parameter, contents in [(parameter, np.array(values[node])) for parameter, node in graph.writes.items()]:
        values[parameter][...] = contents
    shown = (x.transpose(axes).copy("K") if axes else x for x, (_, axes) in zip(outputs, graph.outputs, strict=True))
    return tuple(pairs.from_pairs(x) if at in graph.paired else x for at, x in enumerate(shown))


def _test_assumptions(graph: Graph, known: dict[Atom, Size]) -> None:
    for assumption in graph.assumptions:
        if isinstance(value := sizes.substitute(assumption, known), int) and value < 0:
            raise CheckFailed(f"{assumption} is {value}")


def _grid(size: Size, shape: Any) -> Array:
    """`size` at every position of `shape`."""
    values: dict[Atom, Any] = {}

    def value(part: Size) -> Any:
        return sum(math.prod((values[atom] for atom in atoms), start=k) for atoms, k in sizes.terms(part).items())

    for atom in sizes.atoms(size):
        if isinstance(atom, Quotient):
            values[atom] = value(atom.numerator) // np.maximum(value(atom.denominator), 1)
        elif isinstance(atom, Excess):
            values[atom] = np.maximum(value(atom.value), 0)
        else:
            assert isinstance(atom, Index)
            values[atom] = np.indices(shape, sparse=True)[atom.level]
    return np.broadcast_to(np.asarray(value(size), np.int64), shape)


def _index(index: Shape, shape: Any) -> tuple[Array, ...]:
    return tuple(_grid(size, shape) for size in index)


def _clipped(table: Array, indices: list[Array]) -> tuple[Array, ...]:
    if indices[0].size and 0 in table.shape[: len(indices)]:
        raise CheckFailed("an index into an empty axis")
    return tuple(np.clip(index, 0, extent - 1) for index, extent in zip(indices, table.shape, strict=False))


def _reduce(x: Array, combiner: str, axes: tuple[int, ...]) -> Any:
    if combiner not in LOCATORS:
        return getattr(np, combiner).reduce(x, axes, x.dtype, initial=identity(combiner, x.dtype))
    kept = [extent for axis, extent in enumerate(x.shape) if axis not in axes]
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*kept, math.prod(x.shape[axis] for axis in axes))
    return getattr(np, combiner)(rows, axis=-1) if rows.shape[-1] else np.zeros(kept, np.int64)


def _relabel(keys: Array, order: str) -> tuple[Array, ...]:
    _, first, numbers, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    ranking = np.argsort(first) if order == "first" else np.arange(len(first))
    return keys[first[ranking]], np.argsort(ranking)[numbers], first[ranking], counts[ranking]


def evaluate(node: Node, inputs: list[Any], settings: dict[str, Any]) -> Any:
    """The value of one instruction. `settings` are its attributes, with numbers in place of symbols."""
    shape, combiner, axis = settings.get("shape", ()), settings.get("combiner", ""), settings.get("axis", 0)
    match node.op, inputs:
        case "literal", _:
            return node.array
        case "empty", _:
            return np.zeros(shape, node.dtype)
        case "iota", _:
            return _grid(settings["value"], shape)
        case "convert", [x]:
            return x.astype(node.dtype)
        case "bitcast", [x]:
            return x.view(node.dtype)
        case "pair", _:
            return pairs.from_parts(*inputs)
        case "component", [z]:
            return z.imag if settings["position"] else z.real
        case "fma", _:
            return pairs.fma(*inputs)
        case "scale", [a, b]:
            return np.where((a == 0) | (b == 0), 0, a * b)
        case "select", _:
            return np.where(*inputs)
        case "view", [x]:
            return np.broadcast_to(x[_index(settings["index"], shape)], shape)
        case "update", [base, value]:
            updated = np.array(base)
            updated[_index(settings["index"], value.shape)] = value if base.ndim else value.reshape(())
            return updated
        case "assemble", parts:
            whole = np.empty(shape, node.dtype)
            for part, corner in zip(parts, settings["corners"], strict=True):
                whole[tuple(slice(at, at + extent) for at, extent in zip(corner, part.shape, strict=True))] = part
            return whole
        case "stored" | "variable", [x]:
            return x
        case "reduce", [x]:
            return np.asarray(_reduce(x, combiner, settings["axes"]))
        case "reduce_segments", [x, starts, stops]:
            rows = np.moveaxis(x, axis, 0)
            nothing = identity(combiner, x.dtype)
            totals = np.empty((len(starts), *rows.shape[1:]), x.dtype)
            for segment, (start, stop) in enumerate(zip(starts.clip(0), stops.clip(0), strict=True)):
                run = rows[start:stop]
                totals[segment] = getattr(np, combiner).reduceat(run, [0], 0, x.dtype)[0] if len(run) else nothing
            return np.moveaxis(totals, 0, axis)
        case "scan", [x, *_]:
            return getattr(np, combiner).accumulate(x, axis, x.dtype)
        case "gather", [table, *indices]:
            return np.asarray(table[_clipped(table, indices)])
        case "scatter", [base, values, *indices]:
            updated = np.array(base)
            apply: Any = operator.setitem if combiner == "assign" else getattr(np, combiner).at
            apply(updated, _clipped(base, indices), values)
            return updated
        case "deal", [values, *indices]:
            tables = np.full(shape, identity(combiner, node.dtype))
            if indices:
                getattr(np, combiner).at(tables[0], _clipped(tables[0], indices), values)
            else:
                tables[0] = _reduce(values, combiner, tuple(range(values.ndim - tables[0].ndim)))
            return tables
        case "measure", [x, *_]:
            if x < 0:
                raise CheckFailed(f"{node} is negative")
            return x
        case "expand", [counts, _]:
            return np.repeat(np.arange(counts.size), counts.ravel().astype(np.int64))
        case "check", [condition]:
            if not condition.all():
                raise CheckFailed(f"{node} does not hold")
            return np.array(True)
        case "sort", [keys, *payloads]:
            order = np.argsort(keys, kind="stable")
            values, *moved = (np.take_along_axis(x, order, -1) for x in (keys, *payloads))
            return values, order, *moved
        case "pick", [keys, ranks]:
            order = np.argsort(keys, kind="stable").take(ranks, -1, mode="clip")
            return np.take_along_axis(keys, order, -1), order
        case "relabel", [keys]:
            return _relabel(keys, settings["order"])
        case "search", [table, values]:
            return np.asarray(np.searchsorted(table, values, settings["side"]), node.dtype)
        case "member", [values, table]:
            return np.asarray(np.isin(values, table))
        case "call", _:
            if (results := settings["function"](*inputs)) is False:
                raise CheckFailed(f"{node} failed")
            return results
        case "result", [parts]:
            return parts[settings["position"]]
    return np.asarray(getattr(np, node.op)(*inputs))
