"""What instrumented code calls."""

from __future__ import annotations

import contextlib
import operator
import sys
import traceback
from collections.abc import Callable
from types import CellType
from typing import Any

from plait.frontend import versions
from plait.frontend.calls import Call, handles, invoke, resolve
from plait.frontend.iteration import iterate, length_of
from plait.frontend.plain import contents, frozen, unsettled
from plait.ir.graph import Source
from plait.runtime.mirrors import mirrored
from plait.tracing import cost
from plait.tracing.array import LazyArray
from plait.tracing.context import (
    Declined,
    Deferred,
    StandIn,
    current,
    is_a,
    is_interruption,
    kind_of,
    require,
)
from plait.tracing.heap import is_atom
from plait.tracing.program import Known
from plait.tracing.scalar import NUMBERS, Scalar
from plait.tracing.trace import LARGEST_GRAPH

NULL = object()  # takes the place of CPython's NULL, which no tuple can hold
_SEQUENCE = 1 << 5  # the flag of the types that `case [first, *rest]` matches
_MATCHES_ITSELF = 1 << 22  # the flag of the types, such as `int`, for which `case int(n)` binds the subject
SHORT_LOOP = 4
PIECE = 256  # the graph of a loop is cut at the first iteration that ends beyond this many instructions


class Hook:
    """Called by subscript, which is the same on every version of Python, as calling is not."""

    __slots__ = ("constants", "function", "source")

    def __init__(self, function: Callable[..., Any], constants: tuple[Any, ...], source: Source) -> None:
        self.function, self.constants, self.source = function, constants, source

    def __getitem__(self, values: tuple[Any, ...]) -> Any:
        trace = current()
        if trace.heap.mortals:
            trace.heap.bury()
        if trace.ledger.rounded_differently and self.function in _CALLS:
            trace.mind_the_cost()
        trace.source = self.source
        trace.ledger.spent += cost.HOOK
        return self.function(*self.constants, *values)


# Calls


def operation(function: Any, *args: Any) -> Call:
    return resolve(function, args, {})


def call(keywords: tuple[str, ...], first: Any, second: Any, *rest: Any) -> Call:
    function, *args = (*(x for x in (first, second) if x is not NULL), *rest)
    positional = len(args) - len(keywords)
    return resolve(function, tuple(args[:positional]), dict(zip(keywords, args[positional:], strict=True)))


def keyword_call(*values: Any) -> Call:
    return call(values[-1], *values[:-1])


def starred_call(*values: Any) -> Call:
    function, args, *keywords = (x for x in values if x is not NULL)
    return resolve(function, tuple(iterate(args)), dict(mapping(*keywords)) if keywords else {})


_CALLS = (operation, call, keyword_call, starred_call)


def enter(*made: Any) -> None:
    """A function starts, with new cells and a new dict of keywords."""
    for value in made:
        current().heap.adopt(value)


def loop_starts_over(can_leave: bool, iterator: Any = None) -> bool:
    """Whether the frame goes on in its plain copy, for which its variables are made real."""
    trace = current()
    if length := length_of(iterator):
        trace.ledger.iterate(iterator, length)
    # A cut copies every array that has been written, which a few iterations that share kernels do not repay.
    is_full = len(trace.graph.nodes) > (LARGEST_GRAPH - PIECE if length and length <= SHORT_LOOP else PIECE)
    trace.mind_the_cost(looking_ahead=is_full)
    if trace.eager and can_leave:
        versions.change_variables(sys._getframe(2), trace.heap.reveal)
        return True
    trace.was_split |= is_full or len(trace.launches) > 2
    if is_full and not trace.eager:
        trace.end_piece()
    return False


def reveal(value: Any) -> Any:
    return current().heap.reveal(value)


# Variables


def read_global(name: str, value: Any) -> Any:
    trace = current()
    if not (trace.program.recording or trace.heap.stores):
        return mirrored(value)
    frame = sys._getframe(2)
    scope = trace.heap.scope(frame.f_globals)
    if name not in scope.value:
        trace.program.check("{} not in {}", name, scope)
        scope = Known(frame.f_builtins)
    return trace.heap.read_item(scope, name)


def write_global(name: str, value: Any) -> Any:
    """What the frame stores. If the store can wait, that is the old value."""
    trace, scope = current(), current().heap.scope(sys._getframe(2).f_globals)
    with contextlib.suppress(Declined):
        require(name in scope.value)
        trace.program.check("{} in {}", name, scope)
        trace.heap.stores.defer(operator.setitem, scope, name, value)
        return scope.value[name]
    return escape(f"it assigns the global {name}", value)


def read_cell(value: Any, cell: CellType) -> Any:
    trace = current()
    if trace.heap.is_local(cell) or not (trace.program.recording or trace.heap.stores):
        return mirrored(value)
    return trace.heap.read_attribute(trace.heap.source_of(cell), "cell_contents")


