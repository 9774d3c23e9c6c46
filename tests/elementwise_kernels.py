"""Runs code from the builder over arrays, for the tests of elementwise operations."""

import ctypes

import numpy as np

from plait.codegen.builder import Module
from plait.runtime.loader import load


def compile_map(emit, dtypes, lanes):
    """A function of equally long arrays of `dtypes` that applies `emit` to `lanes` elements at a time."""
    module = Module()
    with module.function("map", [np.int64] * (len(dtypes) + 2)) as (b, (length, output, *inputs)):  # noqa: SIM117
        with b.loop(0, length, lanes) as i:
            result = emit(*(x.pointer(dtype).load(i, lanes) for x, dtype in zip(inputs, dtypes, strict=True)))
            output.pointer(result.dtype).store(i, result)
    assert result.lanes == lanes
    library = load(str(module))

    def run(*arrays):
        length = len(arrays[0])
        padded = [np.pad(array, (0, -length % lanes)) for array in arrays]
        out = np.empty(len(padded[0]), result.dtype)
        kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (len(dtypes) + 2))(library.address("map"))
        kernel(length, *(array.ctypes.data for array in [out, *padded]))
        return out[:length]

    run.library = library
    return run


def run_map(emit, *arrays, lanes):
    return compile_map(emit, [array.dtype for array in arrays], lanes)(*arrays)


def extreme_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        tiny = [info.smallest_subnormal, 3 * info.smallest_subnormal, info.smallest_normal, info.eps]
        whole = [1, 2, 3, 7, 2.0**info.nmant + 1, 2.0 ** (info.nmant + 1), 2.0**63]
        sizes = np.array([0, *tiny, 0.1, 0.5, 1 - info.epsneg, 1 + info.eps, 1.5, 2.5, *whole, info.max, np.inf], dtype)
        return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])
    info = np.iinfo(dtype)
    sizes = [0, 1, 2, 3, 7, 10, info.bits - 1, info.bits, 150, 1075, 2**24 + 1, 2**32, 2**53 + 1, info.max // 2 + 1]
    numbers = {*sizes, *(-size for size in sizes), info.min, info.min + 1, info.max - 1, info.max}
    return np.array(sorted(number for number in numbers if info.min <= number <= info.max), dtype)


def random_values(dtype, count, rng):
    """Integers of every magnitude; floats that are ordinary or any pattern of bits."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    patterns = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    if dtype.kind != "f":
        return patterns >> rng.integers(0, 8 * dtype.itemsize, count).astype(dtype)
    ordinary = (rng.standard_normal(count) * 10.0 ** rng.integers(-2, 9, count)).astype(dtype)
    return np.where(np.isnan(patterns) | (rng.random(count) < 0.6), ordinary, patterns)


def operands_for(dtypes, count=2000):
    """Every combination of extreme values, then `count` random ones."""
    rng = np.random.default_rng(0)
    grids = np.meshgrid(*map(extreme_values, dtypes))
    return [np.concatenate([grid.ravel(), random_values(grid.dtype, count, rng)]) for grid in grids]


def assert_same_bits(actual, expected, operands):
    """Any NaN equals any other."""
    assert actual.dtype == expected.dtype
    unsigned = f"u{actual.dtype.itemsize}"
    wrong = (actual.view(unsigned) != expected.view(unsigned)) & ~((actual != actual) & (expected != expected))
    shown = [array[wrong][:5] for array in (*operands, actual, expected)]
    assert not wrong.any(), f"{wrong.sum()} wrong; operands, result and expected: {shown}"
