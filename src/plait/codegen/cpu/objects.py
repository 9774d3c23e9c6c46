"""Python objects as generated code sees them. An object is its address; all of this needs the GIL."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.codegen.builder import Builder
from plait.codegen.values import INT32, UINT8, Operand, Pointer, Value
from plait.ir.primitives import FLOAT64, INT64, DType
from plait.runtime import abi
from plait.runtime.abi import ALIGNED, C_CONTIGUOUS, F_CONTIGUOUS, WRITEABLE

__all__ = ["ALIGNED", "C_CONTIGUOUS", "F_CONTIGUOUS", "WRITEABLE", "ArrayObject", "call_object", "field", "float_value"]
__all__ += ["has_type", "known_object", "new_array", "new_reference", "release", "tuple_item", "tuple_length"]


def field(address: Value, offset: int, dtype: DType = INT64) -> Value:
    return (address.pointer(UINT8) + offset).view(dtype)[0]


def _on_stack(b: Builder, numbers: Sequence[Operand]) -> Pointer:
    memory = b.stack(INT64, len(numbers))
    for position, number in enumerate(numbers):
        memory[position] = number
    return memory


def known_object(b: Builder, known: Any) -> Value:
    """A borrowed reference to None, False, True, NotImplemented, a dtype, or a type among `abi.OBJECTS`."""
    name = f"dtype_{known.name}" if isinstance(known, np.dtype) else getattr(known, "__name__", repr(known))
    return b.symbol(f"plait_object_{name}")


def new_reference(address: Value) -> Value:
    address.builder.call("Py_IncRef", address, returns=None)
    return address


def release(address: Value) -> None:
    """Gives up a reference. Does nothing for 0."""
    address.builder.call("Py_DecRef", address, returns=None)


def has_type(address: Value, kind: type) -> Value:
    """Whether the object's type is exactly `kind`, which is among `abi.OBJECTS`."""
    return field(address, abi.OBJECT_TYPE) == known_object(address.builder, kind)


def float_value(address: Value) -> Value:
    return field(address, abi.FLOAT_VALUE, FLOAT64)


def tuple_length(address: Value) -> Value:
    return field(address, abi.TUPLE_LENGTH)


def tuple_item(address: Value, position: Operand) -> Value:
    """A borrowed reference."""
    return (address + abi.TUPLE_ITEMS).pointer(INT64)[position]


def call_object(function: Value, *arguments: Value) -> Value:
    """A new reference to the result, or 0 with the exception set."""
    b = function.builder
    return b.call("PyObject_Vectorcall", function, _on_stack(b, arguments), len(arguments), 0)


class ArrayObject:
    """Each use reads the object again. Branch on `is_ndarray` before the rest, and on `ndim` before an axis."""

    def __init__(self, address: Value) -> None:
        self.address = address

    @property
    def is_ndarray(self) -> Value:
        """False for a subclass."""
        return has_type(self.address, np.ndarray)

    def has_dtype(self, dtype: Any) -> Value:
        """In native byte order and without metadata. Not by identity: an unpickled array has a dtype of its own."""
        actual = field(self.address, abi.ARRAY_DTYPE)
        number = field(actual, abi.DTYPE_NUMBER, INT32)
        matches: Value = functools.reduce(operator.or_, [number == k for k in abi.type_numbers(np.dtype(dtype))])
        native = field(actual, abi.DTYPE_BYTE_ORDER, UINT8) != abi.SWAPPED
        return matches & native & (field(actual, abi.DTYPE_METADATA) == 0)

    @property
    def ndim(self) -> Value:
        return field(self.address, abi.ARRAY_NDIM, INT32).to(INT64)

    def dim(self, axis: Operand) -> Value:
        return field(self.address, abi.ARRAY_SHAPE).pointer(INT64)[axis]

    def stride(self, axis: Operand) -> Value:
        """In bytes."""
        return field(self.address, abi.ARRAY_STRIDES).pointer(INT64)[axis]

    @property
    def flags(self) -> Value:
        return field(self.address, abi.ARRAY_FLAGS, INT32).to(INT64)

    def data(self, dtype: Any) -> Pointer:
        return field(self.address, abi.ARRAY_DATA).pointer(dtype)


def new_array(b: Builder, dtype: Any, shape: Sequence[Operand], strides: Sequence[Operand] | None = None) -> Value:
    """A new reference to an uninitialized ndarray that owns its data, or 0 with NumPy's exception set.

    `strides`, in bytes, must be those of a contiguous array with its axes in some order.
    """
    dtype = np.dtype(dtype)
    size = functools.reduce(operator.mul, shape, b.constant(dtype.itemsize))
    layout = _on_stack(b, [*shape, *(strides or ())])
    given_strides = layout + len(shape) if strides else 0
    return b.call("plait_new_array", known_object(b, dtype), len(shape), layout, given_strides, size)
