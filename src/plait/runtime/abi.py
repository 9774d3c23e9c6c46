"""All that generated code assumes about CPython's and NumPy's structs and C APIs, checked on import."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from plait.ir.primitives import COMPLEX_DTYPES, DTYPES, DType
from plait.runtime.loader import Library, define_symbol

# Offsets in bytes.
REFERENCES, OBJECT_TYPE = 0, 8
FLOAT_VALUE = 16
TUPLE_LENGTH, TUPLE_ITEMS = 16, tuple.__basicsize__
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_STRIDES, ARRAY_BASE, ARRAY_DTYPE, ARRAY_FLAGS = 16, 24, 32, 40, 48, 56, 64
DTYPE_BYTE_ORDER, DTYPE_NUMBER, DTYPE_METADATA = 26, 28, 56
FUNCTIONS_SORT = 8 * 33  # In PyArray_ArrFuncs.

C_CONTIGUOUS, F_CONTIGUOUS, OWNS_DATA, ALIGNED, WRITEABLE = 0x1, 0x2, 0x4, 0x100, 0x400
SWAPPED = ord(">" if sys.byteorder == "little" else "<")

_METH_FASTCALL = 0x80
_NUMPY_ABI_MAJOR = 2
_NUMPY_SLOTS = {"PyArray_GetNDArrayCVersion": 0, "PyArray_Type": 2, "PyArray_NewFromDescr": 94}
_NUMPY_SLOTS |= {"PyArray_Size": 59, "PyDataMem_SetHandler": 304, "PyDataType_GetArrFuncs": 365}
_NUMPY_SLOTS |= {"PyArray_SetBaseObject": 282}
_HANDLER_LAYOUT = "127sBPPPPP"  # Name, version, context, malloc, calloc, realloc, free.

# Objects that live as long as the process. Generated code finds each as the symbol `plait_object_<name>`.
OBJECTS: dict[str, object] = {repr(constant): constant for constant in (None, False, True, NotImplemented)}
OBJECTS |= {kind.__name__: kind for kind in (bool, int, float, tuple, list, dict, np.ndarray)}
OBJECTS |= {f"dtype_{dtype.name}": np.dtype(dtype.name) for dtype in DTYPES | COMPLEX_DTYPES}


def type_numbers(dtype: DType) -> list[int]:
    """NumPy's numbers for `dtype`: int64, for one, is both `long` and `long long`."""
    return [np.dtype(code).num for code in "?bBhHiIlLqQfdFD" if np.dtype(code) == dtype]


def _python_api(name: str, returns: Any, *parameters: Any) -> Any:
    """A prototype of our own: those on `ctypes.pythonapi` are shared with every other library."""
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


def read(address: int, kind: Any = ctypes.c_int64) -> Any:
    return kind.from_address(address).value


def _bytes_address(data: bytes) -> int:
    return id(data) + bytes.__basicsize__ - 1


open_capsule = _python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


def _numpy_api() -> dict[str, int]:
    table = open_capsule(_multiarray_umath._ARRAY_API, None)
    return {name: read(table + 8 * slot) for name, slot in _NUMPY_SLOTS.items()}


_NUMPY_API = _numpy_api()
_new_builtin = _python_api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_new_capsule = _python_api("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
keep_forever: Callable[[object], None] = _python_api("Py_IncRef", None, ctypes.py_object)
set_memory_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(_NUMPY_API["PyDataMem_SetHandler"])


def builtin(library: Library, name: str, owner: object = None, objects: tuple[object, ...] = ()) -> Callable[..., Any]:
    """The generated `i64 name(i64 self, i64 argv, i64 argc)` as a Python function, which keeps all these alive.

    `self` is a tuple that starts with `objects`.
    """
    label = name.encode()
    # Bytes, because the collector may empty a ctypes struct while the function that points to it is still there.
    definition = struct.pack("PPiP", _bytes_address(label), library.address(name), _METH_FASTCALL, 0)
    return _new_builtin(_bytes_address(definition), (*objects, library, owner, label, definition), None)  # type: ignore[no-any-return]


def memory_handler(name: str, malloc: int, calloc: int, realloc: int, free: int) -> object:
    """A `PyDataMem_Handler` of the functions at these addresses. It is never freed, as arrays may outlive us."""
    definition, kind = struct.pack(_HANDLER_LAYOUT, name.encode(), 1, 0, malloc, calloc, realloc, free), b"mem_handler"
    capsule = _new_capsule(_bytes_address(definition), _bytes_address(kind), None)
    keep_forever((capsule, definition, kind))
    return capsule


@functools.cache
def sort_function(dtype: DType) -> int:
    """The address of NumPy's unstable `i32 sort(i64 data, i64 length, i64 unused)`, which needs no GIL."""
    functions = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(_NUMPY_API["PyDataType_GetArrFuncs"])(dtype)
    address, sample = int(read(functions + FUNCTIONS_SORT)), np.array([1, 0], dtype)
    if address:
        ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 3)(address)(sample.ctypes.data, len(sample), 0)
    if sample[0]:
        raise RuntimeError(f"NumPy {np.__version__} does not export its sort for {dtype}")
    return address


def _layouts_hold() -> bool:
    number, array = 1.5, np.zeros((3, 5), np.int16)
    pair, tagged, swapped = (number, array), np.dtype("f4", metadata={"a": 1}), array.dtype.newbyteorder()
    flags = C_CONTIGUOUS | OWNS_DATA | ALIGNED | WRITEABLE
    # A pointer is compared with a known one, or follows fields that were, before it is read through.
    return bool(
        read(id(number) + OBJECT_TYPE) == id(float)
        and read(id(number) + FLOAT_VALUE, ctypes.c_double) == number
        and read(id((thrice := [object()] * 3)[0]) + REFERENCES, ctypes.c_int32) == len(thrice)
        and read(id(pair) + TUPLE_LENGTH) == 2
        and read(id(pair) + TUPLE_ITEMS + 8) == id(array)
        and ctypes.string_at(_bytes_address(b"plait"), 6) == b"plait\0"
        and ctypes.PYFUNCTYPE(ctypes.c_uint)(_NUMPY_API["PyArray_GetNDArrayCVersion"])() >> 24 == _NUMPY_ABI_MAJOR
        and _NUMPY_API["PyArray_Type"] == id(np.ndarray)
        and read(id(array) + ARRAY_DATA) == array.ctypes.data
        and read(id(array) + ARRAY_NDIM, ctypes.c_int) == 2
        and read(id(row := array[0]) + ARRAY_BASE) == id(row.base)
        and read(id(array) + ARRAY_DTYPE) == id(array.dtype)
        and read(id(array) + ARRAY_FLAGS, ctypes.c_int) & (flags | F_CONTIGUOUS) == flags
        and read(read(id(array) + ARRAY_SHAPE) + 8) == 5
        and read(read(id(array) + ARRAY_STRIDES)) == 10
        and read(id(swapped) + DTYPE_BYTE_ORDER, ctypes.c_uint8) == SWAPPED
        and read(id(swapped) + DTYPE_NUMBER, ctypes.c_int) == swapped.num
        and read(id(swapped) + DTYPE_METADATA) == 0
        and read(id(tagged) + DTYPE_METADATA) != 0
    )


if not _layouts_hold():
    raise ImportError(f"plait does not know how Python {sys.version} with NumPy {np.__version__} lays out its objects")

for _name, _address in (_NUMPY_API | {f"plait_object_{name}": id(known) for name, known in OBJECTS.items()}).items():
    define_symbol(_name, _address)
