"""Iterators that instrumented code may advance without a hook, and the builtins that make or consume them."""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from plait.frontend.calls import handles, invoke
from plait.frontend.plain import frozen, keys_of, real_sum, snapshot, unsettled
from plait.tracing.array import LazyArray
from plait.tracing.context import Declined, StandIn, current, require
from plait.tracing.heap import LONGEST_GUARDED, drive, is_tuple
from plait.tracing.scalar import is_number


class Cursor(StandIn):
    """Stands for the iterator `maker(*sources)`, and yields what `steps` does."""

    def __init__(self, steps: Iterator[Any], maker: Callable[..., Any], *sources: Any) -> None:
        self._steps, self._maker, self._sources = steps, maker, sources
        self._started = False
        self._real: Any = None

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Any:
        self._started = True
        return next(self._steps) if self._real is None else invoke(next, self._real)

    @property
    def kind(self) -> type:
        return self._maker if isinstance(self._maker, type) else types.GeneratorType

    def taken_over_by(self, real: Any) -> Cursor:
        self._real = real
        return self

    def reveal(self) -> Any:
        if self._real is None:
            trace = current()
            self._real = drive(trace, self._steps) if self._started else self._maker(*trace.heap.reveal(self._sources))
        return self._real


class DictView(StandIn):
    def __init__(self, mapping: dict[Any, Any], name: str) -> None:
        self.mapping, self.name = mapping, name

    @property
    def kind(self) -> type:
        return type(getattr({}, self.name)())

    def reveal(self) -> Any:
        return getattr(current().heap.reveal(self.mapping), self.name)()


def iterate(value: Any) -> Any:
    """An iterable that yields what `value` would."""
    try:
        return _known_iterator(value)
    except Declined:
        pass
    return Cursor(iter(()), iter).taken_over_by(invoke(iter, value))


def _known_iterator(value: Any) -> Iterator[Any]:
    """Declines if iterating could run foreign code."""
    value, heap = unsettled(value), current().heap
    kind = type(value)
    if kind is Cursor or (kind is types.GeneratorType and heap.is_local(value)):
        return value  # type: ignore[no-any-return]
    if kind in (range, str, bytes, frozenset) or is_tuple(value):
        return Cursor(iter(value), iter, value)
    if kind is list:
        return Cursor(_list_items(value), iter, value)
    if kind in (dict, set):
        return Cursor(_keys(value), iter, value)
    if kind is DictView:
        return Cursor(_dict_items(value, _keys(value.mapping)), iter, value)
    require(kind in (LazyArray, np.ndarray) and value.ndim and not current().eager)
    return Cursor((invoke(operator.getitem, value, at) for at in range(frozen(invoke(len, value)))), iter, value)


def _list_items(items: list[Any]) -> Iterator[Any]:
    heap, at = current().heap, 0
    while at < (len(items) if heap.is_local(items) else heap.ask(len, items)):
        yield items[at] if heap.is_local(items) else heap.read_item(items, at)
        at += 1


def _keys(container: dict[Any, Any] | set[Any]) -> Iterator[Any]:
    if current().program.recording and not current().heap.is_local(container):
        keys_of(container)
    return iter(container)


def _dict_items(view: DictView, keys: Iterator[Any]) -> Iterator[Any]:
    for key in keys:
        value = None if view.name == "keys" else invoke(operator.getitem, view.mapping, key)
        yield {"keys": key, "values": value, "items": (key, value)}[view.name]


def consumed(value: Any) -> Iterator[Any]:
    """For a builtin that reads all of `value`. One that is long, or foreign, is better read by the real builtin."""
    long = type(value) is list and len(value) > LONGEST_GUARDED and not current().heap.is_local(value)
    require(not long)
    return _known_iterator(value)


def _dict_view(name: str, mapping: Any, /, *args: Any) -> DictView:
    require(type(mapping) is dict and not args)
    return DictView(mapping, name)


