import sys
import threading
import types

import numpy as np

from plait.tools.copies import snapshot


def test_strides_overlaps_and_flags_survive():
    base = np.arange(60.0).reshape(6, 10)
    arrays = [base[::-2, 1::3], base.T, base[1], np.broadcast_to(np.arange(3), (4, 3)), np.zeros((0, 2)), np.array(1)]
    copies = snapshot({"arrays": arrays})["arrays"]
    for array, twin in zip(arrays, copies, strict=True):
        assert np.array_equal(twin, array) and not np.shares_memory(twin, array)
        assert twin.flags.writeable == array.flags.writeable and (twin.strides == array.strides or not array.size)
        assert [np.shares_memory(twin, x) for x in copies] == [np.shares_memory(array, x) for x in arrays]


def test_an_instance_keeps_its_views_and_shares_what_cannot_be_copied():
    base = np.arange(6.0)
    model = types.SimpleNamespace(base=base, odd=base[1::2], xp=np, lock=threading.Lock(), log=sys.__stderr__)
    twin = snapshot(model)
    assert np.shares_memory(twin.odd, twin.base) and not np.shares_memory(twin.base, base)
    assert (twin.xp, twin.lock, twin.log) == (np, model.lock, model.log)
