"""Iterators that instrumented code may advance without a hook, and the builtins that make or consume them."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from plait.frontend.calls import handles, invoke
from plait.frontend.plain import frozen, is_array, keys_of, real_sum, snapshot, unsettled
from plait.frontend.signatures import Description
from plait.frontend.versions import DICTS
from plait.numpy.python_folds import OF_AN_ARRAY
from plait.tracing import dispatch
from plait.tracing.context import Declined, StandIn, current, is_a, require
from plait.tracing.heap import LONGEST_GUARDED, is_tuple
from plait.tracing.scalar import is_number


class Cursor(StandIn):
    """Stands for an iterator of type `kind`, and yields what `steps` does. `rest(n)` is the real one after n items."""

    def __init__(self, steps: Iterator[Any], kind: type, rest: Callable[[int], Any], length: int | None = None) -> None:
        self._steps, self._kind, self._rest = steps, kind, rest
        self._taken = 0
        self.length = length  # a guess at how many items it has in all
        self._real: Any = None

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Any:
        if current().eager:  # the frame that asks may have left its instrumented copy
            return next(self.reveal())
        if self._real is not None:
            return invoke(next, self._real)
        item = next(self._steps)
        self._taken += 1
        return item

    @property
    def kind(self) -> type:
        return self._kind

    def reveal(self) -> Any:
        if self._real is None:
            self._real = self._rest(self._taken)
        return self._real


class _Foreign(Cursor):
    """A real iterator, each step of which is an effect."""

    def __init__(self, real: Any) -> None:
        super().__init__(real, type(real), _revealed)
        self._real = real

    def __getattr__(self, name: str) -> Any:
        """`yield from` looks for these. Dropping a generator closes it."""
        if name not in ("send", "throw"):
            raise AttributeError(name)
        return functools.partial(invoke, getattr(self._real, name))


def is_local_generator(value: Any) -> bool:
    """Whether the traced code made it, so that its own code is instrumented."""
    return type(value) is types.GeneratorType and current().heap.is_local(value)


def length_of(iterator: Any) -> int | None:
    return iterator.length if type(iterator) is Cursor else None


def _revealed(value: Any) -> Any:
    return current().heap.reveal(value)


def _advanced(iterator: Iterator[Any], count: int) -> Iterator[Any]:
    next(itertools.islice(iterator, count, count), None)
    return iterator


def _cursor_over(container: Any, steps: Iterator[Any], like: Any = None, length: int | None = None) -> Cursor:
    kind = type(iter(container if like is None else like))
    if type(container) in (range, tuple, list, str):
        length = len(container[: sys.maxsize])

    def rest(taken: int) -> Iterator[Any]:
        has_ended = type(steps) is types.GeneratorType and steps.gi_frame is None  # for good, though a list may grow
        return _advanced(iter(_revealed(container)), sys.maxsize if has_ended else taken)

    return Cursor(steps, kind, rest, length)


class DictView(StandIn):
    def __init__(self, mapping: dict[Any, Any], name: str) -> None:
        self.mapping, self.name = mapping, name

    @property
    def kind(self) -> type:
        return type(getattr(type(self.mapping)(), self.name)())

    def reveal(self) -> Any:
        return getattr(current().heap.reveal(self.mapping), self.name)()


def iterate(value: Any) -> Any:
    """An iterable that yields what `value` would."""
    if current().eager:
        return _revealed(value)
    try:
        steps = _known_iterator(value)
    except Declined:
        pass
    else:
        return steps if is_a(steps, Cursor) else Cursor(steps, type(steps), lambda _: _revealed(steps))
    return _Foreign(invoke(iter, value))


def delegate(value: Any) -> Any:
    """What `yield from` passes its caller's requests on to."""
    return value if is_local_generator(value) else iterate(value)


def _known_iterator(value: Any) -> Iterator[Any]:
    """Declines if iterating could run foreign code."""
    value = unsettled(value)
    kind = type(value)
    if is_a(value, Cursor) or is_local_generator(value):
        return value  # type: ignore[no-any-return]
    if kind in (range, str, bytes, frozenset) or is_tuple(value):
        return _cursor_over(value, iter(value))
    if kind is list:
        return _cursor_over(value, _list_items(value))
    if kind in (set, *DICTS):
        return _cursor_over(value, _keys(value))
    if kind is Description:
        return _cursor_over(value, iter(value.names()), like=value.described)
    if kind is DictView:
        return _cursor_over(value, _dict_items(value, _keys(value.mapping)), like=getattr({}, value.name)())
    require(is_array(value) and value.ndim)
    length = frozen(invoke(len, value))
    rows = (invoke(operator.getitem, value, at) for at in range(length))
    return _cursor_over(value, rows, np.empty(0), length)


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
    require(type(mapping) in DICTS and not args)
    return DictView(mapping, name)


