"""`jvp`, `vjp`, `grad` and `value_and_grad`. This module is traced like the user's code.

Inside a trace, handlers take the calls of `_apply`. Outside one, it starts a trace of its own.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.frontend import differentiate
from plait.frontend.calls import handles
from plait.frontend.differentiate import Options, Tape
from plait.frontend.jit import Jitted
from plait.frontend.run import run
from plait.runtime import trees
from plait.runtime.gpu import is_tensor
from plait.tracing.context import current
from plait.tracing.trace import Trace


def jvp(fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`fun(*primals)` and its derivative along `tangents`. With `has_aux`, the auxiliary data comes third."""
    return _apply("jvp", fun, primals, tangents, has_aux)


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)` and its pullback. With `has_aux`, the auxiliary data comes third."""
    return _apply("vjp", fun, primals, has_aux)


@dataclass(eq=False, repr=False)
class Pullback:
    """Given a cotangent of a function's result, it gives a tuple with one for each argument."""

    tape: Tape
    saved: list[Any]

    def __call__(self, cotangent: Any) -> Any:
        return _apply("pull", self.tape, self.saved, cotangent)


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, *, allow_int: bool = False
) -> Callable[..., Any]:
    """The function that gives `fun`'s value, which is one float, and its gradient by the arguments `argnums`."""
    return _differentiated("value_and_grad", fun, _options(fun, argnums, has_aux, allow_int))


def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, *, allow_int: bool = False
) -> Callable[..., Any]:
    """Like `value_and_grad`, without the value. With `has_aux` it gives the gradient and the auxiliary data."""
    return _differentiated("grad", fun, _options(fun, argnums, has_aux, allow_int))


def stop_gradient[T](value: T) -> T:
    """An array, or a container of arrays, as a constant for every derivative that is being taken."""
    return _stopped(value)  # type: ignore[no-any-return]


def _options(fun: Any, argnums: Any, has_aux: bool, allow_int: bool) -> Options:
    if not callable(fun):
        raise TypeError(f"a gradient needs a function, not {fun!r}")
    several = isinstance(argnums, (tuple, list, range))
    numbers = tuple(map(operator.index, argnums)) if several else operator.index(argnums)
    return Options(numbers, bool(has_aux), bool(allow_int))


def _differentiated(transform: str, fun: Callable[..., Any], options: Options) -> Callable[..., Any]:
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        return _apply(transform, fun, options, *args, **kwargs)

    return _named_after(fun, differentiated)


def _named_after(fun: Any, differentiated: Callable[..., Any]) -> Callable[..., Any]:
    return functools.update_wrapper(differentiated, fun, updated=())


def _stopped(value: Any) -> Any:
    """Outside a trace, only PyTorch can be taking a derivative."""
    return trees.replaced(value, lambda leaf: leaf.detach() if is_tensor(leaf) else leaf, {})


def _apply(transform: str, subject: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _runner(subject)(transform, subject, *args, **kwargs)


def _apply_once(*args: Any, **kwargs: Any) -> Any:
    """For where `jit` would run plain NumPy, which cannot differentiate."""
    with np.errstate(all="ignore"):
        return run(Trace(forced=True, extents_seen={}), _apply_once, args, kwargs)


def _start(*args: Any, **kwargs: Any) -> Any:
    """What a runner decorates. In its trace a handler takes this call."""
    return _apply_once(*args, **kwargs)


@functools.lru_cache(256)
def _runner_for(code: object, *options: Any) -> Jitted[..., Any]:
    return Jitted(_start, *options)


def _runner(subject: Any) -> Jitted[..., Any]:
    """Replays are kept by code, so `grad(lambda ...)` in a loop finds them. A jitted `subject` lends its options."""
    if isinstance(subject, Tape):
        subject.runner = subject.runner or Jitted(_start, strict=False)
        return subject.runner  # type: ignore[no-any-return]
    options: tuple[bool, str | None, bool] = False, None, False
    while inner := subject.func if type(subject) is functools.partial else getattr(subject, "__wrapped__", None):
        options = (subject.strict, subject.device, subject.deterministic) if isinstance(subject, Jitted) else options
        subject = inner
    code: Any = getattr(subject, "__code__", None) or type(subject)
    return _runner_for(code, *options)


@handles(_apply, _apply_once)
def _apply_in_trace(transform: str, /, *args: Any, **kwargs: Any) -> Any:
    current().forced = True
    if transform == "vjp":
        result, tape, saved, aux = differentiate.record(*args)
        return result, current().heap.adopt(Pullback(tape, saved)), *aux
    return getattr(differentiate, transform)(*args, **kwargs)


handles(_named_after)(lambda fun, differentiated: differentiated)
handles(_stopped)(lambda value: differentiate.stop_gradient(value) if current().levels else value)
