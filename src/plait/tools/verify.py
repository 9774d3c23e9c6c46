"""`verify`: does a compiled call do what NumPy does, and if not, which line is to blame?

A last bit can grow into any difference, through a comparison or a cancellation, so no tolerance on the final result
tells rounding from a fault. Where the results differ, each operation is therefore launched alone, and compared with
NumPy on the very same inputs. If they all pass, what is left to blame is their fusion, which a bisection locates.
"""

from __future__ import annotations

import bisect
import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from plait.frontend import replay, transforms
from plait.frontend.jit import Jitted
from plait.frontend.run import ABANDONED, run
from plait.frontend.transfers import to_host
from plait.ir.graph import Source
from plait.tools.copies import snapshot
from plait.tools.differences import Allowance, Difference, differences, is_sum
from plait.tools.explain import unwrap
from plait.tools.recording import named_arguments
from plait.tracing.journal import leaves, redeemed
from plait.tracing.table import name_of
from plait.tracing.trace import Fallback, Trace

_UNDECORATING = threading.RLock()


class VerificationError(AssertionError):
    """A compiled call breaks the contract. `source` is the first line that differs."""

    def __init__(self, source: Source, message: str) -> None:
        super().__init__(source, message)
        self.source = source

    def __str__(self) -> str:
        return f"{self.source.file}:{self.source.line}: {self.args[1]}"


class Allowed(NamedTuple):
    """A difference that the contract allows."""

    source: Source
    operation: str
    reason: str


class Verdict(NamedTuple):
    exact: bool
    allowed: tuple[Allowed, ...] = ()
    fallbacks: tuple[Fallback, ...] = ()  # work that NumPy did both times
    derivatives: bool = False  # whether the call takes any, which are compiled both times

    def __repr__(self) -> str:
        lines = [f"  {file}:{line}: {operation}: {reason}" for (file, line), operation, reason in self.allowed]
        lines += [f"  fallback at {fallback}" for fallback in self.fallbacks]
        lines += ["  its derivatives are not checked: NumPy has none to compare with"] * self.derivatives
        return "\n".join(["agrees with NumPy " + ("bit for bit" if self.exact else "within the contract"), *lines])


class _Operation(NamedTuple):
    source: Source
    name: str
    values: list[Any]  # copies of its results, and then of its arguments
    allowance: Allowance | None  # if it ran alone
    sums: bool  # whether its launch held a float sum


class _Stepper(Trace):
    """Fuses the operations up to number `fused`, and launches each later one alone."""

    def __init__(self, fused: int = 0, *, checks: bool = False, keeps: int = -1) -> None:
        super().__init__(forced=True, extents_seen={})
        self._fused, self._checks, self._keeps = fused, checks, keeps
        self.operations = 0
        self.kept: _Operation | None = None
        self.allowed: dict[Allowed, None] = {}
        self.fault: VerificationError | None = None

    def end_operation(self) -> None:
        number, self.operations = self.operations, self.operations + 1
        if number < self._fused or self.levels:  # an operation that is being differentiated cannot be cut off
            return super().end_operation()
        function, args, kwargs, tickets = self.journal.last_call()
        wanted = len(self.journal) == 1 and (number == self._keeps or (self._checks and not self.fault))
        allowance = Allowance(function, redeemed(args), dict(redeemed(kwargs)), self.graph.nodes) if wanted else None
        sums = any(map(is_sum, self.graph.nodes))
        self.effect("it is being verified")
        values = leaves(redeemed([tickets, args, [value for _, value in kwargs]]))
        if number == self._keeps:
            arrays = snapshot([x if isinstance(x, np.ndarray | np.generic) else None for x in values])
            self.kept = _Operation(self.source, name_of(function), arrays, allowance, sums)
        if allowance and self._checks:
            self._check(name_of(function), values, len(tickets), allowance)
        return None

    def _check(self, name: str, values: list[Any], results: int, allowance: Allowance) -> None:
        try:
            expected = allowance.numpy()
        except Exception as error:
            self.fault = VerificationError(self.source, f"{name} succeeds, but NumPy raises {error!r}")
            return
        for position, (ours, numpy) in enumerate(zip(values, expected, strict=False)):
            path = f"the result of {name}" if position < results else f"after {name}, its operand"
            for difference in differences(ours, numpy, path) if isinstance(ours, np.ndarray | np.generic) else ():
                if not (excuse := allowance.excuse(position, difference)):
                    self.fault = VerificationError(self.source, str(difference))
                    return
                self.allowed[Allowed(self.source, name, excuse)] = None


