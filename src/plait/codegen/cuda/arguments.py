"""Checks that arguments fit a plan, and finds the sizes that they give."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.codegen.cuda.formulas import Known, formula
from plait.ir import pairs, sizes
from plait.ir.graph import Node
from plait.ir.plan import Plan
from plait.ir.primitives import INT64
from plait.ir.sizes import Symbol


class Signature:
    def __init__(self, plan: Plan) -> None:
        self._parameters, self._written = plan.graph.parameters, set(plan.graph.writes)
        self._types = [plan.buffers[parameter].shown for parameter in self._parameters]
        dimensions = [size for parameter in self._parameters for size in parameter.shape]
        self._extents = formula(*dimensions)
        lone = [(at, sizes.as_atom(size)) for at, size in enumerate(dimensions)]
        self._symbols = [(at, atom) for at, atom in lone if isinstance(atom, Symbol)]

    def accept(self, arguments: Sequence[Any]) -> tuple[list[Any], Known] | None:
        """The arguments as the plan's buffers are laid out, and the values of their symbols."""
        if len(arguments) != len(self._parameters):
            return None
        if not all(map(self._fits, self._parameters, self._types, arguments)):
            return None
        given = dict(zip(self._parameters, arguments, strict=True))
        arrays = [parameter for parameter in given if parameter["layout"] != "python"]
        for one, other in itertools.product(self._written, arrays):
            if one is not other and np.may_share_memory(given[one], given[other]):
                return None
        values = [pairs.as_pairs(x) if p.attributes.get("paired") else x for p, x in given.items()]
        extents = tuple(extent for value in values for extent in getattr(value, "shape", ()))
        known = {symbol.name: extents[at] for at, symbol in self._symbols}
        if any(extents[at] < symbol.minimum for at, symbol in self._symbols) or self._extents(known) != extents:
            return None
        return values, known

    def _fits(self, parameter: Node, shown: tuple[int, Any], value: Any) -> bool:
        layout = parameter["layout"]
        if layout == "python":
            exact = type(value) is type(parameter.dtype.type().item())
            return exact and (parameter.dtype != INT64 or -(1 << 63) <= value < 1 << 63)
        if type(value) is not np.ndarray or (value.ndim, value.dtype) != shown or not value.flags.aligned:
            return False
        if parameter in self._written and not (value.flags.writeable and _elements_are_apart(value)):
            return False
        if isinstance(layout, int) and value.ndim:
            return bool(value.shape[-1] <= 1 or value.strides[-1] == layout * value.itemsize)
        return bool(layout != "contiguous" or value.flags.c_contiguous)


def _elements_are_apart(array: np.ndarray[Any, Any]) -> bool:
    """Sure to hold if each axis steps over all those after it, which stride tricks need not do."""
    reach = 0
    for extent, stride in reversed(list(zip(array.shape, array.strides, strict=True))):
        if extent > 1 and abs(stride) <= reach and array.size:
            return False
        reach += (extent - 1) * abs(stride)
    return True
