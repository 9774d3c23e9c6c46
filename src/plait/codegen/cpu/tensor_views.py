"""A builtin that views CPU tensors as NumPy arrays, through DLPack's C interface. `Tensor.numpy` takes much longer."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from plait.codegen.builder import Module
from plait.codegen.cpu.objects import WRITEABLE, field, known_object, new_reference, release, tuple_item
from plait.codegen.values import INT32, Pointer, Value
from plait.ir.primitives import DTYPES, INT64
from plait.runtime import abi
from plait.runtime.loader import load

MOST_ARGUMENTS = MOST_AXES = 64

# From dlpack.h, major version 1. A `DLTensor` is six words, whose offsets here are in bytes.
_DESCRIBE = 40  # `dltensor_from_py_object_no_sync` in `DLPackExchangeAPI`
_DATA, _DEVICE, _NDIM, _DTYPE, _SHAPE, _STRIDES, _OFFSET = 0, 8, 16, 20, 24, 32, 40
_CPU = 1
_KINDS = {"i": 0, "u": 1, "f": 2, "b": 6}

type Viewer = Callable[..., tuple[Any, ...] | None]
type Refuse = Callable[[Value], None]


def compile_viewer(
    tensor_types: Collection[type], plain_types: Collection[type], is_grad_enabled: Callable[[], bool]
) -> Viewer:
    """`viewer(*values)` gives a tuple with an array for each tensor, and each plain value as it is.

    It gives None for anything else, if there is no tensor, or if one needs a gradient. An array's base is its tensor,
    which does not keep the memory from being resized or replaced.
    """
    capsule = getattr(next(iter(tensor_types)), "__dlpack_c_exchange_api__", None)
    table = abi.open_capsule(capsule, b"dlpack_exchange_api") if capsule else 0
    if not table or abi.read(table) & 0xFFFFFFFF != 1 or not (describe := abi.read(table + _DESCRIBE)):
        return lambda *values: None
    objects = (describe, "requires_grad", "is_neg", is_grad_enabled, *tensor_types, *plain_types)
    tensors_at, plain_at = range(4, 4 + len(tensor_types)), range(4 + len(tensor_types), len(objects))

    module = Module()
    with module.function("plait_view_tensors", [INT64] * 3, INT64) as (b, (own, argv, argc)):
        values, views, tensors = argv.pointer(INT64), b.call("PyTuple_New", argc), b.variable(0)
        with b.block() as refusal:
            refusal.when((views == 0) | (argc > MOST_ARGUMENTS))
            with b.loop(0, argc) as at, b.block() as done:
                slots = (views + abi.TUPLE_ITEMS).pointer(INT64)
                with b.when(~_has_type_among(own, tensors_at, values[at])):
                    refusal.when(~_has_type_among(own, plain_at, values[at]))
                    slots[at] = new_reference(values[at])
                    done.now()
                with b.loop(0, at) as earlier, b.when(values[earlier] == values[at]):
                    slots[at] = new_reference(slots[earlier])
                    done.now()
                _refuse_unless_plain(own, values[at], refusal.when)
                _view(b.call("PyLong_AsVoidPtr", tuple_item(own, 0)), values[at], slots + at, refusal.when)
                tensors.value += 1
            refusal.when(tensors.value == 0)
            b.leave(views)
        release(views)
        with b.when(b.call("PyErr_Occurred") != 0):
            b.call("PyErr_Clear", returns=None)  # the slower way will meet it again
        b.leave(new_reference(known_object(b, None)))
    return abi.builtin(load(str(module)), "plait_view_tensors", objects=objects)


def _has_type_among(own: Value, places: range, value: Value) -> Value:
    return functools.reduce(operator.or_, [field(value, abi.OBJECT_TYPE) == tuple_item(own, at) for at in places])


def _refuse_unless_plain(own: Value, tensor: Value, refuse_if: Refuse) -> None:
    """DLPack says nothing of gradients, or of a negation that has been put off."""
    b = own.builder

    def is_not_false(answer: Value) -> Value:
        release(answer)
        refuse_if(answer == 0)
        return answer != known_object(b, False)

    with b.when(is_not_false(b.call("PyObject_GetAttr", tensor, tuple_item(own, 1)))):
        refuse_if(is_not_false(b.call("PyObject_CallNoArgs", tuple_item(own, 3))))
    (receiver := b.stack(INT64))[0] = tensor
    refuse_if(is_not_false(b.call("PyObject_VectorcallMethod", tuple_item(own, 2), receiver, 1, 0)))


def _view(describe: Value, tensor: Value, slot: Pointer, refuse_if: Refuse) -> None:
    b = tensor.builder
    record, strides, dtype = b.stack(INT64, 6).address, b.stack(INT64, MOST_AXES), b.variable(0)
    refuse_if(b.call(describe, tensor, record, returns=INT32) != 0)
    ndim, code = field(record, _NDIM, INT32), field(record, _DTYPE, INT32)
    for each in sorted(DTYPES, key=str):
        with b.when(code == _KINDS[each.kind] | each.itemsize << 11 | 1 << 16):  # kind, bits and lanes
            dtype.value = known_object(b, each)
    refuse_if((field(record, _DEVICE, INT32) != _CPU) | (dtype.value == 0) | (ndim > MOST_AXES))
    refuse_if(field(record, _DATA) == 0)  # an empty tensor, or one with no memory
    with b.loop(0, ndim.to(INT64)) as axis:
        strides[axis] = field(record, _STRIDES).pointer(INT64)[axis] * (code >> 11 & 31).to(INT64)
    layout = ndim, field(record, _SHAPE), strides, field(record, _DATA) + field(record, _OFFSET)
    kind, flags = known_object(b, np.ndarray), b.constant(WRITEABLE, INT32)
    slot[0] = array = b.call("PyArray_NewFromDescr", kind, new_reference(dtype.value), *layout, flags, 0)
    refuse_if(array == 0)
    refuse_if(b.call("PyArray_SetBaseObject", array, new_reference(tensor), returns=INT32) != 0)
