"""The graph: pure, typed instructions in the order they were made, with no instruction made twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from plait.ir.primitives import DEFINE_A_LENGTH, DType, GraphError, Layout, Type, infer
from plait.ir.sizes import Expr, Shape, Size, Symbol, nonnegative, symbols


class Source(NamedTuple):
    file: str
    line: int


class Node:
    """One instruction, and the value that it gives."""

    __slots__ = ("attributes", "dtype", "inputs", "number", "op", "shape", "source", "types")

    def __init__(
        self, number: int, op: str, inputs: tuple[Node, ...], attributes: dict[str, Any], source: Source | None
    ) -> None:
        self.number, self.op, self.inputs, self.attributes, self.source = number, op, inputs, attributes, source
        try:
            inferred = infer(op, [part for node in inputs for part in node.types], attributes)
        except (GraphError, TypeError) as error:
            given = ", ".join(f"{node}: {node.types[0]}" for node in inputs)
            raise GraphError(f"{self} = {op}({given}): {error}") from None
        self.types: list[Type] = inferred if isinstance(inferred, list) else [inferred]
        self.shape: Shape = self.types[0].shape
        self.dtype: DType = self.types[0].dtype

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def __repr__(self) -> str:
        return f"%{self.number}"

    @property
    def defines(self) -> Symbol | None:
        """The data-dependent size that this instruction finds."""
        return symbols(self["length"])[0] if self.op in DEFINE_A_LENGTH else None

    @property
    def symbols(self) -> list[Symbol]:
        """The symbols that must be known to compute it."""
        found: list[Size] = list(self.shape if self.op != "relabel" else ())
        if not self.defines:
            map_sizes(tuple(self.attributes.values()), found.append)
        return symbols(*found)

    @property
    def array(self) -> np.ndarray[Any, Any]:
        """A literal's value."""
        return np.frombuffer(self["data"], self.dtype).reshape(self["shape"])


class Output(NamedTuple):
    """A result. The caller gets `node.transpose(axes)` as an array that owns its data; no axes means as it is."""

    node: Node
    axes: tuple[int, ...] = ()


def map_sizes(value: Any, change: Callable[[Expr], Any]) -> Any:
    """An attribute with `change` applied to each symbolic size in it."""
    if isinstance(value, Type):
        return Type(map_sizes(value.shape, change), value.dtype)
    if isinstance(value, tuple):
        return tuple(map_sizes(part, change) for part in value)
    return change(value) if isinstance(value, Expr) else value


def users_among(nodes: Iterable[Node]) -> defaultdict[Node, list[Node]]:
    """For any node, those of `nodes` that have it as an input."""
    users = defaultdict(list)
    for node in nodes:
        for given in node.inputs:
            users[given].append(node)
    return users


class Graph:
    """A function from parameters to `outputs` and to the new contents of some parameters, `writes`.

    It applies only where every size in `assumptions` is at least 0 and every `check` holds.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.parameters: list[Node] = []
        self.outputs: list[Output] = []
        self.paired: frozenset[int] = frozenset()  # the outputs whose last axis holds the parts of a complex result
        self.writes: dict[Node, Node] = {}
        self.assumptions: dict[Size, None] = {}
        self.definitions: dict[Symbol, Node] = {}
        self.source: Source | None = None  # given to the instructions that are added next
        self._made: dict[Hashable, Node] = {}

    def add(self, op: str, *inputs: Node, **attributes: Any) -> Node:
        """The instruction `op(*inputs)`, which is new only if the graph has no equal one."""
        key = (op, inputs, frozenset(attributes.items()))
        if (node := self._made.get(key)) is not None:
            return node
        if op in DEFINE_A_LENGTH:
            attributes["length"] = Symbol(f"#{len(self.definitions)}").size
        node = self._made[key] = Node(len(self.nodes), op, inputs, attributes, self.source)
        self.nodes.append(node)
        if op == "parameter":
            self.parameters.append(node)
        elif symbol := node.defines:
            self.definitions[symbol] = node
        return node

    def parameter(self, name: str, shape: Shape, dtype: Any, layout: Layout = "contiguous") -> Node:
        return self.add("parameter", name=name, shape=shape, dtype=np.dtype(dtype), layout=layout)

    def returns(self, *nodes: Node) -> None:
        self.outputs = [Output(node) for node in nodes]

    def assume(self, size: Size) -> None:
        """Restricts the graph to calls in which `size >= 0`. It is tested as soon as its symbols are known."""
        if not nonnegative(size):
            self.assumptions[size] = None

    def equate(self, a: Size, b: Size) -> None:
        self.assume(a - b)
        self.assume(b - a)

    def needs(self, node: Node) -> Iterator[Node]:
        """The inputs of `node`, and the instructions that find its sizes."""
        yield from node.inputs
        if self.definitions:
            yield from (self.definitions[symbol] for symbol in node.symbols if symbol in self.definitions)

    def roots(self) -> list[Node]:
        """The instructions that matter whether or not another uses them."""
        assumed = [self.definitions[symbol] for symbol in symbols(*self.assumptions) if symbol in self.definitions]
        checks = [node for node in self.nodes if node.op == "check" or node.attributes.get("checks")]
        return [*(output.node for output in self.outputs), *self.writes.values(), *checks, *assumed]

    def live(self) -> list[Node]:
        """The parameters, the roots and all that they need, in order."""
        needed = {*self.roots(), *self.parameters}
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(self.needs(node))
        return [node for node in self.nodes if node in needed]

    def structure(self) -> Hashable:
        """Equal for graphs that were built alike."""
        return (
            tuple((n.op, n.source, *(x.number for x in n.inputs), *n.attributes.items()) for n in self.nodes),
            tuple((output.node.number, output.axes) for output in self.outputs),
            tuple((parameter.number, value.number) for parameter, value in self.writes.items()),
            tuple(self.assumptions),
            self.paired,
        )

    def __str__(self) -> str:
        lines = [f"assume {size} >= 0" for size in self.assumptions]
        lines += [f"{node}: {', '.join(map(str, node.types))} = {_spelled(node)}" for node in self.nodes]
        lines += [f"write {parameter} = {value}" for parameter, value in self.writes.items()]
        results = [f"{node}.transpose{axes}" if axes else str(node) for node, axes in self.outputs]
        return "\n".join([*lines, f"return {', '.join(results)}".rstrip()])


def _spelled(node: Node) -> str:
    if node.op == "literal":
        return f"literal({node.array.tolist()})"
    shown = {name: value for name, value in node.attributes.items() if name not in ("shape", "dtype", "results")}
    keywords = [f"{name}={getattr(value, '__name__', value)}" for name, value in shown.items()]
    return f"{node.op}({', '.join([*map(str, node.inputs), *keywords])})"
