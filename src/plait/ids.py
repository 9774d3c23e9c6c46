"""Arrays of IDs, as graph and recommender code uses them.

Each function compiles when it is called alone, and fuses with its neighbors when it is called inside `jit`.
Every value is a legal ID, -1 and the extremes included.
"""

from __future__ import annotations

import operator
from typing import Any, Literal

import numpy as np

from plait.frontend.jit import jit
from plait.numpy.extensions import ensure, number_by_appearance, reduce_segments
from plait.runtime.devices import device_of, to_device
from plait.runtime.gpu import describe as describe_on_gpu
from plait.runtime.gpu import is_on_gpu

__all__ = [
    *("arange", "asids", "concat_slices", "cumsum", "describe", "div", "empty", "full", "is_ids", "mod", "pack"),
    *("relabel", "scatter", "segment_reduce", "sort", "take", "unpack"),
]

type Array = np.ndarray[Any, Any]

_DESCRIBED = 10


# Making and inspecting


def empty(length: int = 0, bits: int = 64, device: str | None = None) -> Array:
    """IDs of unspecified value."""
    return _empty(length, bits, _anchor(device))


@jit
def _empty(length: int, bits: int, anchor: Array | None) -> Array:
    return np.empty(operator.index(length), _dtype(bits))


def arange(low: int, high: int, bits: int = 64, device: str | None = None) -> Array:
    """The IDs from `low` up to, but not including, `high`."""
    return _arange(low, high, bits, _anchor(device))


@jit
def _arange(low: int, high: int, bits: int, anchor: Array | None) -> Array:
    dtype, low, high = _dtype(bits), operator.index(low), operator.index(high)
    if low > high:
        raise ValueError(f"low ({low}) is above high ({high})")
    if low == high:
        return np.empty(0, dtype)
    _require_fit(low, dtype)
    _require_fit(high - 1, dtype)
    return (np.arange(high - low) + low).astype(dtype, copy=False)


def full(value: int, length: int, bits: int = 64, device: str | None = None) -> Array:
    """`length` copies of one ID."""
    return _full(value, length, bits, _anchor(device))


@jit
def _full(value: int, length: int, bits: int, anchor: Array | None) -> Array:
    dtype, value = _dtype(bits), operator.index(value)
    _require_fit(value, dtype)
    return np.full(operator.index(length), value, dtype)


def asids(values: Any, bits: int = 64, device: str | None = None) -> Array:
    """Integers as IDs. An array that already has the width is returned as it is."""
    return _placed((_as_ids_on_gpu if _is_on_gpu(values) else _as_ids)(values, _dtype(bits)), device)


def _as_ids(values: Any, dtype: Any) -> Array:
    array = np.asarray(values)
    if array.ndim != 1:
        raise ValueError(f"IDs have one dimension, not the shape {array.shape}")
    if array.dtype.kind in "iu":
        return array if array.dtype == dtype else _narrowed(array, dtype)
    if isinstance(values, np.ndarray):
        raise TypeError(f"IDs are integers, not {array.dtype}")
    # NumPy makes floats or objects of an empty list, and of integers that no one dtype holds.
    return np.array([operator.index(value) for value in values], dtype)


_as_ids_on_gpu = jit(_as_ids)


@jit
def _narrowed(array: Array, dtype: Any) -> Array:
    if not np.can_cast(array.dtype, dtype):
        limits = np.iinfo(dtype)
        fits = array <= limits.max if array.dtype.kind == "u" else (array >= limits.min) & (array <= limits.max)
        ensure(fits, OverflowError, "{} does not fit in {} bits", array, limits.bits)
    return array.astype(dtype)


def is_ids(a: Any) -> bool:
    """Whether `a` is an array of signed integers with one dimension."""
    if _is_on_gpu(a):
        return bool(a.ndim == 1 and describe_on_gpu(a).dtype.kind == "i")
    return isinstance(a, np.ndarray) and a.ndim == 1 and a.dtype.kind == "i"


def describe(a: Array) -> str:
    """The first ten values, the length, the dtype and the device."""
    device, dtype = device_of(a), describe_on_gpu(a).dtype if _is_on_gpu(a) else a.dtype
    shown = [*map(str, a[:_DESCRIBED].tolist()), *["..."] * (len(a) > _DESCRIBED)]
    return f"[{', '.join(shown)}] (length {len(a)}, {dtype}, {device})"


# Arithmetic


@jit
def div(a: Array | int, b: Array | int) -> Any:
    """The quotient, rounded toward zero as in C."""
    a, b = _divisible(a, b)
    floor = np.floor_divide(a, b)
    return floor + ((floor < 0) & (np.multiply(floor, b) != a))


@jit
def mod(a: Array | int, b: Array | int) -> Any:
    """The remainder of `div`. It has the sign of `a`."""
    a, b = _divisible(a, b)
    return np.fmod(a, b)


