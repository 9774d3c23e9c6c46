"""The instructions of `plait.Graph`, and how a list of them becomes the compiler's graph."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from plait.frontend import operations
from plait.ir import graph as ir
from plait.ir import ops, shapes, sizes
from plait.ir.graph import Node, map_sizes
from plait.ir.primitives import DType, GraphError, Type, require
from plait.ir.shapes import Dimensions, Names
from plait.ir.sizes import Atom, Size
from plait.ir.verify import verify

_NODE_IN_A_MESSAGE = re.compile(r"^%\d+ = .*?\): ")


class Primitive(NamedTuple):
    """An instruction that goes to the compiler as it is. What it promises holds for inputs of the `given` types."""

    attributes: Mapping[str, Any]
    given: tuple[Type, ...] | None = None  # None if it promises nothing
    sized_by: tuple[Instruction, ...] = ()  # those that find the data-dependent sizes that it uses


class Instruction:
    """One operation and its value. Only its graph changes it."""

    __slots__ = ("_attributes", "_inputs", "_names", "_node", "_number", "_op", "_place", "_primitive", "_users")
    _node: Node  # says what its type is; its inputs may since have been replaced
    _place: tuple[float, ...]  # sorts it among the others

    def __init__(
        self,
        number: int,
        op: str,
        inputs: tuple[Instruction, ...],
        attributes: Mapping[str, Any],
        names: Names,
        primitive: Primitive | None = None,
    ) -> None:
        self._number, self._op, self._inputs, self._attributes = number, op, inputs, attributes
        self._names, self._primitive = names, primitive
        self._users: dict[Instruction, None] = {}

    @property
    def op(self) -> str:
        return self._op

    @property
    def inputs(self) -> tuple[Instruction, ...]:
        return self._inputs

    @property
    def attributes(self) -> Mapping[str, Any]:
        return MappingProxyType(self._attributes)

    @property
    def shape(self) -> Dimensions:
        """That of the first result, if there are several."""
        return self._names.dimensions(self._node.shape)

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def users(self) -> tuple[Instruction, ...]:
        """The instructions that need this one."""
        return tuple(self._users)

    @property
    def _needs(self) -> tuple[Instruction, ...]:
        return self._inputs + (self._primitive.sized_by if self._primitive else ())

    @property
    def _type(self) -> str:
        return ", ".join(map(spelled_type, self._node.types))

    @property
    def _label(self) -> str:
        """With the types of the inputs, for an error."""
        return f"{self!r} = {self._call(f'{x!r}: {x._type}' for x in self._inputs)}"

    def _call(self, inputs: Iterable[str]) -> str:
        keywords = (f"{name}={_spelled(value)}" for name, value in self._attributes.items())
        return f"{self._op}({', '.join([*inputs, *keywords])})"

    def __repr__(self) -> str:
        return f"%{self._number}"

    def __str__(self) -> str:
        return f"{self!r}: {self._type} = {self._call(map(repr, self._inputs))}"


def spelled_type(given: Type) -> str:
    dimensions = ("?" if dimension is None else str(dimension) for dimension in shapes.dimensions_of(given.shape))
    return f"{given.dtype.name}[{', '.join(dimensions)}]"


def _spelled(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return " ".join(np.array2string(value, separator=", ", threshold=12, edgeitems=2).split())
    return str(getattr(value, "__name__", value))


@contextlib.contextmanager
def blaming(instruction: Instruction) -> Iterator[None]:
    """Whatever a rule refuses becomes a `GraphError` about `instruction`, and not about one of its primitives."""
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise GraphError(f"{instruction._label}: {_NODE_IN_A_MESSAGE.sub('', str(error))}") from None


def build(graph: ir.Graph, instruction: Instruction, inputs: Sequence[Node], renamed: Mapping[Atom, Size]) -> Node:
    """Adds the primitives of `instruction`. A trace's data-dependent sizes go by their `renamed` symbols in `graph`."""
    op, primitive, assumed = instruction.op, instruction._primitive, len(graph.assumptions)

    def rename(value: Any) -> Any:
        return map_sizes(value, lambda size: sizes.substitute(size, renamed))

    with blaming(instruction):
        operations.require_readable(op, inputs)
        if primitive:
            fits = primitive.given is None or rename(primitive.given) == tuple(x.types[0] for x in inputs)
            require(fits, "it was traced for inputs of other sizes")
            node = graph.add(op, *inputs, **{name: rename(value) for name, value in primitive.attributes.items()})
        else:
            node = operations.find(op)(graph, *inputs, **_resolved(graph, instruction))
        shapes.require_modest(node.shape + (2,) * (node.dtype.kind == "c"))  # the parts become an axis
        for size in itertools.islice(reversed(graph.assumptions), len(graph.assumptions) - assumed):
            require(not sizes.nonnegative(-size - 1), "the sizes can never fit")
        return node


def _resolved(graph: ir.Graph, instruction: Instruction) -> dict[str, Any]:
    attributes = dict(instruction.attributes)
    if "shape" in attributes:
        attributes["shape"] = shape = instruction._names.shape(attributes["shape"])
        shapes.require_modest(shape)
        for symbol in sizes.symbols(*filter(shapes.is_named, shape)):
            require(any(symbol.size in p.shape for p in graph.parameters), f"no parameter has the size {symbol}")
    return attributes


class Stage(NamedTuple):
    """How far the graph had come after an instruction that may fail a call."""

    op: str
    label: str
    nodes: int
    assumptions: int


class Lowered(NamedTuple):
    graph: ir.Graph
    stages: list[Stage]


def lower(instructions: Iterable[Instruction], outputs: Sequence[Instruction], assumed: Sequence[Size]) -> Lowered:
    """Applies every rule afresh, so nothing that an edit has outdated reaches the compiler.

    `assumed` is what a trace took for granted about sizes.
    """
    graph, stages = ir.Graph(), list[Stage]()
    nodes: dict[Instruction, Node] = {}
    renamed: dict[Atom, Size] = {}
    waiting = list(assumed)

    def assume_what_is_known() -> None:
        for size in tuple(waiting):
            if all(symbol in renamed or not symbol.name.startswith("#") for symbol in sizes.symbols(size)):
                graph.assume(sizes.substitute(size, renamed))
                waiting.remove(size)

    def end_stage(op: str, label: str) -> None:
        stages.append(Stage(op, label, len(graph.nodes), len(graph.assumptions)))

    ordered = list(instructions)
    for parameter in (x for x in ordered if x.op == "parameter"):
        nodes[parameter] = build(graph, parameter, (), renamed)
    assume_what_is_known()
    end_stage("", "the traced function")
    for instruction in (x for x in ordered if x.op != "parameter"):
        made, assumptions = len(graph.nodes), len(graph.assumptions)
        node = nodes[instruction] = build(graph, instruction, [nodes[x] for x in instruction.inputs], renamed)
        if instruction._primitive and (symbol := instruction._node.defines):
            renamed.setdefault(symbol, node["length"])
            assume_what_is_known()
        if len(graph.assumptions) > assumptions or any(x.op in ("check", "call") for x in graph.nodes[made:]):
            end_stage(instruction.op, instruction._label)
        assumptions = len(graph.assumptions)
        ops.limit_size(graph, node.shape)
        if len(graph.assumptions) > assumptions:
            end_stage("", f"{instruction._label}, lest it be too large,")
    graph.returns(*(nodes[output] for output in outputs))
    verify(graph)
    return Lowered(graph, stages)
