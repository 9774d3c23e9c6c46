"""A call on a GPU. The function is traced on NumPy arrays as ever, and these mirror the ones on the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.runtime import gpu, trees
from plait.runtime.devices import KeepOnHost, gpu_named
from plait.runtime.mirrors import Visit

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_INERT = (np.dtype, type, range, slice, KeepOnHost)


def holds_gpu_arrays(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if not gpu.cuda_in_use():
        return False
    others = [value for value in (*args, *kwargs.values()) if type(value) is not np.ndarray]
    return bool(others) and any(gpu.is_on_gpu(leaf) for _, leaf in trees.leaves(others))


def to_host(tree: Any) -> Any:
    """`tree` with NumPy arrays in place of those on a GPU."""
    return trees.replaced(tree, lambda leaf: gpu.to_host(leaf) if gpu.is_on_gpu(leaf) else leaf, {})


def call_on_gpu(call: Callable[[Visit, Arguments], Any], device: str | None, arguments: Arguments) -> Any:
    """Results are of the kind of the first argument that is on a GPU; or NumPy's, if none is."""
    leaves = list(trees.leaves(arguments))
    present = [leaf for _, leaf in leaves if gpu.is_on_gpu(leaf)]
    visit = Visit(_common_gpu(device, leaves), stay=bool(present))
    tensors = bool(present) and gpu.is_tensor(present[0])
    copies: dict[int, tuple[Any, Any]] = {}
    with visit.gpu.selected(for_tensors=tensors), visit.current():
        visit.admit(present)
        try:
            result = call(
                visit, trees.replaced(arguments, lambda x: visit.stand_in(x) if gpu.is_on_gpu(x) else x, copies)
            )
        except BaseException:
            _go_back(visit, None, copies, tensors)
            raise
        return _go_back(visit, result, copies, tensors)


def _common_gpu(device: str | None, leaves: list[tuple[tuple[Any, ...], Any]]) -> gpu.Gpu:
    """Only a `device` that was asked for moves arrays from the host."""
    places: dict[str, str] = {} if device in (None, "cuda") else {str(device): "the function"}
    for (_, argument, *path), leaf in leaves:
        if gpu.is_on_gpu(leaf):
            place = f"cuda:{gpu.gpu_of(leaf)}"
        elif device is None and (isinstance(leaf, np.ndarray) or gpu.is_tensor(leaf)) and leaf.ndim:
            place = "cpu"
        else:
            continue
        places.setdefault(place, f"argument {argument!r}{''.join(f'[{key!r}]' for key in path)}")
    if len(places) > 1:
        complaint = ", but ".join(f"{name} is on {place}" for place, name in list(places.items())[:2])
        raise ValueError(f"{complaint}; plait.to_device moves arrays")
    return gpu_named(next(iter(places), "cuda"))


def _go_back(visit: Visit, result: Any, copies: dict[int, tuple[Any, Any]], tensors: bool) -> Any:
    # An effect may have changed the copies of the caller's containers.
    changed = [pair for pair in copies.values() if pair[0] is not pair[1]]
    containers = [pair for pair in changed if visit.has_left and trees.children(pair[0]) is not None]
    leaves = [leaf for _, leaf in trees.leaves((result, [twin for _, twin in containers]))]
    if not all(_is_numeric(leaf) or isinstance(leaf, _INERT) for _, leaf in trees.leaves(result)):
        visit.leave()  # who knows what arrays it holds
    visit.write_back()

    made = {id(twin): (twin, original) for original, twin in changed} | visit.originals
    made |= {key: pair for key, pair in copies.items() if pair[0] is pair[1]}
    moving = [leaf for leaf in leaves if id(leaf) not in made and _is_numeric(leaf)]
    if not visit.stay:  # but a view of an array on the GPU is one
        moving = [leaf for leaf in moving if type(leaf) is np.ndarray and visit.on_gpu(leaf)]
    shown = visit.gpu.as_tensor if tensors else visit.gpu.as_cupy
    placed = visit.place([np.asarray(leaf) for leaf in moving])
    made |= {id(leaf): (leaf, shown(array)) for leaf, array in zip(moving, placed, strict=True)}

    def converted(tree: Any) -> Any:
        return trees.replaced(tree, lambda leaf: leaf, made)

    for original, twin in containers:
        trees.refill(original, twin, converted)
    return converted(result)


def _is_numeric(value: Any) -> bool:
    return (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufc"
