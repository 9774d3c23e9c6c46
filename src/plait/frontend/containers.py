"""Tuples, lists, dicts and sets during a trace. Local ones are used as they are; outside ones are read under guard."""

from __future__ import annotations

import functools
import operator
from typing import Any

from plait.frontend.calls import handles, invoke, subscripts
from plait.frontend.iteration import DictView, consumed
from plait.frontend.plain import COMPARISONS, contents, frozen, snapshot
from plait.frontend.versions import DICTS
from plait.tracing.context import current, kind_of, require
from plait.tracing.heap import ABSENT, is_tuple
from plait.tracing.scalar import is_number


def _adopt(value: Any) -> Any:
    return current().heap.adopt(value) if type(value) in (list, dict, set) else value


def _is_local(value: Any, *kinds: type) -> bool:
    return type(value) in kinds and current().heap.is_local(value)


def _key(value: Any) -> Any:
    return frozen(value, hashable=True)


@handles(len)
def _len(container: Any, /) -> Any:
    container = container.mapping if type(container) is DictView else container
    if type(container) in (list, set, *DICTS) and not current().heap.is_local(container):
        return current().heap.ask(len, container)
    require(type(container) in (list, dict, set, frozenset, str, bytes, range) or is_tuple(container))
    return len(container)


@handles(operator.truth, bool)
def _truth(value: Any = False, /) -> bool:
    if any(current().heap.in_class(kind_of(value), name) is not ABSENT for name in ("__bool__", "__len__")):
        return value is not None and bool(_len(value))
    return True


@handles(operator.getitem)
def _getitem(container: Any, key: Any, /) -> Any:
    if handler := subscripts.get(type(container)):
        return handler(operator.getitem, container, key)
    require(type(container) in (list, *DICTS) or is_tuple(container))
    key = _key(key)
    if type(key) is slice and type(container) not in DICTS:
        return _adopt((contents(container) if type(container) is list else container)[key])
    if is_tuple(container) or current().heap.is_local(container):
        return container[key]
    return current().heap.read_item(container, key)


@handles(operator.setitem)
def _setitem(container: Any, key: Any, value: Any, /) -> None:
    if handler := subscripts.get(type(container)):
        handler(operator.setitem, container, key, value)
        return
    require(type(container) in (list, dict) and type(key) is not slice)
    heap, key = current().heap, _key(key)
    if heap.is_local(container):
        container[key] = value
        return
    if type(container) is dict:
        require(heap.ask(operator.contains, container, key))
    else:
        require(type(key) is int and -len(container) <= key < len(container))
    heap.stores.defer(operator.setitem, heap.source_of(container), heap.position(container, key), value)


@handles(operator.delitem)
def _delitem(container: Any, key: Any, /) -> None:
    require(_is_local(container, list, dict))
    del container[_key(key)]


@handles(operator.contains)
def _contains(container: Any, item: Any, /) -> Any:
    if type(container) is DictView and container.name == "keys":
        container = container.mapping
    if type(container) in (tuple, list):
        return snapshot(item) in snapshot(container)
    require(type(container) in (set, *DICTS))
    if current().heap.is_local(container):
        return _key(item) in container
    return current().heap.ask(operator.contains, container, _key(item))


def _compare(comparison: Any, a: Any, b: Any, /) -> Any:
    if comparison in (operator.eq, operator.ne) and all(_compares_by_identity(kind_of(x)) for x in (a, b)):
        return invoke(operator.is_, a, b) == (comparison is operator.eq)
    if comparison in (operator.eq, operator.ne) and _are_unlike(type(a), type(b)):
        return comparison is operator.ne
    require(type(a) in (tuple, list) and type(b) in (tuple, list))
    if type(a) is type(b) is tuple and not (a and b):  # no items are compared
        return comparison(len(a), len(b))
    return comparison(snapshot(a), snapshot(b))


