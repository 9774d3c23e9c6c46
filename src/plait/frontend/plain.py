"""Pure functions of plain data: numbers, strings, dtypes, and tuples, lists and dicts of those."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from plait.tracing.array import LazyArray
from plait.tracing.context import current, is_a, require
from plait.tracing.heap import LONGEST_GUARDED, is_atom, is_tuple, items_of, make_tuple
from plait.tracing.journal import leaves
from plait.tracing.scalar import NUMBERS, Scalar, compute, is_number
from plait.tracing.table import Method


def real_sum(start: Any, *items: Any) -> Any:
    return sum(items, start)


ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]
COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_OPERATORS = (
    *(getattr(operator, f"__{prefix}{name}__") for name in ARITHMETIC for prefix in ("", "i")),
    *(operator.neg, operator.pos, operator.invert, operator.truth, operator.index, *COMPARISONS),
)
_IN_PLACE = {id(getattr(operator, f"__i{name}__")) for name in ARITHMETIC}
_OF_NUMBERS = {
    *map(id, (*_OPERATORS, *NUMBERS, np.bool, bool, abs, round, divmod, pow, min, max, np.clip, np.round, real_sum)),
    *(id(function) for function in vars(math).values() if callable(function) and function is not math.prod),
}
_NUMBER_METHODS = {"item", "astype", "conjugate", "is_integer", "bit_length", "min", "max", "any", "all", "squeeze"}
_OF_PLAIN_DATA = {
    *map(id, (*_OPERATORS, operator.contains, operator.getitem, int, float, str, repr, ascii, format, range, ord, chr)),
    *map(id, (frozenset, np.dtype, np.finfo, np.iinfo, np.issubdtype, np.isdtype, np.promote_types, np.can_cast)),
    id(normalize_axis_index),
}


def unsettled(value: Any) -> Any:
    """The real object in place of a lazy array that only wraps one."""
    return value.reveal() if type(value) is LazyArray and value.settled else value


def is_array(value: Any) -> bool:
    """Whether it is a real array, or a lazy array or number."""
    return type(value) in (LazyArray, np.ndarray)


def is_lazy_number(value: Any) -> bool:
    return type(value) is LazyArray and value.is_scalar


def is_arithmetic(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the call is on numbers alone, none of them lazy, and gives numbers."""
    if kwargs or not args or not is_number(args[0]):
        return False
    if type(function) is Method:
        return function.name in _NUMBER_METHODS and all(map(is_atom, args[1:]))
    if function is operator.eq or function is operator.ne:
        return is_number(args[-1]) or args[-1] is None or type(args[-1]) is str
    if type(function) is np.ufunc:  # one from `np.frompyfunc` has only an object loop, and may have effects
        fits = function.nin == len(args) and any("O" not in loop for loop in function.types)
    else:
        fits = id(function) in _OF_NUMBERS
    return fits and all(map(is_number, args))


def calculate(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return compute(function, *args)


def is_pure(function: Any, args: tuple[Any, ...]) -> bool:
    if type(function) is Method:
        return type(args[0]) in (str, bytes, range, tuple, frozenset) or is_a(args[0], np.dtype)
    return id(function) in _OF_PLAIN_DATA or id(function) in _OF_NUMBERS


def evaluate(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Numbers stay run-time values if the function takes only numbers. Otherwise they become constants."""
    if id(function) in _OF_NUMBERS and not kwargs and all(is_number(x) or is_lazy_number(x) for x in args):
        return compute(function, *(x.element() if is_lazy_number(x) else x for x in args))
    require(id(function) not in _IN_PLACE or type(args[0]) not in (list, dict, set))
    require(not (function is operator.getitem and is_a(args[0], type)))
    args, kwargs = frozen(args), frozen_keywords(kwargs)
    result = function(*args, **kwargs)
    if levels := current().levels:
        given = leaves((args, *kwargs.values()))
        levels.note_step(result, given)
        levels.note_text(leaves(result), given)
    # The function saw copies, so a mutable result must be new and hold nothing mutable.
    is_new = type(result) in (list, set) and (type(function) is Method or function in _OPERATORS)
    require(_is_constant(tuple(result) if is_new else result))
    return current().heap.adopt(result) if is_new else result


def _is_constant(value: Any) -> bool:
    return all(map(_is_constant, value)) if type(value) is tuple else is_atom(value)


def snapshot(value: Any, *, freeze: bool = False, hashable: bool = False) -> Any:
    """A copy of plain data, read from outside where need be. Declines if comparing it could run foreign code."""
    kind = type(value)
    if is_lazy_number(value):
        value = value.element()
    if type(value) is Scalar:
        return value.freeze() if freeze else value
    if is_atom(value):
        return value

    def copy(item: Any) -> Any:
        return snapshot(item, freeze=freeze, hashable=hashable)

    if is_tuple(value):
        return make_tuple(kind, *map(copy, items_of(value)))
    if kind is slice:
        return slice(*map(copy, (value.start, value.stop, value.step)))
    require(kind in (list, dict, set) and not hashable)
    held = contents(value)
    if kind is dict:
        return {key: copy(item) for key, item in held.items()}
    items = list(map(copy, held))
    return held if kind is set else items  # a set's members are real, and a new set could have another order


def frozen(value: Any, *, hashable: bool = False) -> Any:
    """Plain data with no proxies in it. A replay requires their values."""
    return snapshot(value, freeze=True, hashable=hashable)


def frozen_keywords(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: frozen(value) for name, value in kwargs.items()}


def contents(container: Any) -> Any:
    """A list, dict or set that may be read without a hook: itself if it is local, or else what guards have read."""
    heap = current().heap
    if heap.is_local(container):
        return container
    require(len(container) <= LONGEST_GUARDED)
    if type(container) is list:
        return [heap.read_item(container, at) for at in range(heap.ask(len, container))]
    keys = keys_of(container)
    return container if type(container) is set else {key: heap.read_item(container, key) for key in keys}


def keys_of(outside: Any) -> tuple[Any, ...]:
    """The keys of an outside dict or set, in order, guarded."""
    trace = current()
    require(len(outside) <= LONGEST_GUARDED and all(map(is_atom, outside)))
    keys = trace.program.let(tuple(outside), "tuple({})", trace.heap.source_of(outside))
    return frozen(trace.heap.admit(keys))  # type: ignore[no-any-return]
