"""Reading and storing attributes during a trace, as Python would, with a guard for each step of the look-up."""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import operator
import threading
import types
from typing import Any

import numpy as np

from plait.frontend import draws
from plait.frontend.calls import Call, handles, invoke, resolve
from plait.frontend.jit import Jitted
from plait.frontend.plain import is_array
from plait.frontend.signatures import Description
from plait.frontend.versions import DICTS, LAZY_IMPORT
from plait.tracing.array import LazyArray
from plait.tracing.context import StandIn, current, is_a, kind_of, require
from plait.tracing.heap import ABSENT, is_atom, is_tuple
from plait.tracing.program import Known
from plait.tracing.scalar import compute, is_number
from plait.tracing.table import Attribute, Method

_HEAP_TYPE = 1 << 9
_BUILTIN_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_TUPLE_FIELD = type(collections.namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
# Descriptors whose `__get__` only reads.
_INERT = (types.FunctionType, Jitted, staticmethod, classmethod, types.MemberDescriptorType, _TUPLE_FIELD)
# Types whose `__getattribute__` is the ordinary one.
_ORDINARY: Any = (object, tuple, list, *DICTS, set, property, np.ufunc)
_ORDINARY += (types.SimpleNamespace, types.FunctionType, functools.partial)


class Flags(StandIn):
    """`array.flags`."""

    def __init__(self, array: Any) -> None:
        self.array = array

    @property
    def kind(self) -> type:
        return type(np.empty(0).flags)

    def read(self, name: str) -> Call:
        require(name in ("c_contiguous", "f_contiguous", "writeable"))
        return resolve(Attribute(f"flags.{name}"), (self.array,), {})

    def reveal(self) -> Any:
        return current().heap.reveal(self.array).flags


@handles(getattr)
def read(owner: Any, name: Any, /, *default: Any) -> Any:
    require(type(name) is str and len(default) < 2)
    value = _look_up(owner, name)
    may_raise = type(value) is Call and type(owner) not in (LazyArray, np.ndarray, Flags)
    require(not may_raise if default else value is not ABSENT)
    return default[0] if value is ABSENT else value


@handles(hasattr)
def _hasattr(owner: Any, name: Any, /) -> bool:
    require(type(name) is str)
    if is_array(owner):
        require(name != "mT")  # which raises for a vector
        return current().heap.in_class(kind_of(owner), name) is not ABSENT
    value = _look_up(owner, name)
    require(type(value) is not Call)
    return value is not ABSENT


def _look_up(owner: Any, name: str) -> Any:
    """The attribute, a `Call` that gives it, or `ABSENT`."""
    kind = kind_of(owner)
    if name == "__class__" and (is_a(owner, StandIn) or is_atom(owner) or kind is np.ndarray):
        return kind
    if kind is types.ModuleType:
        return _of_module(owner, name)
    if issubclass(kind, type):
        return of_class(owner, name)
    if kind is super:
        return _of_super(owner, name)
    if kind is np.ndarray or type(owner) is LazyArray or is_number(owner):
        return _of_array_or_number(owner, kind, name)
    if type(owner) in (Flags, Description):
        return owner.read(name)
    require(not is_a(owner, StandIn))
    if kind in (type(None), bool) and not hasattr(kind, name):
        return ABSENT
    if kind is threading.local:
        return _of_thread(owner, name)
    if name in draws.METHODS.get(kind, ()):
        return types.MethodType(draws.METHODS[kind][name], owner)
    if kind is types.GeneratorType and name in ("send", "close"):
        return types.MethodType(Method(name), owner)
    if kind in (str, bytes, range, slice, frozenset, np.finfo, np.iinfo) or issubclass(kind, np.dtype):
        if type(getattr(kind, name, None)) in _BUILTIN_METHODS:
            return types.MethodType(Method(name), owner)
        return getattr(owner, name, ABSENT)
    return _of_instance(owner, kind, name)


def _of_array_or_number(owner: Any, kind: type, name: str) -> Any:
    if (found := current().heap.in_class(kind, name)) is ABSENT:
        return found
    if type(found) in _BUILTIN_METHODS:
        return types.MethodType(Method(name), owner)
    if not is_number(owner):
        if name == "flags":
            return Flags(owner)
        return resolve(Attribute(name), (owner,), {})
    if name in ("dtype", "shape", "ndim", "size", "itemsize"):
        return getattr(kind(), name)
    require(name in ("real", "imag"))
    return compute(Attribute(name), owner)


def _of_module(module: types.ModuleType, name: str) -> Any:
    trace = current()
    if type(vars(module).get(name)) is LAZY_IMPORT:
        trace.warm_up(f"it imports {name}")
        return getattr(module, name)
    if module.__name__.partition(".")[0] not in ("numpy", "math"):
        if module.__name__ == "plait":
            hasattr(module, name)  # it too imports on first use
        require(name in vars(module))
        return trace.heap.read_item(Known(vars(module)), name)
    require(hasattr(module, name) and name in vars(module))  # NumPy imports its subpackages on first use
    known = trace.program.let(getattr(module, name), "{}[{}]", vars(module), name)
    return trace.program.expect(known) if type(known.value) is float else trace.heap.admit(known)


def _of_thread(local: threading.local, name: str) -> Any:
    """Each thread finds its own `__dict__`."""
    trace = current()
    require(not hasattr(threading.local, name) and name != "__dict__")
    scope = trace.program.let(vars(local), "{}.__dict__", trace.heap.source_of(local), role="pure")
    if name in scope.value:
        return trace.heap.read_item(scope, name)
    trace.program.check("{} not in {}", name, scope)
    return ABSENT


def _is_inert(found: Any) -> bool:
    if type(found) is classmethod:
        return type(found.__func__) is types.FunctionType
    return type(found) in _INERT or type(found) in _BUILTIN_METHODS or not hasattr(type(found), "__get__")


def of_class(kind: type, name: str) -> Any:
    meta = type(kind)
    require(meta.__getattribute__ is type.__getattribute__)
    found = inspect.getattr_static(kind, name, ABSENT)
    is_member = isinstance(kind, enum.EnumType) and name in kind.__members__
    is_name = name in ("__name__", "__qualname__") and inspect.getattr_static(meta, name) is vars(type)[name]
    require(is_member or is_name or (found is not ABSENT and _is_inert(found)))
    current().heap.in_class(kind, name)
    return current().heap.read_attribute(Known(kind), name)


def _of_super(proxy: Any, name: str) -> Any:
    bases = proxy.__self_class__.__mro__
    later = bases[bases.index(proxy.__thisclass__) + 1 :]
    current().heap.in_classes(later, name)
    base = next((base for base in later if name in vars(base)), None)
    require(base and type(vars(base)[name]) in (types.FunctionType, *_BUILTIN_METHODS))
    require(proxy.__self__ is not proxy.__self_class__)
    return types.MethodType(current().heap.read_attribute(Known(base), name), proxy.__self__)


def _has_ordinary_attributes(kind: Any) -> bool:
    """A type written in C may answer through a slot that Python does not show."""
    found = current().heap.in_class(kind, "__getattribute__")
    is_ordinary = any(found is base.__getattribute__ for base in _ORDINARY)
    return is_ordinary and all(base.__flags__ & _HEAP_TYPE or base in _ORDINARY for base in kind.__mro__)


def _is_data_descriptor(found: Any) -> bool:
    return hasattr(type(found), "__set__") or hasattr(type(found), "__delete__")


def _of_instance(owner: Any, kind: Any, name: str) -> Any:
    """Follows `object.__getattribute__`, with a guard for each step."""
    trace, heap = current(), current().heap
    require(_has_ordinary_attributes(kind))
    found = heap.in_class(kind, name)
    is_ours = heap.is_local(owner) or is_tuple(owner)
    if kind.__dictoffset__ and not _is_data_descriptor(found):
        scope = Known(vars(owner)) if is_ours else heap.namespace(owner)
        if name in scope.value:
            return scope.value[name] if is_ours else heap.read_item(scope, name)
        if not is_ours:
            trace.program.check("{} not in {}", name, scope)
    if name in ("name", "value") and found is vars(enum.Enum)[name]:
        return _of_instance(owner, kind, f"_{name}_")
    if found is vars(object)["__class__"]:
        return kind
    if found is ABSENT or type(found) in (property, types.MemberDescriptorType):
        require(heap.in_class(kind, "__getattr__") is ABSENT)
    if found is ABSENT:
        return ABSENT
    if type(found) is property:
        return _call_property(name, "fget", owner)
    if type(found) in _BUILTIN_METHODS:
        return types.MethodType(Method(name), owner)
    require(_is_inert(found))
    if type(found) in (types.MemberDescriptorType, _TUPLE_FIELD):
        require(hasattr(owner, name) and not (is_ours and kind is types.FunctionType))
        return getattr(owner, name) if is_ours else heap.read_attribute(heap.source_of(owner), name)
    value = heap.read_attribute(Known(kind), name)
    binds = type(found) in (types.FunctionType, Jitted) and value.__get__(owner, kind) is not value
    return types.MethodType(value, owner) if binds else value


def _call_property(name: str, accessor: str, owner: Any, *value: Any) -> Call:
    heap = current().heap
    descriptor = heap.read_attribute(Known(type(owner)), name)
    return resolve(heap.read_attribute(heap.source_of(descriptor), accessor), (owner, *value), {})


@handles(setattr)
def _setattr(owner: Any, name: Any, value: Any, /) -> Any:
    kind: Any = type(owner)
    if kind_of(owner) is np.ndarray and type(name) is str and name in ("real", "imag") and owner.dtype.kind == "c":
        require(is_array(value) or is_number(value))
        return resolve(operator.setitem, (invoke(Attribute(name), owner), ..., value), {})
    if kind is threading.local and type(name) is str and _of_thread(owner, name) is ABSENT:
        current().warm_up(f"it gives this thread its {name}")
        return setattr(owner, name, current().heap.reveal(value))
    found = current().heap.in_class(kind, "__setattr__")
    require(found is object.__setattr__ or found is types.SimpleNamespace.__setattr__)
    return _store_attribute(owner, name, value)


@handles(object.__setattr__)
def _store_attribute(owner: Any, name: Any, value: Any, /) -> Any:
    trace, heap, kind = current(), current().heap, type(owner)
    require(type(name) is str and not is_a(owner, (StandIn, type)) and _has_ordinary_attributes(kind))
    found = heap.in_class(kind, name)
    if type(found) is property and found.fset:
        return _call_property(name, "fset", owner, value)
    is_slot = type(found) is types.MemberDescriptorType and bool(found.__objclass__.__flags__ & _HEAP_TYPE)
    require(is_slot or (kind.__dictoffset__ and not _is_data_descriptor(found)))
    if heap.is_local(owner):
        require(is_plain_class(kind))
        object.__setattr__(owner, name, value)
    elif is_slot:
        require("__slots__" in vars(found.__objclass__) and hasattr(owner, name))
        heap.stores.defer(object.__setattr__, heap.source_of(owner), name, value)
    else:
        scope = heap.namespace(owner)
        require(name in scope.value)
        trace.program.check("{} in {}", name, scope)
        heap.stores.defer(operator.setitem, scope, name, value)
    return None


def is_plain_class(kind: Any) -> bool:
    """Whether an instance is nothing but its attributes."""
    in_class = current().heap.in_class
    plain_meta = in_class(type(kind), "__call__") is vars(type)["__call__"]
    return plain_meta and in_class(kind, "__new__") is object.__new__ and in_class(kind, "__del__") is ABSENT
