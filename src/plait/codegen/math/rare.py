"""Keeps the code for rare arguments out of kernels."""

from __future__ import annotations

from collections.abc import Callable

from plait.codegen.builder import Module
from plait.codegen.math.floats import FLOAT64
from plait.codegen.values import UINT64, Value, where
from plait.ir.primitives import INT64


def redo_lanes(needed: Value, usual: Value, scalar: Callable[..., Value], *operands: Value) -> Value:
    """The floats `usual`, but in the lanes `needed` what `scalar` makes of `operands`.

    `scalar` works on float64 scalars, and is defined once in the module, under its own name.
    """
    b, lanes = needed.builder, needed.lanes
    name = f"plait_{scalar.__name__.lstrip('_')}"
    if name not in b.module.definitions:
        _define(b.module, name, scalar, len(operands))
    result = b.variable(usual)
    with b.when(needed.any(), rare=True):
        rows = b.stack(FLOAT64, len(operands) * lanes)
        for row, operand in enumerate(operands):
            rows[row * lanes] = operand.to(FLOAT64).splat(lanes)
        b.call(name, rows, lanes, needed.bitmask(), returns=None)
        result.value = where(needed, rows.load(0, lanes).to(usual.dtype), usual)
    return result.value


def _define(module: Module, name: str, scalar: Callable[..., Value], arity: int) -> None:
    with module.function(name, [INT64, INT64, UINT64], attributes="noinline cold") as (b, (address, lanes, needed)):
        rows = address.pointer(FLOAT64)
        with b.loop(0, lanes) as lane, b.when((needed >> lane.to(UINT64)) & 1 != 0):
            rows[lane] = scalar(*(rows[row * lanes + lane] for row in range(arity)))
