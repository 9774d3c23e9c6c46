"""Writes LLVM IR as text, with control flow as `with` blocks. It assumes nothing about the target.

    module = Module()
    with module.function("total", [INT64, INT64], returns=FLOAT64) as (b, (address, length)):
        total = b.variable(0.0, FLOAT64)
        with b.loop(0, length) as i:
            total.value += address.pointer(FLOAT64)[i]
        b.leave(total.value)

Addresses cross function boundaries as int64. Text is many times faster to make than `llvmlite.ir` objects.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from plait.codegen.values import Operand, Pointer, Value, llvm_type, spell
from plait.ir.primitives import INT64, DType


class Module:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.definitions: dict[str, str] = {}

    @contextmanager
    def function(
        self, name: str, parameters: Sequence[Any], returns: Any = None, attributes: str = ""
    ) -> Iterator[tuple[Builder, list[Value]]]:
        """Defines a function of the dtypes `parameters`. One that returns a value must end in `leave`."""
        builder = Builder(self)
        arguments = [Value(builder, f"%a{k}", np.dtype(dtype)) for k, dtype in enumerate(parameters)]
        yield builder, arguments
        result = "void" if returns is None else llvm_type(np.dtype(returns))
        lines = [*builder.stack_slots, *builder.lines, "ret void" if returns is None else "unreachable"]
        head = f"define {result} @{name}({', '.join(map(str, arguments))}) nounwind {attributes} {{"
        self.definitions[name] = "\n  ".join([head, *lines]) + "\n}"

    def rename(self, names: dict[str, str]) -> None:
        """Gives functions of this module new names."""
        old = re.compile(f"@({'|'.join(names)})\\b")
        self.declarations, self.definitions = (
            {names.get(name, name): old.sub(lambda found: f"@{names[found[1]]}", text) for name, text in part.items()}
            for part in (self.declarations, self.definitions)
        )

    def include(self, other: Module) -> None:
        """Equal names must stand for equal things."""
        self.declarations |= other.declarations
        self.definitions |= other.definitions

    def __str__(self) -> str:
        declared = [text for name, text in self.declarations.items() if name not in self.definitions]
        return "\n".join([*declared, *self.definitions.values()])


class Variable:
    """A value that can be assigned again, in a loop or a branch."""

    def __init__(self, initial: Value) -> None:
        self._builder, self._dtype, self._lanes = initial.builder, initial.dtype, initial.lanes
        self._slot = self._builder.reserve(initial.type)
        self.value = initial

    @property
    def value(self) -> Value:
        name = self._builder.impure(f"load {llvm_type(self._dtype, self._lanes)}, ptr {self._slot}")
        return Value(self._builder, name, self._dtype, self._lanes)

    @value.setter
    def value(self, value: Operand) -> None:
        self._builder.emit(f"store {self._builder.coerce(value, self._dtype).splat(self._lanes)}, ptr {self._slot}")


class Exit:
    """The way out of a `block` or a `forever` loop."""

    def __init__(self, builder: Builder, label: str) -> None:
        self._builder, self._label = builder, label

    def now(self) -> None:
        self._builder.end_block(f"br label %{self._label}")

    def when(self, condition: Value) -> None:
        with self._builder.when(condition):
            self.now()


class Builder:
    """The body of one function. A value may be used only inside the `with` block that made it."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.stack_slots: list[str] = []
        self.lines: list[str] = []
        self._count = 0
        self._known: dict[str, str] = {}  # in the order they were written, so that those of an inner scope come last

    # Instructions

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, instruction: str) -> None:
        self.lines.append(instruction)

    def impure(self, instruction: str) -> str:
        name = self._fresh("%v")
        self.lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """The register that holds the result of `instruction`, which is not written again if it is in scope."""
        if (name := self._known.get(instruction)) is None:
            name = self._known[instruction] = self.impure(instruction)
        return name

    def reserve(self, allocation: str) -> str:
        name = self._fresh("%s")
        self.stack_slots.append(f"{name} = alloca {allocation}")
        return name

    def declare_call(self, name: str, returns: str, arguments: list[tuple[str, str]]) -> str:
        self.module.declarations[name] = f"declare {returns} @{name}({', '.join(kind for kind, _ in arguments)})"
        return f"call {returns} @{name}({', '.join(map(' '.join, arguments))})"

    # Values and memory

    def constant(self, number: Any, dtype: Any = INT64, lanes: int = 1) -> Value:
        dtype = np.dtype(dtype)
        return Value(self, spell(number, dtype), dtype).splat(lanes)

    def vector(self, numbers: Sequence[Any], dtype: Any = INT64) -> Value:
        """A constant with one lane for each number."""
        constants = [self.constant(number, dtype) for number in numbers]
        if len(constants) == 1:
            return constants[0]
        return Value(self, f"<{', '.join(map(str, constants))}>", np.dtype(dtype), len(constants))

    def coerce(self, operand: Operand, dtype: DType) -> Value:
        if not isinstance(operand, Value):
            return self.constant(operand, dtype)
        if operand.dtype != dtype:
            raise TypeError(f"{operand.dtype} where {dtype} is needed")
        return operand

    def variable(self, initial: Operand, dtype: Any = INT64) -> Variable:
        """`dtype` is for an `initial` that is a Python number."""
        return Variable(initial if isinstance(initial, Value) else self.constant(initial, dtype))

    def stack(self, dtype: Any, count: int = 1) -> Pointer:
        """Uninitialized memory that lasts until the function returns."""
        return Pointer(self, self.reserve(f"[{count * np.dtype(dtype).itemsize} x i8], align 64"), np.dtype(dtype))

    def static(self, name: str, dtype: Any, count: int = 1) -> Pointer:
        """Memory that starts as zeros and lasts as long as the module."""
        size = count * np.dtype(dtype).itemsize
        self.module.declarations[name] = f"@{name} = external global i8"
        self.module.definitions[name] = f"@{name} = global [{size} x i8] zeroinitializer, align 64"
        return Pointer(self, f"@{name}", np.dtype(dtype))

    def table(self, array: np.ndarray[Any, Any]) -> Pointer:
        """A constant array."""
        data = array.tobytes()
        name = f"table_{hashlib.sha256(data).hexdigest()[:32]}"
        escaped = "".join(f"\\{byte:02x}" for byte in data)
        self.module.definitions[name] = f'@{name} = private constant [{len(data)} x i8] c"{escaped}", align 64'
        return Pointer(self, f"@{name}", array.dtype)

    def symbol(self, name: str) -> Value:
        """The address of a function of this module, or of anything that the loader can find by name."""
        self.module.declarations.setdefault(name, f"@{name} = external global i8")
        return Pointer(self, f"@{name}", INT64).address

    def call(
        self, callee: str | Value, *arguments: Value | Pointer | int, returns: Any = INT64, lanes: int = 1
    ) -> Value:
        """Calls by name or by address. A Python int passes as int64. With `returns=None`, the result is 0."""
        values = [
            x.address if isinstance(x, Pointer) else x if isinstance(x, Value) else self.constant(x) for x in arguments
        ]
        kind = "void" if returns is None else llvm_type(np.dtype(returns), lanes)
        if isinstance(callee, str):
            instruction = self.declare_call(callee, kind, [(value.type, value.name) for value in values])
        else:
            instruction = f"call {kind} {callee.pointer(INT64).name}({', '.join(map(str, values))})"
        if returns is None:
            self.emit(instruction)
            return self.constant(0)
        return Value(self, self.impure(instruction), np.dtype(returns), lanes)

    # Control flow

    def end_block(self, terminator: str, following: str | None = None) -> None:
        self.lines += [terminator, f"{following or self._fresh('after')}:"]

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outside = len(self._known)
        yield
        while len(self._known) > outside:
            self._known.popitem()

    @contextmanager
    def when(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        then, otherwise, end = self._fresh("then"), self._fresh("else"), self._fresh("end")
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' * rare
        self.end_block(f"br {condition}, label %{then}, label %{otherwise}{weights}", then)
        with self._scope():
            yield
        self.end_block(f"br label %{end}", otherwise)
        self.end_block(f"br label %{end}", end)

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` that just ended."""
        if not self.lines[-3].startswith("else"):
            raise SyntaxError("`otherwise` must directly follow a `when`")
        closing, self.lines = self.lines[-2:], self.lines[:-2]
        with self._scope():
            yield
        self.lines += closing

    @contextmanager
    def block(self) -> Iterator[Exit]:
        """Code that can be left early."""
        end = self._fresh("end")
        with self._scope():
            yield Exit(self, end)
        self.end_block(f"br label %{end}", end)

    @contextmanager
    def forever(self) -> Iterator[Exit]:
        with self.block() as way_out:
            top = self._fresh("loop")
            self.end_block(f"br label %{top}", top)
            yield way_out
            self.end_block(f"br label %{top}")

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """Like `range`, in int64. A `step` that is not a Python int must be positive."""
        first, limit = self.coerce(start, INT64), self.coerce(stop, INT64)

        def within(i: Value) -> Value:
            return i > limit if isinstance(step, int) and step < 0 else i < limit

        counter = self.variable(first)
        with self.when(within(first)), self.forever() as way_out:
            i = counter.value
            yield i
            counter.value = following = i + step
            way_out.when(~within(following))

    def leave(self, value: Value | None = None) -> None:
        self.end_block("ret void" if value is None else f"ret {value}")