def _divisible(a: Any, b: Any) -> tuple[Any, Any]:
    """A Python int stays one, so that it adopts the dtype of the array."""
    dividend, divisor = _signed(a, "a"), _signed(b, "b")
    a, b = a if type(a) is int else dividend, b if type(b) is int else divisor
    smallest = np.iinfo(np.result_type(a, b)).min
    ensure(divisor != 0, ZeroDivisionError, "the divisor is zero")
    ensure((dividend != smallest) | (divisor != -1), OverflowError, "{} divided by -1 does not fit", dividend)
    return a, b


@jit
def cumsum(a: Array, prepend_zero: bool = False) -> Array:
    """The running totals, in the dtype of `a`. Raises `OverflowError` if one does not fit."""
    a = _ids(a, "a")
    totals = np.cumsum(a, dtype=a.dtype)
    # A sum has wrapped if its sign is that of neither term. To join the bits is cheaper than to compare each.
    signs = ((totals - a) ^ totals) & (a ^ totals)
    complaint = "the total at position {} does not fit the dtype"
    ensure(np.bitwise_or.reduce(signs) >= 0, OverflowError, complaint, np.logical_and.accumulate(signs >= 0).sum())
    return np.concatenate((np.zeros(1, a.dtype), totals)) if prepend_zero else totals


# Moving and numbering


@jit
def take(a: Array, index: Array | int) -> Any:
    """The rows of `a` at one index or many. A negative index raises `IndexError`."""
    a = _rows(a, "a")
    return np.take(a, _within(_signed(index, "index"), len(a)), axis=0)


@jit
def scatter(values: Array, index: Array) -> Array:
    """Moves row `i` of `values` to row `index[i]`. The last duplicate wins, and rows not written are zero."""
    values, index = _rows(values, "values"), _ids(index, "index")
    _require_equal(len(values), len(index), "there are {} values but {} indices")
    moved = np.zeros(values.shape, values.dtype)
    moved[_within(index, len(values))] = values
    return moved


@jit
def relabel(*arrays: Array, inplace: bool = False) -> tuple[Array, list[Array]]:
    """Numbers the IDs from 0 by first appearance. Gives each number's ID, and the arrays with numbers for IDs.

    If any of them is a Dask array, so is each result.
    """
    for array in arrays:
        if not isinstance(array, (np.ndarray, list, tuple, range)) and hasattr(array, "__dask_graph__"):
            from plait.frontend import dask_arrays

            return dask_arrays.relabel(arrays, inplace, _ids, _narrowed)
    parts = [_ids(array, "each array") for array in arrays]
    if not parts:
        return empty(), []
    if inplace and not all(isinstance(array, np.ndarray) for array in arrays):
        raise TypeError("only arrays can be relabeled in place")
    mapping, numbers = number_by_appearance(np.concatenate(parts) if len(parts) > 1 else parts[0])
    relabeled, start = [], 0
    for part in parts:
        own = numbers[start : start + len(part)] if len(parts) > 1 else numbers
        relabeled.append(own if part.dtype == own.dtype else _narrowed(own, part.dtype))
        start += len(part)
    if not inplace:
        return mapping, relabeled
    for part, own in zip(parts, relabeled, strict=True):
        part[...] = own
    return mapping, parts


@jit
def sort(a: Array, num_bits: int = 0) -> tuple[Array, Array]:
    """The IDs in order, and their stable permutation. `num_bits` promises that they are in `[0, 2**num_bits)`."""
    a, num_bits = _ids(a, "a"), operator.index(num_bits)
    if not 0 <= num_bits <= 8 * a.itemsize:
        raise ValueError(f"num_bits is {num_bits}, but the IDs have {8 * a.itemsize} bits")
    if num_bits:
        ensure(a >> num_bits == 0, ValueError, "{} is outside [0, 2**{})", a, num_bits)
    return np.sort(a, kind="stable"), np.argsort(a, kind="stable")


# Ragged rows


@jit
def pack(a: Array, pad: Any) -> tuple[Array, Array, Array]:
    """The rows up to their first pad, joined; the length of each; and where each starts."""
    a = np.asarray(a)
    if a.ndim != 2:
        raise ValueError(f"a needs two dimensions, not the shape {a.shape}")
    if np.ndim(pad):
        raise TypeError("pad must be a single number")
    width = a.shape[1]
    is_pad = a == pad if pad == pad else a != a
    lengths = np.where(is_pad, np.arange(width), width).min(axis=1, initial=width)
    return a[_prefixes(lengths, width)], lengths, _starts(lengths)


