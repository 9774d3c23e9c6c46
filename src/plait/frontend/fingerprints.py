"""Tells whether an array has changed, at the speed of reading it and without a copy of a large one."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.frontend.jit import jit

type Array = np.ndarray[Any, Any]

MOST_BYTES_COPIED = 1 << 16


def fingerprint(array: Array) -> object:
    if array.nbytes <= MOST_BYTES_COPIED:
        return array.tobytes()
    unstretched = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    data = unstretched.ravel("K").view(np.uint8)
    start = -data.ctypes.data % 8
    end = start + max(len(data) - start, 0) // 8 * 8
    return data[:start].tobytes(), _hash(data[start:end].view(np.uint64)), data[end:].tobytes()


@jit
def _hash(words: Array) -> Any:
    """Each word is mixed with its position, one to one. So a change to one word always shows, and order matters."""
    mixed = words + np.arange(len(words), dtype=np.uint64) * 0x1E3779B97F4A7C15
    mixed = (mixed ^ (mixed >> 32)) * 0x51342543DE82EF95
    return (mixed ^ (mixed >> 29)).sum()
