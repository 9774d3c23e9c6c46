"""Memory order: which order NumPy gives a result, and when a reshape is a view.

An order lists axes from the outermost in memory to the innermost. Strides count elements.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.ir.primitives import DType, Layout
from plait.ir.sizes import Shape, Size, product
from plait.tracing.extents import equal, estimate

type Order = tuple[int, ...]


def c_order(rank: int) -> Order:
    return tuple(range(rank))


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def permute(items: Sequence[Any], order: Order) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in order)


def dense_strides(shape: Shape, order: Order) -> Shape:
    strides: list[Size] = [1] * len(shape)
    for outer, inner in reversed(list(itertools.pairwise(order))):
        strides[outer] = strides[inner] * shape[inner]
    return tuple(strides)


def spacing(shape: Shape, strides: Shape) -> tuple[int, ...]:
    """Numbers that rank the axes as their strides do at any size, with 0 for an axis that does not move."""
    return tuple(0 if size == 1 else abs(estimate(stride)) for size, stride in zip(shape, strides, strict=True))


def iteration_order(spacings: Sequence[tuple[int, ...]]) -> Order:
    """The order in which NumPy's iterator visits operands that broadcast, and lays out their result.

    An axis moves inside another only if some operand prefers that and none objects.
    """
    rank = max(map(len, spacings), default=0)
    padded = [(0,) * (rank - len(steps)) + steps for steps in spacings]
    inner_first: list[int] = []
    for axis in reversed(range(rank)):
        place = len(inner_first)
        for at, other in reversed(list(enumerate(inner_first))):
            votes = [steps[axis] < steps[other] for steps in padded if steps[axis] and steps[other]]
            if not all(votes):
                break
            if votes:
                place = at
        inner_first.insert(place, axis)
    return tuple(reversed(inner_first))


def kept_order(shape: Shape, steps: tuple[int, ...]) -> Order:
    """The order of a copy made with `order="K"`: by falling stride, an axis of length 1 staying where it is."""
    moving = iter(sorted((axis for axis, size in enumerate(shape) if size != 1), key=lambda axis: -steps[axis]))
    return tuple(axis if size == 1 else next(moving) for axis, size in enumerate(shape))


def is_dense(shape: Shape, strides: Shape, order: Order) -> bool:
    """Whether the elements fill their memory in `order`: NumPy's contiguity."""
    wanted = dense_strides(shape, order)
    fits = (have == want or size == 1 for size, have, want in zip(shape, strides, wanted, strict=True))
    if all(fits) or any(equal(size, 0) for size in shape):
        return True
    return all(equal(size, 1) or equal(have, want) for size, have, want in zip(shape, strides, wanted, strict=True))


def reshaped_strides(shape: Shape, strides: Shape, new: Shape) -> Shape | None:
    """The strides of the view that has the shape `new`, or None where NumPy copies."""
    if is_dense(shape, strides, c_order(len(shape))):
        return dense_strides(new, c_order(len(new)))
    runs: list[tuple[Size, Size]] = []  # the length and stride of each stretch of evenly spaced elements
    for size, stride in zip(shape, strides, strict=True):
        if not equal(size, 1):
            joins = runs and equal(runs[-1][1], size * stride)
            runs.append((runs.pop()[0] * size if joins else size, stride))
    result: list[Size] = []
    covered: list[Size] = []
    for size in reversed(new):
        result.append(runs[-1][1] * product(covered) if runs else 1)
        covered.append(size)
        if runs and equal(product(covered), runs[-1][0]):
            runs.pop()
            covered = []
    return None if runs else tuple(reversed(result))


def classify(array: np.ndarray[Any, Any]) -> tuple[Order, Layout, tuple[int, ...]] | None:
    """The order of a real array, its layout in that order, and its broadcast axes. None if it overlaps itself."""
    if array.flags.c_contiguous:
        return c_order(array.ndim), "contiguous", ()
    return _classify_strides(array.shape, array.strides, array.dtype)


@functools.lru_cache(1024)  # a replay asks on every call
def _classify_strides(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
) -> tuple[Order, Layout, tuple[int, ...]] | None:
    steps = tuple(map(abs, strides))
    if dtype.kind == "c" and any(step % dtype.itemsize for step in steps):  # it is aligned to half an element
        return None
    order = kept_order(shape, steps)
    moving = [axis for axis in order if shape[axis] != 1 and steps[axis]]
    if any(steps[outer] <= steps[inner] * (shape[inner] - 1) for outer, inner in itertools.pairwise(moving)):
        return None
    if all(
        stride == dense * dtype.itemsize or size == 1
        for size, stride, dense in zip(shape, strides, dense_strides(shape, order), strict=True)
    ):
        return order, "contiguous", ()
    stretched = tuple(axis for axis in order if shape[axis] != 1 and not steps[axis])
    step = strides[order[-1]] // dtype.itemsize  # kernels turn a small one into shuffles
    return order, step if 0 < abs(step) <= 4 else "strided", stretched
