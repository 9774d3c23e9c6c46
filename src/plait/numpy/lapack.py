"""SciPy's LAPACK solvers for tridiagonal, triangular and positive definite systems, as library calls."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from plait.numpy import library
from plait.tracing.array import LazyArray
from plait.tracing.context import current, require
from plait.tracing.table import implements

_MODULE = "scipy.linalg._flapack"
_DTYPES = {"s": np.float32, "d": np.float64}
# How many arrays a routine takes, and those of which it gives new versions. It also gives a status, which is last.
_SIGNATURES = {
    "gtsv": (4, (0, 1, 2, 3)),
    "ptsv": (3, (0, 1, 2)),
    "posv": (2, (0, 1)),
    "potrf": (1, (0,)),
    "potrs": (2, (1,)),
    "trtrs": (2, (1,)),
}


def name_of_solver(function: Any) -> str | None:
    module, names = sys.modules.get(_MODULE), (prefix + name for prefix in _DTYPES for name in _SIGNATURES)
    return next((name for name in names if getattr(module, name, None) is function), None) if module else None


def lapack(name: str, *arrays: Any, **options: Any) -> Any:
    """The status is a NumPy scalar, which may stay lazy."""
    *results, status = getattr(sys.modules[_MODULE], name)(*arrays, **options)
    return *results, np.int64(status)


@implements(lapack)
def _lapack(name: str, *arrays: Any, **options: Any) -> Any:
    count, renewed = _SIGNATURES[name[1:]]
    require(len(arrays) == count and all(type(x) is LazyArray and x.ndim in (1, 2) for x in arrays), "it needs arrays")
    require(options.keys() <= {"lower", "trans", "unitdiag", "clean"}, "it may overwrite an argument")
    require(all(type(option) in (int, bool) for option in options.values()), "an option is computed")
    require(not current().target.cuda, "SciPy runs on the host")
    sample = tuple(np.ones((2,) * arrays[at].ndim, _DTYPES[name[0]], order="F") for at in renewed)
    shapes = [arrays[at].shape for at in renewed]
    return library.call(_solve, (name, *arrays), options, [*shapes, ()], sample=(*sample, np.int64(0)), checks=True)


@library.shown_as("lapack")
def _solve(name: str, *arrays: Any, **options: Any) -> Any:
    try:
        results = lapack(name, *arrays, **options)
    except Exception as error:  # each f2py module has an exception of its own
        raise ValueError from error
    if [x.shape for x in results[:-1]] != [arrays[at].shape for at in _SIGNATURES[name[1:]][1]]:
        raise ValueError("the arrays do not fit")
    return results
