"""Reductions and scans that skip NaN."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.numpy.operands import as_array, check, deliver
from plait.numpy.reductions import UNSET, extreme
from plait.numpy.selection import where as choose
from plait.numpy.statistics import mean, variance
from plait.numpy.ufuncs import apply
from plait.tracing.array import LazyArray
from plait.tracing.table import implements, rule_for


def _filled(a: Any, value: Any) -> LazyArray:
    x = as_array(a)
    return choose(np.isnan(x), value, x) if x.dtype.kind in "fc" else x


def _numbers(x: LazyArray, where: Any) -> Any:
    """The mask of what is neither NaN nor left out by `where`."""
    if x.dtype.kind not in "fc":
        return where
    return x == x if where is True else (x == x) & where


def _with_identity(function: Any, identity: int, a: Any, *args: Any, **keywords: Any) -> Any:
    return rule_for(function)(_filled(a, identity), *args, **keywords)


implements(np.nansum)(functools.partial(_with_identity, np.sum, 0))
implements(np.nanprod)(functools.partial(_with_identity, np.prod, 1))
implements(np.nancumsum)(functools.partial(_with_identity, np.cumsum, 0))
implements(np.nancumprod)(functools.partial(_with_identity, np.cumprod, 1))


implements(np.nanmin)(functools.partial(extreme, np.fmin))
implements(np.nanmax)(functools.partial(extreme, np.fmax))


def _locate(function: Any, worst: float, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    x = as_array(a)
    if x.dtype.kind == "f":
        check(np.any(x == x, axis))
    return function(_filled(x, worst), axis, out, keepdims=keepdims)


implements(np.nanargmin)(functools.partial(_locate, np.argmin, np.inf))
implements(np.nanargmax)(functools.partial(_locate, np.argmax, -np.inf))


@implements(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> LazyArray:
    x = as_array(a)
    return mean(x, axis, dtype, out, keepdims, where=_numbers(x, where))


@implements(np.nanvar)
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = UNSET,
) -> LazyArray:
    x = as_array(a)
    skips = x.dtype.kind in "fc"
    return deliver(variance(x, axis, dtype, ddof, keepdims, _numbers(x, where), mean, correction, skips_nan=skips), out)


@implements(np.nanstd)
def nanstd(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **keywords: Any) -> LazyArray:
    return deliver(apply(np.sqrt, nanvar(a, axis, dtype, None, *args, **keywords)), out)
