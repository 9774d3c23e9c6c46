"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from plait.ir import ops
from plait.numpy import library
from plait.numpy.blocks import joined
from plait.numpy.complex_numbers import conjugate
from plait.numpy.contraction import Contraction, Factor
from plait.numpy.diagonals import diagonal
from plait.numpy.operands import (
    as_array,
    as_axes,
    as_axis,
    as_dtype,
    as_flag,
    as_int,
    as_sequence,
    deliver,
    graph,
    require_wide,
)
from plait.numpy.reductions import reduce
from plait.numpy.shapes import expand_dims, matrix_transpose, moveaxis, ravel
from plait.numpy.ufuncs import apply
from plait.tracing.array import LazyArray
from plait.tracing.context import current, require
from plait.tracing.extents import equal
from plait.tracing.layout import c_order
from plait.tracing.table import implements_complex


def _contract(
    function: Callable[..., Any], factors: list[Factor], kept: Sequence[Hashable], **keywords: Any
) -> LazyArray:
    """BLAS has no integers, so there a kernel always does at least as well as `function`."""
    contraction, arrays = Contraction(factors, kept), tuple(factor.array for factor in factors)
    sample = library.trial(function, *arrays, **keywords)
    if contraction.suits_a_kernel or sample.dtype.kind not in "fc":
        blas_is_as_fast, product = contraction.streams_in_blas, contraction.fused(sample)
        if blas_is_as_fast:
            current().ledger.concede(product.storage.read())
        return product
    if current().levels and sample.dtype.kind == "f":
        return contraction.by_pairs(sample)
    return library.call(function, arrays, keywords, [contraction.shape], sample=sample)  # type: ignore[no-any-return]


