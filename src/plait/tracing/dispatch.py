"""Records one call of a NumPy function, by running its rule on lazy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir.sizes import Expr
from plait.tracing.array import LazyArray
from plait.tracing.context import Declined, Overlap, ValuesNeeded, is_interruption, kind_of, require
from plait.tracing.error_mode import is_quiet
from plait.tracing.heap import LONGEST_GUARDED, is_atom, is_tuple
from plait.tracing.homes import require_dtype
from plait.tracing.journal import map_leaves
from plait.tracing.program import Known
from plait.tracing.scalar import NUMBERS, Scalar
from plait.tracing.table import allows_complex, rule_for
from plait.tracing.trace import Trace


def record(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The lazy result of the call. Raises `Declined` if the real function must run instead."""
    rule_for(function)
    require(is_quiet(), "floating-point errors must be raised or reported")
    retries = 0
    while True:
        assumed = len(trace.graph.assumptions)
        try:
            result = _attempt(trace, function, args, kwargs)
            break
        except Exception as error:
            # plait never invents NumPy's exceptions: whatever went wrong, NumPy decides what it means.
            trace.retract_assumptions(assumed)
            if is_interruption(error):
                raise
            signal, reason = type(error), str(error)
        retries += 1
        if signal is ValuesNeeded and retries <= 3:
            trace.get_values()
        elif signal is Overlap and retries == 1:
            trace.effect(reason)
        else:
            raise Declined(reason or "it depends on data that it computes itself")
    trace.end_operation()
    return result


def _attempt(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    graph = trace.graph
    graph.source = trace.source
    trace.allows_complex = allows_complex(function)
    try:
        args = prepare(trace, args)
        kwargs = {name: prepare(trace, value) for name, value in kwargs.items()}
        before = len(graph.nodes)
        trace.in_rule = True
        result = rule_for(function)(*args, **kwargs)
        trace.check_assumptions()
    finally:
        trace.in_rule, trace.allows_complex = False, True
    if added := graph.nodes[before:]:
        trace.segment.may_fail |= any(node.op in ("check", "call") for node in added)
        trace.ledger.record(added)
    result = map_leaves(lambda x: Scalar.of(x) if type(x) is Expr else x, result)
    trace.journal.record(function, args, kwargs, result)
    for part in result if type(result) is tuple else [result]:
        if type(part) is list:
            trace.heap.adopt(part)
    return result


def prepare(trace: Trace, value: Any) -> Any:
    """An argument as rules see it: lazy arrays, scalar proxies and atoms, in tuples, lists and slices."""
    if trace.levels:
        require(not any(level.texts.of(value) for level in trace.levels), "it reads a differentiated number from text")
        value = trace.levels.recovered(value)
    if type(value) is LazyArray:
        if not value.settled:
            require_dtype(value.dtype)
            return value
        value = value.reveal()
    kind = type(value)
    if kind_of(value) in (complex, np.complex64, np.complex128):
        require_dtype(np.dtype(kind_of(value)))
    if kind is np.ndarray:
        return trace.homes.lift(value)
    if kind in NUMBERS:
        # Where no guard vouches for a number, or it changes along a loop, it must not be compiled in.
        varies = (trace.was_split or not trace.program.recording) and value not in trace.literals
        return Scalar(Known(value)) if varies else value
    if kind is Scalar or is_atom(value):
        return value
    if kind is slice:
        return slice(*prepare(trace, (value.start, value.stop, value.step)))
    require(kind is list or is_tuple(value), f"it is given a {kind.__name__}")
    require(len(value) <= LONGEST_GUARDED or trace.levels.may_need(value), "it is given a long sequence")
    if kind is list and not trace.heap.is_local(value):
        value = [trace.heap.read_item(value, at) for at in range(trace.heap.ask(len, value))]
    return (list if kind is list else tuple)([prepare(trace, item) for item in value])
