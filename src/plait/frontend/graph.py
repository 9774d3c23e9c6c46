"""`plait.Graph`: the compiler's graph, open to edits.

The compiler's own graph only grows, so this keeps a list of instructions beside it and lowers that list anew for each
compile. An edit that is refused changes nothing.
"""

from __future__ import annotations

import contextlib
import itertools
import keyword
import math
import operator
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from plait.frontend import operations
from plait.frontend.compiled_graph import CompiledGraph
from plait.frontend.instructions import Instruction, Lowered, Primitive, blaming, build, lower
from plait.ir import graph as ir
from plait.ir import ops, shapes, sizes
from plait.ir.primitives import GIVE_SEVERAL_RESULTS, PRIMITIVES, GraphError, require
from plait.ir.shapes import Dimension, Names
from plait.ir.sizes import Size

# The primitives that only a trace makes, since no type rule shows that they stay in range.
_TRUSTING = PRIMITIVES.keys() - {*operations.OPERATIONS, "parameter"} | {"iota"}
_in_order = operator.attrgetter("_place")


class Graph:
    """A pure function of arrays, as a list of typed instructions. Whatever is ill formed raises `GraphError`."""

    def __init__(self) -> None:
        self._instructions: dict[Instruction, None] = {}
        self._parameters: dict[str, Instruction] = {}
        self._outputs: tuple[Instruction, ...] = ()
        self._types = ir.Graph()  # where each new instruction is tried
        self._names = Names()
        self._numbers, self._places = itertools.count(), itertools.count()
        # What a trace leaves: its conditions on sizes, those that find such sizes, and its proven primitives.
        self._assumed: list[Size] = []
        self._pinned: set[Instruction] = set()
        self._proven: dict[Hashable, Primitive] = {}

    # Reading

    def __iter__(self) -> Iterator[Instruction]:
        """The instructions as of now, each after its inputs. The graph may be edited meanwhile."""
        return iter(sorted(self._instructions, key=_in_order))

    def __len__(self) -> int:
        return len(self._instructions)

    def __contains__(self, instruction: object) -> bool:
        return isinstance(instruction, Instruction) and instruction in self._instructions

    def __str__(self) -> str:
        lines = [*(f"assume {size} >= 0" for size in self._assumed), *map(str, self)]
        return "\n".join([*lines, f"return {', '.join(map(repr, self._outputs))}".rstrip()])

    @property
    def outputs(self) -> tuple[Instruction, ...]:
        return self._outputs

    # Building

    def parameter(self, name: str, shape: Sequence[Dimension], dtype: DTypeLike) -> Instruction:
        """An argument. Dimensions that share a name must be equal in each call."""
        is_name = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
        require(is_name, f"a parameter's name must be an identifier, not {name!r}")
        require(name not in self._parameters, f"there is a parameter {name} already")
        instruction = self._draft("parameter", (), {"name": name})
        with blaming(instruction):
            declared = {"name": name, "shape": self._names.shape(shape), "dtype": shapes.compilable(dtype)}
        instruction._primitive = Primitive({**declared, "layout": "contiguous"})
        self._parameters[name] = self._enter(instruction, None)
        return instruction

    def literal(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Instruction:
        """A constant, which is a copy of `value`."""
        return self.add("literal", value=np.asarray(value, dtype))

    def add(self, op: str, /, *inputs: Instruction, **attributes: Any) -> Instruction:
        """Appends an instruction. The inputs of an elementwise op must already have one shape, and fitting dtypes."""
        return self._insert(None, op, inputs, attributes)

    def insert(self, before: Instruction, op: str, /, *inputs: Instruction, **attributes: Any) -> Instruction:
        """Like `add`, just before an instruction."""
        return self._insert(self._own(before, "the place to insert at"), op, inputs, attributes)

    def add_common(self, op: str, /, *operands: Instruction | complex) -> Instruction:
        """Appends an elementwise op, after what converts and broadcasts its operands as NumPy would."""
        return self._insert_common(None, op, operands)

    def insert_common(self, before: Instruction, op: str, /, *operands: Instruction | complex) -> Instruction:
        """Like `add_common`, just before an instruction."""
        return self._insert_common(self._own(before, "the place to insert at"), op, operands)

    def returns(self, *outputs: Instruction) -> None:
        for output in outputs:
            self._own(output, "an output")
            require(output.op not in GIVE_SEVERAL_RESULTS, f"{output!r} has several results: return a `result` of it")
        self._outputs = outputs

    # Editing

    def replace(self, old: Instruction, new: Instruction) -> None:
        """Makes every use of `old` a use of `new`, which moves up if it must. `old` stays until it is removed."""
        self._own(old, "what is replaced")
        if self._own(new, "the replacement") is old:
            return
        cannot = f"cannot replace {old!r} = {old.op} with {new!r} = {new.op}"
        alike = old._type == new._type and (old.op in GIVE_SEVERAL_RESULTS) == (new.op in GIVE_SEVERAL_RESULTS)
        require(alike, f"{cannot}: the types {old._type} and {new._type} differ")
        sized = any(user._primitive and old in user._primitive.sized_by for user in old.users)
        require(not sized and old not in self._pinned, f"{cannot}: it finds a size that the trace relies on")
        if first := min(old.users, key=_in_order, default=None):
            late = _ancestry([new], first)
            if looped := next((user for user in old.users if user in late), None):
                raise GraphError(f"{cannot}: {looped!r} would use its own result, in a cycle")
            for instruction in sorted(late, key=_in_order):
                instruction._place = self._place_before(first)
        for user in old.users:
            user._inputs = tuple(new if given is old else given for given in user.inputs)
        new._users |= old._users
        old._users = {}
        self._outputs = tuple(new if output is old else output for output in self._outputs)

    def remove(self, instruction: Instruction) -> None:
        """Takes out an instruction that nothing needs, and the checks that it made."""
        self._own(instruction, "what is removed")
        cannot = f"cannot remove {instruction!r} = {instruction.op}"
        require(not instruction._users, f"{cannot}: it is used by {', '.join(map(repr, instruction._users))}")
        require(instruction not in self._outputs, f"{cannot}: it is returned")
        require(instruction not in self._pinned, f"{cannot}: it finds a size that the trace relies on")
        del self._instructions[instruction]
        if instruction.op == "parameter":
            del self._parameters[instruction.attributes["name"]]
        for given in instruction._needs:
            given._users.pop(instruction, None)

    def prune(self) -> None:
        """Removes the instructions that no output needs, except for parameters and checks."""
        kept = [x for x in self._instructions if x.op in ("parameter", "check") or x.attributes.get("checks")]
        needed = _ancestry([*kept, *self._pinned, *self._outputs])
        for instruction in reversed(list(self)):
            if instruction not in needed:
                self.remove(instruction)

    # Compiling

    def validate(self) -> None:
        """Applies every rule again, to the graph as a whole."""
        self._lower()

    def compile(self) -> CompiledGraph:
        """A function of the parameters, by position or by name. Later edits do not change it."""
        lowered = self._lower()
        require(self._outputs, "the graph has no outputs: call `returns`")
        return CompiledGraph(lowered)

    def _lower(self) -> Lowered:
        return lower(self, self._outputs, self._assumed)

    # Internals

    def _own(self, instruction: Any, role: str) -> Instruction:
        if not isinstance(instruction, Instruction):
            raise GraphError(f"{role} must be an instruction, not a {type(instruction).__name__}")
        if instruction not in self._instructions:
            why = "has been removed" if instruction._names is self._names else "belongs to another graph"
            raise GraphError(f"{role}, {instruction!r} = {instruction.op}, {why}")
        return instruction

    def _draft(self, op: str, inputs: Iterable[Any], attributes: Mapping[str, Any]) -> Instruction:
        require(isinstance(op, str), f"an op must be a string, not {op!r}")
        number = next(self._numbers)
        given = tuple(self._own(x, f"an input of %{number} = {op}") for x in inputs)
        return Instruction(number, op, given, attributes, self._names)

    def _place_before(self, before: Instruction | None) -> tuple[float, ...]:
        """A new place always fits between two others, so no instruction is renumbered."""
        return *(before._place[:-1] if before else ()), next(self._places), math.inf

    def _enter(self, instruction: Instruction, before: Instruction | None) -> Instruction:
        for given in instruction._needs:
            self._own(given, f"an input of {instruction!r} = {instruction.op}")
            if before and given._place >= before._place:
                raise GraphError(f"{instruction._label}: {given!r} does not come before {before!r}")
        self._types.assumptions.clear()
        instruction._node = build(self._types, instruction, [x._node for x in instruction.inputs], {})
        instruction._place = self._place_before(before)
        self._instructions[instruction] = None
        for given in instruction._needs:
            given._users[instruction] = None
        return instruction

    def _insert(
        self, before: Instruction | None, op: str, inputs: Iterable[Any], attributes: Mapping[str, Any]
    ) -> Instruction:
        instruction = self._draft(op, inputs, attributes)
        with blaming(instruction):
            instruction._attributes = {name: _frozen(op, name, value) for name, value in attributes.items()}
            if self._proven and op in _TRUSTING:
                instruction._primitive = self._proven.get(_proof(instruction))
        return self._enter(instruction, before)

    def _insert_common(self, before: Instruction | None, op: str, operands: Sequence[Any]) -> Instruction:
        draft = self._draft(op, [x for x in operands if not isinstance(x, int | float | complex | np.generic)], {})
        self._numbers = itertools.count(draft._number)
        with blaming(draft):
            require(op == "select" or operations.is_ufunc(op), "needs a ufunc's name, or select")
            arity = 3 if op == "select" else getattr(np, op).nin
            require(len(operands) == arity, f"takes {arity} inputs")
            given = [x._node if isinstance(x, Instruction) else _as_operand(self._types, x) for x in operands]
            dtypes = ops.common_dtypes(op, given)
            nodes = [ops.as_node(self._types, x, dtype) for x, dtype in zip(given, dtypes, strict=True)]
            shape = ops.broadcast_shapes(self._types, *(node.shape for node in nodes))
        # An unknown size has no name to go by, so a broadcast is given the operands that have it.
        like = [x for x in draft.inputs if x._node.shape == shape][:1] or draft.inputs
        like = () if all(map(shapes.is_named, shape)) else like
        with self._atomically():
            inputs = []
            for operand, node in zip(operands, nodes, strict=True):
                if not isinstance(operand, Instruction):
                    value = node.array if node.op == "literal" else operand
                    operand = self._insert(before, "literal", (), {"value": value})
                if operand.dtype != node.dtype:
                    operand = self._insert(before, "convert", [operand], {"dtype": node.dtype})
                if node.shape != shape:
                    target = {"shape": self._names.dimensions(shape)}
                    operand = self._insert(before, "broadcast", [operand, *like], target)
                inputs.append(operand)
            return self._insert(before, op, inputs, {})

    @contextlib.contextmanager
    def _atomically(self) -> Iterator[None]:
        count = len(self)
        try:
            yield
        except GraphError:
            while len(self) > count:
                self.remove(next(reversed(self._instructions)))
            raise


def from_primitives(traced: ir.Graph, names: Names) -> Graph:
    """A handle on a graph that a trace has built."""
    graph, made = Graph(), dict[ir.Node, Instruction]()
    graph._types, graph._names, graph._assumed = traced, names, list(traced.assumptions)

    def finders(*used: Size) -> tuple[Instruction, ...]:
        return tuple(made[definitions[symbol]] for symbol in sizes.symbols(*used) if symbol in definitions)

    definitions = dict(traced.definitions)
    for node in tuple(traced.nodes):
        inputs = [made[given] for given in node.inputs]
        attributes = {name: value for name, value in node.attributes.items() if name != "length"}
        if node.op == "literal":
            made[node] = graph.literal(node.array)
        elif node.op == "expand":  # measured anew, so that its length and its counts cannot disagree
            made[node] = graph.add("expand", inputs[0])
        else:
            shown = {"name": node["name"]} if node.op == "parameter" else attributes
            instruction = graph._draft(node.op, inputs, shown)
            instruction._primitive = Primitive(attributes)
            if node.op in _TRUSTING:
                given = tuple(x.types[0] for x in node.inputs)
                used = [*(symbol.size for symbol in node.symbols), *(size for x in given for size in x.shape)]
                instruction._primitive = Primitive(attributes, given, finders(*used))
                graph._proven[_proof(instruction)] = instruction._primitive
            made[node] = graph._enter(instruction, None)
    graph._parameters = {parameter["name"]: made[parameter] for parameter in traced.parameters}
    graph._pinned = set(finders(*graph._assumed))
    graph.returns(*(made[output.node] for output in traced.outputs))
    return graph


def _proof(instruction: Instruction) -> Hashable:
    """What decides whether a primitive stays in range."""
    given = tuple(x._node.types[0] for x in instruction.inputs)
    return instruction.op, given, frozenset(instruction.attributes.items())


def _frozen(op: str, name: str, value: Any) -> Any:
    """An attribute that its giver can no longer change."""
    if name == "dtype":
        return shapes.compilable(value)
    if op == "literal":
        array = np.asarray(value)
        array = array.astype(dtype := shapes.compilable(array.dtype.newbyteorder("=")))
        return np.frombuffer((array != 0 if dtype.kind == "b" else array).tobytes(), dtype).reshape(array.shape)
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else value


def _as_operand(graph: ir.Graph, number: Any) -> ops.Operand:
    """A Python number adopts its partner's dtype, and a NumPy one has its own."""
    return number if type(number) in (bool, int, float, complex) else ops.literal(graph, number)


def _ancestry(instructions: Iterable[Instruction], since: Instruction | None = None) -> set[Instruction]:
    """These and all that they need, except what comes before `since`."""
    found, waiting = set[Instruction](), list(instructions)
    while waiting:
        if (instruction := waiting.pop()) not in found and (since is None or instruction._place >= since._place):
            found.add(instruction)
            waiting += instruction._needs
    return found
