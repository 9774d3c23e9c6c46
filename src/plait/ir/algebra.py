"""Formulas over nodes, written with NumPy's operators and ufuncs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from plait.ir import ops
from plait.ir.graph import Graph, Node


@dataclass(eq=False)
class Real(NDArrayOperatorsMixin):
    """A node on which operators and ufuncs add instructions."""

    graph: Graph
    node: Node

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Real:
        return self.apply(ufunc.__name__, *operands)

    def apply(self, op: str, *operands: Any, **dtypes: Any) -> Real:
        nodes = (x.node if isinstance(x, Real) else x for x in operands)
        return Real(self.graph, ops.insert_common(self.graph, op, *nodes, **dtypes))

    def constant(self, value: float) -> Real:
        return Real(self.graph, ops.full(self.graph, self.node.shape, value, self.node.dtype))

    def to(self, dtype: Any) -> Real:
        return Real(self.graph, ops.convert(self.graph, self.node, dtype))


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return condition.apply("select", condition, chosen, otherwise)
