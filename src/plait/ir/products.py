"""The library call that has a derivative: a sum of products of two arrays, by BLAS."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait.ir.graph import Graph, Node
from plait.ir.primitives import Type

type Labels = tuple[Hashable, ...]


class _Arrangement(NamedTuple):
    """The transposes that make a product one of stacked matrices, but for merging axes."""

    swapped: bool  # whether the operands change places first
    left: tuple[int, ...]
    right: tuple[int, ...]
    result: tuple[int, ...]
    stacked: int  # how many axes
    summed: int


@dataclass(frozen=True)
class Product:
    """Each axis has a label, which occurs in at least two of the operands and the result, and once in each."""

    left: Labels
    right: Labels
    result: Labels
    absorbing: bool = False  # whether zero times anything is zero, as in `scale`

    @property
    def __name__(self) -> str:
        return "matmul"

    def of(self, graph: Graph, a: Node, b: Node) -> Node:
        extents = dict(zip(self.left + self.right, a.shape + b.shape, strict=True))
        result = Type(tuple(extents[label] for label in self.result), a.dtype)
        return graph.add("result", graph.add("call", a, b, function=self, results=(result,), checks=False), position=0)

    @functools.cached_property
    def _arrangement(self) -> _Arrangement:
        stack = [label for label in self.result if label in self.left and label in self.right]
        own = [label for label in self.result if label not in stack]
        swapped = bool(own) and own[0] in self.right  # which saves a transpose of the result
        left, right = (self.right, self.left) if swapped else (self.left, self.right)
        rows, columns = ([label for label in own if label in labels] for labels in (left, right))
        summed = [label for label in left if label not in self.result]
        return _Arrangement(
            swapped,
            tuple(map(left.index, [*stack, *rows, *summed])),
            tuple(map(right.index, [*stack, *summed, *columns])),
            tuple(map([*stack, *rows, *columns].index, self.result)),
            len(stack),
            len(summed),
        )

    def __call__(self, a: Any, b: Any) -> tuple[Any]:
        """The arrays are NumPy's or CuPy's."""
        swapped, left, right, result, stacked, summed = self._arrangement
        a, b = (b.transpose(left), a.transpose(right)) if swapped else (a.transpose(left), b.transpose(right))
        matmul = _absorbing_matmul if self.absorbing else operator.matmul
        with np.errstate(all="ignore"):
            if summed == 1 and a.ndim == b.ndim == stacked + 2:
                product = matmul(a, b)
            else:
                stack, rows, columns = (
                    a.shape[:stacked],
                    a.shape[stacked : a.ndim - summed],
                    b.shape[stacked + summed :],
                )
                m, k, n = map(math.prod, (rows, a.shape[a.ndim - summed :], columns))
                product = matmul(a.reshape(*stack, m, k), b.reshape(*stack, k, n)).reshape(stack + rows + columns)
        product = product.transpose(result)
        return (product if product.flags.c_contiguous else product.copy(),)


def _seems_finite(x: Any) -> bool:
    """Large values may make it false too."""
    flat = x.ravel("K")
    return bool(np.isfinite(np.dot(flat, flat)))


def _absorbing_matmul(a: Any, b: Any) -> Any:
    product = a @ b
    if (_seems_finite(a) and _seems_finite(b)) if a.size + b.size < product.size else _seems_finite(product):
        return product
    wild_a, wild_b = ~np.isfinite(a), ~np.isfinite(b)
    meetings = wild_a.astype(a.dtype) @ (b != 0).astype(a.dtype) + (a != 0).astype(a.dtype) @ wild_b.astype(a.dtype)
    return np.where(meetings > 0, product, np.where(wild_a, 0, a) @ np.where(wild_b, 0, b))
