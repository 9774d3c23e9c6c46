"""What every part of tracing shares: the trace in progress, the base of all stand-ins, and the signals."""

from __future__ import annotations

import itertools
import threading
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plait.tracing.trace import Trace


class _Active(threading.local):
    trace: Trace = None  # type: ignore[assignment]


active = _Active()


def current() -> Trace:
    """The trace that this thread is running."""
    return active.trace


class Declined(Exception):
    """This call cannot be recorded, so the real function must run on real objects. The message says why."""


class Overlap(Declined):
    """An outside array that is written shares memory with another."""


class ValuesNeeded(Exception):
    """A rule depends on data. Pending work runs, and then the rule starts again."""


class Abandoned(BaseException):
    """Tracing cannot pay, and nothing has happened yet that would forbid starting again without it."""


def is_interruption(error: BaseException) -> bool:
    """Whether `error` is Ctrl-C or a signal handler's. A handler is known by being handed the frame it interrupted."""
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for interrupted, frame in itertools.pairwise(frames):
        for value in frame.f_locals.values():
            if any(given is interrupted for given in (value[-1:] if type(value) is tuple else (value,))):
                return True
    return False


def to_the_end(bookkeeping: Callable[[], None]) -> None:
    """Runs it again if Ctrl-C cuts it short, since the traced code may catch that and carry on."""
    try:
        bookkeeping()
    except BaseException:
        bookkeeping()
        raise


def require(condition: object, reason: str = "") -> None:
    if not condition:
        raise Declined(reason)


class StandIn:
    """An object that only instrumented code may see, in place of a real one of type `kind`."""

    __slots__ = ()

    @property
    def kind(self) -> type:
        raise NotImplementedError

    def reveal(self) -> Any:
        """The real object. Pending work must have been committed."""
        raise NotImplementedError


class Deferred(StandIn):
    """Stands for an object that is made from arrays only if a use turns up that no handler knows."""

    real: Any = None

    def make(self) -> Any:
        raise NotImplementedError

    def reveal(self) -> Any:
        if self.real is None:
            self.real = self.make()
        return self.real


class Fixed:
    """An object of plait's that traced code only passes on. A replay requires the very same one."""


def is_a(value: object, base: type | tuple[type, ...]) -> bool:
    """`isinstance` without the look at `__class__`, which can run foreign code."""
    return issubclass(type(value), base)


def kind_of(value: Any) -> type:
    """What `type(value)` would be in the undecorated function."""
    return value.kind if is_a(value, StandIn) else type(value)
