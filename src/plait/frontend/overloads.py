"""Operators on instances of Python classes, whose special methods are traced like any others."""

from __future__ import annotations

import functools
import operator
from typing import Any

from plait.frontend.calls import Call, invoke, overloads, resolve
from plait.frontend.functions import is_traceable
from plait.frontend.plain import ARITHMETIC
from plait.tracing.context import current, kind_of, require
from plait.tracing.heap import ABSENT
from plait.tracing.program import Known


def _method(owner: Any, name: str) -> Any:
    """The special method, or None if there is none. Declines one that is not written in Python."""
    heap, kind = current().heap, kind_of(owner)
    if (found := heap.in_class(kind, name)) is ABSENT:
        return None
    require(is_traceable(found) and not issubclass(kind, type))
    return heap.read_attribute(Known(kind), name)


def _direct(name: str, *args: Any) -> Call:
    require(args and (method := _method(args[0], name)))
    return resolve(method, args, {})


def _binary(name: str, in_place: bool, *args: Any) -> Any:
    require(len(args) == 2)
    a, b = args
    alike = kind_of(a) is kind_of(b)
    require(alike or not issubclass(kind_of(b), kind_of(a)))  # a subclass would go first
    # Python's own numbers know no other class, and leave the operation to it.
    defers = kind_of(a) in (int, float) and not issubclass(kind_of(b), (int, float))
    forward = [] if defers else [_method(a, f"__{prefix}{name}__") for prefix in ("i", "")[not in_place :]]
    require(_method(b, f"__r{name}__") if defers else any(forward))
    for method in filter(None, forward):
        if (result := invoke(method, a, b)) is not NotImplemented:
            return result
    if not alike and current().heap.in_class(kind_of(b), reflected := f"__r{name}__") is not ABSENT:
        result = invoke(invoke(getattr, kind_of(b), reflected), b, a)
        if result is not NotImplemented:
            return result
    raise TypeError(f"unsupported operand type(s) for {name}: {kind_of(a).__name__!r} and {kind_of(b).__name__!r}")


for _name in ("getitem", "setitem", "neg", "pos", "invert", "abs"):
    overloads(abs if _name == "abs" else getattr(operator, _name))(functools.partial(_direct, f"__{_name}__"))
for _name in (*ARITHMETIC, "matmul"):
    for _prefix in ("", "i"):
        overloads(getattr(operator, f"__{_prefix}{_name}__"))(functools.partial(_binary, _name, bool(_prefix)))
