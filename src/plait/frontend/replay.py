"""Turns the programs of a function's traces into Python that repeats them.

Programs that start alike share that start, so they form a tree, which forks where a guard came out differently.
Only the last launch of a path writes anything, so a path that misses, at any point, leaves nothing to undo
but its random draws.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from plait.tracing.context import is_interruption
from plait.tracing.program import Constant, Step, undo

MISS: Any = object()
_LAUNCHES = ("launch", "write")

type Path = Sequence[Step]
type Replay = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def generate(paths: Sequence[Path], counters: Sequence[Any]) -> Replay:
    """`replay(args, kwargs)` gives the result or `MISS`, and adds its launches to each counter."""
    writer = _Writer(len(counters), draws=any(step.role == "draw" for path in paths for step in path))
    name = writer.function(paths, 0, arguments=[0, 1])[0]
    scope: dict[str, Any] = {f"c{at}": counter for at, counter in enumerate(counters)} | {"MISS": MISS, "undo": undo}
    scope["is_interruption"] = is_interruption
    scope |= {name: constant.value for constant, name in writer.constants.items()}
    exec(compile("\n".join(writer.lines), "<replay>", "exec"), scope)
    return scope[name]  # type: ignore[no-any-return]


class _Writer:
    def __init__(self, counters: int, *, draws: bool) -> None:
        self.lines: list[str] = []
        self.constants: dict[Constant, str] = {}
        self._counters = counters
        self._prologue = ["    log = {}"] if draws else []
        self._miss = "undo(log); return MISS" if draws else "return MISS"
        self._numbers = itertools.count()

    def function(self, paths: Sequence[Path], start: int, arguments: list[int] | None = None) -> tuple[str, list[int]]:
        """Writes the function that follows `paths` from step `start`. Gives its name and its parameters."""
        body, needed = self._block(paths, start)
        name, parameters = f"path{next(self._numbers)}", arguments or sorted(needed)
        self.lines += [f"def {name}({_listed(parameters)}):", *self._prologue, "    final = False", "    try:"]
        self.lines += [f"        {line}" for line in body]
        # A trace will meet the exception again, in its place, unless a write may have been made or a signal raised it.
        self.lines += ["    except Exception as error:", "        if final or is_interruption(error): raise"]
        self.lines.append(f"        {self._miss}")
        return name, parameters

    def _block(self, paths: Sequence[Path], start: int) -> tuple[list[str], set[int]]:
        """The lines that follow `paths` from step `start`, and the variables that they need. Written backwards."""
        end = start
        while end < len(paths[0]) and all(path[end] == paths[0][end] for path in paths[1:]):
            end += 1
        lines: list[str] = []
        needed: set[int] = set()
        launches_later, several_launches = len(paths) > 1, _launches(paths[0]) > 1
        if len(paths) > 1:
            forks: dict[Step, list[Path]] = {}
            for path in paths:
                forks.setdefault(path[end], []).append(path)
            # The longest stays in this frame, so that a long loop can free its temporaries as it goes.
            *others, longest = sorted(forks.values(), key=lambda fork: max(map(len, fork)))
            lines, needed = self._block(longest, end)
            lines.reverse()
            for fork in reversed(others):
                name, parameters = self.function(fork, end)
                call = f"if (result := {name}({_listed(parameters)})) is not MISS: return result"
                lines += ["final = False", call, "final = True"]
                needed.update(parameters)
        for step in reversed(paths[0][start:end]):
            if step.role == "pure" and step.variable not in needed:
                continue
            used = {operand for operand in step.operands if isinstance(operand, int)}
            if launches_later and (last_used := used - needed):
                lines.append(f"del {_listed(sorted(last_used))}")
            lines.append(self._statement(step, paths[0]))
            needed.update(used)
            needed.discard(step.variable)
            launches_later |= step.role in _LAUNCHES and several_launches
        return lines[::-1], needed

    def _statement(self, step: Step, path: Path) -> str:
        expression = step.template.format(*map(self._name, step.operands))
        if step.role == "check":
            return f"if not ({expression}): {self._miss}"
        if step.role == "return":
            counts = "".join(f"c{at}.launches += {_launches(path)}; " for at in range(self._counters))
            return f"{counts}return {expression}"
        return "final = True; " * (step.role == "write") + f"v{step.variable} = {expression}"

    def _name(self, operand: int | Constant) -> str:
        if isinstance(operand, int):
            return f"v{operand}"
        if type(operand.value) is int and 0 <= operand.value < 1000:
            return str(operand.value)
        return self.constants.setdefault(operand, f"k{len(self.constants)}")


def _listed(variables: Sequence[int]) -> str:
    return ", ".join(f"v{variable}" for variable in variables)


def _launches(path: Path) -> int:
    return sum(step.role in _LAUNCHES for step in path)
