"""Checks that arguments fit a plan, and finds the sizes that they give."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.codegen.cuda.formulas import Known, formula
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.plan import Limit, Plan, Require
from plait.ir.primitives import INT64, LONGEST_ARRAY, DType
from plait.ir.sizes import Symbol

RECENT_SIZES = 64


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType
    aligned: bool
    writeable: bool
    contiguous: bool


class Signature:
    """It also tests the `conditions` with which the plan begins. A verdict on a layout is reached only once."""

    def __init__(self, plan: Plan) -> None:
        self._parameters, self._written = plan.graph.parameters, set(plan.graph.writes)
        self._types = [plan.buffers[parameter].shown for parameter in self._parameters]
        dimensions = [size for parameter in self._parameters for size in parameter.shape]
        self._extents = formula(*dimensions)
        lone = [(at, sizes.as_atom(size)) for at, size in enumerate(dimensions)]
        self._symbols = [(at, atom) for at, atom in lone if isinstance(atom, Symbol)]
        leading = itertools.takewhile(lambda step: isinstance(step, Require | Limit), plan.steps)
        self.conditions = [step for step in leading if isinstance(step, Require)]
        self._must_fit = formula(*(step.size for step in self.conditions))

        arrays = [at for at, parameter in enumerate(self._parameters) if parameter["layout"] != "python"]
        written = {at for at in arrays if self._parameters[at] in self._written}
        self._apart = [pair for pair in itertools.combinations(arrays, 2) if written.intersection(pair)]
        self._integers = [at for at, x in enumerate(self._parameters) if at not in arrays and x.dtype == INT64]
        self._sizes_of = functools.lru_cache(RECENT_SIZES)(self._find_sizes)

    def accept(self, arguments: Sequence[Any]) -> Known | None:
        """The values of the arguments' symbols."""
        layouts: list[Any] = [
            (x.shape, x.strides, x.dtype, (flags := x.flags).aligned, flags.writeable, flags.c_contiguous)
            if type(x) is np.ndarray
            else type(x)
            for x in arguments
        ]
        if (known := self._sizes_of(*layouts)) is None:
            return None
        for at in self._integers:
            if not -(1 << 63) <= arguments[at] < 1 << 63:
                return None
        for first, second in self._apart:
            one, other = arguments[first], arguments[second]
            both_own_memory = one is not other and one.flags.owndata and other.flags.owndata
            if not both_own_memory and np.may_share_memory(one, other):
                return None
        return known.copy()

    def _find_sizes(self, *layouts: Any) -> Known | None:
        given = [_Layout(*layout) if type(layout) is tuple else layout for layout in layouts]
        if len(given) != len(self._parameters) or not all(map(self._fits, self._parameters, self._types, given)):
            return None
        extents: tuple[int, ...] = ()
        for parameter, layout in zip(self._parameters, given, strict=True):
            if isinstance(layout, _Layout):
                extents += (*layout.shape, 2) if parameter.attributes.get("paired") else layout.shape
        known: Known = {symbol.name: extents[at] for at, symbol in self._symbols}
        in_range = all(symbol.minimum <= extents[at] < LONGEST_ARRAY for at, symbol in self._symbols)
        if not in_range or self._extents(known) != extents:  # a broadcast array may be longer than any memory
            return None
        return known if min(self._must_fit(known), default=0) >= 0 else None

    def _fits(self, parameter: Node, shown: tuple[int, Any], given: _Layout | type) -> bool:
        packing = parameter["layout"]
        if packing == "python":
            return given is type(parameter.dtype.type().item())
        if not isinstance(given, _Layout) or (len(given.shape), given.dtype) != shown or not given.aligned:
            return False
        if parameter in self._written and not (given.writeable and _elements_are_apart(given)):
            return False
        if isinstance(packing, int) and given.shape:
            return given.shape[-1] <= 1 or given.strides[-1] == packing * given.dtype.itemsize
        return packing != "contiguous" or given.contiguous


def _elements_are_apart(array: _Layout) -> bool:
    """Sure to hold if each axis steps over all those after it, which stride tricks need not do."""
    reach = 0
    for extent, stride in reversed(list(zip(array.shape, array.strides, strict=True))):
        if extent > 1 and abs(stride) <= reach and 0 not in array.shape:
            return False
        reach += (extent - 1) * abs(stride)
    return True