def _are_unlike(a: type, b: type) -> bool:
    """Whether instances differ whatever they hold, as in `option == "auto"` for a list."""
    return a is not b and all(kind in (tuple, list, dict, str, type(None)) for kind in (a, b))


def _compares_by_identity(kind: Any) -> bool:
    return all(current().heap.in_class(kind, name) is vars(object)[name] for name in ("__eq__", "__ne__"))


for _comparison in COMPARISONS:
    handles(_comparison)(functools.partial(_compare, _comparison))


def _sequence(value: Any) -> Any:
    require(type(value) in (tuple, list))
    return contents(value) if type(value) is list else value


@handles(operator.add)
def _join(a: Any, b: Any, /) -> Any:
    require(type(a) is type(b))
    return _adopt(_sequence(a) + _sequence(b))


@handles(operator.iadd)
def _join_in_place(a: Any, b: Any, /) -> Any:
    if type(a) is tuple:
        return _join(a, b)
    require(type(b) in (tuple, list))
    _extend(a, b)
    return a


@handles(operator.mul)
def _repeat(a: Any, b: Any, /) -> Any:
    items, count = (b, a) if is_number(a) else (a, b)
    require(type(items) in (tuple, list))
    count = frozen(count)
    return _adopt(_sequence(items) * count)


@handles(slice)
def _slice(*bounds: Any) -> slice:
    return slice(*bounds)


@handles(dict)
def _dict(source: Any = (), /, **items: Any) -> Any:
    made = _adopt({})
    _update(made, source, **items)
    return made


@handles(set)
def _set(source: Any = (), /) -> Any:
    source = _adopt(dict.fromkeys(consumed(source))) if type(source) is dict else source
    require(type(source) in (tuple, list, dict, set, range, str))
    return _adopt(set(frozen(source)))


@handles("append")
def _append(items: Any, /, *args: Any) -> None:
    require(_is_local(items, list))
    items.append(*args)


@handles("extend")
def _extend(items: Any, /, *args: Any) -> None:
    require(_is_local(items, list) and len(args) == 1)
    for item in list(consumed(*args)):
        invoke(invoke(getattr, items, "append"), item)  # reading the items may have let the list out


@handles("insert")
def _insert(items: Any, /, *args: Any) -> None:
    require(_is_local(items, list) and len(args) == 2)
    items.insert(frozen(args[0]), args[1])


@handles("pop")
def _pop(container: Any, /, *args: Any) -> Any:
    require(_is_local(container, list, dict, set))
    return container.pop(*map(_key, args[:1]), *args[1:])


@handles("add")
def _add(members: Any, /, *args: Any) -> None:
    require(_is_local(members, set))
    members.add(*map(_key, args))


@handles("get")
def _get(mapping: Any, /, *args: Any) -> Any:
    require(type(mapping) in DICTS and len(args) in (1, 2))
    return _getitem(mapping, args[0]) if _contains(mapping, args[0]) else (*args, None)[1]


@handles("setdefault")
def _setdefault(mapping: Any, /, *args: Any) -> Any:
    require(_is_local(mapping, dict))
    return mapping.setdefault(*map(_key, args[:1]), *args[1:])


@handles("update")
def _update(mapping: Any, /, *args: Any, **items: Any) -> None:
    require(_is_local(mapping, dict) and len(args) < 2)
    pairs: Any = ()
    for source in args:
        if type(source) in DICTS:
            pairs = contents(source).items()
        else:
            require(not hasattr(kind_of(source), "keys"))
            pairs = map(_pair, list(consumed(source)))
    for key, value in [*pairs, *items.items()]:
        invoke(operator.setitem, mapping, key, value)


def _pair(item: Any) -> tuple[Any, Any]:
    key, value = invoke(tuple, item)
    return key, value


@handles("copy")
def _copy(container: Any, /, *args: Any) -> Any:
    require(type(container) in (list, dict, set) and not args)
    return _adopt(contents(container).copy())
