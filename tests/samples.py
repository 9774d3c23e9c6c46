"""Seeded arrays in every layout, and functions made from one line of source."""

import numpy as np

DTYPES = ["?", "i1", "u1", "i4", "i8", "u8", "f4", "f8"]


def values(shape, dtype="f8", seed=0):
    """Small whole numbers, so that sums are exact in any order."""
    low = 0 if np.dtype(dtype).kind in "bu" else -4
    return np.random.default_rng(seed).integers(low, 2 if dtype == "?" else 9, shape).astype(dtype)


def layouts(shape=(4, 6, 3), dtype="f8"):
    """Arrays of one shape, by how they lie in memory."""
    wide = values([2 * length for length in shape], dtype)
    return {
        "c": values(shape, dtype),
        "fortran": np.asfortranarray(values(shape, dtype)),
        "permuted": np.moveaxis(values((*shape[1:], shape[0]), dtype), -1, 0),
        "block": wide[tuple(slice(length) for length in shape)],
        "backwards": wide[(slice(None, None, -2),) * len(shape)],
    }


def function(source, parameters="x"):
    """The function that runs the statements of `source`, separated by "; ", and returns the last."""
    *statements, result = source.split("; ")
    scope = {"np": np, "__name__": "sample"}
    exec("\n    ".join([f"def sample({parameters}):", *statements, f"return {result}"]), scope)
    return scope["sample"]
