"""Runs a script as Python would, and watches the decorated functions that it calls."""

from __future__ import annotations

import builtins
import dataclasses
import functools
import inspect
import operator
import os
import sys
import threading
import time
import types
from collections import Counter
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, NamedTuple

from plait.frontend import jit, pure_calls, transforms
from plait.frontend.jit import Jitted
from plait.runtime.settings import settings
from plait.tools.guards import failed_guard
from plait.tools.recording import Recording, name_of
from plait.tools.report import Note, Report, Usage
from plait.tracing.trace import Fallback


class _Call(NamedTuple):
    """A call as the script wrote it."""

    name: str
    function: Any
    args: tuple[Any, ...]


def _derivative(transform: str, subject: Any, *rest: Any) -> _Call:
    if transform == "pull":
        return _Call("a pullback", None, rest[-1:])
    primals = rest[0] if transform in ("jvp", "vjp") else rest[1:]
    return _Call(f"{transform}({name_of(subject)})", subject, tuple(primals) if type(primals) in (tuple, list) else ())


class _Record:
    """All calls of one function. Its decorations in a loop or a closure share one."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.calls = self.traces = 0
        self.seconds = self.tracing_seconds = 0.0
        self.fallbacks: list[Fallback] = []
        self.failed_guards: Counter[str] = Counter()
        self.traced: Report | None = None  # the latest

    def report(self) -> Report:
        reason = "PLAIT_DISABLE is set" if settings().disable else "floating-point errors are not quiet"
        report = self.traced or Report(self.name, None, "numpy", reason, Note("not compiled", None, reason))
        usage = Usage(self.calls, self.seconds, self.traces, self.tracing_seconds, self.failed_guards)
        return dataclasses.replace(report, name=self.name, usage=usage, fallbacks=tuple(self.fallbacks))


class _Running(threading.local):
    def __init__(self) -> None:
        self.traces: dict[_Record, list[Recording]] = {}  # for each call in progress


class Watcher:
    """From its making on, it sees each call of a decorated function that is not part of another's trace."""

    def __init__(self) -> None:
        self._records: dict[object, _Record] = {}
        self._under_autograd: dict[object, Any] = {}  # functions, by the counters that their twins share
        self._running, self._lock = _Running(), threading.Lock()
        self._call = Jitted.__call__
        Jitted.__call__ = lambda jitted, /, *args, **kwargs: self._watch(jitted, args, kwargs)  # type: ignore[method-assign]
        Jitted._new_trace = lambda *call, **options: self._new_trace(*call, **options)  # type: ignore[method-assign]

    def reports(self) -> list[Report]:
        """The function that took longest comes first."""
        return [record.report() for record in sorted(self._records.values(), key=lambda record: -record.seconds)]

    def _as_written(self, jitted: Jitted[..., Any], args: tuple[Any, ...]) -> _Call:
        """Derivatives and autograd go through decorated functions of plait's, which stand for the script's."""
        function: Any = jitted.__wrapped__
        if function is transforms._start:
            return _derivative(*args)
        if function is operator.call and args:  # for a function that was unpickled
            return _Call(name_of(args[0]), args[0], args[1:])
        driver = function.func if type(function) is functools.partial else function
        if driver is pure_calls.forward:
            function = self._under_autograd[jitted._counts] = function.args[0]
            return _Call(name_of(function), function, ())
        if driver is pure_calls.back or driver is pure_calls.forward_and_back:
            function = self._under_autograd[jitted._counts]
            return _Call(f"backward({name_of(function)})", function, ())
        return _Call(name_of(function), function, args)

    def _record(self, call: _Call) -> _Record:
        key = id(getattr(call.function, "__code__", None)), call.name
        return self._records.get(key) or self._records.setdefault(key, _Record(call.name))

    def _watch(self, jitted: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        record, running = self._record(self._as_written(jitted, args)), self._running.traces
        if record in running:  # recursion, or the twin that a call on tensors goes through
            return self._call(jitted, *args, **kwargs)
        running[record], start = [], time.perf_counter()
        try:
            return self._call(jitted, *args, **kwargs)
        finally:
            seconds, traces = time.perf_counter() - start, running.pop(record)
            with self._lock:
                record.calls, record.seconds = record.calls + 1, record.seconds + seconds
                record.traces += len(traces)
                record.tracing_seconds += seconds * bool(traces)
                for trace in traces:
                    record.traced = trace.report()
                    record.fallbacks += trace.fallbacks

    def _new_trace(self, jitted: Jitted[..., Any], args: Any, kwargs: Any, **options: Any) -> Recording:
        record = self._record(call := self._as_written(jitted, args))
        variants = jitted._variants.get(jit._kinds(args, kwargs))
        if variants and variants.paths:
            code = getattr(call.function, "__code__", None)
            own = zip(call.args, inspect.getargs(code).args[: code.co_argcount] if code else [], strict=False)
            skipped = len(args) - len(call.args)
            names = {at: name for at, (x, name) in enumerate(own, skipped) if at >= 0 and args[at] is x}
            record.failed_guards[failed_guard(variants.paths, args, kwargs, names)] += 1
        elif jitted._variants and not variants:
            kinds = (f"{x.ndim}-d {x.dtype}" if hasattr(x, "dtype") else type(x).__name__ for x in call.args or args)
            record.failed_guards[f"the arguments are of new kinds: {', '.join(kinds)}"] += 1
        trace = Recording(call.function, call.args, kwargs, **options)
        trace.inputs = {stage.executable: stage.arguments for stage in record.traced.stages} if record.traced else {}
        self._running.traces.get(record, []).append(trace)
        return trace


def run_script(script: str, source: bytes, arguments: list[str]) -> None:
    """Unlike `runpy`, it leaves the script in place as `__main__`, for its threads and exit handlers."""
    file = os.path.abspath(script)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__file__=file, __builtins__=builtins, __loader__=SourceFileLoader("__main__", file))
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(file).resolve().parent)
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        sys.excepthook(type(error), _without_our_frames(error), error.__traceback__)
        sys.excepthook = lambda *_: None
        raise  # so that Python picks the exit status


def _without_our_frames(error: BaseException) -> BaseException:
    entries, entry = [], error.__traceback__
    while entry:
        entries += [entry] * (entry.tb_frame.f_globals is not globals())
        entry = entry.tb_next
    for kept in reversed(entries):
        kept.tb_next, entry = entry, kept
    return error.with_traceback(entry)
