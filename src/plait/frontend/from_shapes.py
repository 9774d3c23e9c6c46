"""`plait.trace`: a function's graph from shapes alone.

A size that is not a number is traced like the length of `x[mask]`, which Python does not know either. Where `jit` would
launch to find something out, this refuses.
"""

from __future__ import annotations

import contextlib
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from numpy.typing import DTypeLike

from plait.compiler.rewrite import rewrite
from plait.frontend import nests, run  # noqa: F401  # `run` fills the tables of handlers
from plait.frontend.calls import invoke
from plait.frontend.graph import Graph, from_primitives
from plait.ir import graph as ir
from plait.ir import ops, shapes, sizes
from plait.ir.graph import Node
from plait.ir.primitives import GraphError, Type, require
from plait.ir.shapes import Dimension, Names
from plait.ir.sizes import Expr, Size
from plait.numpy.operands import as_array
from plait.tracing.array import LazyArray
from plait.tracing.context import Abandoned, Declined, ValuesNeeded
from plait.tracing.dispatch import prepare
from plait.tracing.extents import Symbols, at_least, equal
from plait.tracing.program import Known
from plait.tracing.scalar import Scalar
from plait.tracing.trace import Trace

_LARGE = 1 << 20
_SIZE_COMPARISONS: dict[Any, Callable[[Size, Size], bool]] = {
    operator.truth: lambda a, _: not equal(a, 0),
    operator.eq: equal,
    operator.ne: lambda a, b: not equal(a, b),
    operator.ge: at_least,
    operator.gt: lambda a, b: not at_least(b, a),
    operator.le: lambda a, b: at_least(b, a),
    operator.lt: lambda a, b: not at_least(a, b),
}


class _OpenSizes(Symbols):
    """Numbers from outside are constants. Where the code asks about the arguments' sizes, they are large and equal."""

    def bind(self, known: Known, minimum: int) -> Size:
        return int(known.value)

    def suppose(self, size: Size) -> int | None:
        used = sizes.symbols(size)
        return None if any(symbol.name.startswith("#") for symbol in used) else self.value(size, _LARGE)


class _ShapeTrace(Trace):
    def __init__(self) -> None:
        super().__init__(forced=True, extents_seen={})
        self.symbols = _OpenSizes(self.program)
        self.refusal = ""

    def refuse(self, reason: str) -> NoReturn:
        self.refusal = self.refusal or f"{self.source.file}:{self.source.line}: {reason}"
        self.abandoned = True
        raise Abandoned

    def effect(self, reason: str) -> None:
        self.refuse(reason)

    def warm_up(self, reason: str) -> None:
        self.warming = True
        self.stop_recording(reason)

    def suppose(self, function: Callable[..., Any], args: tuple[Any, ...]) -> bool | None:
        if function not in _SIZE_COMPARISONS or not any(type(x) is Scalar and not x.has_value for x in args):
            return None
        a, b, *_ = (*(x.as_size() if type(x) is Scalar and x.kind is int else x for x in args), 0)
        decidable = all(type(size) in (int, Expr) for size in (a, b)) and self.symbols.suppose(a - b) is not None
        return _SIZE_COMPARISONS[function](a, b) if decidable else None

    def get_values(self) -> None:
        if self.in_rule:
            raise ValuesNeeded
        self.refuse("it needs a value that only a call can give")

    def end_piece(self) -> None:
        """The graph stays whole."""

    def commit(self) -> None:
        self.refuse("it needs real arrays")


def trace(function: Callable[..., Any], /, *arguments: tuple[Sequence[Dimension], DTypeLike]) -> Graph:
    """The graph of a pure function, given the shape and the dtype of each argument.

    What the function reads from outside becomes literals, and the arrays in its result become the outputs, in order.
    """
    require(callable(function), f"trace needs a function, not {function!r}")
    names = Names()
    for argument in arguments:
        is_pair = isinstance(argument, tuple | list) and len(argument) == 2
        require(is_pair, f"each argument must be a shape and a dtype, not {argument!r}")
    types = [Type(names.shape(shape), shapes.compilable(dtype)) for shape, dtype in arguments]
    tracing = _ShapeTrace()
    with tracing.running():
        try:
            graph = _record(tracing, function, dict(zip(_parameter_names(function, len(types)), types, strict=True)))
        except Abandoned:
            tracing.roll_back()
            raise GraphError(f"cannot trace from shapes alone: {tracing.refusal}") from None
    return from_primitives(graph, names)


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    declared = []
    with contextlib.suppress(ValueError):  # a builtin may have no signature
        parameters = inspect.signature(function).parameters.values()
        declared = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    numbered = [name for at in range(len(declared), count + len(declared)) if (name := f"arg{at}") not in declared]
    return [*declared, *numbered][:count]


def _record(tracing: _ShapeTrace, function: Callable[..., Any], types: dict[str, Type]) -> ir.Graph:
    graph = tracing.graph
    # The trace names the parameters that it adds "p0" and so on, which must not be merged with these.
    parameters = {graph.parameter(f"{name}:", *declared): name for name, declared in types.items()}
    arrays = [LazyArray.new(parameter) for parameter in parameters]
    result = invoke(tracing.heap.admit(Known(function)), *arrays)
    try:
        outputs = [as_array(prepare(tracing, leaf)).node for leaf in nests.flatten(result)[0] if leaf is not None]
    except Declined as refusal:
        tracing.refuse(f"its result is not made of arrays: {refusal}")
    if tracing.library_calls:
        tracing.refuse(f"it draws random numbers with {tracing.library_calls[0]}")
    written = [name for array, (p, name) in zip(arrays, parameters.items(), strict=True) if array.storage.node is not p]
    if written or tracing.heap.stores or any(home.written for home in tracing.homes):
        tracing.refuse(f"it writes {written[0] if written else 'to something outside it'}, and a graph is pure")
    graph.returns(*outputs)
    outside = dict(zip(tracing.segment.parameters.values(), tracing.segment.inputs, strict=True))

    def copier(new: ir.Graph, node: Node, inputs: list[Node], attributes: dict[str, Any]) -> Node:
        if node in outside:
            return ops.literal(new, outside[node].value, node.dtype)
        return new.add(node.op, *inputs, **attributes | ({"name": parameters[node]} if node in parameters else {}))

    return rewrite(rewrite(graph, copier=copier))  # once more, for the literals that nothing uses
