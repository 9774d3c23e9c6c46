"""`erf` and `expit` of `scipy.special`. SciPy is never imported for their sake: they get rules when first called."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.codegen.math.constants import ERF, ERF_TAIL
from plait.numpy.blocks import unwrapped
from plait.numpy.operands import as_array, deliver
from plait.numpy.selection import where
from plait.tracing.array import LazyArray
from plait.tracing.context import require
from plait.tracing.table import implements

_ERF_IS_ONE = {4: 4.0, 8: 6.0}  # from here on, by the float's size


def _polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    return functools.reduce(lambda total, coefficient: x * total + coefficient, reversed(coefficients))


def _erf(x: Any) -> Any:
    size = x.dtype.itemsize
    near = x + x * _polynomial(x * x, ERF[size])
    far = 1 - np.exp(_polynomial(np.minimum(abs(x), _ERF_IS_ONE[size]) - 1, ERF_TAIL[size]))
    return unwrapped(where(abs(x) < 1, near, np.copysign(far, x)))


def _expit(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _rule(formula: Callable[[Any], Any], ufunc: np.ufunc, x: Any, /, out: Any = None) -> LazyArray:
    given = as_array(x)
    dtype = ufunc.resolve_dtypes((given.dtype, None))[0]
    require(dtype in (np.float32, np.float64), f"it does not compile for {dtype}")
    return deliver(formula(given.copy(given.order, dtype)), out)


_FORMULAS = {"erf": _erf, "expit": _expit}


def adopt(ufunc: np.ufunc) -> bool:
    """Enters the rule for a ufunc of SciPy's, if there is one."""
    name = ufunc.__name__
    known = name in _FORMULAS and getattr(sys.modules.get("scipy.special"), name, None) is ufunc
    if known:
        implements(ufunc)(functools.partial(_rule, _FORMULAS[name], ufunc))
    return known