@jit
def unpack(packed: Array, lengths: Array, pad: Any) -> Array:
    """The inverse of `pack`: rows of the given lengths, padded to the longest."""
    packed, lengths = _rows(packed, "packed"), _lengths(lengths, len(packed))
    if np.ndim(pad) or not np.can_cast(np.result_type(packed, pad), packed.dtype, "same_kind"):
        raise TypeError(f"pad must be a single number that {packed.dtype} can hold")
    _require_equal(lengths.sum(), len(packed), "the lengths add up to {}, but {} values are packed")
    width = lengths.max(initial=0)
    rows = np.empty((len(lengths), width, *packed.shape[1:]), packed.dtype)
    rows[...] = pad
    rows[_prefixes(lengths, rows.shape[1])] = packed
    return rows


@jit
def concat_slices(a: Array, lengths: Array) -> tuple[Array, Array]:
    """A prefix of each row of `a`, joined, and where each starts. A vector stands for every row."""
    a = _rows(a, "a")
    lengths = _lengths(lengths, a.shape[a.ndim > 1])
    starts = _starts(lengths)
    if a.ndim > 1:
        _require_equal(len(a), len(lengths), "there are {} rows but {} lengths")
        return a[_prefixes(lengths, a.shape[1])], starts
    own_start = np.repeat(starts, lengths)
    return a[np.arange(len(own_start)) - own_start], starts


@jit
def segment_reduce(values: Array, offsets: Array, op: Literal["sum", "mean", "min", "max"] = "sum") -> Array:
    """Combines the rows from each offset to the next. An empty segment gives the identity, and a mean of 0."""
    if op not in ("sum", "mean", "min", "max"):
        raise ValueError(f"op must be 'sum', 'mean', 'min' or 'max', not {op!r}")
    values, offsets = _rows(values, "values"), _ids(offsets, "offsets")
    ensure(np.asarray(len(offsets)) > 0, ValueError, "n segments need n + 1 offsets, but there are none")
    ensure(
        (offsets >= 0) & (offsets <= len(values)), ValueError, "the offset {} is outside [0, {}]", offsets, len(values)
    )
    ensure(offsets[:-1] <= offsets[1:], ValueError, "the offsets fall from {} to {}", offsets[:-1], offsets[1:])
    if op in ("min", "max"):
        return reduce_segments(np.minimum if op == "min" else np.maximum, values, offsets, values.dtype)
    if op == "sum":
        dtype = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(values.dtype.kind, values.dtype)
        return reduce_segments(np.add, values, offsets, dtype)
    totals = reduce_segments(np.add, values, offsets, np.result_type(values, 1.0))
    counts = np.maximum(np.diff(offsets), 1).astype(totals.dtype)
    totals /= np.expand_dims(counts, tuple(range(1, values.ndim)))
    return totals


def _prefixes(lengths: Array, width: int) -> Array:
    return np.arange(width) < lengths[:, None]


def _starts(lengths: Array) -> Array:
    starts: Array = np.cumsum(lengths) - lengths
    return starts


# Checking arguments


def _is_on_gpu(value: Any) -> bool:
    return not isinstance(value, (np.ndarray, list, tuple, range)) and is_on_gpu(value)


def _placed(array: Array, device: str | None) -> Array:
    placed: Array = array if device is None or device_of(array) == device else to_device(array, device)
    return placed


def _anchor(device: str | None) -> Any:
    """An argument that makes a compiled function run on `device`, and leave its results there."""
    return None if device is None else _placed(np.empty(0, bool), device)


def _dtype(bits: int) -> Any:
    if bits not in (32, 64):
        raise ValueError(f"IDs have 32 or 64 bits, not {bits}")
    return np.dtype(np.int32 if bits == 32 else np.int64)


def _require_fit(value: int, dtype: Any) -> None:
    if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        raise OverflowError(f"{value} does not fit in {8 * dtype.itemsize} bits")


def _require_equal(a: Any, b: int, complaint: str) -> None:
    """Compares in the kernel, since a length may not be known before it runs."""
    ensure(np.asarray(a) == b, ValueError, complaint, a, b)


def _signed(a: Any, name: str) -> Array:
    array = asids(a) if isinstance(a, list | tuple | range) else np.asarray(a, np.int64 if type(a) is int else None)
    if array.dtype.kind != "i":
        raise TypeError(f"{name} must hold signed integers, not {array.dtype}")
    return array


def _ids(a: Any, name: str) -> Array:
    array = _signed(a, name)
    if array.ndim != 1:
        raise ValueError(f"{name} needs one dimension, not the shape {array.shape}")
    return array


def _rows(a: Any, name: str) -> Array:
    array = np.asarray(a)
    if not array.ndim:
        raise ValueError(f"{name} needs at least one dimension")
    return array


def _within(index: Array, rows: int) -> Array:
    ensure((index >= 0) & (index < rows), IndexError, "the index {} is outside [0, {})", index, rows)
    return index


def _lengths(lengths: Any, longest: int) -> Array:
    array = _ids(lengths, "lengths")
    ensure((array >= 0) & (array <= longest), ValueError, "the length {} is outside [0, {}]", array, longest)
    return array