for _name in ("items", "keys", "values"):
    handles(_name)(functools.partial(_dict_view, _name))


@handles(iter)
def _iter(value: Any, /, *sentinel: Any) -> Any:
    require(not sentinel)
    return _known_iterator(value)


@handles(next)
def _next(iterator: Any, /, *default: Any) -> Any:
    require(is_a(iterator, Cursor) or is_local_generator(iterator))
    return next(iterator, *default)


def _resume(name: str, generator: Any, /, *args: Any) -> Any:
    require(is_local_generator(generator))
    return getattr(generator, name)(*args)


for _name in ("send", "close"):
    handles(_name)(functools.partial(_resume, _name))


@handles(zip)
def _zip(*iterables: Any, strict: Any = False) -> Cursor:
    strict = frozen(strict)
    sources = tuple(map(iterate, iterables))
    return Cursor(zip(*sources, strict=strict), zip, lambda _: zip(*_revealed(sources), strict=strict))


@handles(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Cursor:
    start = frozen(start)
    source = iterate(iterable)
    steps = enumerate(source, start)
    return Cursor(steps, enumerate, lambda taken: enumerate(_revealed(source), start + taken), length_of(source))


@handles(map)
def _map(function: Any, /, *iterables: Any) -> Cursor:
    sources = tuple(map(iterate, iterables))
    steps = map(functools.partial(invoke, function), *sources)
    return Cursor(steps, map, lambda _: map(_revealed(function), *_revealed(sources)))


@handles(reversed)
def _reversed(sequence: Any, /) -> Cursor:
    require(type(sequence) in (tuple, list, range, str))
    length = invoke(len, sequence)
    places = itertools.takewhile(lambda at: at < invoke(len, sequence), reversed(range(length)))

    def rest(taken: int) -> Iterator[Any]:
        return _advanced(reversed(_revealed(sequence)), max(taken + len(sequence) - length, 0))

    return Cursor((invoke(operator.getitem, sequence, at) for at in places), type(reversed(sequence)), rest)


@handles(tuple)
def _tuple(iterable: Any = (), /) -> tuple[Any, ...]:
    return iterable if type(iterable) is tuple else tuple(consumed(iterable))


@handles(list)
def _list(iterable: Any = (), /) -> Any:
    return current().heap.adopt(list(consumed(iterable)))


@handles(sorted)
def _sorted(iterable: Any, /, *, reverse: Any = False) -> Any:
    require(type(iterable) in (tuple, list, set, dict))
    items = tuple(consumed(iterable))
    order = sorted(range(len(items)), key=snapshot(items).__getitem__, reverse=frozen(reverse))
    return current().heap.adopt([items[at] for at in order])


def _of_array(builtin: Any, array: Any) -> Any:
    return dispatch.record(current(), OF_AN_ARRAY[builtin], (array,), {})


def _folded(iterable: Any) -> Iterator[Any]:
    require(not is_array(iterable) or current().levels, "Python loops over an array")
    return consumed(iterable)


@handles(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    require(type(start) not in (str, bytes))
    if is_array(iterable) and type(start) is int and not start:
        return _of_array(sum, iterable)
    items, numbers = _folded(iterable), [start]
    for item in items:  # the sum of the leading numbers is compensated for rounding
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
    if is_array(iterable):
        return bool(invoke(bool, _of_array(any, iterable)))
    return any(invoke(operator.truth, item) for item in _folded(iterable))


@handles(all)
def _all(iterable: Any, /) -> bool:
    if is_array(iterable):
        return bool(invoke(bool, _of_array(all, iterable)))
    return all(invoke(operator.truth, item) for item in _folded(iterable))


def _extreme(function: Any, /, *args: Any) -> Any:
    if current().levels and len(args) > 1 and any(map(is_array, args)):  # the winner keeps its derivative
        beats = operator.gt if function is max else operator.lt
        return functools.reduce(lambda best, x: x if invoke(bool, invoke(beats, x, best)) else best, args)
    require(len(args) == 1)
    if is_array(args[0]):
        return _of_array(function, args[0])
    items = list(_folded(args[0]))
    return function(items) if len(items) < 2 else invoke(function, *items)


handles(min)(functools.partial(_extreme, min))
handles(max)(functools.partial(_extreme, max))
