"""Typed values and pointers whose operators write LLVM instructions.

A value has one lane or several. Code written for one lane works for any number, because a scalar that meets
a vector is repeated across it. Nothing here lets LLVM reorder or contract float arithmetic.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from plait.ir.primitives import BOOL, INT64, DType

if TYPE_CHECKING:
    from plait.codegen.builder import Builder

type Operand = Value | bool | int | float
UINT8, INT32, UINT64 = np.dtype(np.uint8), np.dtype(np.int32), np.dtype(np.uint64)
CACHE_LINE = 64


@functools.cache
def llvm_type(dtype: DType, lanes: int = 1) -> str:
    element = {"b": "i1", "f": "float" if dtype.itemsize == 4 else "double"}.get(dtype.kind, f"i{8 * dtype.itemsize}")
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _suffix(dtype: DType, lanes: int) -> str:
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else llvm_type(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def spell(number: Any, dtype: DType) -> str:
    """A constant as LLVM writes it. Integers wrap into `dtype`, so a bit pattern may be given unsigned."""
    if dtype.kind == "f":
        return f"0x{struct.pack('>d', dtype.type(number)).hex()}"
    if dtype.kind == "b":
        return "true" if number else "false"
    if isinstance(number, float):
        raise TypeError(f"{number} is not an integer")
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(number) + half) % (2 * half) - half)


def _operator(signed: str, unsigned: str, floating: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        left, right = unify(other, self) if reflected else unify(self, other)
        opcode = {"i": signed, "f": floating}.get(left.dtype.kind, unsigned)
        if not opcode:
            raise TypeError(f"{signed or floating} does not take {left.dtype}")
        dtype = BOOL if "cmp" in opcode else left.dtype
        return Value(self.builder, self.builder.pure(f"{opcode} {left}, {right.name}"), dtype, left.lanes)

    return apply


def _both_ways(*opcodes: str) -> tuple[Callable[[Value, Operand], Value], Callable[[Value, Operand], Value]]:
    signed, unsigned, floating = opcodes
    return _operator(signed, unsigned, floating), _operator(signed, unsigned, floating, reflected=True)


class Value:
    """A number or a vector of numbers in a register. Operands must share a dtype; Python numbers adopt it.

    Integers wrap. `//` and `%` truncate as in C, and, like a shift past the width, must not meet an illegal operand.
    """

    __slots__ = ("builder", "dtype", "lanes", "name")

    def __init__(self, builder: Builder, name: str, dtype: DType, lanes: int = 1) -> None:
        self.builder, self.name, self.dtype, self.lanes = builder, name, dtype, lanes

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    @property
    def literal(self) -> int | float | None:
        """The number in every lane, if this is a constant that `Builder.constant` made."""
        text = self.name.removeprefix("splat (").rstrip(")").split()[-1]
        if self.name[0] in "%<":
            return None
        if self.dtype.kind == "f":
            return float(struct.unpack(">d", bytes.fromhex(text[2:]))[0])
        if self.dtype.kind == "b":
            return text == "true"
        return int(text) % (1 << 8 * self.dtype.itemsize) if self.dtype.kind == "u" else int(text)

    def __str__(self) -> str:
        return f"{llvm_type(self.dtype, self.lanes)} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet: use `where` or `builder.when`")

    __add__, __radd__ = _both_ways("add", "add", "fadd")
    __sub__, __rsub__ = _both_ways("sub", "sub", "fsub")
    __mul__, __rmul__ = _both_ways("mul", "mul", "fmul")
    __truediv__, __rtruediv__ = _both_ways("", "", "fdiv")
    __floordiv__, __rfloordiv__ = _both_ways("sdiv", "udiv", "")
    __mod__, __rmod__ = _both_ways("srem", "urem", "frem")
    __and__, __rand__ = _both_ways("and", "and", "")
    __or__, __ror__ = _both_ways("or", "or", "")
    __xor__, __rxor__ = _both_ways("xor", "xor", "")
    __lshift__, __rlshift__ = _both_ways("shl", "shl", "")
    __rshift__, __rrshift__ = _both_ways("ashr", "lshr", "")
    __lt__ = _operator("icmp slt", "icmp ult", "fcmp olt")
    __le__ = _operator("icmp sle", "icmp ule", "fcmp ole")
    __gt__ = _operator("icmp sgt", "icmp ugt", "fcmp ogt")
    __ge__ = _operator("icmp sge", "icmp uge", "fcmp oge")
    __eq__ = _operator("icmp eq", "icmp eq", "fcmp oeq")  # type: ignore[assignment]
    __ne__ = _operator("icmp ne", "icmp ne", "fcmp une")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return self._derive(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return intrinsic("fabs", self) if self.dtype.kind == "f" else where(self < 0, -self, self)

    def _derive(self, instruction: str, dtype: DType | None = None, lanes: int | None = None) -> Value:
        name = self.builder.pure(instruction)
        return Value(self.builder, name, self.dtype if dtype is None else dtype, lanes or self.lanes)

    def like(self, number: Any) -> Value:
        """A constant of this value's type."""
        return self.builder.constant(number, self.dtype, self.lanes)

    def to(self, dtype: Any) -> Value:
        """Converts as C does. A float out of an integer's range gives some value of the type."""
        source, target = self.dtype, np.dtype(dtype)
        if target == BOOL and source != BOOL:
            return self != 0
        if llvm_type(source) == llvm_type(target):
            return Value(self.builder, self.name, target, self.lanes)
        wider = target.itemsize > source.itemsize or source == BOOL
        if source.kind == "f":
            opcode = {"f": "fpext" if wider else "fptrunc", "i": "fptosi", "u": "fptoui"}[target.kind]
        elif target.kind == "f":
            opcode = "sitofp" if source.kind == "i" else "uitofp"
        else:
            opcode = "trunc" if not wider else "sext" if source.kind == "i" else "zext"
        converted = self._derive(f"{opcode} {self} to {llvm_type(target, self.lanes)}", target)
        return converted._derive(f"freeze {converted}") if opcode.startswith("fpto") else converted

    def view(self, dtype: Any) -> Value:
        """The same bits as another dtype; another width makes another number of lanes."""
        target = np.dtype(dtype)
        if llvm_type(self.dtype) == llvm_type(target):
            return self.to(target)
        lanes = self.lanes * self.dtype.itemsize // target.itemsize
        return self._derive(f"bitcast {self} to {llvm_type(target, lanes)}", target, lanes)

    def pointer(self, dtype: Any) -> Pointer:
        """This address as a pointer to `dtype`."""
        return Pointer(self.builder, self.builder.pure(f"inttoptr {self} to ptr"), np.dtype(dtype))

    def splat(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"{self.lanes} lanes meet {lanes}")
        vector = llvm_type(self.dtype, lanes)
        if not self.name.startswith("%"):
            return Value(self.builder, f"splat ({self})", self.dtype, lanes)
        first = self.builder.pure(f"insertelement {vector} poison, {self}, i32 0")
        return self._derive(
            f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer", None, lanes
        )

    def lane(self, number: Operand) -> Value:
        if self.lanes == 1:
            return self
        return self._derive(f"extractelement {self}, {self.builder.coerce(number, INT64)}", lanes=1)

    def with_lane(self, number: int, value: Value) -> Value:
        return self._derive(f"insertelement {self}, {value}, i32 {number}")

    def shuffle(self, picks: Sequence[int], other: Operand = 0) -> Value:
        """The lanes numbered `picks`, where numbers past the last lane continue into `other`."""
        if len(picks) == 1 and picks[0] < self.lanes:
            return self.lane(picks[0])
        order = self.builder.vector(picks, INT32)
        return self._derive(f"shufflevector {self}, {unify(self, other)[1]}, {order}", lanes=len(picks))

    def bitmask(self) -> Value:
        """Up to 64 boolean lanes as the low bits of a uint64."""
        packed = self.builder.pure(f"bitcast {self} to i{self.lanes}")
        return self._derive(f"{'zext' if self.lanes < 64 else 'bitcast'} i{self.lanes} {packed} to i64", UINT64, 1)

    def across_lanes(self, combiner: str) -> Value:
        """Reduces integer or boolean lanes with LLVM's "add", "or", "and", "smax", "umin" and so on."""
        if self.lanes == 1:
            return self
        name = f"llvm.vector.reduce.{combiner}.{_suffix(self.dtype, self.lanes)}"
        return self._derive(self.builder.declare_call(name, llvm_type(self.dtype), [(self.type, self.name)]), lanes=1)

    def any(self) -> Value:
        return self.across_lanes("or")

    def all(self) -> Value:
        return self.across_lanes("and")


