"""Complex arrays as kernels see them: real arrays with a last axis of 2, for the real and the imaginary part."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

type Array = np.ndarray[Any, Any]


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def complex_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(dtype.char.upper())


def as_pairs(z: Array) -> Array:
    return z[..., None].view(z.real.dtype)


def from_pairs(pairs: Array) -> Array:
    return pairs.view(complex_dtype(pairs.dtype))[..., 0]


def from_parts(real: Array, imaginary: Array) -> Array:
    z = np.empty(real.shape, complex_dtype(real.dtype))
    z.real, z.imag = real, imaginary
    return z


def fma(a: Array, b: Array, c: Array) -> Array:
    """`a * b + c` as NumPy's complex loops compute it, which is rounded once where `numpy_fuses()`."""
    products: Array = from_parts(a, c).ravel() * from_parts(b, np.full_like(b, -1)).ravel()
    return products.real.reshape(a.shape)


@functools.cache
def numpy_fuses() -> bool:
    """Whether NumPy's complex loops use fused multiply-adds, as they do with AVX2 and on arm64."""
    above_one = np.full(64, 1 + 2.0**-30)
    return bool(np.all(fma(above_one, above_one, -(above_one * above_one))))
