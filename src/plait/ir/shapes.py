"""Shapes as users write them, and the rules for adding and dropping axes.

A dimension is an int, a name, or None for a size that is unknown. Inside the compiler the last two are symbols.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from plait.ir import sizes
from plait.ir.primitives import COMPLEX_DTYPES, DTYPES, LONGEST_ARRAY, DType, GraphError, require
from plait.ir.sizes import Shape, Size, Symbol

type Dimension = int | str | None
type Dimensions = tuple[Dimension, ...]
type Axes = int | Iterable[int]

MOST_AXES = 64  # NumPy's limit


class Names:
    """Translates between dimensions and sizes. Each unknown dimension that comes in is a symbol of its own."""

    def __init__(self) -> None:
        self._unknowns = itertools.count()
        self._formulas: dict[str, Size] = {}

    def size(self, dimension: Any) -> Size:
        if isinstance(dimension, str):
            if dimension in self._formulas:
                return self._formulas[dimension]
            require(dimension.isidentifier(), f"the name of a size must be an identifier, not {dimension!r}")
            return Symbol(str(dimension)).size
        if dimension is None or (length := integer(dimension, "a dimension")) == -1:
            return Symbol(f"?{next(self._unknowns)}").size
        require(0 <= length < 2**63, f"a dimension must be from 0 to 2**63 - 1, or -1 if unknown, not {length}")
        return length

    def shape(self, dimensions: Any) -> Shape:
        is_sequence = isinstance(dimensions, Sequence | np.ndarray) and not isinstance(dimensions, str | bytes)
        require(is_sequence, f"a shape must be a sequence of dimensions, not {dimensions!r}")
        require(len(dimensions) <= MOST_AXES, f"a shape has at most {MOST_AXES} axes, not {len(dimensions)}")
        return tuple(map(self.size, dimensions))

    def dimensions(self, shape: Shape) -> Dimensions:
        """A size that follows from names is spelled as a formula, which `size` then accepts."""
        spelled = dimensions_of(shape)
        self._formulas |= {text: size for text, size in zip(spelled, shape, strict=True) if isinstance(text, str)}
        return spelled


def is_named(size: Size) -> bool:
    return all(symbol.name.isidentifier() for symbol in sizes.symbols(size))


def dimensions_of(shape: Shape) -> Dimensions:
    return tuple(size if isinstance(size, int) else str(size) if is_named(size) else None for size in shape)


def integer(value: Any, role: str) -> int:
    if isinstance(value, bool | np.ndarray) or not isinstance(value, SupportsIndex):
        raise GraphError(f"{role} must be an integer, not {value!r}")
    return operator.index(value)


def compilable(dtype: Any) -> DType:
    """`np.dtype(dtype)`, under its usual type code and with no metadata."""
    require(dtype is not None, "a dtype is needed")
    given: DType = np.dtype(dtype)
    require(given in DTYPES | COMPLEX_DTYPES, f"the dtype {given} does not compile")
    return np.dtype(given.str)


def require_modest(shape: Shape) -> None:
    """Refuses what no call could hold. The launcher watches the sizes that only a call decides."""
    require(len(shape) <= MOST_AXES, f"an array has at most {MOST_AXES} axes, not {len(shape)}")
    factors = sizes.terms(sizes.product(size for size in shape if size != 0)).values()
    require(max(map(abs, factors)) < LONGEST_ARRAY, "an array must have fewer than 2**42 elements")


def axis_of(axis: Any, shape: Shape, added: int = 0) -> int:
    """`axis` counted from the front, among those of `shape` and `added` more."""
    rank, given = len(shape) + added, integer(axis, "an axis")
    if not -rank <= given < rank:
        legal = f"it must be from {-rank} to {rank - 1}" if rank else "it has no axes"
        raise GraphError(f"axis {given} is out of range for the shape {dimensions_of(shape)}: {legal}")
    return given % rank


def listed(axes: Axes) -> tuple[int, ...]:
    return tuple(axes) if isinstance(axes, Iterable) else (axes,)


def squeezed(shape: Shape, axes: Axes) -> list[int]:
    """The axes that stay. The caller must check that each other size is 1."""
    if named := {axis_of(axis, shape) for axis in listed(axes)}:
        return [a for a, size in enumerate(shape) if a not in named or (isinstance(size, int) and size != 1)]
    return [axis for axis, size in enumerate(shape) if size != 1]


def unsqueezed(shape: Shape, axes: Axes) -> Shape:
    """`shape` with a 1 inserted at each of `axes`, one after another."""
    for axis in listed(axes):
        require(len(shape) < MOST_AXES, f"a shape has at most {MOST_AXES} axes")
        at = axis_of(axis, shape, added=1)
        shape = (*shape[:at], 1, *shape[at:])
    return shape
