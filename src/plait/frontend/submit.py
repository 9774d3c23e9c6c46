"""`jitted.submit`: a call as a task of the process's engine, with its arguments' memory as the variables.

Two things are unknown when a call is submitted. The result of an unfinished call may be a view of any of its arguments,
so a call that takes its future holds all of those, and lets go when it begins. And a replay may miss, and the function
then write what it used only to read, so a call that misses first gets its memory to itself.
"""

from __future__ import annotations

import functools
import itertools
import sys
import threading
import time
import types
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from plait.frontend.fingerprints import fingerprint
from plait.frontend.footprints import contents, is_array, listener, mutable_parts
from plait.frontend.surroundings import Surroundings
from plait.frontend.transfers import to_host
from plait.frontend.uses import Uses, spans_of
from plait.runtime import gpu, host, trees
from plait.runtime.regions import Addresses, Region, Regions, Span
from plait.runtime.scheduler import Scheduler
from plait.runtime.settings import settings
from plait.runtime.tasks import Task
from plait.runtime.workers import num_threads

if TYPE_CHECKING:
    from plait.frontend.jit import Jitted

MOST_INHERITED = 256  # regions that a call takes over from an unfinished one; beyond them, `submit` waits for that one
FEW_INHERITED = 16  # beyond them, `submit` lets the workers run
_PENDING: Any = object()
_PLAIN = trees.ATOMS | {np.ndarray}

type Held = tuple[Region, ...]


class _Shared:
    def __init__(self) -> None:
        self.scheduler = Scheduler(max(2, num_threads(), settings().gpu_streams))
        self.regions = Regions(self.scheduler)
        self.lock = threading.RLock()  # for the regions, and the order of the calls
        self.alone: Call | None = None  # the last call, if it has yet to be given its regions
        self.gate = threading.RLock()  # for the two sets, which only workers touch
        self.changed = threading.Condition(self.gate)
        self.active: set[Call] = set()
        self.missed: set[Call] = set()


_shared = _Shared()
host.in_forked_child(functools.partial(_Shared.__init__, _shared))


def submit(jitted: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any]:
    scheduler = _shared.scheduler
    if "." in getattr(jitted, "__qualname__", ""):
        _require_class(jitted, args, kwargs)
    while True:
        with _shared.lock:
            if _shared.alone:
                _shared.alone.expect_company()
            call = Call(jitted, args, kwargs)
            if not (long_chains := call.look_at_arguments()):
                scheduler.push(call)
                break
        for earlier in long_chains:
            scheduler.wait_for(earlier)
    if call._futures and len(call.regions) > FEW_INHERITED:
        time.sleep(0)  # the workers need the GIL to shorten the chain, and each link makes the next one dearer
    return call


