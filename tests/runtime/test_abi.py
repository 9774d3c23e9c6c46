import ctypes
import gc
import weakref

import numpy as np
import pytest

from plait.codegen.builder import Module
from plait.codegen.cpu.objects import call_object, tuple_item
from plait.ir.primitives import DTYPES, INT64
from plait.runtime import abi
from plait.runtime.loader import Library


class Owner:
    def double(self, x):
        return 2 * x


def forwarding_library():
    module = Module()
    with module.function("forward", [INT64] * 3, INT64) as (b, (self, argv, _)):
        b.leave(call_object(tuple_item(self, 1), argv.pointer(INT64)[0]))
    return Library(str(module))


def test_a_builtin_reaches_its_objects_and_passes_on_exceptions():
    forward = abi.builtin(forwarding_library(), "forward", None, (None, Owner().double))
    gc.collect()
    assert (forward.__name__, forward(21)) == ("forward", 42)
    with pytest.raises(TypeError, match="unsupported operand"):
        forward(None)


def test_a_builtin_keeps_its_owner_and_library_until_the_cycle_is_collected():
    owner, library = Owner(), forwarding_library()
    forward = owner.forward = abi.builtin(library, "forward", owner, (owner, owner.double))
    watched = weakref.ref(owner), weakref.ref(library)
    del owner, library
    gc.collect()
    assert all(reference() is not None for reference in watched)
    del forward
    gc.collect()
    assert all(reference() is None for reference in watched)


@pytest.mark.parametrize("offset", ["FLOAT_VALUE", "TUPLE_ITEMS", "ARRAY_DATA", "ARRAY_FLAGS", "DTYPE_NUMBER"])
def test_a_changed_layout_is_noticed(monkeypatch, offset):
    assert abi._layouts_hold()
    monkeypatch.setattr(abi, offset, getattr(abi, offset) - 8)
    assert not abi._layouts_hold()


@pytest.mark.parametrize("dtype", sorted(DTYPES, key=str), ids=str)
def test_numpy_sorts_by_address(dtype):
    values = np.random.default_rng(0).integers(0, 100, 500).astype(dtype)
    expected = np.sort(values)
    ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 3)(abi.sort_function(dtype))(values.ctypes.data, len(values), 0)
    assert np.array_equal(values, expected)
