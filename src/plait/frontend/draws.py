"""Random draws. NumPy makes each one when it is asked for, in a trace and in every replay.

A draw is the only step with an effect before a replay is sure to finish. So the state of each generator is saved
first, and put back if the call must start again.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import MT19937, Generator, RandomState, mtrand

from plait.frontend.calls import handles, invoke
from plait.frontend.plain import unsettled
from plait.tracing import dispatch
from plait.tracing.array import LazyArray
from plait.tracing.context import Declined, current, is_interruption, kind_of, require
from plait.tracing.journal import leaves
from plait.tracing.layout import c_order
from plait.tracing.program import Known, UndoLog, slots, undo
from plait.tracing.scalar import Scalar

_NOT_DRAWS = {"bit_generator", "bytes", "get_state", "set_state", "spawn", "random_integers"}
METHODS: dict[type, dict[str, Any]] = {
    kind: {name: method for name, method in vars(kind).items() if not (name.startswith("_") or name in _NOT_DRAWS)}
    for kind in (Generator, RandomState)
}


def _save(generator: Any, log: UndoLog) -> None:
    if type(generator) is Generator:
        bits = generator.bit_generator
        log[generator] = setattr, bits, "state", bits.state
    else:
        log[generator] = generator.set_state, generator.get_state(legacy=False)


def _draw(log: UndoLog, method: Callable[..., Any], generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    if generator not in log:
        _save(generator, log)
    return method(generator, *args, **kwargs)


def _shuffled(generator: Any, x: Any, **axis: Any) -> Any:
    generator.shuffle(copy := x.copy(), **axis)
    return copy


def _into_new(generator: Any, method: Callable[..., Any], out: Any, **kwargs: Any) -> Any:
    return method(generator, out=np.empty_like(out), **kwargs)


def _known(value: Any) -> Any:
    """An argument as a replay makes it."""
    if type(value) is LazyArray and not value.settled:
        return current().readable(value.known)
    if isinstance(value, LazyArray | Scalar):
        return current().heap.source_of(value.reveal()) if getattr(value, "settled", False) else value.known
    if type(value) not in (tuple, list):
        return value
    require(all(kind_of(item) is not str for item in value), "it draws from strings")
    parts = list(map(_known, value))
    template = f"({slots(len(parts))})" if type(value) is tuple else f"[{slots(len(parts))}]"
    return current().program.let(type(value)(map(_value, parts)), template, *parts, role="pure", shared=False)


def _value(operand: Any) -> Any:
    return operand.value if type(operand) is Known else operand


def _arguments(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """By name, with their values computed. Pending work that could fail runs too: it comes before the draw."""
    trace = current()
    try:
        given = dict(inspect.signature(method).bind(None, *args, **kwargs).arguments)
    except TypeError:
        raise Declined from None
    del given["self"]
    needed = leaves(dispatch.prepare(trace, tuple(given.values())))
    is_pending = (x.storage.changed if type(x) is LazyArray else type(x) is Scalar and not x.has_value for x in needed)
    if trace.segment.may_fail or any(is_pending):
        trace.get_values()
    return {name: dispatch.prepare(trace, value) for name, value in given.items()}


def _record(method: Callable[..., Any], generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    require(type(generator) in METHODS)
    trace, given = current(), _arguments(method, args, kwargs)
    require(method.__name__ != "seed" or given.get("seed") is not None, "a second try would get another seed")
    # An array is changed by a pending write, like any other.
    target = given.get("x" if method.__name__ == "shuffle" else "out")
    function, leading = method, given.pop("args", ())
    if target is not None:
        require(type(target) is LazyArray and target.writeable and target.ndim, "it writes no array")
        require("out" not in given or target.is_dense(c_order(target.ndim)), "`out` has gaps")
        function, leading = (_into_new, (method,)) if "out" in given else (_shuffled, ())
    result = _run(function, generator, [*map(_known, leading)], {k: _known(v) for k, v in given.items()})
    trace.library_calls.append(method.__name__)
    if target is None:
        return result
    invoke(operator.setitem, target, ..., result)
    return unsettled(target) if "out" in given else None


def _run(function: Callable[..., Any], generator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    trace, source = current(), current().heap.source_of(generator)
    log: UndoLog = {}
    try:
        drawn = _draw(log, function, generator, *map(_value, args), **{k: _value(v) for k, v in kwargs.items()})
    except Exception as error:
        if is_interruption(error):
            raise
        undo(log)
        raise Declined from None
    if generator not in trace.undo_log:
        trace.undo_log |= log
        trace.ledger.twisters += type(generator) is RandomState or type(generator.bit_generator) is MT19937
    template = f"{{}}(log, {slots(len(args) + 2)}{''.join(f'{name}={{}}, ' for name in kwargs)})"
    operands = _draw, function, source, *args, *kwargs.values()
    return trace.heap.admit(trace.program.let(drawn, template, *operands, role="draw", shared=False))


for _methods in METHODS.values():
    for _method in _methods.values():
        handles(_method)(functools.partial(_record, _method))


@handles(np.random.seed)
def _seed(seed: Any = None) -> Any:
    heap = current().heap
    generator = heap.read_attribute(Known(mtrand), "_rand")
    require(type(generator._bit_generator) is MT19937)
    return _record(RandomState.seed, generator, seed)


def _new_generator(make: Callable[..., Any], /, seed: Any = None) -> Any:
    """With no seed, a call that starts again would draw other numbers, and so favor the branches already traced."""
    if type(seed) is Generator and make is np.random.default_rng:
        return seed
    trace, known = current(), seed.known if type(seed) is Scalar else seed
    require(isinstance(_value(known), int | np.integer) and 0 <= _value(known) < 2**32)
    return trace.heap.admit(trace.program.apply(make, known, shared=False))


for _make in (np.random.default_rng, RandomState):
    handles(_make)(functools.partial(_new_generator, _make))
