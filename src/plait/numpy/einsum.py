"""Einstein summation."""

from __future__ import annotations

import collections
import functools
import string
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from plait.ir import sizes
from plait.numpy import library
from plait.numpy.contraction import Contraction, Factor
from plait.numpy.operands import as_array, as_dtype, as_int, deliver
from plait.tracing.array import LazyArray
from plait.tracing.context import ValuesNeeded, current, require
from plait.tracing.extents import value_of
from plait.tracing.table import implements_complex

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_WORTH_PLANNING = 2_000  # elements; for fewer, finding the calls of BLAS takes longer than the plain loops


def _as_subscripts(args: tuple[Any, ...]) -> tuple[str, list[LazyArray]]:
    """Also from the form in which each operand is followed by a list of numbers."""
    if isinstance(args[0], str):
        return args[0], list(map(as_array, args[1:]))

    def spelled(labels: Sequence[Any]) -> str:
        require(all(label is ... or as_int(label) >= 0 for label in labels), "a label is negative")
        return "".join("..." if label is ... else _LETTERS[as_int(label)] for label in labels)

    result = f"->{spelled(args[-1])}" if len(args) % 2 else ""
    return ",".join(map(spelled, args[1::2])) + result, list(map(as_array, args[:-1:2]))


def _labels(term: str, rank: int) -> list[Hashable]:
    """The axes under an ellipsis are numbered from its end, since they broadcast."""
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


def _parse(subscripts: str, arrays: list[LazyArray], rank: int) -> tuple[list[Factor], list[Hashable]]:
    """NumPy has accepted `subscripts`, and `rank` is that of its result."""
    terms, arrow, result = subscripts.replace(" ", "").partition("->")
    if not arrow:
        counts = collections.Counter(filter(str.isalpha, terms))
        result = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    factors = []
    for array, term in zip(arrays, terms.split(","), strict=True):
        labels = _labels(term, array.ndim)
        stretches = [size == 1 and labels.count(label) == 1 for label, size in zip(labels, array.shape, strict=True)]
        factors.append(Factor(array, [None if one else label for label, one in zip(labels, stretches, strict=True)]))
    return factors, _labels(result, rank)


@implements_complex(np.einsum)
def einsum(
    *args: Any, out: Any = None, dtype: Any = None, order: Any = "K", casting: Any = "safe", optimize: Any = False
) -> LazyArray:
    subscripts, arrays = _as_subscripts(args)
    require(order in ("C", "F", "K"), f"the order {order!r} does not compile")
    keywords = {"order": order, "casting": casting} | ({} if dtype is None else {"dtype": as_dtype(dtype)})
    sample = library.trial(np.einsum, subscripts, *arrays, **keywords)
    factors, kept = _parse(subscripts, arrays, sample.ndim)
    contraction = Contraction(factors, kept)
    if len(arrays) == 1 and out is None and sample.ndim and not sample.flags.owndata:
        return _view(factors[0], contraction, subscripts)
    if optimize is not False:
        # Each step of a path has a dtype of its own, and so has a sum within one operand.
        summed = [set(factor.labels) - {None, *kept} for factor in factors]
        one_step = len(summed) == 2 and summed[0] == summed[1]
        require(one_step or len({array.dtype for array in arrays} | {sample.dtype}) == 1, "the dtypes differ")
        path = _path(subscripts, arrays, optimize) if len(arrays) > 2 and sample.ndim > 1 else optimize
        sample = library.trial(np.einsum, subscripts, *arrays, optimize=path, **keywords)
    if contraction.suits_a_kernel or (sample.dtype.kind not in "fc" and len(arrays) < 3):
        return deliver(contraction.fused(sample), out)
    if current().levels and sample.dtype.kind == "f":
        return deliver(contraction.by_pairs(sample), out)
    converted = [x if x.dtype == sample.dtype else x.copy(x.order, as_dtype(sample.dtype)) for x in arrays]
    return deliver(library.call(_with_blas, (subscripts, *converted), {}, [contraction.shape], sample=sample), out)


@library.shown_as("einsum")
def _with_blas(subscripts: str, *arrays: Any) -> Any:
    return np.einsum(subscripts, *arrays, optimize=len(arrays) > 2 or arrays[0].size + arrays[1].size > _WORTH_PLANNING)


def _view(factor: Factor, contraction: Contraction, subscripts: str) -> LazyArray:
    """With nothing to sum, the result is a transpose or a diagonal of the operand."""
    x, shape = factor.array, contraction.shape
    at = {None: 0, **dict(zip(contraction.kept, sizes.positions(shape), strict=True))}
    steps = list(zip(factor.labels, x.strides, strict=True))
    strides = tuple(sum(stride for own, stride in steps if own == label) for label in contraction.kept)
    return x.view(shape, tuple(at[label] for label in factor.labels), strides, _real_view, subscripts)


def _real_view(array: Any, subscripts: str) -> Any:
    return np.einsum(subscripts, array)


def _path(subscripts: str, arrays: list[LazyArray], optimize: Any) -> Any:
    """The order of NumPy's steps, which a replay requires: it decides how the result lies in memory."""
    if isinstance(optimize, list):
        return optimize
    trace, extents = current(), [size for array in arrays for size in array.shape]
    if None in map(value_of, extents):
        raise ValuesNeeded
    ranks = tuple(array.ndim for array in arrays)
    found = trace.program.apply(_find_path, subscripts, optimize, ranks, *map(trace.symbols.evaluate, extents))
    return list(trace.program.expect(found, "=="))


@functools.lru_cache(256)
def _find_path(subscripts: str, optimize: Any, ranks: tuple[int, ...], *extents: int) -> tuple[Any, ...]:
    remaining = iter(extents)
    arrays = [np.broadcast_to(0, [next(remaining) for _ in range(rank)]) for rank in ranks]
    return tuple(np.einsum_path(subscripts, *arrays, optimize=optimize)[0])
