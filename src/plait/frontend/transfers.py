"""A call on a GPU. The function is traced on NumPy arrays as ever, and these mirror the ones on the device."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.frontend.replay import MISS
from plait.runtime import gpu, trees
from plait.runtime.devices import KeepOnHost, gpu_named
from plait.runtime.mirrors import Visit
from plait.runtime.tensor_writes import note_write
from plait.tracing.context import Fixed

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_INERT = (np.dtype, type, range, slice, KeepOnHost, Fixed)


def holds_gpu_arrays(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return gpu.cuda_in_use() and trees.holds(gpu.is_on_gpu, (*args, *kwargs.values()))


def holds_tensors(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return "torch" in sys.modules and trees.holds(gpu.is_tensor, (*args, *kwargs.values()))


def to_host(tree: Any) -> Any:
    """`tree` with NumPy arrays in place of tensors and of those on a GPU."""
    return trees.replaced(
        tree, lambda leaf: gpu.to_host(leaf) if gpu.is_on_gpu(leaf) or gpu.is_tensor(leaf) else leaf, {}
    )


def call_on_gpu(call: Callable[[Visit, Arguments], Any], device: str | None, arguments: Arguments) -> Any:
    """Results are of the kind of the first argument that is on a GPU; or NumPy's, if none is."""
    leaves = trees.leaves(arguments)
    present = list(filter(gpu.is_on_gpu, leaves))
    visit = Visit(_common_gpu(device, leaves, arguments), stay=bool(present))
    tensors = bool(present) and gpu.is_tensor(present[0])
    with visit.gpu.selected(for_tensors=tensors), visit:
        visit.admit(present)
        copies = {id(original): (original, stand_in) for stand_in, original in visit.originals.values()}
        try:
            result = call(visit, trees.replaced(arguments, _same, copies))
        except BaseException:
            _go_back(visit, None, copies, tensors)
            raise
        return _go_back(visit, result, copies, tensors)


def call_if_plain(
    call: Callable[[Visit, Arguments], Any], library: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """`call_on_gpu` in a fraction of the time, for numbers and separate dense arrays of `library`. Else `MISS`."""
    present = [value for value in args if type(value) not in trees.ATOMS]
    if (index := gpu.common_gpu(present, library)) is None or not trees.ATOMS.issuperset(map(type, kwargs.values())):
        return MISS
    visit, tensors = Visit(gpu.gpu_at(index), stay=True), library == "torch"
    with visit.gpu.selected(for_tensors=tensors), visit:
        if not visit.admit_if_apart(present):
            return MISS
        try:
            result = call(visit, (tuple([x if type(x) in trees.ATOMS else visit.stand_in(x) for x in args]), kwargs))
        except BaseException:
            _go_back(visit, None, {}, tensors)
            raise
        several = result if type(result) is tuple else (result,)
        fresh = {id(x): visit.on_gpu(x) for x in several if type(x) is np.ndarray and id(x) not in visit.originals}
        if not several or len(fresh) < len(several) or not all(fresh.values()):
            return _go_back(visit, result, {}, tensors)
        shown = tuple(map(visit.gpu.as_tensor if tensors else visit.gpu.as_cupy, filter(None, fresh.values())))
        return shown if several is result else shown[0]


def _common_gpu(device: str | None, leaves: list[Any], arguments: Arguments) -> gpu.Gpu:
    """Only a `device` that was asked for moves arrays from the host."""
    places: dict[Any, Any] = {} if device in (None, "cuda") else {device: None}  # each with its first argument
    for leaf in leaves:
        if gpu.is_on_gpu(leaf):
            places.setdefault(f"cuda:{gpu.gpu_of(leaf)}", leaf)
        elif device is None and isinstance(leaf, np.ndarray) and leaf.ndim:
            places.setdefault("cpu", leaf)
    if len(places) > 1:
        one, other, *_ = (f"{_named(leaf, arguments)} is on {place}" for place, leaf in places.items())
        raise ValueError(f"{one}, but {other}; plait.to_device moves arrays")
    return gpu_named(next(iter(places), "cuda"))


def _named(leaf: Any, arguments: Arguments) -> str:
    if leaf is None:
        return "the function"
    _, argument, *keys = trees.path_to(leaf, arguments)
    return f"argument {argument!r}{''.join(f'[{key!r}]' for key in keys)}"


def _go_back(visit: Visit, result: Any, copies: dict[int, tuple[Any, Any]], tensors: bool) -> Any:
    """`copies` has all that the arguments hold, each with what the function was given for it."""
    leaves = trees.leaves(result)
    if not all(_is_numeric(leaf) or isinstance(leaf, _INERT) for leaf in leaves):
        visit.leave()  # who knows what arrays it holds
    containers = []
    if visit.has_left:  # an effect may have changed the caller's containers, or their copies
        containers = [(old, new) for old, new in copies.values() if visit.stay and trees.children(old) is not None]
        leaves = trees.leaves((result, [new for _, new in containers]))
        for host in visit.write_back():
            note_write(host)
    elif result is None:
        return None

    made = {id(new): (new, old) for old, new in copies.values()} | visit.originals
    moving = [leaf for leaf in leaves if id(leaf) not in made and _is_numeric(leaf)]
    if not visit.stay:  # but a view of an array on the GPU is one
        moving = [leaf for leaf in moving if type(leaf) is np.ndarray and visit.on_gpu(leaf)]
    shown = visit.gpu.as_tensor if tensors else visit.gpu.as_cupy
    for leaf, array in zip(moving, visit.place(list(map(np.asarray, moving))), strict=True):
        made[id(leaf)] = leaf, shown(array)
    for old, new in containers:
        trees.refill(old, new, lambda part: trees.replaced(part, _same, made))
    return trees.replaced(result, _same, made)


def _same(leaf: Any) -> Any:
    return leaf


def _is_numeric(value: Any) -> bool:
    return (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufc"
