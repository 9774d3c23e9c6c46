"""Links object code into this process."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Container

import llvmlite.binding as llvm

from plait.runtime.machine_code import LLVM_LOCK, Compilation, target_machine, without_llvm_lock

RECENT_LIBRARIES = 128


class LinkError(RuntimeError):
    """Code uses a symbol that nothing defines."""


def define_symbol(name: str, address: int) -> None:
    """Lets code that is loaded later use `name`."""
    llvm.add_symbol(name, address)


class Library:
    """Machine code, which stays loaded while this object lives.

    A part may use those of the names `shared` that later parts define. It must use none of an earlier part, which LLVM
    would take to be within 2 GB.
    """

    @without_llvm_lock()
    def __init__(self, *parts: str | Compilation, shared: Container[str] = ()) -> None:
        compilations = [Compilation(part) if isinstance(part, str) else part for part in parts]
        imports = dict.fromkeys(name for each in compilations for name in each.imports if name not in shared)
        # llvmlite's memory manager puts all sections of a part in one block, which the small code model needs.
        with LLVM_LOCK, llvm.parse_assembly("") as placeholder:
            self._engine = llvm.create_mcjit_compiler(placeholder, target_machine("", ""), use_lmm=True)
            self._engine.remove_module(placeholder)
        # Not at exit, when other threads may still be running the code.
        weakref.finalize(self, self._engine.close).atexit = False
        if missing := [name for name in imports if not llvm.address_of_symbol(name)]:
            raise LinkError(f"generated code uses undefined symbols: {', '.join(missing)}")
        for compilation in compilations:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(compilation.result()))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        if address := self._engine.get_global_value_address(name):
            return int(address)
        raise LinkError(f"generated code does not define {name}")


@functools.lru_cache(RECENT_LIBRARIES)
def load(text: str) -> Library:
    """Equal texts may share one library, and with it their static memory."""
    return Library(text)
