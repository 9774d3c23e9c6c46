"""The border between a trace's own objects and those outside it.

Stand-ins live only in instrumented frames, tuples and local objects: those that the traced code made and has not handed
out. Any other mutable object is outside. What is read from one gets a guard, and what is put into one is made real.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from plait.runtime.mirrors import mirrored
from plait.tracing.context import Fixed, StandIn, current, is_a, require
from plait.tracing.generators import drive
from plait.tracing.methods import BoundMethod, bind
from plait.tracing.program import Known, Program, slots
from plait.tracing.scalar import NUMBERS, Scalar
from plait.tracing.stores import Stores
from plait.tracing.table import Method, implements

LONGEST_GUARDED = 64  # the most items of an outside container that are read at once

MOST_MORTALS = 16
ABSENT: Any = object()

_IMMUTABLE_TYPE = 1 << 8
_VALUES = frozenset({str, bytes})
_SINGLETONS = frozenset({type(None), type(...), type(NotImplemented), bool, np.bool})
_FIXED = frozenset(
    {range, np.ufunc, type(np.sum), np.finfo, np.iinfo, Method, types.UnionType, types.CodeType, types.ModuleType}
    | {types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType}
)
_ATOMS = NUMBERS | _VALUES | _SINGLETONS | _FIXED


def is_atom(value: Any) -> bool:
    """Whether `value` is the same in every replay that gets here, and comparing or hashing it runs no foreign code."""
    kind = type(value)
    if kind in _ATOMS or issubclass(kind, (np.dtype, Fixed)):
        return True
    if kind is frozenset:
        return len(value) <= LONGEST_GUARDED and all(map(is_atom, value))
    if issubclass(kind, type):
        return kind.__eq__ is type.__eq__
    return kind is types.FunctionType and implements.get(value) is not None


def is_tuple(value: object) -> bool:
    """Whether `value` is a tuple, or a named one that has nothing but its items."""
    kind = type(value)
    return kind is tuple or (issubclass(kind, tuple) and is_named_tuple(kind))


@functools.lru_cache(256)
def is_named_tuple(kind: type) -> bool:
    defined = {name for base in kind.__mro__[:-2] for name in vars(base)}
    behavior = {*vars(tuple), "__getattr__", "__bool__", "__init__"}
    harmless = {"__new__", "__repr__", "__doc__", "__getnewargs__", "__class_getitem__"}
    return "_make" in defined and not kind.__dictoffset__ and harmless >= defined & behavior


def make_tuple(kind: type, *items: Any) -> Any:
    return tuple.__new__(kind, items)


def make_instance(kind: type, names: tuple[str, ...], *values: Any) -> Any:
    """It runs none of the class's code."""
    instance: Any = object.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(instance, name, value)
    return instance


def items_of(value: tuple[Any, ...]) -> Iterator[Any]:
    return tuple.__iter__(value)


def fields(instance: Any) -> dict[str, Any]:
    """The attributes that an instance of a Python class stores."""
    found = dict(object.__getattribute__(instance, "__dict__")) if type(instance).__dictoffset__ else {}
    for base in type(instance).__mro__:
        for name, slot in vars(base).items():
            if type(slot) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(instance)
    return found


