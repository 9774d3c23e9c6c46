"""Shape inference without data, by the rules that `plait.Graph` uses.

A dimension is an int, a name such as "n", or unknown: None, also spelled -1. Errors are `GraphError`, a `ValueError`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from plait.ir import ops
from plait.ir.graph import Graph
from plait.ir.primitives import DType, GraphError
from plait.ir.shapes import Axes, Dimension, Dimensions, Names, dimensions_of, squeezed, unsqueezed

__all__ = ["broadcast", "common_dtype", "squeeze", "unsqueeze"]


def broadcast(*shapes: Sequence[Dimension]) -> Dimensions:
    """The common shape, right-aligned. Only a known 1 stretches: a graph checks that other sizes that meet are equal.

    Of those, a number is preferred to a name, and a name to an unknown size.
    """
    given = list(map(Names().shape, shapes))
    try:
        return dimensions_of(ops.broadcast_shapes(Graph(), *given))
    except GraphError as error:
        listed = " with ".join(str(dimensions_of(shape)) for shape in given)
        raise GraphError(f"cannot broadcast {listed}: {error}") from None


def common_dtype(*dtypes: DTypeLike) -> DType:
    """NumPy's promotion."""
    return np.result_type(*map(np.dtype, dtypes))


def squeeze(shape: Sequence[Dimension], axes: Axes = ()) -> Dimensions:
    """Drops every known 1, or else those of `axes` that may be 1. A graph checks that they are."""
    given = Names().shape(shape)
    return dimensions_of(tuple(given[axis] for axis in squeezed(given, axes)))


def unsqueeze(shape: Sequence[Dimension], axes: Axes) -> Dimensions:
    """Inserts a 1 at each of `axes`, one after another."""
    return dimensions_of(unsqueezed(Names().shape(shape), axes))
