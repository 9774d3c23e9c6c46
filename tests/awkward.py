"""Seeded arrays of the values and lengths that irregular functions get wrong."""

import numpy as np

LENGTHS = [0, 1, 2, 7, 150, 20_011]


def awkward(shape, dtype, seed=0):
    """Many duplicates, among them the dtype's extremes, NaN and both zeros."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "b":
        return rng.random(shape) < 0.4
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        special = [np.nan, 0.0, -0.0, np.inf, -np.inf, limits.max, limits.min, limits.smallest_subnormal]
        ordinary = rng.integers(-50, 50, shape) / 4
    else:
        limits = np.iinfo(dtype)
        special = [limits.min, limits.min + 1, limits.max - 1, limits.max, 0, -1 if limits.min else 1]
        ordinary = rng.integers(max(limits.min, -50), 50, shape)
    return np.where(rng.random(shape) < 0.3, rng.choice(np.array(special, dtype), shape), ordinary.astype(dtype))


def integers(low, high, shape, dtype="i8", seed=1):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def vectors(dtype, lengths=LENGTHS):
    """The calls of a function of one vector."""
    return [(awkward(n, dtype, seed=n),) for n in lengths]
