"""A call with PyTorch's tensors. The function gets NumPy arrays on their memory, and its results become tensors.

This module is imported by the first such call. A replay knows what it writes. Any other call may run code that plait
cannot see into, so its tensors are compared before and after.
"""

from __future__ import annotations

import functools
import math
import re
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd import forward_ad

from plait.codegen.cpu.tensor_calls import Hooks, compile_call
from plait.frontend.fingerprints import fingerprint
from plait.frontend.jit import Jitted
from plait.frontend.replay import MISS, Replay
from plait.runtime import abi, trees
from plait.runtime.imports import late_import
from plait.runtime.tensor_writes import note_write, owner_of
from plait.tracing.context import Fixed

type Array = np.ndarray[Any, Any]

_DTYPES = {dtype: getattr(torch, dtype.name) for dtype in map(np.dtype, "?bBhHiIlLqQefdFD")}

_MIXES_TENSORS_WITH_ARRAYS = re.compile(r"(?=.*\b(Tensor|Parameter)\b).*\b(numpy|no derivative)\b", re.DOTALL)
_HOW_TO_PASS_TENSORS = (
    "plait: a decorated function is NumPy code. It gets arrays for the tensors among its arguments, also in tuples, "
    "lists, dicts and dataclasses, but a tensor in a module, a generator or a global stays a tensor. Call PyTorch "
    "outside the function, and pass parameters one by one or as dict(module.named_parameters())."
)


def shortcut(twin: Jitted[..., Any]) -> Replay:
    """`call` for plain CPU tensors, alone or in tuples, lists and dicts. It misses for others."""
    return functools.partial(_compiled_call(), twin)


@functools.cache
def _compiled_call() -> Callable[..., Any]:
    return compile_call(torch, Hooks(MISS, Fixed, _decline, _finish, _as_tensor, _keep_memory))


def call(twin: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`twin` keeps what calls with tensors have learned."""
    tensors = [leaf for leaf in trees.leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    _refuse_transformed(tensors)
    if _are_functorch_transforms_active():
        with temporarily_clear_interpreter_stack():
            return call(twin, args, kwargs)
    if is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return late_import("plait.frontend.autograd").call(twin, args, kwargs)  # it brings in the transforms

    made = {id(tensor): (tensor, tensor.numpy()) for tensor in tensors if not tensor.is_cuda}
    args, kwargs = trees.replaced((args, kwargs), lambda leaf: leaf, made)
    rows = [
        each
        for old, new in made.values()
        if not isinstance(old, np.generic)
        for each in (old, new, None if isinstance(new, tuple) else trees.children(new))
    ]
    return _finish(twin, args, kwargs, twin._replay(args, kwargs), rows)


def _refuse_transformed(tensors: list[Tensor]) -> None:
    """The tensors that a transform follows have no memory, or memory that does not hold their values."""
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise TypeError("plait does not follow PyTorch's dual tensors: use plait.jvp for forward mode")
    if any(map(_functorch.is_functorch_wrapped_tensor, tensors)):
        raise TypeError(
            "a torch.func transform cannot see into a decorated function: use torch.autograd.grad, plait.grad, "
            "plait.vjp or plait.jvp, and give the function a batch axis in place of vmap"
        )


def _decline(twin: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The twin has a shortcut of its own for tensors on a GPU."""
    is_on_gpu = args and type(args[0]) is Tensor and args[0].is_cuda
    is_plain = is_on_gpu and forward_ad._current_level < 0 and not _are_functorch_transforms_active()
    return twin._replay(args, kwargs) if is_plain else MISS


def _finish(
    twin: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], result: Any, rows: Sequence[Any]
) -> Any:
    """Goes on from the replay's `result`. `rows` has three items for each leaf and container of the arguments: the
    caller's object, what the function gets for it, and None or a copy of what that held.
    """
    olds, news, snapshots = rows[::3], rows[1::3], rows[2::3]
    originals = {id(new): (new, old) for old, new in zip(olds, news, strict=True)}
    try:
        if result is MISS:
            # Any code may run, and `numpy` keeps it from resizing or freeing a tensor's memory under its array.
            arrays = [x.numpy() for x in olds if isinstance(x, Tensor) and not x.is_cuda]
            result = _call_watched(twin, args, kwargs, arrays)
        return trees.replaced(result, _as_tensor, originals)
    finally:
        for old, new, snapshot in zip(olds, news, snapshots, strict=True):
            if snapshot is not None and not trees.has_parts(new, trees.children(snapshot) or {}):
                trees.refill(old, new, lambda part: trees.replaced(part, _as_tensor, originals))


def _keep_memory(tensor: Tensor, array: Array) -> None:
    weakref.finalize(array, id, tensor.numpy())


def _as_tensor(value: Any) -> Any:
    """It takes a copy only of what PyTorch cannot describe: a negative stride, or memory that is read-only."""
    if type(value) is not np.ndarray:
        return from_numpy(np.array(value)) if isinstance(value, np.generic) and value.dtype in _DTYPES else value
    if (dtype := _DTYPES.get(value.dtype)) is None:
        return value
    strides, itemsize = value.strides, value.itemsize
    if strides and (min(strides) < 0 or math.gcd(*strides) % itemsize):
        return from_numpy(value.copy("K"))
    owner = owner_of(value)
    if type(owner) is not np.ndarray and isinstance(owner, Tensor) and owner.dtype == dtype and value.size:
        offset, misalignment = divmod(abi.read(id(value) + abi.ARRAY_DATA) - owner.data_ptr(), itemsize)
        if not misalignment:  # a view, which must share the version counter
            steps = [stride // itemsize for stride in strides]
            return owner.detach().as_strided(value.shape, steps, owner.storage_offset() + offset)
    return from_numpy(value if value.flags.writeable else value.copy("K"))


def _call_watched(twin: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], arrays: list[Array]) -> Any:
    before = list(map(fingerprint, arrays))
    try:
        result = twin._trace_if_worthwhile(args, kwargs)
        return twin.__wrapped__(*args, **kwargs) if result is MISS else result
    except (TypeError, RuntimeError) as error:
        if _MIXES_TENSORS_WITH_ARRAYS.match(str(error)) and _HOW_TO_PASS_TENSORS not in getattr(error, "__notes__", ()):
            error.add_note(_HOW_TO_PASS_TENSORS)
        raise
    finally:
        for array, old in zip(arrays, before, strict=True):
            if fingerprint(array) != old:
                note_write(array)