class Heap:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.stores = Stores(program)
        self.mortals: dict[int, Any] = {}  # foreign objects with a finalizer, which must not run while work is pending
        self._local: dict[int, Any] = {}
        self._leaving: list[Any] = []  # those that have been handed out, but still hold stand-ins
        self._next_sweep = 1024
        self._generators: weakref.WeakSet[Any] = weakref.WeakSet()
        self._drivers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._sources: dict[int, tuple[Known, Any]] = {}  # by an outside object: where it came from, and what is used
        self._originals: dict[int, tuple[Known, Any]] = {}  # the same pairs, by the copy that is used
        self._scopes: dict[int, Known] = {}  # by the globals of each function that was called

    # Local objects

    def adopt(self, value: Any) -> Any:
        """Notes that the traced code has just made `value`."""
        if type(value) is types.GeneratorType:
            self._generators.add(value)
            return value
        self._local[id(value)] = value
        if len(self._local) > self._next_sweep:
            self.drop_dead()
        return value

    def is_local(self, value: object) -> bool:
        return id(value) in self._local or (type(value) is types.GeneratorType and value in self._generators)

    def drop_dead(self) -> None:
        """Lets go of what nothing else refers to, or the arrays in it would be computed. Lists take no weakref."""
        while dead := [key for key in self._local if sys.getrefcount(self._local[key]) == 2]:
            for key in dead:
                del self._local[key]
        self._next_sweep = 1024 + 2 * len(self._local)

    def outlast(self, mortal: Any) -> Any:
        if len(self.mortals) < MOST_MORTALS:
            self.mortals[id(mortal)] = mortal
        return mortal

    def bury(self) -> None:
        """Lets the finalizers run of the objects that the code has dropped, after the work that came before."""
        if len(self._local) <= LONGEST_GUARDED:  # a dead list may hold one, but this runs at each instruction
            self.drop_dead()
        for key in [key for key in self.mortals if sys.getrefcount(self.mortals[key]) == 2]:
            current().effect("a finalizer runs")
            self.mortals.pop(key, None)

    # Coming in

    def admit(self, known: Known) -> Any:
        """Guards a value that was read from outside, and gives what the traced code should use for it."""
        value, program = known.value, self._program
        kind = type(value)
        if (levels := current().levels) and levels.is_lent(value):
            return levels.recovered(value)
        if kind in NUMBERS:
            program.expect_type(known)
            return Scalar(known)
        if kind is not np.ndarray and mirrored(value) is not value:
            known = program.apply(mirrored, known)
            value, kind = known.value, np.ndarray
        if not program.recording:
            return value
        if kind in _VALUES:
            program.expect_type(known)
            return program.expect(known, "==")
        if is_atom(value):
            return program.expect(known)
        if id(value) not in self._sources:
            program.expect_type(known)
        return self.enter(known)

    def enter(self, known: Known) -> Any:
        """Notes where an outside object of guarded type came from."""
        value = known.value
        if id(value) in self._sources:
            first, used = self._sources[id(value)]
            if first is not known:
                self._program.check("{} is {}", known, first)
            return used
        used = self._copy(known)
        if self._program.recording:
            self._sources[id(value)] = known, used
        if used is not value:
            self._originals[id(used)] = known, used
        return used

    def _copy(self, known: Known) -> Any:
        """An immutable object is read at once. It could not be told from an equal one that the code made."""
        value, program = known.value, self._program
        if type(value) is slice:
            return slice(*(self.read_attribute(known, name) for name in ("start", "stop", "step")))
        if type(value) in (types.MethodType, BoundMethod):
            return types.MethodType(self.read_attribute(known, "__func__"), self.read_attribute(known, "__self__"))
        if is_a(value, (frozenset, type)) or (is_tuple(value) and len(value) > LONGEST_GUARDED):
            return program.expect(known)  # handlers read these with no guard, so a replay needs the very same one
        if not is_tuple(value):
            return value
        program.check("len({}) == {}", known, len(value))
        items = [self.admit(program.let(item, "{}[{}]", known, at)) for at, item in enumerate(items_of(value))]
        return make_tuple(type(value), *items)

    def read_attribute(self, owner: Known, name: str) -> Any:
        """Reads an attribute whose look-up is known to run no foreign code."""
        if store := self.stores.find(owner, name):
            return store.value
        return self.admit(self._program.let(getattr(owner.value, name), "getattr({}, {})", owner, name))

    def read_item(self, container: Any, key: Any) -> Any:
        """Reads from an outside list or dict, or from a `Known` one."""
        place = container if type(container) is Known else self.source_of(container)
        value = place.value[key]
        if self.stores and (store := self.stores.find(place, self.position(place.value, key))):
            return store.value
        return self.admit(self._program.let(value, "{}[{}]", place, key))

    def position(self, container: Any, key: Any) -> Any:
        """The one spelling of a key that is present."""
        return range(self.ask(len, container))[key] if type(container) is list else key

    def enter_scope(self, known: Known) -> None:
        """Notes how a replay finds the globals of a function. Functions that share theirs must go on doing so."""
        if (first := self._scopes.setdefault(id(known.value), known)).variable != known.variable:
            self._program.check("{} is {}", known, first)

    def scope(self, names: dict[str, Any]) -> Known:
        return self._scopes.get(id(names)) or Known(names)

    def namespace(self, instance: Any) -> Known:
        """The `__dict__` of an outside instance."""
        scope = object.__getattribute__(instance, "__dict__")
        require(type(scope) is dict)
        return self._program.let(scope, "{}.__dict__", self.source_of(instance), role="pure")

    def in_class(self, kind: type, name: str) -> Any:
        """What a class or its bases define, or `ABSENT`. A replay requires the same base to hold the same type."""
        return self.in_classes(kind.__mro__, name)

    def in_classes(self, bases: tuple[type, ...], name: str) -> Any:
        found = ABSENT
        for base in bases:
            found = vars(base).get(name, ABSENT)
            if base.__flags__ & _IMMUTABLE_TYPE:
                pass
            elif found is ABSENT:
                self._program.check("{} not in {}.__dict__", name, base)
            else:
                self._program.check("type({}.__dict__[{}]) is {}", base, name, type(found))
            if found is not ABSENT:
                break
        return found

    def ask(self, function: Any, outside: Any, *constants: Any) -> Any:
        """Guards the answer to a question about an outside object, such as its length."""
        operands = function, self.source_of(outside), *constants
        answer = function(outside, *constants)
        return self._program.expect(self._program.let(answer, f"{{}}({slots(len(operands) - 1)})", *operands), "==")

    def source_of(self, value: Any) -> Known:
        """How a replay finds an outside object."""
        if entry := self._sources.get(id(value)):
            return entry[0]
        if not is_atom(value):
            current().stop_recording(f"a {type(value).__name__} of unknown origin is used")
        return Known(value)

    def original(self, value: Any) -> Known | None:
        """The outside object that `value` is, or is a copy of."""
        entry = self._originals.get(id(value)) or self._sources.get(id(value))
        return entry[0] if entry else None

    def forget_sources(self) -> None:
        self._sources = {}

    # Going out

    def reveal(self, value: Any) -> Any:
        """`value` with no stand-in left in it. A local object is changed in place, and is outside from then on."""
        real = self._real(value)
        while self._leaving:  # not by recursion, since objects may form a long chain
            self._reveal_contents(self._leaving.pop())
        return real

    def _real(self, value: Any) -> Any:
        kind = type(value)
        if kind in _ATOMS or kind is np.ndarray:
            return value
        if is_a(value, StandIn):
            real = value.reveal()
            if levels := current().levels:
                levels.note_handover(value, real)
            return real
        if id(value) in self._originals:
            return self._originals[id(value)][0].value
        if is_tuple(value):
            items = [self._real(item) for item in items_of(value)]
            unchanged = all(new is old for new, old in zip(items, items_of(value), strict=True))
            return value if unchanged else make_tuple(kind, *items)
        if kind is slice:
            return slice(*self._real((value.start, value.stop, value.step)))
        if kind is types.MethodType:
            function, receiver = self._real((value.__func__, value.__self__))
            return getattr(receiver, function.name) if type(function) is Method else bind(function, receiver)
        if kind is super:
            self._real(value.__self__)
        elif kind is types.GeneratorType and value in self._generators:
            driver = self._drivers.get(id(value)) or drive(current(), value)
            self._drivers[id(value)] = driver
            return driver
        elif self._local.pop(id(value), None) is not None:
            self._leaving.append(value)
        return value

    def _reveal_contents(self, value: Any) -> None:
        kind = type(value)
        if kind is list:
            value[:] = map(self._real, value[:])
        elif kind is dict:
            value.update({key: self._real(item) for key, item in value.items()})
        elif kind is types.CellType:
            with contextlib.suppress(ValueError):  # it is empty
                value.cell_contents = self._real(value.cell_contents)
        elif kind is types.FunctionType:
            value.__defaults__ = self._real(value.__defaults__)
            self._real((value.__closure__, value.__kwdefaults__))
            if sys.version_info < (3, 14):  # later, annotations are computed on demand
                value.__annotations__ = {name: self._real(note) for name, note in value.__annotations__.items()}
            else:
                self._real(value.__annotate__)
        elif kind is functools.partial:
            value.__setstate__((*self._real((value.func, value.args, value.keywords)), vars(value)))
            vars(value).update({name: self._real(item) for name, item in vars(value).items()})
        elif kind is not set:
            for name, item in fields(value).items():
                object.__setattr__(value, name, self._real(item))
