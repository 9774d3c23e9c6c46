"""Tells PyTorch of writes that it cannot see, so that it refuses a backward pass through values that have changed."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from plait.runtime.gpu import is_tensor
from plait.runtime.mirrors import current_visit


def owner_of(array: Any) -> Any:
    """What holds the memory of an array. For one from `Tensor.numpy`, it shares that tensor's version counter."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array


def note_write(array: np.ndarray[Any, Any]) -> None:
    """Bumps the version of each tensor that `array` views or mirrors."""
    holders = [owner_of(array)]
    if visit := current_visit():
        holders += [there for here, there in visit.originals.values() if np.may_share_memory(here, array)]
    for holder in holders:
        if is_tensor(holder):
            sys.modules["torch"].autograd.graph.increment_version(holder)