def _paired(
    function: Callable[..., Any], a: LazyArray, b: LazyArray, left: Sequence[int], right: Sequence[int], **keywords: Any
) -> LazyArray:
    """Sums over the axes `left` of `a` together with the axes `right` of `b`, and keeps all others."""
    partners = dict(zip(right, left, strict=True))
    first, second = c_order(a.ndim), [partners.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    kept = [label for label in (*first, *second) if label not in left]
    return _contract(function, [Factor(a, first), Factor(b, second)], kept, **keywords)


@implements_complex(np.dot, "dot")
def dot(a: Any, b: Any, out: Any = None) -> LazyArray:
    x, y = as_array(a), as_array(b)
    require(out is None or (out.ndim and out.is_dense(c_order(out.ndim))), "`out` is not a C array")
    require(x.ndim and y.ndim, "BLAS scales by a scalar in its own way")
    return deliver(_paired(np.dot, x, y, [x.ndim - 1], [max(y.ndim - 2, 0)]), out)


@implements_complex(np.inner)
def inner(a: Any, b: Any, /) -> LazyArray:
    x, y = as_array(a), as_array(b)
    require(x.ndim and y.ndim, "BLAS scales by a scalar in its own way")
    return _paired(np.inner, x, y, [x.ndim - 1], [y.ndim - 1])


@implements_complex(np.vdot)
def vdot(a: Any, b: Any, /) -> LazyArray:
    return dot(conjugate(ravel(a)), ravel(b))


@implements_complex(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> LazyArray:
    x, y = as_array(a), as_array(b)
    if not isinstance(axes, tuple | list):
        require(as_int(axes) >= 0, "the number of axes is negative")
        require_wide(axes)
        axes = tuple(range(-as_int(axes), 0)), c_order(as_int(axes))
    left, right = (as_axes(as_sequence(given), array.ndim) for given, array in zip(axes, (x, y), strict=True))
    return _paired(np.tensordot, x, y, left, right, axes=(left, right))


def _stacked(
    function: Callable[..., Any], arrays: Sequence[LazyArray], cores: Sequence[str], result: str, dtype: Any = None
) -> LazyArray:
    """A product of the last axes, which `cores` label. The axes before them broadcast."""
    factors, rank = [], 0
    for array, core in zip(arrays, cores, strict=True):
        stack = array.shape[: array.ndim - len(core)]
        labels = [None if size == 1 else axis for axis, size in enumerate(stack, -len(stack))]
        factors.append(Factor(array, [*labels, *core]))
        rank = max(rank, len(stack))
    keywords = {} if dtype is None else {"dtype": as_dtype(dtype)}
    return _contract(function, factors, [*range(-rank, 0), *result], **keywords)


def _cast_into(result: LazyArray, out: Any) -> LazyArray:
    [target] = out if isinstance(out, tuple) else (out,)
    if target is None:
        return result
    require(np.can_cast(result.dtype, target.dtype, "same_kind"), "the cast is not allowed")
    return deliver(result.copy(result.order, target.dtype), target)


@implements_complex(np.linalg.tensordot)
def _linalg_tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> LazyArray:
    return tensordot(x1, x2, axes)


@implements_complex(np.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> LazyArray:
    a, b = as_array(x1), as_array(x2)
    rows, columns = "i" * (a.ndim > 1), "j" * (b.ndim > 1)
    return _cast_into(_stacked(np.matmul, (a, b), (f"{rows}k", f"k{columns}"), rows + columns, dtype), out)


@implements_complex(operator.matmul, np.linalg.matmul)
def _matmul_operator(a: Any, b: Any, /) -> LazyArray:
    return matmul(a, b)


@implements_complex(operator.imatmul)
def _matmul_in_place(a: LazyArray, b: Any, /) -> LazyArray:
    require(isinstance(a, LazyArray) and as_array(b).ndim > 1, "the product would not fit")
    return matmul(a, b, a)


@implements_complex(np.matvec)
def matvec(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> LazyArray:
    return _cast_into(_stacked(np.matvec, (as_array(x1), as_array(x2)), ("ik", "k"), "i", dtype), out)


@implements_complex(np.vecmat)
def vecmat(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> LazyArray:
    vectors, matrices = conjugate(as_array(x1)), moveaxis(as_array(x2), -1, -2)
    return _cast_into(_stacked(np.matvec, (matrices, vectors), ("ik", "k"), "i", dtype), out)


@implements_complex(np.vecdot)
def vecdot(
    x1: Any, x2: Any, /, out: Any = None, *, axis: Any = -1, dtype: Any = None, keepdims: Any = False
) -> LazyArray:
    a, b = (moveaxis(as_array(x), axis, -1) for x in (x1, x2))
    sums = _stacked(_product_sum, (conjugate(a), b), "kk", "", dtype)
    return _cast_into(expand_dims(sums, axis) if as_flag(keepdims) else sums, out)


@library.shown_as("vecdot")
def _product_sum(a: Any, b: Any, dtype: Any = None) -> Any:
    return np.vecdot(a.conj(), b, dtype=dtype)


@implements_complex(np.linalg.vecdot)
def _linalg_vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> LazyArray:
    return vecdot(x1, x2, axis=axis)


@implements_complex(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> LazyArray:
    return apply(np.multiply, ravel(a)[:, None], ravel(b)[None, :], out=out)


@implements_complex(np.linalg.outer)
def _linalg_outer(x1: Any, x2: Any, /) -> LazyArray:
    require(as_array(x1).ndim == as_array(x2).ndim == 1, "it is not given vectors")
    return outer(x1, x2)


@implements_complex(np.kron)
def kron(a: Any, b: Any) -> LazyArray:
    x, y = as_array(a), as_array(b)
    if not (x.ndim and y.ndim):
        return apply(np.multiply, x, y)
    rank = max(x.ndim, y.ndim)
    x, y = (expand_dims(array, c_order(rank - array.ndim)) for array in (x, y))
    blocks = apply(np.multiply, *(expand_dims(z, tuple(range(at, 2 * rank, 2))) for z, at in ((x, 1), (y, 0))))
    return blocks.reshaped(tuple(map(operator.mul, x.shape, y.shape)))


@implements_complex(np.cross)
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> LazyArray:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = moveaxis(as_array(a), axisa, -1), moveaxis(as_array(b), axisb, -1)
    require(equal(x.shape[-1], 3) and equal(y.shape[-1], 3), "the vectors are not of length 3")
    ops.broadcast_shapes(graph(), x.shape, y.shape)

    def term(i: int, j: int) -> LazyArray:
        return apply(np.multiply, x[..., i, None], y[..., j, None])

    parts = [apply(np.subtract, term(i, j), term(j, i)) for i, j in ((1, 2), (2, 0), (0, 1))]
    rank = parts[0].ndim
    result = joined(parts, rank - 1, c_order(rank))
    return result if as_axis(axisc, rank) == rank - 1 else moveaxis(result, -1, axisc)


@implements_complex(np.linalg.cross)
def _linalg_cross(x1: Any, x2: Any, /, *, axis: Any = -1) -> LazyArray:
    return cross(x1, x2, axis=axis)


@implements_complex(np.trace, "trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> LazyArray:
    return reduce(np.add, diagonal(a, offset, axis1, axis2), -1, dtype, out)


@implements_complex(np.linalg.trace)
def _linalg_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> LazyArray:
    return trace(x, offset, -2, -1, dtype)


@implements_complex(np.linalg.diagonal)
def _linalg_diagonal(x: Any, /, *, offset: Any = 0) -> LazyArray:
    return diagonal(x, offset, -2, -1)


implements_complex(np.linalg.matrix_transpose)(matrix_transpose)


@implements_complex(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> LazyArray:
    """NumPy picks the cheapest order, from the sizes of each call."""
    require(isinstance(arrays, list | tuple), "it is not given a sequence")
    matrices = tuple(map(as_array, arrays))
    if len(matrices) == 2:
        return dot(*matrices, out=out)
    require(out is None, "`out` is given")
    if current().levels:
        return functools.reduce(dot, matrices)
    for before, after in itertools.pairwise(matrices):
        ops.common_size(graph(), before.shape[-1], after.shape[0])
    shape = matrices[0].shape[:-1] + matrices[-1].shape[1:]
    return library.call(np.linalg.multi_dot, (matrices,), {}, [shape])  # type: ignore[no-any-return]
