"""`jitted.submit`: a call as a task of the process's engine, with its arguments' memory as the variables.

Two things are unknown when a call is submitted. The result of an unfinished call may be a view of any of its arguments,
so a call that takes its future holds all of those, and lets go when it begins. And a replay may miss, and the function
then write what it used only to read, so a call that misses first gets its memory to itself.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from plait.frontend.fingerprints import fingerprint
from plait.frontend.footprints import Footprint, contents, is_array, listener, mutable_parts, span_of
from plait.frontend.transfers import to_host
from plait.runtime import gpu, trees
from plait.runtime.devices import gpu_named
from plait.runtime.regions import Region, Regions, Span
from plait.runtime.scheduler import Scheduler
from plait.runtime.settings import settings
from plait.runtime.tasks import Task
from plait.runtime.workers import num_threads

if TYPE_CHECKING:
    from plait.frontend.jit import Jitted

MOST_INHERITED = 256  # regions that a call takes over from an unfinished one; beyond them, `submit` waits for that one
_PENDING: Any = object()


class _Shared:
    def __init__(self) -> None:
        self.scheduler = Scheduler(max(2, num_threads(), settings().gpu_streams))
        self.regions = Regions(self.scheduler)
        self.lock = threading.RLock()  # for the regions, and the order of the calls
        self.changed = threading.Condition()  # for the two sets, which only workers touch
        self.active: set[Call] = set()
        self.missed: set[Call] = set()


_shared = _Shared()
os.register_at_fork(after_in_child=functools.partial(_Shared.__init__, _shared))


def submit(jitted: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any]:
    _require_instance(jitted, args)
    parts = [mutable_parts(value, (Future,)) for value in (*args, *kwargs.values())]
    footprint = jitted._footprints.expected(args, kwargs)
    for part in (part for each in parts for part in each):
        if type(part) is Call and len(part.regions) > MOST_INHERITED:
            part.scheduler.wait_for(part)
    with _shared.lock:
        call = Call(jitted, args, kwargs, parts, footprint)
        _shared.scheduler.push(call)
    return call


def _require_instance(jitted: Jitted[..., Any], args: tuple[Any, ...]) -> None:
    """A bound method hands `.submit` on to its function, and the instance is lost."""
    code = getattr(jitted, "__code__", None)
    if code and code.co_varnames[:1] in (("self",), ("cls",)):
        *_, owner, name = "<locals>", *code.co_qualname.split(".")
        kinds = (args[0] if isinstance(args[0], type) else type(args[0])).__mro__ if args else ()
        if owner != "<locals>" and all(kind.__name__ != owner for kind in kinds):
            raise TypeError(f"submit does not bind a method: write {owner}.{name}.submit({code.co_varnames[0]}, ...)")


class Call(Task[Any]):
    """It is made under the lock."""

    def __init__(
        self,
        jitted: Jitted[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        parts: list[list[Any]],
        footprint: Footprint | None,
    ) -> None:
        self._jitted, self._arguments = jitted, (args, kwargs)
        self._outcome = Region(_shared.scheduler)  # stands for the result, whose addresses are not known yet
        self._value, self._is_awaited = _PENDING, False
        self._takes_futures = self._guesses = False
        self._before: list[tuple[Any, Any]] = []
        self._keep_modes = _torch_modes()

        uses: list[tuple[Any, bool]] = []
        for position, each in enumerate(parts):
            arrays = footprint is None or position in footprint.written
            objects = footprint is None or footprint.changes_objects
            uses += self._uses(each, arrays_written=arrays, objects_written=objects)
        self._launch = _on_a_stream(jitted.device, [part for part, _ in uses])
        spans = [(span_of(part), written) for part, written in uses if type(part) is not Region]
        for span, written in spans:
            for address in span if written else ():
                _shared.regions.cut(address)
        reads: list[Region] = []
        writes = [self._outcome]
        for span, written in spans:
            (writes if written else reads).extend(_shared.regions.cover(span))
        for part, written in uses:
            if type(part) is Region:
                regions = writes if written else reads
                regions += [part, *(region for span in part.spans for region in _shared.regions.cover(span))]
        super().__init__(_shared.scheduler, self._run, (*dict.fromkeys(reads),), (*dict.fromkeys(writes),))

    @property
    def regions(self) -> tuple[Region, ...]:
        return cast("tuple[Region, ...]", self.reads + self.writes)

    def _uses(self, parts: list[Any], *, arrays_written: bool, objects_written: bool) -> Iterator[tuple[Any, bool]]:
        """Each array, object or region that an argument stands for, and whether it counts as written."""
        for part in parts:
            if type(part) is np.ndarray and not part.flags.writeable:
                yield part, False
            elif not isinstance(part, Future):
                written = arrays_written if is_array(part) else objects_written
                self._guesses |= not written
                yield part, written or _needs_gradient(part)
            elif type(part) is Call and part._value is not _PENDING:
                self._takes_futures = True
                held = mutable_parts(part._value, (Future,))
                yield from self._uses(held, arrays_written=arrays_written, objects_written=objects_written)
            else:
                self._takes_futures = self._guesses = True
                if type(part) is Call:
                    part._is_awaited = True
                for each in part.regions if type(part) is Call else (part,):
                    yield each, arrays_written or objects_written

    def _run(self) -> Any:
        launch = self._launch
        if self._takes_futures:
            parts = self._resolve()
            launch = launch or _on_a_stream(None, parts)
        with _shared.changed:
            while _shared.missed and any(c.number < self.number and self._meets(c) for c in _shared.missed):
                _shared.changed.wait()
            _shared.active.add(self)
        listener.on_miss = self._claim if self._guesses else None
        try:
            with self._keep_modes():
                value = (launch or _call)(self._jitted, *self._arguments)
        finally:
            listener.on_miss = None
            with _shared.changed:
                for region in self.regions:
                    region.latest = max(region.latest, self.number)
                _shared.active.discard(self)
                if _shared.missed:
                    _shared.missed.discard(self)
                    _shared.changed.notify_all()
        if any(_state(part) != state for part, state in self._before):
            self._jitted._footprints.note(*self._arguments, []).opaque = True
            raise RuntimeError(
                f"{self._jitted!r} changed an argument that it had only read so far, and a later call has already read "
                "the old contents. From now on its arguments count as written."
            )
        with _shared.lock:
            self._value = value
            if self._is_awaited:  # calls that are given the arrays must follow those that were given the future
                self._outcome.spans = tuple(map(span_of, mutable_parts(value, (Future,))))
                for span in self._outcome.spans:
                    _shared.regions.cover(span, self._outcome)
        return value

    def _resolve(self) -> list[Any]:
        """Puts results in the place of futures, and lets go of the memory that they turn out not to view."""
        self._arguments = trees.replaced(self._arguments, lambda x: x.result() if isinstance(x, Future) else x, {})
        parts = self._parts()
        spans: list[Span] = list(map(span_of, parts))
        idle = {region for region in self.regions if region.spans and not region.overlaps(spans)}
        self.scheduler.let_go(self, idle)
        return parts

    def _parts(self) -> list[Any]:
        args, kwargs = self._arguments
        return mutable_parts((*args, *kwargs.values()), (Future,))

    def _meets(self, other: Task[Any]) -> bool:
        return not set(self.regions).isdisjoint(other.reads + other.writes)

    def _claim(self) -> None:
        """The replay has missed, having changed nothing. Waits until no other call is using its memory."""
        listener.on_miss = None
        with _shared.changed:
            _shared.active.discard(self)
            _shared.missed.add(self)
            _shared.changed.notify_all()
        for earlier in filter(self._meets, self.scheduler.before(self)):
            self.scheduler.wait_for(earlier)
        with _shared.changed:
            _shared.changed.wait_for(lambda: not any(map(self._meets, _shared.active)))
        if overtaken := [region for region in self.regions if region.latest > self.number]:
            parts = [part for part in self._parts() if any(r.overlaps([span_of(part)]) for r in overtaken)]
            self._before = [(part, _state(part)) for part in parts]

    def drop_references(self, *spoiled: object) -> None:
        super().drop_references(self._arguments)
        del self._arguments, self._before, self._launch, self._outcome


def _call(jitted: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return jitted(*args, **kwargs)


def _state(part: Any) -> Any:
    return fingerprint(to_host(part)) if is_array(part) else list(map(id, contents(part)))


def _on_a_stream(device: str | None, parts: list[Any]) -> Callable[..., Any] | None:
    """What takes the place of `_call` if the call will run on a GPU."""
    for part in filter(gpu.is_on_gpu, parts) if gpu.cuda_in_use() else ():
        return gpu.gpu_at(gpu.gpu_of(part)).on_next_stream(_call, for_tensors=gpu.is_tensor(part))
    return None if device is None or device == "cpu" else gpu_named(device).on_next_stream(_call)


def _needs_gradient(part: Any) -> bool:
    """Such a call runs another function, which records a tape, and has no footprint."""
    return gpu.is_tensor(part) and part.requires_grad and sys.modules["torch"].is_grad_enabled()


def _torch_modes() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """PyTorch keeps its modes for each thread, where a copy of the context does not reach."""
    if (torch := sys.modules.get("torch")) is None:
        return contextlib.nullcontext
    return functools.partial(_in_modes, torch, torch.is_inference_mode_enabled(), torch.is_grad_enabled())


@contextlib.contextmanager
def _in_modes(torch: Any, inference: bool, gradients: bool) -> Iterator[None]:
    with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
        yield
