"""The decorator, and its choice among three levels: replay, retrace and plain NumPy."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from plait.compiler import Target
from plait.frontend import calls, replay, transfers  # noqa: F401  # `calls` brings in NumPy's rules
from plait.frontend.footprints import Footprints, listener
from plait.frontend.replay import MISS
from plait.runtime import counters
from plait.runtime.devices import check_name, warn_of_fallback
from plait.runtime.imports import late_import, start_opening_llvm
from plait.runtime.mirrors import Visit
from plait.runtime.settings import settings
from plait.tracing.cost import SLACK
from plait.tracing.error_mode import is_quiet
from plait.tracing.methods import BoundMethod, Decorated
from plait.tracing.trace import Trace

if TYPE_CHECKING:
    from concurrent.futures import Future

MOST_KINDS = 32  # combinations of the arguments' types, dtypes and ranks that get replays
MOST_PATHS = 32  # replays for one such combination
MOST_VERDICTS = 256  # signatures remembered as not worth tracing; beyond them, none is traced
MOST_NOVEL_TRACES = 128  # traces that needed a graph not seen before; beyond them, none is traced
MOST_WARM_UPS = 8  # a cache that keeps missing is an effect like any other
MOST_TOLD_APART = 16  # arguments that choose the replays to try and the verdict; the guards check them all
MOST_LATE_MISSES = 16  # calls that run in NumPy after a replay has launched for them, unless hits far outnumber them
MOST_FAILURES = 8  # traces that ended in an exception and did not pay


class FallbackError(RuntimeError):
    """Under `strict=True`, some array work ran in NumPy. The call has run to its end."""


def _fallback_error(trace: Trace) -> FallbackError:
    reasons = [*map(str, trace.fallbacks)] or [repr(trace.compile_error)]
    return FallbackError("\n".join(["this array work does not compile:", *reasons]))


class Stats(NamedTuple):
    traces: int
    compiles: int
    launches: int
    fallbacks: int


class _Counts:
    __slots__ = Stats._fields

    def __init__(self) -> None:
        self.traces = self.compiles = self.launches = self.fallbacks = 0


_overall = _Counts()


class _Variants:
    """The replays for one kind of arguments."""

    def __init__(self) -> None:
        self.paths: list[replay.Path] = []
        self.attempts = self.late_misses = 0
        self.exact = True  # whether each gives NumPy's bits


def _miss(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return MISS


def _kinds(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    values = ((*args, *kwargs.values()) if kwargs else args)[:MOST_TOLD_APART]
    return tuple([(x.dtype.num, x.ndim) if type(x) is np.ndarray else id(type(x)) for x in values])


def _signature(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    """What a verdict of the cost rule covers: the kinds of the arguments, and their sizes within a factor of 2."""
    return tuple([_scale(x) for x in ((*args, *kwargs.values()) if kwargs else args)[:MOST_TOLD_APART]])


def _scale(value: Any) -> Hashable:
    kind = type(value)
    if kind is np.ndarray:
        return value.dtype.num, value.size.bit_length()
    if kind is int:
        return int.bit_length(value >> 16)
    return id(value if kind is bool else kind)  # a flag such as `verbose` often decides the level


def _of_the_function(name: str) -> property:
    return property(
        lambda self: getattr(self.__wrapped__, name), lambda self, new: setattr(self.__wrapped__, name, new)
    )


class Jitted[**P, R](Decorated):
    """A function that `jit` has decorated."""

    # Slots keep this state out of the `__dict__` that `functools.wraps` copies from one wrapper to the next.
    __slots__ = (
        *("__dict__", "__weakref__", "_counts", "_extents_seen", "_failures", "_graphs_seen", "_novel_traces"),
        *("_plain", "_replay", "_replays", "_twins", "_variants", "_warm_ups", "deterministic", "device", "strict"),
        *("_footprints", "_for_tensors"),
    )
    __wrapped__: Callable[P, R]
    # With these, `inspect` sees a generator or coroutine function for what it is.
    __code__, __defaults__, __kwdefaults__ = map(_of_the_function, ("__code__", "__defaults__", "__kwdefaults__"))

    def __init__(
        self, function: Callable[P, R], strict: bool, device: str | None = None, deterministic: bool = False
    ) -> None:
        functools.update_wrapper(self, function)
        self.strict, self.device, self.deterministic = strict, device, deterministic
        self._twins: dict[Hashable, Jitted[..., Any]] = {}  # they keep what calls on a GPU or tensors have learned
        self._for_tensors = False  # whether its arrays stand for tensors
        self._counts, self._footprints = _Counts(), Footprints()
        self._replay: replay.Replay = _miss
        self._replays: dict[Hashable, replay.Replay] = {}
        self._variants: dict[Hashable, _Variants] = {}
        self._plain: dict[Hashable, bool] = {}  # with each, whether a replay launches before it misses
        self._extents_seen: dict[Hashable, int | None] = {}
        self._graphs_seen: set[int] = set()
        self._novel_traces = self._failures = self._warm_ups = 0

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._replay(args, kwargs)
        if result is MISS and (result := self._trace_if_worthwhile(args, kwargs)) is MISS:
            return self.__wrapped__(*args, **kwargs)
        return result

    def submit(self, /, *args: Any, **kwargs: Any) -> Future[R]:
        """Starts the call, after the earlier ones whose memory it conflicts with. An argument may be a future."""
        future: Future[R] = late_import("plait.frontend.submit").submit(self, args, kwargs)
        return future

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        function = self.__wrapped__
        binds = hasattr(type(function), "__get__") and not isinstance(function, types.MethodType | functools.partial)
        return BoundMethod(self, instance) if binds and instance is not None else self

    def __reduce__(self) -> Any:
        """By name if that finds this very object, as for a function; otherwise as a new decoration."""
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        # cloudpickle sends the functions of `__main__` by value, since the receiver has another `__main__`.
        by_value = self.__module__ == "__main__" and "cloudpickle" in sys._getframe(1).f_code.co_filename
        options = self.strict, self.device, self.deterministic
        return name if found is self and not by_value else (_received, (self.__wrapped__, *options))

    def __repr__(self) -> str:
        return f"plait.jit({self.__wrapped__!r})"

    def _twin(self, key: Hashable, function: Callable[..., Any]) -> Jitted[..., Any]:
        """`function` with these options and counters."""
        if (twin := self._twins.get(key)) is None:
            twin = Jitted(function, self.strict, self.device, self.deterministic)
            twin._counts, twin._footprints, twin._for_tensors = self._counts, self._footprints, key == "tensors"
            self._twins[key] = twin
        return twin

    def _call_with_tensors(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensors = late_import("plait.frontend.tensors")
        twin, kinds = self._twin("tensors", self.__wrapped__), _kinds(args, kwargs)
        if kinds not in self._replays and len(self._replays) < MOST_KINDS and not settings().disable:
            self._install(kinds, tensors.shortcut(twin))
        return tensors.call(twin, args, kwargs)

    def _call_on_gpu(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        kinds, library = _kinds(args, kwargs), "torch" if self._for_tensors else "cupy"
        if self.device in (None, "cuda") and kinds not in self._replays and len(self._replays) < MOST_KINDS:
            self._install(kinds, functools.partial(transfers.call_if_plain, self._call_in, library))
        return transfers.call_on_gpu(self._call_in, self.device, (args, kwargs))

    def _call_in(self, visit: Visit, arguments: transfers.Arguments) -> Any:
        twin = self._twin((visit.gpu, visit.stay), self.__wrapped__)
        result = twin._replay(*arguments)
        if result is MISS and (result := twin._trace_if_worthwhile(*arguments, on_gpu=True)) is MISS:
            visit.leave()
            return self.__wrapped__(*arguments[0], **arguments[1])
        return result

    def _trace_if_worthwhile(self, args: tuple[Any, ...], kwargs: dict[str, Any], on_gpu: bool = False) -> Any:
        if not (on_gpu or self._for_tensors) and transfers.holds_tensors(args, kwargs):
            return self._call_with_tensors(args, kwargs)
        if not on_gpu and (self.device not in (None, "cpu") or transfers.holds_gpu_arrays(args, kwargs)):
            return self._call_on_gpu(args, kwargs)
        if listener.on_miss:
            listener.on_miss()
        signature = _signature(args, kwargs)
        if signature in self._plain or settings().disable:
            if self._plain.get(signature):
                self._count_late_miss(_kinds(args, kwargs))
            return MISS
        forced = self.strict or on_gpu or settings().force
        given_up = len(self._plain) >= MOST_VERDICTS or self._novel_traces >= MOST_NOVEL_TRACES
        if not forced and (given_up or not is_quiet()):
            return MISS

        start_opening_llvm()
        late_import("plait.frontend.run")  # It brings in the `bytecode` library.
        from plait.frontend.run import ABANDONED, run

        target = Target(on_gpu, on_gpu and self.deterministic)
        trace = self._new_trace(args, kwargs, forced=forced, extents_seen=self._extents_seen, target=target)
        trace.notes_writes = self._for_tensors or on_gpu
        kinds = _kinds(args, kwargs)
        variants = self._variants.get(kinds)
        if variants.attempts >= MOST_PATHS if variants else len(self._variants) >= MOST_KINDS:
            trace.program.stop("its calls are too varied to replay")
        compiles = counters.compiles
        try:
            result = run(trace, self.__wrapped__, args, kwargs)
        except Exception:
            if self.strict and trace.compile_error:
                raise _fallback_error(trace) from trace.compile_error
            self._failures += not trace.worth_repeating
            if self._failures > MOST_FAILURES and not trace.worth_repeating:
                self._plain[signature] = False
            raise
        finally:
            self._count(trace, counters.compiles - compiles)
        if self.strict and trace.fallbacks:
            raise _fallback_error(trace) from trace.compile_error
        for source, operation, reason in filter(None, [*trace.fallbacks, trace.left_gpu]) if on_gpu else ():
            warn_of_fallback(f"{operation}: {reason}", *source)
        footprint = self._footprints.note(args, kwargs, trace.written)
        footprint.opaque |= trace.had_effects and not trace.warming
        footprint.changes_objects |= trace.made_stores or bool(trace.undo_log)
        footprint.replayed |= trace.program.recording
        if trace.program.recording:
            self._learn(kinds, trace.program.steps, exact=not trace.ledger.rounded_differently)
        elif trace.warming and self._warm_ups < MOST_WARM_UPS:
            self._warm_ups += 1
        elif result is ABANDONED or not trace.worth_repeating:
            self._plain[signature] = trace.ledger.elements > SLACK and bool(trace.launches)
        return MISS if result is ABANDONED else result

    def _new_trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], **options: Any) -> Trace:
        """`plait explain` replaces this and `__call__`, so that no other process pays for being watched."""
        return Trace(**options)

    def _count(self, trace: Trace, compiles: int) -> None:
        for counts in (self._counts, _overall):
            counts.traces += 1
            counts.compiles += compiles
            counts.launches += len(trace.launches)
            counts.fallbacks += len(trace.fallbacks)
        graphs = set(map(id, trace.launches))
        if self._novel_traces < MOST_NOVEL_TRACES and not graphs <= self._graphs_seen:
            self._novel_traces += 1
            self._graphs_seen |= graphs

    def _count_late_miss(self, kinds: Hashable) -> None:
        """Drops replays that mostly waste their launches, if NumPy gives the same bits."""
        if (variants := self._variants.get(kinds)) and variants.paths and variants.exact:
            variants.late_misses += 1
            if variants.late_misses > max(MOST_LATE_MISSES, self._counts.launches // 8):
                variants.paths, variants.attempts = [], MOST_PATHS
                self._install(kinds, _miss)

    def _learn(self, kinds: Hashable, path: replay.Path, *, exact: bool) -> None:
        """Takes no lock: threads that race here lose a path at worst, and trace it again."""
        variants = self._variants.setdefault(kinds, _Variants())
        variants.attempts += 1
        variants.exact &= exact
        if path in variants.paths:
            return
        paths = variants.paths = [*variants.paths, path]
        self._install(kinds, replay.generate(paths, (self._counts, _overall)))

    def _install(self, kinds: Hashable, new: replay.Replay) -> None:
        replays = self._replays
        replays[kinds] = new
        self._replay = new if len(replays) == 1 else lambda *call: replays.get(_kinds(*call), _miss)(*call)


def _received(function: Callable[..., Any], *options: Any) -> Jitted[..., Any]:
    """Each task of a cluster gets a copy of its own, with its own globals. Those of equal code share their replays."""
    jitted = Jitted(function, *options)
    if type(function) is types.FunctionType:
        caller = _caller_of_copies(function.__code__, *options)
        jitted._replay, jitted._counts = lambda args, kwargs: caller(function, *args, **kwargs), caller._counts
    return jitted


@functools.lru_cache(256)
def _caller_of_copies(code: types.CodeType, *options: Any) -> Jitted[..., Any]:
    return Jitted(operator.call, *options)


@overload
def jit[**P, R](
    function: Callable[P, R], /, *, strict: bool = False, device: str | None = None, deterministic: bool = False
) -> Jitted[P, R]: ...
@overload
def jit[**P, R](
    *, strict: bool = False, device: str | None = None, deterministic: bool = False
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...


def jit(
    function: Any = None, /, *, strict: bool = False, device: str | None = None, deterministic: bool = False
) -> Any:
    """Compiles the NumPy code in a function or method. The result does what the function does.

    With `strict=True` it compiles however small the input, and raises `FallbackError` if any array work ran in NumPy.
    A call runs on the GPU that holds its arguments; `device="cuda"` moves host arrays there, and the results back.
    With `deterministic=True`, float scatters give the same bits on every run there, as they always do on the CPU.
    """
    if device is not None:
        check_name(device)
    decorate = functools.partial(jit, strict=strict, device=device, deterministic=deterministic)
    if function is None:
        return decorate
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__))
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"jit needs a function, not {function!r}")
    return Jitted(function, strict, device, deterministic)


def stats(function: Any = None) -> Stats:
    """A snapshot of the counters of one decorated function, or of all. `compiles` counts runs of LLVM."""
    if function is None:
        return Stats(_overall.traces, counters.compiles, _overall.launches, _overall.fallbacks)
    jitted = getattr(function, "__func__", function)
    if not isinstance(jitted, Jitted):
        raise TypeError("stats needs a function that is decorated with plait.jit")
    return Stats(*(getattr(jitted._counts, name) for name in Stats._fields))
