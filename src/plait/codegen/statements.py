"""The arithmetic in a kernel, for any target and any number of lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.codegen import elementwise
from plait.codegen.builder import Builder
from plait.codegen.reductions import Reducer, combiner_of
from plait.codegen.values import Value, larger, where
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.primitives import PRIMITIVES
from plait.ir.sizes import Atom, Excess, Quotient, Size

LOAD_COST = 2
_COSTS = {"convert": 1, "select": 1, "iota": 1, "reduce": 2, "reduce_segments": 2, "gather": 4}


def op_cost(node: Node) -> float:
    """Roughly the instructions for one element, or one vector of them, given its operands."""
    return _COSTS.get(node.op, 0) if node.op in PRIMITIVES else elementwise.cost(node.op, node.inputs[0].dtype)


def compute(b: Builder, node: Node, operands: Sequence[Value]) -> Value:
    lanes = max((operand.lanes for operand in operands), default=1)
    if node.op not in PRIMITIVES or node.op == "select":
        return elementwise.apply(node.op, *(operand.splat(lanes) for operand in operands))
    match node.op:
        case "literal":
            return b.constant(node.array.item(), node.dtype)
        case "empty":
            return b.constant(0, node.dtype)
        case "convert":
            return elementwise.cast(operands[0], node.dtype)
        case "bitcast":
            return operands[0].view(node.dtype)
        case "reduce":
            reducer = Reducer.plain(combiner_of(node), node.inputs[0].dtype)
            state = reducer.start(b, lanes)
            for ordinal, operand in enumerate(operands):
                state = reducer.step(state, operand.splat(lanes), b.constant(ordinal))
            return reducer.finish(state)
    return operands[0]


def evaluate(b: Builder, size: Size, leaf: Callable[[Atom], Value]) -> Value:
    """`size` as an int64, where `leaf` gives the symbols and the loop variables."""
    values: dict[Atom, Value] = {}
    for atom in sizes.atoms(size):
        if isinstance(atom, Excess):
            values[atom] = larger(_polynomial(b, atom.value, values), 0)
        else:
            values[atom] = _quotient(b, atom, values) if isinstance(atom, Quotient) else leaf(atom)
    return _polynomial(b, size, values)


def _quotient(b: Builder, quotient: Quotient, values: dict[Atom, Value]) -> Value:
    numerator, denominator = _polynomial(b, quotient.numerator, values), quotient.denominator
    if isinstance(denominator, int) and denominator.bit_count() == 1:
        return numerator >> (denominator.bit_length() - 1)
    divisor = larger(_polynomial(b, denominator, values), 1)
    if numerator.lanes > 1:
        return elementwise.apply("floor_divide", numerator, divisor.splat(numerator.lanes))
    return where(numerator < 0, numerator - divisor + 1, numerator) // divisor


def _polynomial(b: Builder, size: Size, values: dict[Atom, Value]) -> Value:
    summands = []
    for monomial, factor in sizes.terms(size).items():
        factors = [*(values[atom] for atom in monomial), *[b.constant(factor)] * (factor != 1 or not monomial)]
        summand, *rest = sorted(factors, key=lambda value: value.lanes)  # scalar arithmetic first
        for value in rest:
            summand = summand * value
        summands.append(summand)
    first, *rest = sorted(summands, key=lambda value: value.lanes)
    return sum(rest, first)
