"""Python's `min`, `max`, `sum`, `any` and `all` of an array, which loop over its first axis."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.numpy.creation import arange
from plait.numpy.operands import graph, result_dtype
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.table import implements


def _extreme(locate: Any, worst: float, x: LazyArray) -> Any:
    """The first of the best. No comparison with NaN holds, so a NaN wins only if it comes first."""
    require(x.ndim == 1, "Python compares the rows of an array")
    if x.dtype.kind != "f":
        return np.max(x) if worst < 0 else np.min(x)
    return np.take(x, locate(np.where(np.isnan(x) & (arange(x.shape[0]) > 0), worst, x)))


def _sum(x: LazyArray) -> Any:
    graph().assume(x.shape[0] - 1)  # the sum of nothing is a Python int
    return 0 + np.sum(x, axis=0, dtype=result_dtype(x, 0))


def _logical(reduction: Any, x: LazyArray) -> Any:
    require(x.ndim == 1, "Python asks for the truth of the rows of an array")
    return reduction(x)


def _entered(builtin: Any, rule: Any) -> Any:
    """A builtin has other uses, so the rule belongs to a function that only calls it."""
    function = functools.wraps(builtin)(lambda x: np.bool(builtin(x)) if builtin in (any, all) else builtin(x))
    implements(function)(rule)
    return function


OF_AN_ARRAY = {
    max: _entered(max, functools.partial(_extreme, np.argmax, -np.inf)),
    min: _entered(min, functools.partial(_extreme, np.argmin, np.inf)),
    sum: _entered(sum, _sum),
    any: _entered(any, functools.partial(_logical, np.any)),
    all: _entered(all, functools.partial(_logical, np.all)),
}
