"""Compares results, and knows how far the contract lets one NumPy call's result be from NumPy's."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from plait.ir.graph import Node
from plait.runtime import trees
from plait.tools.copies import snapshot
from plait.tracing.cost import rounds_differently
from plait.tracing.journal import leaves, map_leaves

type Array = np.ndarray[Any, Any]
_EPSILONS = 16  # plait's 2 ulp, NumPy's own error, and the few roundings in a composition such as `np.sinc`
_ONE_SIGN = ("max", "min")  # which of two zeros these give is left to chance
_CANCELLING = ("logaddexp", "logaddexp2")


class Difference(NamedTuple):
    path: str
    ours: Any
    numpy: Any
    wrong: Array | None = None  # the elements that differ, unless the two differ in kind

    def __str__(self) -> str:
        if self.wrong is None:
            return f"{self.path} is {self.ours}, but NumPy gives {self.numpy}"
        with np.errstate(all="ignore"):
            gaps = np.where(self.wrong, abs(self.ours - self.numpy), -1) if _is_inexact(self.ours) else self.wrong
        at = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
        count = f" ({self.wrong.sum():,} of {self.wrong.size:,} elements differ)" * (self.wrong.size > 1)
        return f"{self.path}{list(at) if at else ''} is {self.ours[at]}, but NumPy gives {self.numpy[at]}{count}"


def differences(ours: Any, numpy: Any, path: str, depth: int = 32) -> Iterator[Difference]:
    """Where two values are not the same, bit for bit. All NaNs are equal."""
    if type(ours) is not type(numpy):
        yield Difference(path, f"a {type(ours).__name__}", f"a {type(numpy).__name__}")
    elif isinstance(ours, np.ndarray | np.generic | float | complex):
        yield from _array_differences(np.asarray(ours), np.asarray(numpy), path)
    elif isinstance(ours, int | str | bytes | range | slice | set | frozenset | np.dtype | type):
        yield from [Difference(path, repr(ours), repr(numpy))] * (ours != numpy)
    elif depth and ours is not numpy:
        mine, theirs = _parts(ours), _parts(numpy)
        if list(mine) != list(theirs):
            yield Difference(path, f"of the parts {list(mine)[:8]}", list(theirs)[:8])
        for key in filter(theirs.__contains__, mine):
            step = f"[{key!r}]" if isinstance(ours, list | tuple | dict) else f".{key}"
            yield from differences(mine[key], theirs[key], path + step, depth - 1)


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return trees.children(value) or ({} if callable(value) else getattr(value, "__dict__", {}))


def _array_differences(ours: Array, numpy: Array, path: str) -> Iterator[Difference]:
    if (ours.dtype, ours.shape) != (numpy.dtype, numpy.shape):
        yield Difference(path, f"{ours.dtype}{list(ours.shape)}", f"{numpy.dtype}{list(numpy.shape)}")
    elif ours.dtype.hasobject:
        yield from differences(ours.tolist(), numpy.tolist(), path, 4)
    else:
        wrong = (ours != numpy) & ((ours == ours) | (numpy == numpy))
        if ours.dtype.kind == "f":
            wrong |= (ours == 0) & (np.signbit(ours) != np.signbit(numpy))
        yield from [Difference(path, ours, numpy, np.asarray(wrong))] * bool(wrong.any())


class Allowance:
    """What the contract allows one call, which has been recorded as `nodes`. It keeps copies of the arguments."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], nodes: list[Node]) -> None:
        self._function, self._call = function, snapshot((args, kwargs))
        self._name = getattr(function, "__name__", getattr(function, "name", ""))
        self._sums = any(map(is_sum, nodes))
        self._rounds = self._sums or any(map(rounds_differently, nodes))
        self._any_zero = any(word in f"{x.op}{x.attributes.get('combiner')}" for x in nodes for word in _ONE_SIGN)
        self._any_zero |= any(node.op in ("sort", "relabel") for node in nodes)
        self._cancels = any(name in _CANCELLING for x in nodes for name in (x.op, x.attributes.get("combiner")))
        self._casts = any(x.op == "convert" and x.inputs[0].dtype.kind == "f" and x.dtype.kind in "iu" for x in nodes)
        self._unset = any(node.op == "empty" for node in nodes) and "empty" in self._name

    def numpy(self, change: Callable[[Array], Array] = lambda array: array) -> list[Any]:
        """NumPy's results, followed by the arguments as it leaves them, after `change` to each float array."""
        args, kwargs = map_leaves(lambda x: change(x) if _is_inexact(x) else x, snapshot(self._call))
        with np.errstate(all="ignore"):
            return leaves([self._function(*args, **kwargs), args, list(kwargs.values())])

    def excuse(self, position: int, difference: Difference) -> str | None:
        """Why the contract allows a difference in that one of `numpy()`'s values, if it does."""
        _, ours, numpy, wrong = difference
        if wrong is None:
            return None
        if self._unset:
            return "an empty array has no set contents"
        if self._any_zero and not (wrong & (ours != numpy)).any():
            return "NumPy leaves the sign of this zero to chance"
        if self._casts and self._only_out_of_range(ours.dtype, wrong):
            return "a float is cast out of range"
        if self._is_another_order(ours, numpy):
            return "NumPy leaves this order open"
        if self._rounds and _is_inexact(ours):
            with np.errstate(all="ignore"):
                close = (abs(ours - numpy) <= self._tolerance(position, numpy)) & np.isfinite(numpy)
            if (close | ~wrong).all():
                return "a float sum or product is reordered" if self._sums else "it is rounded differently"
        return None

    def _inputs(self) -> list[Array]:
        return [np.asarray(x) for x in leaves([self._call[0], list(self._call[1].values())]) if _is_inexact(x)]

    def _only_out_of_range(self, dtype: np.dtype[Any], wrong: Array) -> bool:
        limits = np.iinfo(dtype) if dtype.kind in "iu" else np.iinfo(np.int64)
        masks = [~((x > limits.min - 1.0) & (x < limits.max + 1.0)) for x in self._inputs()]
        return any((mask | ~wrong).all() if mask.shape == wrong.shape else mask.any() for mask in masks)

    def _is_another_order(self, ours: Array, numpy: Array) -> bool:
        if self._name not in ("argsort", "partition", "argpartition"):
            return False
        (keys, *given), named = self._call
        named = dict(zip(("axis", "kind") if self._name == "argsort" else ("kth", "axis"), given, strict=False)) | named
        keys, axis = np.asarray(keys), named.get("axis", -1)
        keys, axis = (keys.ravel(), -1) if axis is None else (keys, axis)
        stable = named.get("stable") or named.get("kind") in ("stable", "mergesort")
        if stable or not _same(np.sort(ours, axis), np.sort(numpy, axis)):
            return False
        if self._name != "partition":
            ours, numpy = (np.take_along_axis(keys, order, axis) for order in (ours, numpy))
        if self._name == "argsort":
            return _same(ours, numpy)
        pivots = np.ravel(named["kth"]) % ours.shape[axis]
        cuts = np.unique([pivots, pivots + 1])
        pieces = zip(np.split(ours, cuts, axis), np.split(numpy, cuts, axis), strict=True)
        return all(_same(np.sort(one, axis), np.sort(other, axis)) for one, other in pieces)

    def _tolerance(self, position: int, numpy: Array) -> Any:
        kind, scale = np.finfo(numpy.dtype), abs(numpy)
        if self._cancels:
            scale = scale + 1
        if not self._sums:
            return _EPSILONS * (kind.eps * scale + kind.smallest_subnormal)
        # A sum's error follows the size of its terms, and NumPy's own error is allowed too.
        terms, own_error = max((x.size for x in self._inputs()), default=1), 0
        with contextlib.suppress(Exception):  # the call may refuse such arguments
            scale = np.fmax(scale, abs(np.asarray(self.numpy(abs)[position])))
        with contextlib.suppress(Exception):
            wider = self.numpy(lambda x: x.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble))
            own_error = np.nan_to_num(abs(numpy - wider[position]))
        if self._name in ("std", "var", "cov", "corrcoef") or "linalg" in getattr(self._function, "__module__", ""):
            scale = np.fmax(scale, np.nanmax(scale))
        return (_EPSILONS + math.sqrt(terms)) * kind.eps * scale + 2 * own_error


def is_sum(node: Node) -> bool:
    """Whether it adds or multiplies floats in an order of its own choice."""
    return node.op == "call" or (rounds_differently(node) and "combiner" in node.attributes)


def _is_inexact(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fc"


def _same(one: Array, other: Array) -> bool:
    return np.array_equal(one, other, equal_nan=True)
