"""Arrays that view CPU tensors, and tensors that view arrays, in generated code, through DLPack's C interface."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from plait.codegen.builder import Module, Variable
from plait.codegen.cpu.nested_objects import Refuse
from plait.codegen.cpu.objects import ArrayObject, field, known_object, new_reference, release
from plait.codegen.values import INT32, UINT8, Operand, Value
from plait.ir.primitives import DTYPES, INT64
from plait.runtime import abi

MOST_AXES = 64

# From dlpack.h, major version 1. Offsets are in bytes.
_ADOPT, _DESCRIBE = 32, 40  # `managed_tensor_to_py_object_no_sync` and `dltensor_from_py_object_no_sync`
_DATA, _DEVICE, _NDIM, _DTYPE, _SHAPE, _STRIDES, _OFFSET, _TENSOR_BYTES = 0, 8, 16, 20, 24, 32, 40, 48  # `DLTensor`
_MANAGED_WORDS = 10  # the version, an owner, its deleter, flags, and a `DLTensor`
_VERSION = _CPU = 1
_KINDS = {"i": 0, "u": 1, "f": 2, "b": 6}
_CODES = {each: _KINDS[each.kind] | each.itemsize << 11 | 1 << 16 for each in sorted(DTYPES, key=str)}  # bits, lanes


class Exchange(NamedTuple):
    """The addresses of a library's functions."""

    describe: int
    adopt: int


def exchange_of(tensor_type: type) -> Exchange | None:
    capsule = getattr(tensor_type, "__dlpack_c_exchange_api__", None)
    table = abi.open_capsule(capsule, b"dlpack_exchange_api") if capsule else 0
    if not table or abi.read(table) & 0xFFFFFFFF != _VERSION or not abi.read(table + _DESCRIBE):
        return None
    return Exchange(abi.read(table + _DESCRIBE), abi.read(table + _ADOPT))


def view_as_array(describe: Value, tensor: Value, storage_offset: Value, made: Variable, refuse_if: Refuse) -> Value:
    """Gives whether it holds floats. Its base is the tensor, which does not keep its memory from being replaced."""
    b = tensor.builder
    record, strides, dtype = b.stack(UINT8, _TENSOR_BYTES).address, b.stack(INT64, MOST_AXES), b.variable(0)
    refuse_if(b.call(describe, tensor, record, returns=INT32) != 0)
    ndim, code = field(record, _NDIM, INT32), field(record, _DTYPE, INT32)
    for each, own_code in _CODES.items():
        with b.when(code == own_code):
            dtype.value = known_object(b, each)
    refuse_if((field(record, _DEVICE, INT32) != _CPU) | (dtype.value == 0) | (ndim > MOST_AXES))
    # An empty tensor has no address. One with no memory, as under `functionalize`, has its offset for an address.
    refuse_if((field(record, _DATA) == 0) | (field(record, _DATA) == storage_offset * _itemsize(code.to(INT64))))
    with b.loop(0, ndim.to(INT64)) as axis:
        strides[axis] = field(record, _STRIDES).pointer(INT64)[axis] * _itemsize(code.to(INT64))
    layout = ndim, field(record, _SHAPE), strides, field(record, _DATA) + field(record, _OFFSET)
    kind, flags = known_object(b, np.ndarray), b.constant(abi.WRITEABLE, INT32)
    made.value = array = b.call("PyArray_NewFromDescr", kind, new_reference(dtype.value), *layout, flags, 0)
    refuse_if(array == 0)
    refuse_if(b.call("PyArray_SetBaseObject", array, new_reference(tensor), returns=INT32) != 0)
    return code & 0xFF == _KINDS["f"]


def view_as_tensor(adopt: Value, array: ArrayObject, made: Variable, refuse_if: Refuse) -> None:
    """The tensor keeps the array, and calls this module when it dies."""
    b = adopt.builder
    code, strides = b.variable(0), b.stack(INT64, MOST_AXES)
    for each, own_code in _CODES.items():
        with b.when(field(array.address, abi.ARRAY_DTYPE) == known_object(b, each)):
            code.value = own_code
    refuse_if((code.value == 0) | (array.flags & abi.WRITEABLE == 0))
    with b.loop(0, array.ndim) as axis:
        stride, itemsize = array.stride(axis), _itemsize(code.value)
        refuse_if((stride < 0) | (stride % itemsize != 0))
        strides[axis] = stride // itemsize
    refuse_if((address := b.call("malloc", (2 * array.ndim + _MANAGED_WORDS) * 8)) == 0)
    managed = address.pointer(INT64)
    shape, steps = managed + _MANAGED_WORDS, managed + (array.ndim + _MANAGED_WORDS)
    with b.loop(0, array.ndim) as axis:
        shape[axis], steps[axis] = array.dim(axis), strides[axis]
    head = _VERSION, new_reference(array.address), b.symbol(_deleter(b.module)), 0
    tensor = field(array.address, abi.ARRAY_DATA), _CPU, array.ndim | code.value << 32, shape.address, steps.address, 0
    words: tuple[Operand, ...] = *head, *tensor
    for at, word in enumerate(words):
        managed[at] = word
    refuse_if(b.call(adopt, managed, slot := b.stack(INT64), returns=INT32) != 0)
    made.value = slot[0]


def _itemsize(code: Value) -> Value:
    return code >> 11 & 31


def _deleter(module: Module) -> str:
    """Any thread may call it, even after Python has ended."""
    with module.function(name := "plait_delete_tensor", [INT64]) as (b, (managed,)):
        with b.when(b.call("Py_IsInitialized", returns=INT32) != 0):
            state = b.call("PyGILState_Ensure", returns=INT32)
            release(managed.pointer(INT64)[1])
            b.call("PyGILState_Release", state, returns=None)
        b.call("free", managed, returns=None)
    return name
