"""Keeps the code for rare arguments out of kernels."""

from __future__ import annotations

from collections.abc import Callable

from plait.codegen.builder import Module
from plait.codegen.math.floats import FLOAT64
from plait.codegen.values import UINT64, Value, where
from plait.ir.primitives import INT64


def redo_lanes(needed: Value, usual: list[Value], scalar: Callable[..., list[Value]], *operands: Value) -> list[Value]:
    """The floats `usual`, but in the lanes `needed` what `scalar` makes of `operands`.

    `scalar` maps float64 scalars to float64 scalars, and is defined once in the module, under its own name.
    """
    b, lanes = needed.builder, needed.lanes
    name = f"plait_{scalar.__name__.lstrip('_')}"
    if name not in b.module.definitions:
        _define(b.module, name, scalar, len(operands))
    results = [b.variable(value) for value in usual]
    with b.when(needed.any(), rare=True):
        rows = b.stack(FLOAT64, max(len(operands), len(usual)) * lanes)
        for row, operand in enumerate(operands):
            rows[row * lanes] = operand.to(FLOAT64)
        b.call(name, rows, lanes, needed.bitmask(), returns=None)
        for row, (result, value) in enumerate(zip(results, usual, strict=True)):
            result.value = where(needed, rows.load(row * lanes, lanes).to(value.dtype), value)
    return [result.value for result in results]


def _define(module: Module, name: str, scalar: Callable[..., list[Value]], arity: int) -> None:
    with module.function(name, [INT64, INT64, UINT64], attributes="noinline cold") as (b, (address, lanes, needed)):
        rows = address.pointer(FLOAT64)
        with b.loop(0, lanes) as lane, b.when((needed >> lane.to(UINT64)) & 1 != 0):
            for row, result in enumerate(scalar(*(rows[row * lanes + lane] for row in range(arity)))):
                rows[row * lanes + lane] = result
