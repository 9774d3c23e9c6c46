"""LAPACK's solvers and decompositions."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.sizes import Shape, Size
from plait.ir.solvers import Routine, Solver
from plait.numpy import library
from plait.numpy.operands import as_array, as_flag, as_int, graph
from plait.tracing.array import LazyArray
from plait.tracing.context import current, require
from plait.tracing.error_mode import quietly
from plait.tracing.extents import smaller
from plait.tracing.journal import leaves, map_leaves
from plait.tracing.layout import c_order
from plait.tracing.scalar import Scalar
from plait.tracing.table import implements, implements_complex


def _lapack(function: Callable[..., Any], args: tuple[Any, ...], *shapes: Shape, **keywords: Any) -> Any:
    return library.call(function, args, keywords, shapes, checks=True)


def _may_be_differentiated(*operands: LazyArray) -> bool:
    return bool(current().levels) and all(x.dtype.kind != "c" for x in operands)


def _solver(routine: Routine, *operands: LazyArray) -> Any:
    """The call in the form that has derivatives."""
    sample = library.trial(getattr(np.linalg, routine), *operands)
    dtype = leaves(sample)[0].dtype
    stack = ops.broadcast_shapes(graph(), *(x.shape[:-2] for x in operands))
    side = operands[0].shape[-1]
    shapes = [(*stack, side, x.shape[-1]) for x in operands]
    nodes = [ops.convert(graph(), x.node, dtype) for x in operands]
    results = iter(Solver(routine).of(graph(), *map(functools.partial(ops.broadcast_to, graph()), nodes, shapes)))
    return map_leaves(lambda _: LazyArray.result(next(results)), sample)


def _square(a: Any) -> LazyArray:
    x = as_array(a)
    ops.common_size(graph(), *x.shape[-2:])
    return x


def _dimensions(x: LazyArray) -> tuple[Shape, Size, Size, Size]:
    """The shape of the stack, the rows, the columns, and the lesser of those two."""
    rows, columns = x.shape[-2:]
    return x.shape[:-2], rows, columns, smaller(rows, columns)


def _tolerances(x: LazyArray, **given: Any) -> dict[str, Any]:
    """A number may vary from call to call. An array has one for each matrix."""
    tolerances = {name: value if value is None else as_array(value) for name, value in given.items()}
    for tolerance in tolerances.values():
        if tolerance is not None:
            ops.broadcast_to(graph(), tolerance.node, x.shape[:-2])
    return tolerances


@implements_complex(np.linalg.inv)
def inv(a: Any) -> Any:
    x = _square(a)
    return _solver("inv", x) if _may_be_differentiated(x) else _lapack(np.linalg.inv, (x,), x.shape)


@implements_complex(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    x, y = _square(a), as_array(b)
    ops.common_size(graph(), x.shape[-1], y.shape[-2:][0])
    if _may_be_differentiated(x, y):
        if y.ndim != 1:
            return _solver("solve", x, y)
        return _solver("solve", x, y[:, None])[..., 0].copy(c_order(x.ndim - 1))
    return _lapack(np.linalg.solve, (x, y), ops.broadcast_shapes(graph(), x.shape[:-2], y.shape[:-2]) + y.shape[-2:])


@implements_complex(np.linalg.tensorinv)
def tensorinv(a: Any, ind: Any = 2) -> Any:
    x, rows = as_array(a), as_int(ind)
    require(rows > 0 and x.ndim, "no axis counts rows")
    columns = sizes.product(x.shape[rows:])
    graph().assume(columns - 1)
    return inv(x.reshaped((columns, columns))).reshaped(x.shape[rows:] + x.shape[:rows])


@implements_complex(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any) -> Any:
    x, y = as_array(a), as_array(b)
    require(0 < y.ndim < x.ndim, "the ranks do not fit")
    count = sizes.product(x.shape[y.ndim :])
    return solve(x.reshaped((count, count)), y.reshaped((count,))).reshaped(x.shape[y.ndim :])


@implements_complex(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    x = _square(a)
    if _may_be_differentiated(x):
        if not as_flag(upper):
            return _solver("cholesky", x)
        flip = (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
        return _solver("cholesky", x.transposed(flip)).transposed(flip).copy(c_order(x.ndim))
    return _lapack(np.linalg.cholesky, (x,), x.shape, upper=as_flag(upper))


@implements_complex(np.linalg.det)
def det(a: Any) -> Any:
    x = _square(a)
    return _solver("det", x) if _may_be_differentiated(x) else _lapack(np.linalg.det, (x,), x.shape[:-2])


@implements_complex(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    x = _square(a)
    if _may_be_differentiated(x):
        return _solver("slogdet", x)
    return _lapack(np.linalg.slogdet, (x,), x.shape[:-2], x.shape[:-2])


@implements_complex(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    x, exponent = _square(a), as_int(n)
    if exponent == 1:
        require(x is a, "it is not given an array")
        return x
    if exponent and current().levels and x.dtype.kind == "f":
        return _by_squaring(inv(x) if exponent < 0 else x, abs(exponent))
    return _lapack(np.linalg.matrix_power, (x, exponent), x.shape)


def _by_squaring(x: Any, exponent: int) -> Any:
    if exponent == 1:
        return x
    even = _by_squaring(x @ x, exponent // 2)
    return even @ x if exponent % 2 else even


@implements_complex(np.linalg.qr)
def qr(a: Any, mode: Any = "reduced") -> Any:
    x = as_array(a)
    stack, m, n, k = _dimensions(x)
    shapes: dict[str, list[Shape]] = {"reduced": [(m, k), (k, n)], "complete": [(m, m), (m, n)]}
    shapes |= {"r": [(k, n)], "raw": [(n, m), (k,)]}
    return _lapack(np.linalg.qr, (x, mode), *(stack + shape for shape in shapes[mode]))


@implements_complex(np.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    full, vectors, symmetric = map(as_flag, (full_matrices, compute_uv, hermitian))
    x = _square(a) if symmetric else as_array(a)
    stack, m, n, k = _dimensions(x)
    shapes: list[Shape] = [(m, m if full else k), (k,), (n if full else k, n)] if vectors else [(k,)]
    return _lapack(np.linalg.svd, (x, full, vectors, symmetric), *(stack + shape for shape in shapes))


@implements_complex(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


@implements_complex(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, **rtol: Any) -> Any:
    x = _square(a) if as_flag(hermitian) else as_array(a)
    stack, m, n, _ = _dimensions(x)
    tolerances = _tolerances(x, rcond=rcond, **rtol)
    return _lapack(np.linalg.pinv, (x,), (*stack, n, m), hermitian=as_flag(hermitian), **tolerances)


@implements_complex(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    x = _square(A) if as_flag(hermitian) else as_array(A)
    require(x.ndim > 1, "the array is not a matrix")
    tolerances = _tolerances(x, tol=tol, rtol=rtol)
    return _lapack(np.linalg.matrix_rank, (x,), x.shape[:-2], hermitian=as_flag(hermitian), **tolerances)


@implements_complex(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    require(p is None or isinstance(p, int | float | str), "the norm varies")
    a = as_array(x) if p in (None, 2, -2) else _square(x)
    return _lapack(np.linalg.cond, (a, p), a.shape[:-2])


@implements_complex(np.linalg.eigh)
def eigh(a: Any, UPLO: Any = "L") -> Any:
    x = _square(a)
    return _lapack(np.linalg.eigh, (x, UPLO), x.shape[:-1], x.shape)


@implements_complex(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    x = _square(a)
    return _lapack(np.linalg.eigvalsh, (x, UPLO), x.shape[:-1])


def _general_eigenproblem(function: Callable[..., Any], x: LazyArray, *shapes: Shape) -> Any:
    """The results are real if every eigenvalue is. A replay in which that differs fails, and is traced again."""
    sample = library.trial(function, x) if x.dtype.kind == "c" else quietly(function, library.values_now(x))
    return library.call(function, (x,), {}, shapes, sample=sample, checks=True)


@implements_complex(np.linalg.eig)
def eig(a: Any) -> Any:
    x = _square(a)
    return _general_eigenproblem(np.linalg.eig, x, x.shape[:-1], x.shape)


@implements_complex(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    x = _square(a)
    return _general_eigenproblem(np.linalg.eigvals, x, x.shape[:-1])


@implements_complex(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """There are residuals only at full rank. A replay in which that differs fails, and is traced again."""
    x, y = as_array(a), as_array(b)
    _, m, n, k = _dimensions(x)
    ops.common_size(graph(), m, y.shape[0])
    require(not isinstance(rcond, LazyArray), "`rcond` is computed")
    cutoff, now = (as_array(rcond), rcond.reveal()) if isinstance(rcond, Scalar) else (rcond, rcond)
    matrix = library.values_now(x)
    has_residuals = bool(quietly(np.linalg.lstsq, matrix, np.zeros(len(matrix)), now)[1].size)
    columns = y.shape[1:]
    residuals = (columns or (1,)) if has_residuals else (0,)
    sample = library.trial(np.linalg.lstsq, x, y, cutoff)
    shapes = [(n, *columns), residuals, (), (k,)]
    return library.call(_lstsq, (x, y, cutoff, residuals), {}, shapes, sample=sample, checks=True)


@library.shown_as("lstsq")
def _lstsq(a: Any, b: Any, rcond: Any, residuals: tuple[int, ...]) -> Any:
    results = np.linalg.lstsq(a, b, rcond)
    if results[1].shape != residuals:
        raise ValueError("the rank is not the expected one")
    return results


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: Any, *, w: Any = None) -> Any:
    places, values, terms = as_array(x) + 0.0, as_array(y) + 0.0, as_int(deg) + 1
    require(places.ndim == 1 and values.ndim in (1, 2) and terms > 0, "the ranks or the degree do not fit")
    graph().assume(ops.common_size(graph(), places.shape[0], values.shape[0]) - 1)
    powers = itertools.accumulate([places] * (terms - 1), operator.mul, initial=np.ones_like(places))
    matrix = np.stack(list(powers)[::-1], axis=1, dtype=np.promote_types(places.dtype, int))
    if w is not None:
        weights = as_array(w) + 0.0
        require(weights.ndim == 1, "the weights are not a vector")
        ops.common_size(graph(), weights.shape[0], values.shape[0])
        np.multiply(matrix, weights[:, None], out=matrix)
        np.multiply(values, weights[:, None] if values.ndim == 2 else weights, out=values)
    scale = np.sqrt(np.sum(matrix * matrix, axis=0))
    args, shape = (matrix / scale, values, places.dtype), (terms, *values.shape[1:])
    fit = library.call(_full_rank_fit, args, {}, [shape], sample=np.ones((2,) * values.ndim), checks=True)
    return np.transpose(np.transpose(fit) / scale)


@library.shown_as("lstsq")
def _full_rank_fit(a: Any, b: Any, precision: Any) -> Any:
    fit, _, rank, _ = np.linalg.lstsq(a, b, len(a) * np.finfo(precision).eps)
    if rank != a.shape[1]:
        raise ValueError("NumPy must warn of the rank")
    return fit
