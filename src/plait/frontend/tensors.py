"""A call with PyTorch's tensors. The function gets NumPy arrays on their memory, and its results become tensors.

This module is imported by the first such call. A replay knows what it writes. Any other call may run code that plait
cannot see into, so its tensors are compared before and after.
"""

from __future__ import annotations

import functools
import math
import sys
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy, is_grad_enabled
from torch.autograd import forward_ad

from plait.codegen.cpu.tensor_views import Viewer, compile_viewer
from plait.frontend.fingerprints import fingerprint
from plait.frontend.jit import Jitted
from plait.frontend.replay import MISS, Replay
from plait.runtime import host, trees
from plait.runtime.tensor_writes import note_write, owner_of
from plait.tracing.context import Fixed

type Array = np.ndarray[Any, Any]
type Made = dict[int, tuple[Any, Any]]  # as in `trees.replaced`

_PLAIN_VALUES = frozenset[type]({int, float, bool, complex, str, type(None), np.float32, np.float64, np.int64})
_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefdFD"))
_is_array = np.ndarray.__instancecheck__


def call(twin: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`twin` keeps what calls with tensors have learned."""
    tensors = [leaf for leaf in trees.leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise TypeError("plait does not follow PyTorch's dual tensors: use plait.jvp for forward mode")
    if is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        with host.IMPORTING:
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
            if not trees.has_parts(new, parts):
                trees.refill(old, new, lambda part: trees.replaced(part, as_tensor, originals))


def shortcut(twin: Jitted[..., Any]) -> Replay:
    """`call` in a fraction of the time, for CPU tensors and numbers that are in no container. It misses for others."""
    return functools.partial(_call_if_plain, twin, _viewer())


@functools.cache
def _viewer() -> Viewer:
    return compile_viewer((Tensor, torch.nn.Parameter), _PLAIN_VALUES, is_grad_enabled)


def _call_if_plain(twin: Jitted[..., Any], viewer: Viewer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = viewer(*args)
    if forward_ad._current_level >= 0:
        return MISS
    if given is None:  # the twin has a shortcut of its own for those on a GPU
        return twin._replay(args, kwargs) if args and type(args[0]) is Tensor and args[0].is_cuda else MISS
    if kwargs and not all(type(x) in _PLAIN_VALUES or isinstance(x, Fixed) for x in kwargs.values()):
        return MISS
    try:
        if (result := twin._replay(given, kwargs)) is MISS:
            # Any code may run, and `numpy` keeps it from resizing or freeing a tensor's memory under its array.
            result = _call_watched(twin, given, kwargs, [x.numpy() for x in args if isinstance(x, Tensor)])
        if _is_fresh(result):
            return from_numpy(result)
        if type(result) is tuple and all(map(_is_fresh, result)) and len({*map(id, result)}) == len(result):
            return (*map(from_numpy, result),)
        if result is None or isinstance(result, np.generic):
            return as_tensor(result)
        return trees.replaced(result, as_tensor, {id(new): (new, old) for old, new in zip(args, given, strict=True)})
    finally:
        result = None
        if max(map(sys.getrefcount, filter(_is_array, given))) > 2:  # something besides `given` still holds an array
            for tensor, array in zip(args, given, strict=True):
                if array is not tensor:
                    weakref.finalize(array, id, tensor.numpy())  # which keeps the memory for as long as the array


def _mutable_parts(value: Any) -> dict[Any, Any] | None:
    return None if isinstance(value, tuple) else trees.children(value)


def _is_fresh(value: Any) -> bool:
    """Whether it is an array that `from_numpy` takes as it is, in memory that is no tensor's."""
    if type(value) is not np.ndarray or value.dtype not in _DTYPES or not value.flags.writeable:
        return False
    if (base := value.base) is None:
        return True
    return type(base) is np.ndarray and base.base is None and (value.dtype, value.strides) == (base.dtype, base.strides)


def as_tensor(value: Any) -> Any:
    """It takes a copy only of what PyTorch cannot describe: a negative stride, or memory that is read-only."""
    if _is_fresh(value):
        return from_numpy(value)
    if type(value) is not np.ndarray:
        return from_numpy(np.array(value)) if isinstance(value, np.generic) and value.dtype in _DTYPES else value
    if value.dtype not in _DTYPES:
        return value
    if min(value.strides, default=0) < 0 or math.gcd(*value.strides) % value.itemsize:
        return from_numpy(value.copy("K"))
    if isinstance(owner := owner_of(value), Tensor) and value.size:  # a view, which must share the version counter
        offset, misalignment = divmod(value.ctypes.data - owner.untyped_storage().data_ptr(), value.itemsize)
        if owner.dtype == getattr(torch, value.dtype.name) and not misalignment:
            strides = [stride // value.itemsize for stride in value.strides]
            return owner.detach().as_strided(value.shape, strides, offset)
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
