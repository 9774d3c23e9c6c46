"""A call with PyTorch's tensors. The function gets NumPy arrays on their memory, and its results become tensors.

This module is imported by the first such call. A replay knows what it writes. Any other call may run code that plait
cannot see into, so its tensors are compared before and after.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy, is_grad_enabled
from torch.autograd import forward_ad

from plait.frontend.fingerprints import fingerprint
from plait.frontend.jit import Jitted
from plait.frontend.replay import MISS
from plait.runtime import trees
from plait.runtime.tensor_writes import note_write, owner_of

type Array = np.ndarray[Any, Any]
type Made = dict[int, tuple[Any, Any]]  # as in `trees.replaced`

_PLAIN_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_PLAIN_VALUES = frozenset({int, float, bool, complex, str, type(None), np.float32, np.float64, np.int64})
_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefdFD"))


def call(twin: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`twin` keeps what calls with tensors have learned."""
    tensors = [leaf for leaf in trees.leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise TypeError("plait does not follow PyTorch's dual tensors: use plait.jvp for forward mode")
    if is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        from plait.frontend import autograd  # it brings in the transforms

        return autograd.call(twin, args, kwargs)

    on_host: Made = {id(tensor): (tensor, tensor.numpy()) for tensor in tensors if not tensor.is_cuda}
    made = dict(on_host)
    args, kwargs = trees.replaced((args, kwargs), lambda leaf: leaf, made)
    originals = {id(new): (new, old) for old, new in made.values()}
    containers = [(old, new, parts) for old, new in made.values() if (parts := _mutable_parts(new)) is not None]
    try:
        result = twin._replay(args, kwargs)
        if result is MISS:
            result = _call_watched(twin, args, kwargs, [array for _, array in on_host.values()])
        return trees.replaced(result, as_tensor, originals)
    finally:
        for old, new, parts in containers:
            now = _mutable_parts(new) or {}
            if len(now) != len(parts) or not all(map(operator.is_, now.values(), parts.values())) or [*now] != [*parts]:
                trees.refill(old, new, lambda part: trees.replaced(part, as_tensor, originals))


def call_if_plain(twin: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`call` in a fraction of the time, for CPU tensors and numbers that are in no container. Otherwise `MISS`."""
    arrays: dict[int, Array] = {}
    given = []
    for value in args:
        if type(value) in _PLAIN_TENSORS:
            if not value.is_cpu or (value.requires_grad and is_grad_enabled()):
                return MISS
            given.append(arrays.setdefault(id(value), value.numpy()))
        elif type(value) in _PLAIN_VALUES:
            given.append(value)
        else:
            return MISS
    if not arrays or forward_ad._current_level >= 0:
        return MISS
    if kwargs and not _PLAIN_VALUES.issuperset(map(type, kwargs.values())):
        return MISS
    result = twin._replay(arguments := tuple(given), kwargs)
    if result is MISS:
        result = _call_watched(twin, arguments, kwargs, [*arrays.values()])
    if result is None:
        return None
    if _is_fresh(result):
        return from_numpy(result)
    if type(result) is tuple and all(map(_is_fresh, result)) and len({*map(id, result)}) == len(result):
        return tuple(map(from_numpy, result))
    return trees.replaced(result, as_tensor, {id(new): (new, old) for old, new in zip(args, given, strict=True)})


def _mutable_parts(value: Any) -> dict[Any, Any] | None:
    return None if isinstance(value, tuple) else trees.children(value)


def _is_fresh(value: Any) -> bool:
    return type(value) is np.ndarray and value.base is None and value.dtype in _DTYPES and value.flags.writeable


def as_tensor(value: Any) -> Any:
    """It takes a copy only of what PyTorch cannot describe: a negative stride, or memory that is read-only."""
    if not ((type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype in _DTYPES):
        return value
    if type(value) is not np.ndarray or any(stride < 0 or stride % value.itemsize for stride in value.strides):
        return from_numpy(np.array(value))
    if isinstance(owner := owner_of(value), Tensor) and value.size:  # a view, which must share the version counter
        offset, misalignment = divmod(value.ctypes.data - owner.untyped_storage().data_ptr(), value.itemsize)
        if owner.dtype == getattr(torch, value.dtype.name) and not misalignment:
            return owner.as_strided(value.shape, [stride // value.itemsize for stride in value.strides], offset)
    return from_numpy(value if value.flags.writeable else value.copy("K"))


def _call_watched(twin: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], arrays: list[Array]) -> Any:
    before = list(map(fingerprint, arrays))
    try:
        result = twin._trace_if_worthwhile(args, kwargs)
        return twin.__wrapped__(*args, **kwargs) if result is MISS else result
    finally:
        for array, old in zip(arrays, before, strict=True):
            if fingerprint(array) != old:
                note_write(array)
