"""The library call that has a derivative: a sum of products of two arrays, by BLAS."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.ir.graph import Graph, Node
from plait.ir.primitives import Type

type Labels = tuple[Hashable, ...]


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

    def __call__(self, a: Any, b: Any) -> tuple[Any]:
        """The arrays are NumPy's or CuPy's."""
        extents = dict(zip(self.left + self.right, a.shape + b.shape, strict=True))
        stack = [label for label in self.result if label in self.left and label in self.right]
        own = [label for label in self.result if label not in stack]
        operands = [(a, self.left), (b, self.right)]
        (a, left), (b, right) = operands[::-1] if own and own[0] in self.right else operands  # which saves a transpose
        rows, columns = ([label for label in own if label in labels] for labels in (left, right))
        summed = [label for label in left if label not in self.result]

        def matrices(x: Any, labels: Labels, *groups: Sequence[Hashable]) -> Any:
            axes = [labels.index(label) for group in (stack, *groups) for label in group]
            merged = [math.prod(extents[label] for label in group) for group in groups]
            return x.transpose(axes).reshape([*(extents[label] for label in stack), *merged])

        a, b = matrices(a, left, rows, summed), matrices(b, right, summed, columns)
        made = [*stack, *rows, *columns]
        with np.errstate(all="ignore"):
            product = _absorbing_matmul(a, b) if self.absorbing else a @ b
        product = product.reshape([extents[label] for label in made])
        product = product.transpose([made.index(label) for label in self.result])
        return (product if product.flags.c_contiguous else product.copy(),)


def _absorbing_matmul(a: Any, b: Any) -> Any:
    product = a @ b
    suspects = (a, b) if a.size + b.size < product.size else (product,)
    if all(np.isfinite(np.dot(flat := x.ravel("K"), flat)) for x in suspects):
        return product
    wild_a, wild_b = ~np.isfinite(a), ~np.isfinite(b)
    meetings = wild_a.astype(a.dtype) @ (b != 0).astype(a.dtype) + (a != 0).astype(a.dtype) @ wild_b.astype(a.dtype)
    return np.where(meetings > 0, product, np.where(wild_a, 0, a) @ np.where(wild_b, 0, b))