def unify(*operands: Operand) -> list[Value]:
    """The operands as values of one dtype and one number of lanes."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    lanes = max([value.lanes for value in values])
    return [values[0].builder.coerce(operand, values[0].dtype).splat(lanes) for operand in operands]


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    """At least one of the two choices must be a `Value`, which gives the dtype."""
    a, b = unify(chosen, otherwise)
    lanes = max(a.lanes, condition.lanes)
    return a._derive(f"select {condition}, {a.splat(lanes)}, {b.splat(lanes)}", lanes=lanes)


def intrinsic(name: str, *operands: Operand) -> Value:
    """`llvm.<name>` where operands and result share a type: sqrt, fma, floor, rint, copysign, ctpop, ctlz..."""
    values = unify(*operands)
    first = values[0]
    arguments = [(value.type, value.name) for value in values] + [("i1", "false")] * (name in ("ctlz", "cttz"))
    full_name = f"llvm.{name}.{_suffix(first.dtype, first.lanes)}"
    return first._derive(first.builder.declare_call(full_name, first.type, arguments))


def high_product(a: Value, b: Value) -> Value:
    """The upper word of the 128-bit product of two uint64 scalars."""
    write = a.builder.pure
    product = write(f"mul i128 {write(f'zext {a} to i128')}, {write(f'zext {b} to i128')}")
    return a._derive(f"trunc i128 {write(f'lshr i128 {product}, 64')} to i64")


def smaller(a: Operand, b: Operand) -> Value:
    """For floats, `b` where either is NaN."""
    left, right = unify(a, b)
    return where(left < right, left, right)


def larger(a: Operand, b: Operand) -> Value:
    """For floats, `b` where either is NaN."""
    left, right = unify(a, b)
    return where(left > right, left, right)


class Pointer:
    """The address of an array of `dtype`. A vector of offsets gathers or scatters."""

    __slots__ = ("builder", "dtype", "name")

    def __init__(self, builder: Builder, name: str, dtype: DType) -> None:
        self.builder, self.name, self.dtype = builder, name, dtype

    @property
    def address(self) -> Value:
        return Value(self.builder, self.builder.pure(f"ptrtoint ptr {self.name} to i64"), INT64)

    @property
    def _cell(self) -> DType:
        return UINT8 if self.dtype == BOOL else self.dtype

    def view(self, dtype: Any) -> Pointer:
        return Pointer(self.builder, self.name, np.dtype(dtype))

    def _offset(self, offset: Operand) -> str:
        index = offset.to(INT64) if isinstance(offset, Value) else self.builder.constant(offset, INT64)
        if index.name == "0":
            return self.name
        return self.builder.pure(f"getelementptr {llvm_type(self._cell)}, ptr {self.name}, {index}")

    def __add__(self, offset: Operand) -> Pointer:
        return Pointer(self.builder, self._offset(offset), self.dtype)

    def __getitem__(self, offset: Operand) -> Value:
        return self.load(offset)

    def __setitem__(self, offset: Operand, value: Operand) -> None:
        self.store(offset, value)

    def _masked(self, op: str, offset: Operand, lanes: int, mask: Value | None) -> tuple[str, list[tuple[str, str]]]:
        scattered = isinstance(offset, Value) and offset.lanes > 1
        op = {"load": "gather", "store": "scatter"}[op] if scattered else op
        name = f"llvm.masked.{op}.{_suffix(self._cell, lanes)}.{f'v{lanes}p0' if scattered else 'p0'}"
        active = (self.builder.constant(True, BOOL) if mask is None else mask).splat(lanes)
        where = (f"<{lanes} x ptr>" if scattered else "ptr", self._offset(offset))
        return name, [where, ("i32", str(self.dtype.itemsize)), (active.type, active.name)]

    def load(self, offset: Operand = 0, lanes: int = 1, mask: Value | None = None) -> Value:
        """`lanes` neighbors from `offset` on, or one element for each lane of `offset`. Masked-off lanes read as 0."""
        scattered = isinstance(offset, Value) and offset.lanes > 1
        lanes = max(lanes, offset.lanes if isinstance(offset, Value) else 1)
        kind = llvm_type(self._cell, lanes)
        if lanes > 1 and (scattered or mask is not None):
            name, arguments = self._masked("load", offset, lanes, mask)
            loaded = self.builder.impure(self.builder.declare_call(name, kind, [*arguments, (kind, "zeroinitializer")]))
            # LLVM 22 would move the load past stores, to a later `where` of the same mask (llvm-project#215453).
            instruction = f"freeze {kind} {loaded}"
        else:
            instruction = f"load {kind}, ptr {self._offset(offset)}, align {self.dtype.itemsize}"
        return Value(self.builder, self.builder.impure(instruction), self._cell, lanes).to(self.dtype)

    def store(self, offset: Operand, value: Operand, mask: Value | None = None, *, streaming: bool = False) -> None:
        """A `streaming` store bypasses the cache, and needs an address at the start of a cache line."""
        lanes = offset.lanes if isinstance(offset, Value) else 1
        cells = self.builder.coerce(value, self.dtype).to(self._cell)
        cells = cells.splat(max(lanes, cells.lanes, 1 if mask is None else mask.lanes))
        if cells.lanes > 1 and (lanes > 1 or mask is not None):
            name, arguments = self._masked("store", offset, cells.lanes, mask)
            self.builder.emit(self.builder.declare_call(name, "void", [(cells.type, cells.name), *arguments]))
        elif mask is not None:
            with self.builder.when(mask):
                self.store(offset, value)
        else:
            alignment = f"{CACHE_LINE}, !nontemporal !{{i32 1}}" if streaming else self.dtype.itemsize
            self.builder.emit(f"store {cells}, ptr {self._offset(offset)}, align {alignment}")

    def copy_to(self, target: Pointer, count: Value) -> None:
        """The two must not overlap. A count that turns out to be a constant costs no call."""
        size = count * self.dtype.itemsize
        arguments = [("ptr", target.name), ("ptr", self.name), (size.type, size.name), ("i1", "false")]
        self.builder.emit(self.builder.declare_call("llvm.memcpy.p0.p0.i64", "void", arguments))

    def prefetch(self, offset: Operand = 0, *, write: bool = False) -> None:
        """Asks for a cache line. Any address is allowed."""
        arguments = [("ptr", self._offset(offset)), ("i32", str(int(write))), ("i32", "3"), ("i32", "1")]
        self.builder.emit(self.builder.declare_call("llvm.prefetch.p0", "void", arguments))

    def atomic_load(self, order: str = "seq_cst") -> Value:
        instruction = f"load atomic {llvm_type(self.dtype)}, ptr {self.name} {order}, align {self.dtype.itemsize}"
        return Value(self.builder, self.builder.impure(instruction), self.dtype)

    def atomic_store(self, value: Operand, order: str = "seq_cst") -> None:
        stored = self.builder.coerce(value, self.dtype)
        self.builder.emit(f"store atomic {stored}, ptr {self.name} {order}, align {self.dtype.itemsize}")

    def atomic(self, op: str, value: Operand, order: str = "seq_cst") -> Value:
        """Applies LLVM's "add", "xchg", "max", "or" and so on, and gives what was there."""
        instruction = f"atomicrmw {op} ptr {self.name}, {self.builder.coerce(value, self.dtype)} {order}"
        return Value(self.builder, self.builder.impure(instruction), self.dtype)

    def compare_and_swap(self, expected: Operand, value: Operand, order: str = "seq_cst") -> Value:
        """Gives what was there, which equals `expected` if `value` was stored."""
        old, new = (self.builder.coerce(operand, self.dtype) for operand in (expected, value))
        pair = self.builder.impure(f"cmpxchg ptr {self.name}, {old}, {new} {order} {order.split()[-1]}")
        return old._derive(f"extractvalue {{{old.type}, i1}} {pair}, 0")
