"""Says in words why a function's replays did not fit a call."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.frontend.replay import Path
from plait.tracing.program import Constant, Program, Step

_LONGEST_EXPRESSION = 120
_COMPUTED = "<computed>"
_UNFIT = "its kernels do not fit the dtypes, shapes, layout or overlap of "


def failed_guard(paths: Sequence[Path], args: tuple[Any, ...], kwargs: dict[str, Any], names: dict[int, str]) -> str:
    """The guard that failed on the path that went furthest. `names` are those of the arguments, by position."""
    return max((_Walk(args, kwargs, names).follow(path) for path in paths), key=lambda outcome: outcome[0])[1]


class _Walk:
    """Takes a path's steps as a replay does, but none that changes anything, and spells each as Python."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], names: dict[int, str]) -> None:
        self.values: dict[int | None, Any] = {Program.ARGS: args, Program.KWARGS: kwargs}
        self.spellings: dict[int | None, str] = {Program.ARGS: "args", Program.KWARGS: "kwargs"}
        self.names = {f"args[{at}]": name for at, name in names.items()} | {f"kwargs[{x!r}]": x for x in kwargs}

    def follow(self, path: Path) -> tuple[int, str]:
        last_check = max(at for at, step in enumerate(path) if step.role == "check")
        for at, step in enumerate(path[: last_check + 1]):
            if step.role == "draw":
                return at, "a guard after a random draw"
            if step.role == "write":  # the last step that can miss
                return at, self._unfit(step)
            spelling = self._spelled(step)
            try:
                values = {f"v{number}": self._value(x) for number, x in enumerate(step.operands)}
                value = eval(step.template.format(*values), values)  # a template is plait's own text
                if step.role == "check" and not value:
                    on_data = _COMPUTED in spelling
                    return at, "the data takes another branch" if on_data else f"`{spelling}` is no longer true"
            except Exception as error:
                return at, f"`{spelling}` raises {type(error).__name__}"
            if step.role == "launch" and type(value) is not tuple:
                return at, self._unfit(step) if value is None else "a check on the data failed"
            self.values[step.variable], self.spellings[step.variable] = value, spelling
        return -1, "a value changed while the guards were read"

    def _value(self, operand: int | Constant) -> Any:
        return self.values[operand] if isinstance(operand, int) else operand.value

    def _name(self, operand: int | Constant) -> str:
        if isinstance(operand, int):
            return self.spellings[operand]
        value = operand.value
        if type(value) is dict and "__spec__" in value:
            return f"vars({value.get('__name__')})"
        if isinstance(value, int | float | str | tuple | np.dtype | np.generic | None):
            return reprlib.repr(value)
        return str(getattr(value, "__name__", f"<{type(value).__name__}>"))

    def _spelled(self, step: Step) -> str:
        if step.role == "launch":
            return _COMPUTED
        spelling = step.template.format(*map(self._name, step.operands)).replace(", )", ")")
        if step.template == "{}[{}]" and spelling.startswith("vars(") and isinstance(step.operands[0], Constant):
            return str(self._value(step.operands[1]))  # a global
        return self.names.get(spelling, spelling if len(spelling) <= _LONGEST_EXPRESSION else "...")

    def _unfit(self, launch: Step) -> str:
        arrays = ((self._name(x), self._value(x)) for x in launch.operands)
        shown = [f"`{name}: {x.dtype}{list(x.shape)}`" for name, x in arrays if type(x) is np.ndarray]
        return _UNFIT + ", ".join(shown[:6])
