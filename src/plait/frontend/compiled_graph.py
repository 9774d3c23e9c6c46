"""What `Graph.compile` gives. A call goes straight to the launcher, and Python looks only at those that it refuses."""

from __future__ import annotations

import bisect
import copy
import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.compiler import compile_graph
from plait.compiler.rewrite import rewrite
from plait.frontend.instructions import Lowered, Stage, spelled_type
from plait.ir import graph as ir
from plait.ir import ops, shapes, sizes
from plait.ir.graph import Node
from plait.ir.primitives import LONGEST_ARRAY, Layout
from plait.ir.sizes import Atom, Size, Symbol
from plait.tracing import layout

type Array = np.ndarray[Any, Any]
type Layouts = tuple[tuple[layout.Order, Layout], ...]  # for each argument: its axes in memory, and their packing
type Launch = Callable[..., tuple[Array, ...] | bool | None]

_LARGEST_INLINED = 1024  # elements of a literal; LLVM is slow to read more
_RECENT_LAYOUTS = 32
_AS_DECLARED: tuple[layout.Order, Layout] = (), "contiguous"


class CompiledGraph:
    """Takes an array for each parameter, by position or by name. Gives one new array, or a tuple of several."""

    def __init__(self, lowered: Lowered) -> None:
        self._graph, self._stages = lowered
        self._names = tuple(parameter["name"] for parameter in self._graph.parameters)
        self._launch_for = functools.lru_cache(_RECENT_LAYOUTS)(functools.partial(_compile, self._graph))
        self._launch = self._launch_for((_AS_DECLARED,) * len(self._names))

    @property
    def __signature__(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(name, kind) for name in self._names])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args = self._in_order(args, kwargs)
        results: Any = self._launch(*args) or self._adapt_and_launch(args)
        return results if len(results) > 1 else results[0]

    def _in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        rest = self._names[len(args) :]
        if len(args) > len(self._names) or kwargs.keys() != set(rest):
            raise self._misfit(args, kwargs)
        return *args, *[kwargs[name] for name in rest]

    def _misfit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TypeError:
        given = f"{len(args)} by position and {', '.join(kwargs) or 'none'} by name"
        return TypeError(f"the graph takes ({', '.join(self._names)}), but was given {given}")

    def _adapt_and_launch(self, args: tuple[Any, ...]) -> tuple[Array, ...]:
        if len(args) != len(self._names):
            raise self._misfit(args, {})
        arrays, layouts = zip(*map(_adapted, args, self._graph.parameters), strict=True) if args else ((), ())
        if isinstance(results := self._launch_for(layouts)(*arrays), tuple):
            return results
        raise self._failure(arrays, layouts)

    def _failure(self, arrays: Sequence[Array], layouts: Layouts) -> Exception:
        """The launcher says only that it failed. The cause is the first stage at which the graph so far fails too."""
        graph, stages = self._graph, self._stages
        known = _bind(graph.parameters, list(map(_declared_shape, arrays, layouts)))
        for number, size in enumerate(graph.assumptions):
            if isinstance(value := sizes.substitute(size, known), int) and value < 0:
                label = next(stage.label for stage in stages if number < stage.assumptions)
                return ValueError(f"{label} needs {_condition(size, graph)}, but {_values([size], known)}")

        def fails(stage: Stage) -> bool:
            return not isinstance(_compile(_up_to(graph, stage), layouts)(*arrays), tuple)

        if (first := bisect.bisect(stages, False, key=fails)) == len(stages):
            return ValueError("an array would be too large, or a library call has refused its data")
        if stages[first].op in ("gather", "scatter"):
            return IndexError(f"{stages[first].label}: an index is out of range")
        return ValueError(f"{stages[first].label}: its check of the data has failed")


