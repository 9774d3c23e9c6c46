"""Compares the lanes' positions with one bound, as in `arange(n) < length`, in numbers half as wide."""

from __future__ import annotations

from collections.abc import Sequence

from plait.codegen.cpu.cursor import Cursor
from plait.codegen.values import INT32, Value, intrinsic, larger, smaller
from plait.ir.graph import Node
from plait.ir.kernel import Element
from plait.ir.primitives import INT64

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


def narrowed(cursor: Cursor, node: Node, operands: Sequence[Element]) -> list[Value]:
    """The values of `operands`, or cheaper ones for which `node` gives the same."""
    values, width = [cursor.values[operand] for operand in operands], cursor.lanes.width
    if node.op in _COMPARISONS and all(value.dtype == INT64 for value in values):
        for ramp, bound in ((0, 1), (1, 0)):
            if values[bound].lanes == 1 and (first := cursor.first_of_ramp(operands[ramp])) is not None:
                distance = smaller(larger(intrinsic("ssub.sat", values[bound], first), -1), width)
                values[ramp], values[bound] = cursor.b.vector(range(width), INT32), distance.to(INT32).splat(width)
                break
    return values