@contextlib.contextmanager
def _undecorated(called: set[int]) -> Iterator[None]:
    """In this thread, decorated helpers run as written, or their faults would be in NumPy's answer too."""
    with _UNDECORATING:
        usual, thread = Jitted.__call__, threading.get_ident()

        def call(jitted: Jitted[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread:
                return usual(jitted, *args, **kwargs)
            called.add(id(jitted.__wrapped__))
            return jitted.__wrapped__(*args, **kwargs)

        Jitted.__call__ = call  # type: ignore[method-assign]
        try:
            yield
        finally:
            Jitted.__call__ = usual  # type: ignore[method-assign]


class _Trial:
    """Makes one call again and again, each time on new copies of its arguments."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self._call, self._random_state = function, (args, kwargs), np.random.get_state()
        self.helpers: set[int] = set()  # the identities of the decorated functions that it calls
        code = getattr(function, "__code__", None)
        self.source = Source(code.co_filename, code.co_firstlineno) if code else Source("<unknown>", 0)

    def outcome(self, way: Callable[[tuple[Any, ...], dict[str, Any]], Any]) -> dict[str, Any]:
        args, kwargs = snapshot(self._call)
        named = named_arguments(self.function, args, kwargs)
        try:
            with warnings.catch_warnings(action="ignore"):
                result, raised = way(args, kwargs), "nothing"
        except Exception as error:
            result, raised, self.error = None, type(error).__name__, error
        finally:
            np.random.set_state(self._random_state)
        return {"what it raises": raised, "the result": result} | {f"argument {k}": x for k, x in named.items()}

    def plain(self) -> dict[str, Any]:
        with _undecorated(self.helpers):
            return self.outcome(lambda args, kwargs: self.function(*args, **kwargs))

    def traced(self, trace: Trace) -> dict[str, Any]:
        def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            result = run(trace, self.function, args, kwargs)
            return self.function(*args, **kwargs) if result is ABANDONED else result

        return self.outcome(call)


def _first_difference(ours: dict[str, Any], numpy: dict[str, Any]) -> Difference | None:
    return next((found for name in ours for found in differences(ours[name], numpy[name], name)), None)


def verify(function: Any, /, *args: Any, **kwargs: Any) -> Verdict:
    """Runs a call in NumPy and compiled for the CPU, several times, on deep copies of the arguments.

    Raises `VerificationError`, which names the first line that differs, unless the contract allows the difference.
    An exception that both ways raise is passed on. Side effects outside the arguments happen in every run.
    """
    options, args = unwrap(function, args)
    trial = _Trial(options.__wrapped__, *to_host((args, kwargs)))
    expected, trace = trial.plain(), Trace(forced=True, extents_seen={})
    compiled = trial.traced(trace)
    difference = _first_difference(compiled, expected)
    if not difference and expected["what it raises"] != "nothing":
        raise trial.error
    if difference and (unstable := _first_difference(trial.plain(), expected)):
        raise ValueError(
            f"verify needs a call that can be repeated, but {unstable.path} differs between two runs in NumPy."
            " Pass random generators and other changing state as arguments, and fill all of an `np.empty`."
        )
    verdict = _locate(trial, compiled, expected, difference) if difference else Verdict(exact=True)
    if trace.program.recording:
        replayed = trial.outcome(replay.generate([trace.program.steps], ()))
        changed = replayed["the result"] is not replay.MISS and _first_difference(replayed, compiled)
        if changed and not _first_difference(trial.plain(), expected):
            raise VerificationError(trial.source, f"in a replay, {changed}")
    fallbacks = tuple(dict.fromkeys(trace.fallbacks))
    return verdict._replace(fallbacks=fallbacks, derivatives=id(transforms._start) in trial.helpers)


def _locate(trial: _Trial, compiled: dict[str, Any], expected: dict[str, Any], difference: Difference) -> Verdict:
    stepper = _Stepper(checks=True)
    apart = trial.traced(stepper)
    if stepper.fault:
        raise stepper.fault
    if not stepper.allowed and _first_difference(apart, expected):
        raise VerificationError(trial.source, f"each array operation is right, and yet {difference}")
    if _first_difference(compiled, apart):
        stepper.allowed[_blame_fusion(trial, apart, stepper.operations, difference)] = None
    return Verdict(exact=False, allowed=tuple(stepper.allowed))


def _blame_fusion(trial: _Trial, apart: dict[str, Any], operations: int, difference: Difference) -> Allowed:
    """Finds the operation that changes the outcome by being fused. Only a sum may, by taking another order."""

    def differs(fused: int) -> bool:
        return bool(_first_difference(trial.traced(_Stepper(fused)), apart))

    number = bisect.bisect_left(range(operations), True, key=differs)
    trial.traced(separate := _Stepper(keeps=number))
    trial.traced(together := _Stepper(number, keeps=number))
    alone, fused = separate.kept, together.kept
    if alone and fused and fused.sums and _differ_by_rounding(fused, alone):
        return Allowed(alone.source, alone.name, "fusion reorders a float sum or product")
    culprit = f"once {alone.name} is fused with the work before it" if alone else "as a whole"
    raise VerificationError(alone.source if alone else trial.source, f"{culprit}, {difference}")


def _differ_by_rounding(fused: _Operation, alone: _Operation) -> bool:
    """The sum may be this operation, or an earlier one whose error has reached an operand, which is all it takes."""
    pairs = enumerate(zip(fused.values, alone.values, strict=False))
    found = [(at, each) for at, (x, y) in pairs if x is not None and y is not None for each in differences(x, y, "")]
    floats = [(at, each) for at, each in found if each.wrong is not None and each.ours.dtype.kind in "fc"]
    scale = max(
        (abs(x[np.isfinite(x)]).max(initial=0) for x in map(np.asarray, alone.values) if x.dtype.kind in "fc"),
        default=0,
    )
    return bool(floats or not found) and all(
        np.allclose(each.ours, each.numpy, 0, np.finfo(each.ours.dtype).eps ** 0.5 * scale, equal_nan=True)
        or (alone.allowance and alone.allowance.excuse(at, each))
        for at, each in floats
    )