for _name in ("items", "keys", "values"):
    handles(_name)(functools.partial(_dict_view, _name))


@handles(iter)
def _iter(value: Any, /, *sentinel: Any) -> Any:
    require(not sentinel)
    return _known_iterator(value)


@handles(next)
def _next(iterator: Any, /, *default: Any) -> Any:
    require(type(iterator) is Cursor or current().heap.is_local(iterator))
    return next(iterator, *default)


def _resume(name: str, generator: Any, /, *args: Any) -> Any:
    require(type(generator) is types.GeneratorType and current().heap.is_local(generator))
    return getattr(generator, name)(*args)


for _name in ("send", "close"):
    handles(_name)(functools.partial(_resume, _name))


@handles(zip)
def _zip(*iterables: Any, strict: Any = False) -> Cursor:
    strict = frozen(strict)
    sources = [iterate(x) for x in iterables]
    return Cursor(zip(*sources, strict=strict), functools.partial(zip, strict=True) if strict else zip, *sources)


@handles(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Cursor:
    start = frozen(start)
    source = iterate(iterable)
    return Cursor(enumerate(source, start), enumerate, source, start)


@handles(map)
def _map(function: Any, /, *iterables: Any) -> Cursor:
    sources = [iterate(x) for x in iterables]
    return Cursor(map(functools.partial(invoke, function), *sources), map, function, *sources)


@handles(reversed)
def _reversed(sequence: Any, /) -> Cursor:
    require(type(sequence) in (tuple, list, range, str))
    places = reversed(range(invoke(len, sequence)))
    return Cursor((invoke(operator.getitem, sequence, at) for at in places), reversed, sequence)


@handles(tuple)
def _tuple(iterable: Any = (), /) -> tuple[Any, ...]:
    return iterable if type(iterable) is tuple else tuple(consumed(iterable))


@handles(list)
def _list(iterable: Any = (), /) -> Any:
    return current().heap.adopt(list(consumed(iterable)))


@handles(sorted)
def _sorted(iterable: Any, /, *, reverse: Any = False) -> Any:
    require(type(iterable) in (tuple, list, set, dict))
    return current().heap.adopt(sorted(snapshot(tuple(consumed(iterable))), reverse=frozen(reverse)))


def _folded(iterable: Any) -> Iterator[Any]:
    require(type(iterable) not in (LazyArray, np.ndarray), "Python loops over an array")
    return consumed(iterable)


@handles(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    require(type(start) not in (str, bytes))
    items, numbers = _folded(iterable), [start]
    for item in items:  # from Python 3.12, the sum of the leading numbers is compensated for rounding
        if not (is_number(item) and is_number(start)):
            total = invoke(operator.add, invoke(real_sum, *numbers) if numbers[1:] else start, item)
            return functools.reduce(functools.partial(invoke, operator.add), items, total)
        numbers.append(item)
    return invoke(real_sum, *numbers) if numbers[1:] else start


@handles(functools.reduce)
def _reduce(function: Any, iterable: Any, /, *initial: Any) -> Any:
    return functools.reduce(functools.partial(invoke, function), _folded(iterable), *initial)


@handles(math.prod)
def _product(iterable: Any, /, *, start: Any = 1) -> Any:
    return functools.reduce(functools.partial(invoke, operator.mul), _folded(iterable), start)


@handles(any)
def _any(iterable: Any, /) -> bool:
    return any(invoke(operator.truth, item) for item in _folded(iterable))


@handles(all)
def _all(iterable: Any, /) -> bool:
    return all(invoke(operator.truth, item) for item in _folded(iterable))


def _extreme(function: Any, /, *args: Any) -> Any:
    require(len(args) == 1)
    items = list(_folded(args[0]))
    return function(items) if len(items) < 2 else invoke(function, *items)


handles(min)(functools.partial(_extreme, min))
handles(max)(functools.partial(_extreme, max))
