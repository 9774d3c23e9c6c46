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
import types
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from plait.frontend.fingerprints import fingerprint
from plait.frontend.footprints import contents, is_array, listener, mutable_parts, span_of
from plait.frontend.surroundings import Surroundings
from plait.frontend.transfers import to_host
from plait.runtime import gpu, host, trees
from plait.runtime.regions import Addresses, Region, Regions, Span
from plait.runtime.scheduler import Scheduler
from plait.runtime.settings import settings
from plait.runtime.tasks import Task
from plait.runtime.workers import num_threads

if TYPE_CHECKING:
    from plait.frontend.jit import Jitted

MOST_INHERITED = 256  # regions that a call takes over from an unfinished one; beyond them, `submit` waits for that one
_PENDING: Any = object()
_PLAIN = frozenset({np.ndarray, int, float, bool, str, type(None)})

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
    scheduler, values = _shared.scheduler, _values(jitted, args, kwargs)
    if "." in getattr(jitted, "__qualname__", ""):
        _require_class(jitted, args, kwargs)
    if jitted.device is None and _PLAIN.issuperset(map(type, values)):
        with _shared.lock:
            if scheduler.is_quiet:  # it conflicts with nothing, so its memory matters only if another call comes
                call = _shared.alone = Call(jitted, args, kwargs)
                if "torch" in sys.modules:
                    call.surroundings = Surroundings(None, [])
                scheduler.push(call)
                return call
    parts = list(map(mutable_parts, values))
    for part in itertools.chain.from_iterable(parts):
        if type(part) is Call and len(part.regions) > MOST_INHERITED:
            scheduler.wait_for(part)
    with _shared.lock:
        if _shared.alone:
            _shared.alone.expect_company()
        call = Call(jitted, args, kwargs)
        call.reads, call.writes = call.find_regions(parts)
        scheduler.push(call)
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

    _outcome: Region | None = None  # stands for the result, whose addresses are not known yet
    _guessed: frozenset[Region] = frozenset()  # what it could write, but is expected only to read
    _value = _PENDING
    _is_awaited = _takes_futures = _takes_objects = False
    surroundings: Surroundings | None = None
    _before: Sequence[tuple[Any, Any]] = ()
    _holders: frozenset[Span] = frozenset()  # the objects outside its result that hold a part of it

    def __init__(self, jitted: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__(_shared.scheduler, self._run, (), ())
        self._jitted, self._arguments = jitted, (args, kwargs)

    @property
    def regions(self) -> Held:
        return cast("Held", self.reads + self.writes)

    def expect_company(self) -> None:
        self.scheduler.adopt(self, *self.find_regions(self._parts_by_argument()))
        _shared.alone = None

    def find_regions(self, parts: list[list[Any]]) -> tuple[Held, Held]:
        """Those that it reads and those that it writes, given the parts of each argument."""
        footprint, table = self._jitted._footprints.expected(*self._arguments), _shared.regions
        uses: list[tuple[Any, bool]] = []
        given = sum(map(len, self._arguments))
        for position, each in enumerate(parts):
            arrays = footprint is None or position in footprint.written or position == given
            objects = footprint is None or footprint.changes_objects
            uses += self._uses(each, arrays_written=arrays, objects_written=objects)
        self._takes_objects = not all(is_array(part) for part, _ in uses)
        if _shared.alone is not self:
            self.surroundings = Surroundings(self._jitted.device, [part for part, _ in uses])
        self._outcome = Region(self.scheduler)
        spanned = [(part, part.spans if type(part) is Region else (span_of(part),), written) for part, written in uses]
        for part, spans, written in spanned:
            for address in spans[0] if written and type(part) is not Region else ():
                table.cut(address)
        reads: set[Region] = set()
        guessed: set[Region] = set()
        writes = {self._outcome}
        for part, spans, written in spanned:
            found = writes if written else reads if _is_read_only(part) else guessed
            if type(part) is Region:  # which may have been cut since, or have no addresses yet
                found.add(part)
            for span in spans:
                found.update(table.cover(span))
        self._guessed = frozenset(guessed - writes)
        return (*(reads | guessed) - writes,), (*writes,)

    def _uses(self, parts: list[Any], *, arrays_written: bool, objects_written: bool) -> Iterator[tuple[Any, bool]]:
        """Each array, object or region that an argument stands for, and whether it counts as written."""
        for part in parts:
            if not isinstance(part, Future):
                written = arrays_written or (objects_written and not is_array(part))
                yield part, (written or _needs_gradient(part)) and not _is_read_only(part)
            elif type(part) is Call and part._value is not _PENDING:
                self._takes_futures = True
                held = mutable_parts(part._value)
                held += [Region(self.scheduler, *part._holders)] if part._holders else []
                yield from self._uses(held, arrays_written=arrays_written, objects_written=objects_written)
            else:
                self._takes_futures = True
                if type(part) is Call:
                    part._is_awaited = True
                for each in part.regions if type(part) is Call else (part,):
                    yield each, arrays_written or objects_written

    def _run(self) -> Any:
        if self._takes_futures:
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
                    region.latest = max(region.latest, self.number)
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
        holders = self._find_holders(value) if self._takes_objects else frozenset()
        with _shared.lock:
            self._value, self._holders = value, holders
            # Calls that are given the arrays must follow those that were given the future.
            if self._is_awaited and self._outcome:
                self._outcome.spans = tuple(map(span_of, mutable_parts(value)))
                for span in self._outcome.spans:
                    _shared.regions.cover(span, self._outcome)

    def _find_holders(self, value: Any) -> frozenset[Span]:
        """After `model.w = w; return w`, a call on `model` that was submitted earlier reaches the result too."""
        result = Addresses(map(span_of, mutable_parts(value)))
        sharing = [parts for parts in self._parts_by_argument() if result.overlap(map(span_of, parts))]
        objects = [part for parts in sharing for part in parts if not is_array(part)]
        return self._holders.union(map(span_of, objects)) if sharing else frozenset()

    def _resolve(self) -> None:
        """Puts results in the place of futures, and lets go of the memory that they turn out not to view."""

        def resolved(leaf: Any) -> Any:
            value = leaf.result() if isinstance(leaf, Future) else leaf
            if type(leaf) is Call:
                self._holders |= leaf._holders
            return value

        self._arguments = trees.replaced(self._arguments, resolved, {})
        parts = self._parts()
        used = Addresses([*map(span_of, parts), *self._holders])
        idle = {region for region in self.regions if region.spans and not used.overlap(region.spans)}
        self._guessed -= idle
        self.scheduler.let_go(self, idle)
        if self.surroundings:
            self.surroundings.find_gpu(parts)

    def _parts(self) -> list[Any]:
        return mutable_parts(_values(self._jitted, *self._arguments))

    def _parts_by_argument(self) -> list[list[Any]]:
        return list(map(mutable_parts, _values(self._jitted, *self._arguments)))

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
            self._before = [(part, _state(part)) for part in self._parts() if overtaken.overlap([span_of(part)])]

    def drop_references(self) -> None:
        super().drop_references()
        with _shared.lock:
            if self.failure:
                self.failure.keep(self._arguments)
            if _shared.alone is self:
                if self.failure:  # it must have regions to spoil
                    self.expect_company()
                _shared.alone = None
            self._arguments, self._before = ((), {}), ()
            self.surroundings = self._outcome = None
            self._guessed = frozenset()


def _state(part: Any) -> Any:
    return fingerprint(to_host(part)) if is_array(part) else list(map(id, contents(part)))


def _is_read_only(part: Any) -> bool:
    return isinstance(part, np.ndarray) and bool(part.__array_interface__["data"][1])  # `flags` may warn


def _needs_gradient(part: Any) -> bool:
    """Such a call runs another function, which records a tape, and has no footprint."""
    return gpu.is_tensor(part) and part.requires_grad and sys.modules["torch"].is_grad_enabled()
