"""A plan: the steps that run a graph, in order, with a buffer for every value that is kept in memory."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from plait.ir.graph import Graph, Node
from plait.ir.kernel import Element, Kernel
from plait.ir.pairs import complex_dtype
from plait.ir.primitives import DType
from plait.ir.sizes import Shape, Size, Symbol, product


@dataclass(eq=False)
class Buffer:
    shape: Shape
    dtype: DType
    strides: Shape  # in elements
    is_array: bool = True  # otherwise a scalar that needs no Python object
    axes: tuple[int, ...] = ()  # how a result is shown to the caller
    paired: bool = False  # whether its Python object is a complex array, which lacks the last axis

    @property
    def kind(self) -> Hashable:
        """Equal for buffers that can stand in for each other."""
        return tuple(vars(self).values())

    @property
    def nbytes(self) -> Size:
        return product(self.shape) * self.dtype.itemsize

    @property
    def shown(self) -> tuple[int, DType]:
        """The rank and dtype of its Python object."""
        return len(self.shape) - self.paired, complex_dtype(self.dtype) if self.paired else self.dtype


@dataclass(frozen=True)
class Stride(Symbol):
    """An argument's stride, which may be negative. It appears only in addresses, where nothing relies on signs."""


def row_major(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


class Launch(NamedTuple):
    kernel: Kernel


class Call(NamedTuple):
    """Runs an algorithm or a library's function on whole arrays. It allocates its own results."""

    node: Node
    results: tuple[Node | None, ...]


class Measure(NamedTuple):
    node: Node


class Require(NamedTuple):
    """Fails the call unless `size >= 0`."""

    size: Size


class Limit(NamedTuple):
    """Fails the call if an array of this shape is too large to exist, before its size can overflow."""

    shape: Shape


class Allocate(NamedTuple):
    buffer: Buffer


class Reuse(NamedTuple):
    """Gives `buffer` the memory of `donor`, which is large enough and is not used or released afterwards."""

    buffer: Buffer
    donor: Buffer


class Release(NamedTuple):
    buffer: Buffer


type Step = Launch | Call | Measure | Require | Limit | Allocate | Reuse | Release


class Stretch(NamedTuple):
    """Steps that run in order, once the earlier stretches of their color and those numbered in `after` have ended."""

    color: int
    steps: list[Step]
    after: tuple[int, ...] = ()


def base_of(node: Node) -> Node | None:
    """The array of which `node` changes only some elements, so that it starts in that array's buffer or a copy."""
    return node.inputs[0] if node.op in ("update", "scatter") else None


def reads(step: Step) -> list[Node]:
    if isinstance(step, Launch):
        return [element.node for element in step.kernel.loads]
    return list(step.node.inputs) if isinstance(step, Call | Measure) else []


def writes(step: Step) -> list[Node]:
    if isinstance(step, Launch):
        return step.kernel.written
    return [node for node in step.results if node] if isinstance(step, Call) else []


def can_fail(step: Step) -> bool:
    if isinstance(step, Launch):
        return any(node.op == "check" for node in step.kernel.written)
    return isinstance(step, Call | Measure | Require | Limit)


@dataclass
class Plan:
    """The first and the last stretch have color 0. All others follow the first, and the last follows them all."""

    graph: Graph
    stretches: list[Stretch]
    buffers: dict[Node, Buffer]  # the values that share one are in the order in which they succeed each other
    refusals: dict[Node, str]  # why fusion left each temporary in memory

    @functools.cached_property
    def steps(self) -> list[Step]:
        """An order in which one thread or stream may run them all."""
        return [step for stretch in self.stretches for step in stretch.steps]

    @property
    def kernels(self) -> list[Kernel]:
        return [step.kernel for step in self.steps if isinstance(step, Launch)]

    @functools.cached_property
    def read(self) -> set[Node]:
        """The values that some step takes from memory."""
        return {node for step in self.steps for node in reads(step)}

    @functools.cached_property
    def _arguments(self) -> set[Buffer]:
        return {self.buffers[parameter] for parameter in self.graph.parameters}

    @functools.cached_property
    def _first_tenants(self) -> dict[Buffer, Node]:
        return {buffer: node for node, buffer in reversed(self.buffers.items())}

    def is_argument(self, node: Node) -> bool:
        """Whether `node` lies in the memory of one."""
        return self.buffers[node] in self._arguments

    def writes_argument(self, step: Step) -> bool:
        """From the first such step on, a call must run to its end: it cannot be tried again."""
        return any(map(self.is_argument, writes(step)))

    def starts_empty(self, node: Node) -> bool:
        """Whether the buffer of `node` holds nothing of value before `node` is written."""
        return base_of(node) is None and self._first_tenants[self.buffers[node]] is node

    def offset(self, element: Element) -> Size:
        """Where an element is in its buffer, or in its literal."""
        node = element.node
        strides = row_major(node.shape) if node.op == "literal" else self.buffers[node].strides
        return sum(at * stride for at, stride in zip(element.at, strides, strict=True))

    def __str__(self) -> str:
        lines = [str(self.graph), *(f"{node} is stored: {reason}" for node, reason in self.refusals.items())]
        for number, (color, steps, after) in enumerate(self.stretches):
            lines += [f"stretch {number} in color {color}, after {list(after)}"] * (len(self.stretches) > 1)
            lines += map(self._spelled, steps)
        return "\n".join(lines)

    def _spelled(self, step: Step) -> str:
        if isinstance(step, Launch):
            return "kernel\n" + textwrap.indent(str(step.kernel), "    ")
        if isinstance(step, Allocate | Reuse | Release):
            tenants = ([node for node, buffer in self.buffers.items() if buffer is each] for each in step)
            return f"{type(step).__name__.lower()} {' from '.join(map(str, tenants))}"
        return f"{type(step).__name__.lower()} {step[0]}"
