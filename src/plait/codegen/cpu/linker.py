"""Has LLVM compile the functions that are written, on other threads, while Python writes the next."""

from __future__ import annotations

import re

from plait.codegen.builder import Module
from plait.runtime.loader import Library
from plait.runtime.machine_code import Compilation
from plait.runtime.workers import num_threads

# For code that runs once a call: it compiles ten times faster.
UNOPTIMIZED = "noinline optnone"

# A part takes a millisecond and a few pages of its own. So each must add this share to those before it.
_LEAST_GROWTH = 1 / 16
_MOST_THREADS = 8  # Python cannot keep more busy.
_NAME = re.compile(r"@([\w.$]+)")


class Linker:
    """A function must be added no later than those that use it. An optimized one calls no unoptimized one."""

    def __init__(self) -> None:
        self._module = Module()
        self._unoptimized: list[str] = []
        self._waiting: list[str] = []
        self._parts: list[Compilation] = []
        self._waiting_bytes = self._started_bytes = 0

    def add(self, module: Module) -> None:
        """Equal names must stand for equal things, which are compiled once."""
        new = {name: text for name, text in module.definitions.items() if name not in self._module.definitions}
        self._module.include(module)
        for name, text in new.items():
            head = text.partition("\n")[0]
            if UNOPTIMIZED in head or " = global " in head:
                self._unoptimized.append(name)
            elif head.startswith("define"):
                self._waiting.append(name)
                self._waiting_bytes += len(text)
                if self._waiting_bytes >= _LEAST_GROWTH * self._started_bytes:
                    self._start_waiting()

    def link(self, module: Module) -> Library:
        """Adds the last module, and waits for all."""
        self.add(module)
        if self._waiting:
            self._start_waiting()
        rest = Compilation(self._text(self._unoptimized), optimize=False)
        return Library(rest, *reversed(self._parts), shared=self._module.definitions)

    def _start_waiting(self) -> None:
        threads = min(num_threads(), _MOST_THREADS)
        if len(running := [part for part in self._parts if part.running]) >= threads:
            running[0].result()
        self._parts.append(Compilation(self._text(self._waiting), threaded=threads > 1))
        self._waiting, self._waiting_bytes, self._started_bytes = [], 0, self._started_bytes + self._waiting_bytes

    def _text(self, names: list[str]) -> str:
        """The definitions of `names`, with a copy of each table and a declaration of all else that they use."""
        definitions, declarations = self._module.definitions, self._module.declarations
        text, defined = "\n".join(definitions[name] for name in names), set(names)
        used = [name for name in dict.fromkeys(_NAME.findall(text)) if name not in defined]
        return "\n".join([*(declarations.get(name) or definitions[name] for name in used), text])