def _values(jitted: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments, and then the instance if what was decorated is a bound method."""
    function = jitted.__wrapped__
    return *args, *kwargs.values(), *([function.__self__] if isinstance(function, types.MethodType) else ())


def _require_class(jitted: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """`classmethod` makes a method of Python's own, which hands `.submit` on to its function and loses the class."""
    function = jitted.__wrapped__
    if type(function) is types.FunctionType and function.__code__.co_varnames[:1] == ("cls",) and "cls" not in kwargs:
        *_, owner, name = function.__qualname__.split(".")
        bases = args[0].__mro__ if args and isinstance(args[0], type) else ()
        if owner.isidentifier() and all(base.__name__ != owner for base in bases):
            raise TypeError(f"submit does not bind a class method: write {owner}.{name}.submit({owner}, ...)")


class Call(Task[Any]):
    """It is made, and finds its regions, under the lock."""

    _parts_at_first: list[list[Any]] | None = None  # of each argument, unless they are all plain
    _futures: Sequence[Future[Any]] = ()
    _outcome: Region | None = None  # stands for the result, whose addresses are not known yet
    _guessed: Set[Region] = frozenset()  # what it could write, but is expected only to read
    _value = _PENDING
    _is_awaited = _takes_objects = False
    surroundings: Surroundings | None = None
    _before: Sequence[tuple[Any, Any]] = ()
    _holders: frozenset[Span] = frozenset()  # the objects outside its result that hold a part of it

    def __init__(self, jitted: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__(_shared.scheduler, self._run, (), ())
        self._jitted, self._arguments = jitted, (args, kwargs)

    @property
    def regions(self) -> Held:
        return cast("Held", self.reads + self.writes)

    def look_at_arguments(self) -> list[Call]:
        """Gives the calls to wait for before trying again, if it would take over too much from them."""
        values, device = _values(self._jitted, *self._arguments), self._jitted.device
        if _PLAIN.issuperset(map(type, values)) or _are_plain_tensors(values):
            parts = []
        else:
            self._parts_at_first = list(map(mutable_parts, values))
            parts = list(itertools.chain.from_iterable(self._parts_at_first))
            self._futures = [part for part in parts if issubclass(type(part), Future)]
            if long_chains := [x for x in self._futures if type(x) is Call and len(x.regions) > MOST_INHERITED]:
                return long_chains
        if parts or device or "torch" in sys.modules:
            self.surroundings = Surroundings(device, parts)
        if self.scheduler.is_quiet and not self._futures:
            _shared.alone = self  # it conflicts with nothing, so its memory matters only if another call comes
        else:
            self.reads, self.writes = self._find_regions(values)
        return []

    def expect_company(self) -> None:
        self.scheduler.adopt(self, *self._find_regions(_values(self._jitted, *self._arguments)))
        _shared.alone = None

    def _find_regions(self, values: tuple[Any, ...]) -> tuple[Held, Held]:
        """Those that it reads and those that it writes."""
        (args, kwargs), uses = self._arguments, Uses()
        footprint, given = self._jitted._footprints.expected(args, kwargs), len(args) + len(kwargs)
        objects = footprint is None or footprint.changes_objects
        gradients = self.surroundings is not None and self.surroundings.records_gradients
        for position, parts in enumerate(self._parts_at_first or map(mutable_parts, values)):
            arrays = footprint is None or position in footprint.written or position == given
            for part in self._in_place_of_futures(parts, uses, arrays or objects) if self._futures else parts:
                uses.add(part, arrays, objects, gradients)
        written, guessed, read_only = uses.regions(_shared.regions)
        self._outcome, self._guessed = Region(self.scheduler), guessed - written
        self._takes_objects, self._parts_at_first = uses.takes_objects or bool(self._futures), None
        return (*(guessed | read_only) - written,), (self._outcome, *written)

    def _in_place_of_futures(self, parts: list[Any], uses: Uses, is_written: bool) -> Iterator[Any]:
        """A finished call stands for its result, and an unfinished one for the regions that it holds."""
        for part in parts:
            if type(part) is not Call:
                yield part
            elif part._value is _PENDING:
                part._is_awaited = True
                uses.inherited.append((part.regions, is_written))
            else:
                (uses.written if is_written else uses.guessed).extend(part._holders)
                held = mutable_parts(part._value)
                yield from self._in_place_of_futures(held, uses, is_written)
                if self.surroundings:
                    self.surroundings.find_gpu(held)

    def _run(self) -> Any:
        if self._futures:
            self._resolve()
        args, kwargs = self._arguments
        with _shared.gate:
            while _shared.missed and any(c.number < self.number and self._meets(c) for c in _shared.missed):
                _shared.changed.wait()
            _shared.active.add(self)
        listener.on_miss = self._claim
        try:
            value = (
                self.surroundings.call(self._jitted, args, kwargs)
                if self.surroundings
                else self._jitted(*args, **kwargs)
            )
        finally:
            listener.on_miss = None
            with _shared.gate:
                for region in self.regions if self._outcome else ():
                    if region.latest < self.number:
                        region.latest = self.number
                _shared.active.discard(self)
                if _shared.missed:
                    _shared.missed.discard(self)
                    _shared.changed.notify_all()
        if self._before and any(_state(part) != state for part, state in self._before):
            self._jitted._footprints.note(*self._arguments, []).opaque = True
            raise RuntimeError(
                f"{self._jitted!r} changed an argument that it had only read so far, and a later call has already read "
                "the old contents. From now on its arguments count as written."
            )
        self._publish(value)
        return value

    def _publish(self, value: Any) -> None:
        with _shared.lock:
            self._value, self._holders = value, self._find_holders(value) if self._takes_objects else frozenset()
            # Calls that are given the arrays must follow those that were given the future.
            if self._is_awaited and self._outcome:
                self._outcome.spans = tuple(spans_of(mutable_parts(value)))
                if others := _shared.regions.cover(self._outcome.spans, self._outcome).difference(self.regions):
                    _shared.regions.join(self._outcome, *others)

    def _find_holders(self, value: Any) -> frozenset[Span]:
        """After `model.w = w; return w`, a call on `model` that was submitted earlier reaches the result too."""
        if not (spans := spans_of(mutable_parts(value))):
            return frozenset()
        result, by_argument = Addresses(spans), map(mutable_parts, _values(self._jitted, *self._arguments))
        sharing = [parts for parts in by_argument if result.overlap(spans_of(parts))]
        objects = [part for parts in sharing for part in parts if not is_array(part)]
        return self._holders.union(spans_of(objects)) if sharing else frozenset()

    def _resolve(self) -> None:
        """Puts results in the place of futures, and lets go of the memory that they turn out not to view."""

        def resolved(leaf: Any) -> Any:
            value = leaf.result() if isinstance(leaf, Future) else leaf
            if type(leaf) is Call:
                self._holders |= leaf._holders
            return value

        self._arguments = trees.replaced(self._arguments, resolved, {})
        parts = self._parts()
        used = Addresses([*spans_of(parts), *self._holders])
        idle = {region for region in self.regions if region.spans and not used.overlap(region.spans)}
        self._guessed -= idle
        self.scheduler.let_go(self, idle)
        if self.surroundings:
            self.surroundings.find_gpu(parts)

    def _parts(self) -> list[Any]:
        return mutable_parts(_values(self._jitted, *self._arguments))

    def _meets(self, other: Task[Any]) -> bool:
        """Whether one of them expects only to read something that the other uses."""
        return type(other) is Call and not (
            self._guessed.isdisjoint(other.regions) and other._guessed.isdisjoint(self.regions)
        )

    def _claim(self) -> None:
        """The replay has missed, having changed nothing. Waits until no other call is using its memory."""
        listener.on_miss = None
        with _shared.gate:
            _shared.active.discard(self)
            _shared.missed.add(self)
            _shared.changed.notify_all()
        for earlier in filter(self._meets, self.scheduler.before(self)):
            self.scheduler.wait_for(earlier)
        with _shared.gate:
            _shared.changed.wait_for(lambda: not any(map(self._meets, _shared.active)))
        if spans := [span for region in self._guessed if region.latest > self.number for span in region.spans]:
            overtaken = Addresses(spans)
            self._before = [(part, _state(part)) for part in self._parts() if overtaken.overlap(spans_of([part]))]

    def drop_references(self) -> None:
        super().drop_references()
        with _shared.lock:
            if self.failure:
                self.failure.keep(self._arguments)
                if _shared.alone is self:  # it must have regions to spoil
                    self.expect_company()
                _shared.regions.forget_idle()
            elif _shared.alone is self:
                _shared.alone = None
            self._arguments, self._before, self._futures = ((), {}), (), ()
            self.surroundings = self._outcome = self._parts_at_first = None
            self._guessed = frozenset()


def _state(part: Any) -> Any:
    return fingerprint(to_host(part)) if is_array(part) else list(map(id, contents(part)))


def _are_plain_tensors(values: tuple[Any, ...]) -> bool:
    """Whether those that are not plain are tensors, and none can be on a GPU."""
    return all(map(gpu.is_tensor, [x for x in values if type(x) not in _PLAIN])) and not gpu.cuda_in_use()
