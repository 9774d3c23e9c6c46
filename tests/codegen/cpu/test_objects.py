import pickle
import sys

import numpy as np
import pytest

from plait.codegen.builder import Module
from plait.codegen.cpu import objects
from plait.codegen.cpu.objects import ArrayObject, float_value, has_type, known_object, new_array
from plait.codegen.cpu.support import ensure_support
from plait.ir.primitives import DTYPES, INT64
from plait.runtime.abi import builtin
from plait.runtime.loader import load


def native(make):
    """A builtin of one argument, which returns `make(b, address)`."""
    module = Module()
    with module.function("f", [INT64] * 3, INT64) as (b, (_, argv, _)):
        b.leave(make(b, argv.pointer(INT64)[0]))
    ensure_support()
    return builtin(load(str(module)), "f")


def reading(read):
    return native(lambda b, x: b.call("PyLong_FromLongLong", read(x).to(INT64)))


def test_type_tests_are_exact():
    samples = [True, 1, 1.5, (), np.ones(2), None, np.float64(1), np.ma.ones(2)]
    for position, kind in enumerate(map(type, samples[:5])):
        test = reading(lambda x, kind=kind: has_type(x, kind))
        assert [k for k, other in enumerate(samples) if test(other)] == [position]
    is_false = reading(lambda x: x == known_object(x.builder, False))
    assert [is_false(x) for x in (False, True, 0, None)] == [1, 0, 0, 0]


@pytest.mark.parametrize("dtype", sorted(DTYPES, key=str), ids=str)
def test_has_dtype(dtype):
    test = reading(lambda x: ArrayObject(x).has_dtype(dtype))
    for code in [*np.typecodes["All"], "T", dtype.newbyteorder()]:
        assert test(np.empty(1, code)) == (np.dtype(code) == dtype)
    assert test(pickle.loads(pickle.dumps(np.empty(1, dtype))))
    assert not test(np.empty(1, np.dtype(dtype, metadata={"unit": "m"})))


def test_fields():
    array = np.arange(24.0).reshape(4, 6)[1:, ::-2]
    assert reading(lambda x: ArrayObject(x).ndim)(array) == 2
    assert reading(lambda x: ArrayObject(x).dim(1))(array) == 3
    assert reading(lambda x: ArrayObject(x).stride(1))(array) == -16
    assert reading(lambda x: ArrayObject(x).data(np.float64)[0])(array) == 11
    assert reading(lambda x: ArrayObject(x).flags & 0xFFF)(array) == objects.ALIGNED | objects.WRITEABLE
    assert reading(lambda x: float_value(objects.tuple_item(x, objects.tuple_length(x) - 1)))((1.0, 8.0)) == 8


@pytest.mark.parametrize("rows", [0, 5, 100_000])
def test_new_arrays_are_ordinary(rows):
    def columns_first(b, x):
        rows = b.call("PyLong_AsLongLong", x)
        return new_array(b, np.float32, [rows, 3], [4, 4 * rows])

    make = native(columns_first)
    dtype = np.dtype("f4")
    references = sys.getrefcount(dtype)
    for _ in range(50):
        make(rows)
    assert sys.getrefcount(dtype) == references
    array = make(rows)
    assert (type(array), array.shape, array.dtype, array.base) == (np.ndarray, (rows, 3), "f4", None)
    assert all(array.flags[flag] for flag in ("OWNDATA", "F_CONTIGUOUS", "WRITEABLE", "ALIGNED"))
    assert np._core.multiarray.get_handler_name(array) == ("plait" if rows > 5 else "default_allocator")
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_a_new_array_may_have_no_axes():
    assert native(lambda b, _: new_array(b, bool, []))(None).shape == ()


@pytest.mark.parametrize(("rows", "error"), [(-1, ValueError), (2**61 + 2**20, ValueError), (2**55, MemoryError)])
def test_impossible_sizes_raise_as_in_numpy(rows, error):
    make = native(lambda b, x: new_array(b, np.int64, [b.call("PyLong_AsLongLong", x), 3]))
    for attempt in (make, lambda rows: np.empty((rows, 3), np.int64)):
        with pytest.raises(error):
            attempt(rows)
    assert np._core.multiarray.get_handler_name() == "default_allocator"
