"""Turns LLVM IR into machine code for this CPU, by way of a cache in memory and one on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from plait.runtime import counters, host
from plait.runtime.disk_cache import DiskCache
from plait.runtime.settings import settings

RECENT_LIBRARIES = 128
_IMPORT = re.compile(r"^(?:declare [^@\n]*@(?!llvm\.)([\w.$]+)\(|@([\w.$]+) = external )", re.MULTILINE)

# llvmlite takes this reentrant lock around each call. Sharing it leaves no two locks to take in the wrong order,
# and holding it across a fork keeps the child from inheriting LLVM in the middle of anyone's call.
LLVM_LOCK = llvm.ffi.lib._lock._lock
host.hold_across_forks(LLVM_LOCK)

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
_CPU, _FEATURES = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


class LinkError(RuntimeError):
    """Code uses a symbol that nothing defines."""


@functools.cache
def host_features() -> frozenset[str]:
    return frozenset(feature[1:] for feature in _FEATURES.split(",") if feature.startswith("+"))


def define_symbol(name: str, address: int) -> None:
    """Lets code that is loaded later use `name`."""
    llvm.add_symbol(name, address)


def target_machine(cpu: str = _CPU, features: str = _FEATURES) -> Any:
    target = llvm.Target.from_default_triple()
    return target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


@functools.cache
def _compiler() -> tuple[Any, Any]:
    """Made once: a target machine is slow to warm up, and llvmlite never frees a pass manager."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    return target_machine(), passes


@contextlib.contextmanager
def optimized(text: str, machine: Any = None) -> Iterator[tuple[Any, Any]]:
    """The target machine and the module, in a context of its own because a context keeps every constant it saw."""
    with LLVM_LOCK, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        native, passes = _compiler()
        machine = machine or native
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # llvmlite leaks 1.5 kB for each builder, but a run leaves dangling callbacks in one, so it cannot be reused.
        with llvm.create_pipeline_tuning_options() as options, llvm.create_pass_builder(machine, options) as builder:
            passes.run(module, builder)
        yield machine, module


@functools.cache
def _toolchain() -> bytes:
    """All that object code depends on, apart from its text. This file is plait's part in that."""
    versions = llvmlite.__version__, llvm.llvm_version_info, llvm.get_default_triple(), _CPU, _FEATURES
    return hashlib.sha256(repr(versions).encode() + Path(__file__).read_bytes()).digest()


def _with_room_for_calls(text: str) -> str:
    """LLVM's linker gives each outside function a table entry, but leaves those out when it reserves memory.

    It does count a section that nothing refers to, which it then never loads. The spare entries are for the calls
    that LLVM adds itself, such as `memcpy`.
    """
    entries = len(_IMPORT.findall(text)) + 128
    return f'{text}\n@plait.room = private global [{entries} x i64] zeroinitializer, section "__DATA,__room"'


def cached(text: str, compile: Callable[[], bytes]) -> bytes:
    """What this toolchain makes of `text`, from the disk if it is there."""
    cache, key = DiskCache(settings().cache_dir), hashlib.sha256(_toolchain() + text.encode()).hexdigest()
    code = cache.read(key)
    if code is None:
        counters.compiles += 1
        cache.write(key, code := compile())
    return code


def _object_code(text: str) -> bytes:
    with optimized(_with_room_for_calls(text)) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(text: str) -> str:
    with optimized(text) as (machine, module):
        return str(machine.emit_assembly(module))


class Library:
    """Machine code, which stays loaded while this object lives."""

    def __init__(self, text: str) -> None:
        self._text = text
        code = cached(text, lambda: _object_code(text))
        with LLVM_LOCK:
            # llvmlite's memory manager puts all sections in one block, which the small code model needs.
            with llvm.parse_assembly("") as placeholder:
                self._engine = llvm.create_mcjit_compiler(placeholder, target_machine("", ""), use_lmm=True)
                self._engine.remove_module(placeholder)
            # Not at exit, when other threads may still be running the code.
            weakref.finalize(self, self._engine.close).atexit = False
            imports = (function or variable for function, variable in _IMPORT.findall(text))
            if missing := [name for name in imports if not llvm.address_of_symbol(name)]:
                raise LinkError(f"generated code uses undefined symbols: {', '.join(missing)}")
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        if address := self._engine.get_global_value_address(name):
            return int(address)
        raise LinkError(f"generated code does not define {name}")

    def assembly(self) -> str:
        return assembly(self._text)


@functools.lru_cache(RECENT_LIBRARIES)
def load(text: str) -> Library:
    """Equal texts may share one library, and with it their static memory."""
    return Library(text)
