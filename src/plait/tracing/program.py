"""The straight-line Python program that repeats a trace: reads, guards, scalar arithmetic and launches."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

MOST_STEPS = 50_000

# Written out, an operator is as quick in a replay as in the function.
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_SIGNS |= {f"i{name}": sign for name, sign in _SIGNS.items()}  # only numbers get here, and those never change in place
_SIGNS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_INFIX = {id(getattr(operator, name)): f"{{}} {sign} {{}}" for name, sign in _SIGNS.items()}

# For each random generator that has drawn: the function and arguments that put its state back.
type UndoLog = dict[object, tuple[Any, ...]]


def undo(log: UndoLog) -> None:
    for function, *args in reversed(log.values()):
        function(*args)


class Known:
    """A value of this call, and the variable that holds its counterpart in a replay. A constant has no variable."""

    __slots__ = ("value", "variable")

    def __init__(self, value: Any, variable: int | None = None) -> None:
        self.value, self.variable = value, variable


class Constant:
    """An object that a step refers to. Equal constants are interchangeable."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any) -> None:
        self.value, self.key = value, _key(value)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.key == other.key


def _key(value: Any) -> object:
    kind = type(value)
    if kind is tuple:
        return tuple, *map(_key, value)
    if kind is slice:
        return slice, *map(_key, (value.start, value.stop, value.step))
    if kind in (int, str, bytes):
        return kind, value
    if kind in (float, complex) or issubclass(kind, np.number):
        return kind, np.asarray(value).tobytes()
    return id(value)


class Step(NamedTuple):
    """An expression: `template`, which is always plait's own text, filled with variables and constants."""

    # "let"; "pure", a let that may be dropped if unused; "draw", one that adds to `log`; "launch"; "write", a launch
    # that writes outside arrays; "check"; or "return"
    role: str
    variable: int | None
    template: str
    operands: tuple[int | Constant, ...]


def slots(count: int) -> str:
    return "{}, " * count


class Program:
    """Records steps until something happens that a replay could not repeat. Operands are `Known` or constants."""

    ARGS, KWARGS = 0, 1

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.obstacle: str | None = None
        self.observer: Callable[[Any, tuple[Any, ...]], None] | None = None  # of each value and what it is made from
        self._made: dict[Hashable, Known | None] = {}

    @property
    def recording(self) -> bool:
        return self.obstacle is None

    def stop(self, obstacle: str) -> None:
        if self.recording:
            self.obstacle, self.steps, self._made = obstacle, [], {}

    def let(self, value: Any, template: str, *operands: Any, role: str = "let", shared: bool = True) -> Known:
        """Names `value`, which the expression gave. Nothing changes while recording, so a `shared` one runs once."""
        if self.observer and role not in ("launch", "write"):
            self.observer(value, operands)
        if not self.recording:
            return Known(value)
        key = template, _names(operands)
        if shared and (made := self._made.get(key)):
            return made
        known = Known(value, len(self.steps) + 2)
        if shared:
            self._made[key] = known
        self._append(Step(role, known.variable, *key))
        return known

    def apply(self, function: Callable[..., Any], *operands: Any, role: str = "let", shared: bool = True) -> Known:
        """Calls a function whose result depends on its arguments alone."""
        value = function(*(x.value if type(x) is Known else x for x in operands))
        if all(type(x) is not Known or x.variable is None for x in operands) and shared:
            if self.observer:
                self.observer(value, operands)
            return Known(value)
        if template := _INFIX.get(id(function)):
            return self.let(value, template, *operands, role=role, shared=shared)
        return self.let(value, f"{{}}({slots(len(operands))})", function, *operands, role=role, shared=shared)

    def check(self, template: str, *operands: Any) -> None:
        """Guards a condition that holds now."""
        if self.recording and (key := (template, _names(operands))) not in self._made:
            self._made[key] = None
            self._append(Step("check", None, *key))

    def expect(self, known: Known, comparison: str = "is") -> Any:
        """Guards that `known` keeps its value, and gives that value."""
        if known.variable is not None:
            self.check(f"{{}} {comparison} {{}}", known, known.value)
        return known.value

    def expect_type(self, known: Known) -> None:
        if known.variable is not None:
            self.check("type({}) is {}", known, type(known.value))

    def finish(self, result: Known) -> None:
        if self.recording:
            self._append(Step("return", None, "{}", _names((result,))))

    def _append(self, step: Step) -> None:
        self.steps.append(step)
        if len(self.steps) > MOST_STEPS:
            self.stop("the call takes too many steps")


def _names(operands: tuple[Any, ...]) -> tuple[int | Constant, ...]:
    return tuple(
        Constant(x) if type(x) is not Known else Constant(x.value) if x.variable is None else x.variable
        for x in operands
    )
