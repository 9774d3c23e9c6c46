"""Index arrays that the forward rules and their transposes share."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.algebra import Real
from plait.ir.graph import Graph, Node
from plait.ir.sizes import Shape, Size


def grid(graph: Graph, shape: Shape, value: Size) -> Node:
    return graph.add("iota", shape=shape, value=value)


def take_along(graph: Graph, x: Node, chosen: Node, axis: int) -> Node:
    at = sizes.positions(chosen.shape)
    return graph.add("gather", x, *(chosen if a == axis else grid(graph, chosen.shape, i) for a, i in enumerate(at)))


def swapped(graph: Graph, x: Node, axis: int) -> Node:
    """`x` with `axis` and its first axis exchanged."""
    return ops.transpose(graph, x, [{0: axis, axis: 0}.get(each, each) for each in range(len(x.shape))])


def unreduced(graph: Graph, x: Node, reduction: Node) -> Node:
    """`x`, which is shaped like `reduction`, broadcast back along the axes that were reduced."""
    shape = reduction.inputs[0].shape
    kept = tuple(at for axis, at in enumerate(sizes.positions(shape)) if axis not in reduction["axes"])
    return ops.view(graph, x, shape, kept)


def segment_members(graph: Graph, starts: Node, stops: Node, length: Size) -> tuple[Node, Node]:
    """For each member of each segment, the segment and the member's position. Segments may overlap."""
    limit = Real(graph, ops.size_value(graph, length))
    first, last = (np.minimum(np.maximum(Real(graph, bound), 0), limit) for bound in (starts, stops))
    counts: Any = np.maximum(last - first, 0)
    owner = ops.expand(graph, counts.node)
    shift = last - Real(graph, graph.add("scan", counts.node, combiner="add", axis=0))
    place = Real(graph, graph.add("gather", shift.node, owner)) + Real(graph, ops.arange(graph, owner.shape[0]))
    return owner, place.node