def _compile(graph: ir.Graph, layouts: Layouts) -> Launch:
    """Each argument comes with its axes in memory order. Large literals become arguments too."""
    wanted, literals = dict(zip(graph.parameters, layouts, strict=True)), list[Array]()

    def copier(new: ir.Graph, node: Node, inputs: list[Node], attributes: dict[str, Any]) -> Node:
        if node.op == "literal" and node.array.size > _LARGEST_INLINED:
            literals.append(node.array)
            return new.parameter(f"literal {len(literals)}", node.shape, node.dtype)
        if node.op != "parameter":
            return new.add(node.op, *inputs, **attributes)
        order, packing = wanted[node]
        order = order or layout.c_order(len(node.shape))
        given = new.parameter(node["name"], layout.permute(node.shape, order), node.dtype, packing)
        return ops.transpose(new, given, layout.inverse(order))

    adapted = rewrite(graph, copier=copier)
    orders = {parameter.shape: order for parameter, (order, _) in wanted.items() if order}
    for at, (node, _) in enumerate(adapted.outputs):
        if order := orders.get(node.shape):  # it is laid out like that argument, so that loops follow memory
            adapted.outputs[at] = ir.Output(ops.transpose(adapted, node, order), layout.inverse(order))
    launch: Launch = compile_graph(adapted).launch
    return (lambda *arrays: launch(*arrays, *literals)) if literals else launch


def _adapted(argument: Any, parameter: Node) -> tuple[Array, tuple[layout.Order, Layout]]:
    """An array must have the parameter's dtype. Python's numbers, and lists of them, take it on if they can."""
    if type(argument) is not np.ndarray and isinstance(argument, np.ma.MaskedArray):
        raise TypeError(f"{parameter['name']} is a masked array, whose mask a graph would ignore")
    array, dtype = np.asarray(argument), parameter.dtype
    if array.dtype != dtype:
        fits = array.dtype.kind in "biu" if dtype.kind in "iu" else np.can_cast(array.dtype, dtype, "same_kind")
        if hasattr(argument, "dtype") or not (fits or array.size == 0):
            raise TypeError(f"{parameter['name']} must be {spelled_type(parameter.types[0])}, not of {array.dtype}")
        array = np.asarray(argument, dtype)
    if not array.flags.aligned or (found := layout.classify(array)) is None:
        return array.copy(), _AS_DECLARED
    order, packing, _ = found
    return (array, ((), packing)) if order == layout.c_order(array.ndim) else (array.transpose(order), (order, packing))


def _declared_shape(array: Array, adapted: tuple[layout.Order, Layout]) -> tuple[int, ...]:
    return layout.permute(array.shape, layout.inverse(adapted[0])) or array.shape


def _bind(parameters: Sequence[Node], given: Sequence[tuple[int, ...]]) -> dict[Atom, Size]:
    """The values of the parameters' symbols. Raises if an argument's shape does not fit."""
    known: dict[Atom, Size] = {}
    for parameter, shape in zip(parameters, given, strict=True):
        if max(shape, default=0) >= LONGEST_ARRAY:
            raise ValueError(f"{parameter['name']} is too large: its shape is {shape}")
        for size, length in zip(parameter.shape, shape, strict=False):
            if isinstance(symbol := sizes.as_atom(size), Symbol):
                known.setdefault(symbol, length)
    for parameter, shape in zip(parameters, given, strict=True):
        if tuple(sizes.substitute(size, known) for size in parameter.shape) != shape:
            values = _values(parameter.shape, known) if len(shape) == len(parameter.shape) else ""
            expected = f"{shapes.dimensions_of(parameter.shape)}{values and f' with {values}'}"
            raise ValueError(f"{parameter['name']} must have the shape {expected}, not {shape}")
    return known


def _condition(size: Size, graph: ir.Graph) -> str:
    """`size >= 0` with no minus signs, or an equation if the graph assumes the reverse too."""
    positive = [(term, factor) for term, factor in sizes.terms(size).items() if factor > 0]
    left = sum(factor * sizes.product(atom.size for atom in term) for term, factor in positive)
    return f"{left} {'==' if -size in graph.assumptions else '>='} {left - size}"


def _values(used: Sequence[Size], known: dict[Atom, Size]) -> str:
    return ", ".join(f"{symbol} = {known[symbol]}" for symbol in sizes.symbols(*used) if symbol in known)


def _up_to(graph: ir.Graph, stage: Stage) -> ir.Graph:
    """The graph's checks as far as `stage`, with no outputs."""
    part = copy.copy(graph)
    part.nodes, part.outputs = graph.nodes[: stage.nodes], []
    part.assumptions = dict.fromkeys(itertools.islice(graph.assumptions, stage.assumptions))
    return part