def write_cell(value: Any, cell: CellType) -> Any:
    heap = current().heap
    if heap.is_local(cell):
        return value
    with contextlib.suppress(Declined, ValueError):  # the cell may be empty
        old = cell.cell_contents
        heap.stores.defer(setattr, heap.source_of(cell), "cell_contents", value)
        return old
    return escape("it assigns a variable of an enclosing function", value)


def escape(reason: str, value: Any = None) -> Any:
    trace = current()
    trace.effect(reason)
    return trace.heap.reveal(value)


def adopt(value: Any) -> Any:
    return current().heap.adopt(value)


def identical(a: Any, b: Any) -> bool:
    trace = current()
    if a is b:
        return True
    a, b = map(_identity, (a, b))
    if is_a(a, Scalar) or is_a(b, Scalar):
        if not all(type(x) is Scalar or type(x) in NUMBERS for x in (a, b)):
            return False
        a, b = escape("it compares the identities of numbers", (a, b))
    first, second = trace.heap.original(a), trace.heap.original(b)
    if first and second:
        same = first.value is second.value
        trace.program.check("{} is {}" if same else "{} is not {}", first, second)
        return same
    if (first and is_atom(b) and type(a) is type(b)) or (second and is_atom(a) and type(a) is type(b)):
        trace.program.check("{} is not {}", first or a, second or b)
    return (first.value if first else a) is (second.value if second else b)


def _identity(value: Any) -> Any:
    """The real array behind a lazy one, if there is one yet."""
    if is_a(value, Deferred) and value.real is not None:
        return value.real
    return value.reveal() if type(value) is LazyArray and value.reveal() is not None else value


# Containers


def key(value: Any) -> Any:
    """What goes into a set, or into a dict as a key, is always real."""
    try:
        return frozen(unsettled(value), hashable=True)
    except Declined:
        pass
    return escape("it hashes an object", value)


def keys(values: Any) -> Any:
    if type(values) in (set, frozenset):  # merging a set gives another order than adding its members does
        with contextlib.suppress(Declined):
            return frozen(values)
    return list(map(key, iterate(values)))


def build_string(*parts: str) -> str:
    text = "".join(parts)
    current().levels.note_text([text], parts)
    return text


def build_dict(*items: Any) -> Any:
    return adopt(dict(zip(map(key, items[::2]), items[1::2], strict=True)))


def build_set(*items: Any) -> Any:
    return adopt(set(map(key, items)))


def mapping(value: Any) -> Any:
    """What `**value` may read without a hook."""
    try:
        require(type(value) in versions.DICTS)
        return contents(value)
    except Declined:
        pass
    return escape("it unpacks a mapping", value)


# `match`


def match_sequence(subject: Any) -> bool:
    return bool(kind_of(subject).__flags__ & _SEQUENCE)


def match_keys(subject: Any, wanted: tuple[Any, ...]) -> tuple[Any, ...] | None:
    values = []
    for name in wanted:
        if (value := invoke(invoke(getattr, subject, "get"), name, NULL)) is NULL:
            return None
        values.append(value)
    return tuple(values)


def match_class(count: int, subject: Any, kind: Any, keywords: tuple[str, ...]) -> tuple[Any, ...] | None:
    if not is_a(kind, type):
        raise TypeError("called match pattern must be a class")
    if not invoke(isinstance, subject, kind):
        return None
    current().heap.in_class(kind, "__match_args__")
    names = invoke(getattr, kind, "__match_args__") if count and hasattr(kind, "__match_args__") else None
    itself = (subject,) * (names is None and count == 1 and bool(kind.__flags__ & _MATCHES_ITSELF))
    names = (names or ())[:count]
    if len(itself) + len(names) < count or len({*names, *keywords}) < len(names) + len(keywords):
        raise TypeError(f"{kind.__name__}() does not accept these sub-patterns")
    values = list(itself)
    for name in (*names, *keywords):
        if (value := invoke(getattr, subject, name, NULL)) is NULL:
            return None
        values.append(value)
    return tuple(values)


# Exceptions and `with`


def caught() -> None:
    trace = current()
    error = sys.exception()
    assert error is not None
    if trace.abandoned:  # the call starts again, so none of its handlers may run
        raise error
    trace.had_effects |= is_interruption(error)  # a signal would not come again
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__package__") in ("plait.tracing", "plait.numpy"):
            frame.clear()  # an interrupted rule may hold a lazy array that is half made
    trace.forgive_failed_fallback(cost.HOOK)
    trace.effect("it handles an exception")


class Managed(StandIn):
    """A context manager whose methods are called like any others."""

    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> Any:
        return invoke(invoke(getattr, type(self.manager), "__enter__"), self.manager)

    def __exit__(self, *exception: Any) -> Any:
        return invoke(invoke(getattr, type(self.manager), "__exit__"), self.manager, *exception)

    def reveal(self) -> Any:
        return self


def manage(manager: Any) -> Any:
    if all(hasattr(type(manager), name) for name in ("__enter__", "__exit__")):
        return Managed(manager)
    return escape("it enters something that is no context manager", manager)


handles(Managed.__enter__)(Managed.__enter__)
handles(Managed.__exit__)(Managed.__exit__)
