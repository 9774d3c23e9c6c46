"""Helpers for models, in row-major order.

Each compiles when it is called alone, and fuses with its neighbors when it is called inside `jit`.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from plait.frontend.jit import jit

__all__ = ["batched_kron", "chunk", "flatten_spatial", "token_mean"]

type Array = np.ndarray[Any, Any]


@jit
def chunk(x: Array, n: int, axis: int = -1) -> tuple[Array, ...]:
    """`n` equal views of `x` along an axis. Raises `ValueError` if there would be a remainder."""
    x, n, axis = np.asarray(x), operator.index(n), operator.index(axis)
    if not -x.ndim <= axis < x.ndim:
        raise np.exceptions.AxisError(axis, x.ndim)
    if n < 1 or x.shape[axis] % n:
        raise ValueError(f"axis {axis} of the shape {x.shape} cannot be cut into {n} equal chunks")
    return tuple(np.split(x, n, axis))


@jit
def flatten_spatial(x: Array) -> Array:
    """Images `(N, C, H, W)` as tokens `(N, H * W, C)`, row by row. It is a view where `reshape` gives one."""
    x = np.asarray(x)
    if x.ndim != 4:
        raise ValueError(f"x needs the shape (N, C, H, W), not {x.shape}")
    batch, channels, height, width = x.shape
    return x.reshape(batch, channels, height * width).transpose(0, 2, 1)


@jit
def token_mean(x: Array) -> Array:
    """The mean over axis -2, which takes `(..., tokens, C)` to `(..., C)`."""
    x = np.asarray(x)
    if x.ndim < 2:
        raise ValueError(f"x needs the shape (..., tokens, C), not {x.shape}")
    mean: Array = x.mean(axis=-2)
    return mean


@jit
def batched_kron(*factors: Array) -> Array:
    """The Kronecker product of each row: `(B, n)` and `(B, m)` give `(B, n * m)`, in the order of `np.kron`."""
    if not factors:
        raise TypeError("batched_kron needs at least one factor")
    matrices = [np.asarray(factor) for factor in factors]
    for matrix in matrices:
        if matrix.ndim != 2 or len(matrix) != len(matrices[0]):
            raise ValueError(f"the factors need shapes (B, n) with one B, not {[each.shape for each in matrices]}")
    product = matrices[0]
    for matrix in matrices[1:]:
        outer = product[:, :, None] * matrix[:, None, :]
        product = outer.reshape(len(matrix), product.shape[1] * matrix.shape[1])
    return product if len(matrices) > 1 else product.copy()
