"""The memory that views share. A write gives it a new node, so the graph stays pure."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from plait.ir.graph import Node
from plait.ir.primitives import DType, Layout
from plait.ir.sizes import Shape
from plait.tracing.context import Overlap, current, require
from plait.tracing.layout import Order, c_order
from plait.tracing.program import Known

UNALIGNED = "an array is not aligned"


class Buffer(NamedTuple):
    """A real array, with its axes as the user sees them, and its layout once they are in memory order."""

    array: Known
    layout: Layout = "contiguous"


class Storage:
    """Its shape and its node have their axes in memory order, so that a kernel's loops follow memory."""

    __slots__ = ("changed", "dtype", "held", "home", "node", "order", "shape", "version")

    def __init__(self, shape: Shape, dtype: DType, order: Order, home: Buffer | None = None) -> None:
        self.shape, self.dtype, self.order = shape, dtype, order
        self.home = home  # the outside array, which only a commit writes
        self.held = home  # the contents as of the last launch
        self.node: Node | None = None  # the contents in the current graph
        self.changed = False  # whether they differ from `held`
        self.version = 0  # how often it has been written

    @property
    def written(self) -> bool:
        return self.changed or self.held is not self.home

    @property
    def is_aligned(self) -> bool:
        return self.home is None or self.home.array.value.flags.aligned

    def read(self) -> Node:
        if self.node is None:
            assert self.held is not None
            self.node = self.parameter(self.held)
        return self.node

    def write(self, node: Node) -> None:
        if self.home and not self.written:
            for other in current().homes:
                require(other.is_aligned, UNALIGNED)  # the launcher could not check its copy for overlap
                if other is not self and other.overlaps(self.home.array.value):
                    raise Overlap("it writes an array that shares memory with another")
        self.node, self.changed = node, True
        self.version += 1

    def overlaps(self, array: object) -> bool:
        return self.home is not None and np.may_share_memory(self.home.array.value, array)

    def parameter(self, buffer: Buffer) -> Node:
        axes = () if self.order == c_order(len(self.order)) else self.order
        array = buffer.array if self.is_aligned else current().program.apply(_aligned, buffer.array, shared=False)
        return current().segment.parameter(array, self.shape, self.dtype, buffer.layout, axes)

    def require_strides(self) -> None:
        """Makes the exact strides a condition of replay. They follow from the shape unless the array has gaps."""
        if self.home and self.home.layout != "contiguous":
            current().program.check("{}.strides == {}", self.home.array, self.home.array.value.strides)


def _aligned(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return array if array.flags.aligned else array.copy("K")
