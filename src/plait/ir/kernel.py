"""A kernel as a nest of loops over single elements. It says nothing of lanes, threads or addresses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from plait.ir.graph import Node, Source
from plait.ir.primitives import BOOL
from plait.ir.sizes import Atom, Shape, Size, Varying, atoms, product

# A sum over fewer elements keeps NumPy's order.
SHORT_AXIS = 8
# The most blocks that a kernel's outer loop is cut into. Their bounds depend on sizes alone, never on threads.
MAX_BLOCKS = 256
# What cost models assume for a symbolic length, and for the length of a segment or a run.
TYPICAL_LENGTH, TYPICAL_RUN = 1024, 8


class Element(NamedTuple):
    """One element of a node's value."""

    node: Node
    at: Shape

    def __repr__(self) -> str:
        return f"{self.node}[{', '.join(map(str, self.at))}]"


def level_of(*sizes: Size) -> int:
    """The depth of the innermost loop that `sizes` vary in; -1 for none."""
    return max((atom.level for atom in atoms(*sizes) if isinstance(atom, Varying)), default=-1)


@dataclass(frozen=True)
class Loaded(Varying):
    """An index that is read from the data. Unless it is `trusted`, it is clamped into range."""

    element: Element
    trusted: bool

    def __str__(self) -> str:
        return repr(self.element)


@dataclass(frozen=True)
class Span(Varying):
    """The variable of a loop over one of `count` segments of an axis."""

    start: Element
    stop: Element
    count: Size

    def __str__(self) -> str:
        return f"k{self.level}"


@dataclass(frozen=True)
class Run(Varying):
    """The variable of a loop over the outputs that one source element expands to. It counts on from run to run.

    Under a mask it takes one step or none. So a kernel over `x[mask]` is a kernel over `x`, and builds no selection.
    """

    repeats: Element
    source: Size
    expansion: Node

    @property
    def is_mask(self) -> bool:
        return self.repeats.node.dtype == BOOL

    @property
    def total(self) -> Node:
        """The sum of the counts. Its partial results tell each block where its outputs begin."""
        return self.expansion.inputs[1].inputs[0]

    def __str__(self) -> str:
        return f"p{self.level}"


@dataclass(frozen=True)
class Chunk(Atom):
    """The number of the piece of the outer loop that is running."""

    def __str__(self) -> str:
        return "chunk"


def bounds_of(variable: Varying) -> tuple[Element, ...]:
    """The elements that a loop needs before it starts."""
    if isinstance(variable, Span):
        return variable.start, variable.stop
    return (variable.repeats,) if isinstance(variable, Run) else ()


@dataclass(frozen=True)  # As tuples, a Load, a Keep and a Recall of one element would be equal.
class Load:
    element: Element


class Number(NamedTuple):
    """An element whose value is index arithmetic."""

    element: Element
    value: Size


class Compute(NamedTuple):
    """A literal, an elementwise op, a short reduction, or, for any other op, another name for the one operand."""

    element: Element
    operands: tuple[Element, ...]


class Accumulate(NamedTuple):
    """One step of a reduction or a scan that an enclosing loop holds. A scan's element is defined from here on."""

    element: Element
    value: Element
    ordinal: Size = 0  # what a locator gives for this step


class Store(NamedTuple):
    element: Element
    value: Element
    combiner: str = "assign"
    distinct: bool = True  # no two steps of the loops write one element


@dataclass(frozen=True)
class Keep:
    """Saves an element in the row's scratch, for a `Recall` in a later loop over the same variable."""

    element: Element


@dataclass(frozen=True)
class Recall:
    element: Element


@dataclass(eq=False)
class Loop:
    variable: Varying
    body: list[Statement] = field(default_factory=list)
    folds: list[Element] = field(default_factory=list)  # begun before the loop, and complete after it
    absorbed: tuple[Varying, ...] = ()  # enclosing loops that this one covers by counting on, while they stay 0

    @property
    def extent(self) -> Size:
        return product(variable.extent for variable in (*self.absorbed, self.variable))


type Statement = Load | Number | Compute | Accumulate | Store | Keep | Recall | Loop


def walk(body: list[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, Loop):
            yield from walk(statement.body)


@dataclass(eq=False)
class Kernel:
    """Statements, of which the last may be the `outer` loop, whose chunks run in parallel.

    A reduction that the outer loop holds leaves a partial result for each chunk, and its value in its node's buffer.
    """

    body: list[Statement]
    blocks: Size | None = None  # the target's choice, unless positions must agree with another kernel's
    chunks: Size | None = None  # runs of whole blocks; one for each block unless given
    sources: tuple[Source, ...] = ()

    @property
    def outer(self) -> Loop | None:
        return self.body[-1] if self.body and isinstance(self.body[-1], Loop) else None

    @property
    def totals(self) -> list[Node]:
        return [fold.node for fold in self.outer.folds if fold.node.op != "scan"] if self.outer else []

    @property
    def loads(self) -> list[Element]:
        return [statement.element for statement in walk(self.body) if isinstance(statement, Load)]

    @property
    def stores(self) -> list[Store]:
        return [statement for statement in walk(self.body) if isinstance(statement, Store)]

    @property
    def written(self) -> list[Node]:
        return list(dict.fromkeys([*(store.element.node for store in self.stores), *self.totals]))

    @property
    def counted_runs(self) -> list[Run]:
        """The runs whose positions are used."""
        statements = list(walk(self.body))
        used = [
            *(at for element in filter(None, map(accessed, statements)) for at in element.at),
            *map(number_in, statements),
        ]
        return list(dict.fromkeys(atom for atom in atoms(*used) if isinstance(atom, Run)))

    @property
    def carries(self) -> list[Node]:
        """The totals of earlier kernels whose partial results say where each chunk of this one starts."""
        scans = [fold.node for fold in self.outer.folds if fold.node.op == "scan"] if self.outer else []
        totals = [*(run.total for run in self.counted_runs), *(total for scan in scans for total in scan.inputs[1:])]
        return list(dict.fromkeys(totals))

    def __str__(self) -> str:
        return "\n".join(_spelled(self.body, ""))


def accessed(statement: Statement) -> Element | None:
    """The element in memory that `statement` reads or writes."""
    match statement:
        case Load(element) | Store(element):
            return element
        case Compute(element) if element.node.op == "literal" and element.at:
            return element
    return None


def number_in(statement: Statement) -> Size:
    """The index arithmetic that `statement` uses as a value."""
    match statement:
        case Number(_, value) | Accumulate(_, _, value):
            return value
    return 0


def _spelled(body: list[Statement], indent: str) -> Iterator[str]:
    for statement in body:
        match statement:
            case Loop(variable, inner):
                extent = ", ".join(map(repr, bounds_of(variable))) or variable.extent
                yield f"{indent}for {variable} in {type(variable).__name__.lower()}({extent}):"
                yield from _spelled(inner, indent + "    ")
            case Compute(element, operands):
                yield f"{indent}{element} = {element.node.op}({', '.join(map(repr, operands))})"
            case Number(element, value):
                yield f"{indent}{element} = {value}"
            case Accumulate(element, value) | Store(element, value):
                yield f"{indent}{type(statement).__name__.lower()} {element} <- {value}"
            case _:
                yield f"{indent}{type(statement).__name__.lower()} {statement.element}"
