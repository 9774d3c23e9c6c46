"""Generators that the traced code made and handed out. Their frames are instrumented, so they need their trace."""

from __future__ import annotations

import functools
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plait.tracing.trace import Trace


def drive(trace: Trace, steps: Any) -> Generator[Any, Any, Any]:
    """Lets foreign code run a local generator, at any later time."""
    started = steps.gi_suspended
    driver = _driver(trace, steps, started)
    driver.__name__, driver.__qualname__ = steps.__name__, steps.__qualname__  # type: ignore[attr-defined]
    if started:
        next(driver)  # so that it takes `send` too
    return driver


def _driver(trace: Trace, steps: Any, started: bool) -> Generator[Any, Any, Any]:
    value, resume = None, functools.partial(steps.send, None)
    while True:
        try:
            if started:
                resume = functools.partial(steps.send, (yield value))
        except Exception as error:
            resume = functools.partial(steps.throw, error)
        started = True
        with trace.running():
            try:
                value = resume()
            except StopIteration as stop:
                trace.commit()
                return trace.heap.reveal(stop.value)
            finally:
                trace.commit()
            value = trace.heap.reveal(value)
