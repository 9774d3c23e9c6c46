"""The calls of LAPACK that have derivatives. All operands are stacks of matrices, of one dtype and one stack shape."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from plait.ir.graph import Graph, Node
from plait.ir.primitives import Type

type Routine = Literal["solve", "inv", "det", "slogdet", "cholesky"]


@dataclass(frozen=True)
class Solver:
    routine: Routine
    checks: bool = True  # whether a singular matrix fails the launch, where otherwise its result is NaN

    @property
    def __name__(self) -> str:
        return self.routine

    def of(self, graph: Graph, *operands: Node) -> list[Node]:
        shape, dtype = operands[-1].shape, operands[-1].dtype
        shapes = {"det": [shape[:-2]], "slogdet": [shape[:-2]] * 2}.get(self.routine, [shape])
        results = tuple(Type(each, dtype) for each in shapes)
        call = graph.add("call", *operands, function=self, results=results, checks=self.checks)
        return [graph.add("result", call, position=at) for at in range(len(results))]

    def __call__(self, a: Any, *others: Any) -> tuple[Any, ...] | Literal[False]:
        """The arrays are NumPy's or CuPy's."""
        function = getattr(np.linalg, self.routine)
        with np.errstate(all="ignore"):
            try:
                made = function(a, *others)
            except np.linalg.LinAlgError:
                if self.checks:
                    return False
                singular = (np.linalg.slogdet(a)[0] == 0)[..., None, None]
                made = np.where(singular, np.nan, function(np.where(singular, _identity(a), a), *others))
        return tuple(map(_in_c_order, made if isinstance(made, tuple) else (made,)))


def _identity(a: Any) -> Any:
    return np.eye(a.shape[-1], dtype=a.dtype, like=a)


def _in_c_order(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, np.generic) else x if x.flags.c_contiguous else x.copy()
