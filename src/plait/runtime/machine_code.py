"""Turns LLVM IR into object code for this CPU, on several threads at once, by way of the cache on disk."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from plait.runtime import counters, host
from plait.runtime.disk_cache import DiskCache
from plait.runtime.settings import settings

_IMPORT = re.compile(r"^(?:declare [^@\n]*@(?!llvm\.)([\w.$]+)\(|@([\w.$]+) = external )", re.MULTILINE)

# llvmlite takes this reentrant lock around each call. Sharing it leaves no two locks to take in the wrong order,
# and holding it across a fork keeps the child from inheriting LLVM in the middle of anyone's call.
# Whoever holds it must not start a `Compilation` or wait for one.
LLVM_LOCK = llvm.ffi.lib._lock._lock
host.hold_across_forks(LLVM_LOCK)
# The slow call, without that lock: LLVM needs none among threads that share no context and no target machine.
_emit_to_memory = llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
_TARGET = llvm.Target.from_default_triple()
_CPU, _FEATURES = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
# LLVM would use these for some shuffles of bytes. They have no AVX form, so each stalls amid wide registers.
_FEATURES = _FEATURES.replace("+sse4a", "-sse4a")

# By whether they optimize. They are kept because they are slow to warm up.
_idle_machines: dict[bool, list[Any]] = {False: [], True: []}
_compiling: set[object] = set()


@functools.cache
def host_features() -> frozenset[str]:
    return frozenset(feature[1:] for feature in _FEATURES.split(",") if feature.startswith("+"))


def target_machine(cpu: str = _CPU, features: str = _FEATURES, *, optimize: bool = True) -> Any:
    return _TARGET.create_target_machine(cpu, features, opt=2 * optimize, reloc="pic", codemodel="small")


@contextlib.contextmanager
def _borrowed_machine(optimize: bool) -> Iterator[Any]:
    idle = _idle_machines[optimize]
    with LLVM_LOCK:
        machine = idle.pop() if idle else target_machine(optimize=optimize)
    try:
        with _chains_interleaved():
            yield machine
    finally:
        idle.append(machine)


@contextlib.contextmanager
def _chains_interleaved() -> Iterator[None]:
    """To save registers, LLVM would finish one register's polynomial before it starts the next, and wait at each step.

    The option is the whole process's, and Numba shares it, so it is set only while plait compiles.
    """
    token = object()
    try:
        _compiling.add(token)
        _set_scheduling()
        yield
    finally:
        _compiling.discard(token)
        _set_scheduling()


def _set_scheduling() -> None:
    with LLVM_LOCK:
        llvm.set_option("", f"-misched-regpressure={int(not _compiling)}")


def _forget_compilations() -> None:
    _compiling.clear()
    _set_scheduling()


host.in_forked_child(_forget_compilations)


@contextlib.contextmanager
def without_llvm_lock() -> Iterator[None]:
    """Ctrl-C can strike between llvmlite's `acquire` and its `release`. Other threads would then wait for good."""
    try:
        _drop_llvm_lock()
        yield
    finally:
        _drop_llvm_lock()


def _drop_llvm_lock() -> None:
    with contextlib.suppress(RuntimeError):
        while True:
            LLVM_LOCK.release()


@functools.cache
def _passes() -> Any:
    """Made once: llvmlite never frees a pass manager."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    return passes


@functools.lru_cache(32)
def _triple_and_layout(machine: Any) -> tuple[str, str]:
    """Seldom, since llvmlite frees a string twice if Ctrl-C strikes just after the first time."""
    return machine.triple, str(machine.target_data)


@contextlib.contextmanager
def parsed(text: str, machine: Any, *, optimize: bool = True) -> Iterator[Any]:
    """The module, in a context of its own because a context keeps every constant it saw."""
    context = llvm.ffi.lib.LLVMPY_ContextCreate()  # with no finalizer, which after Ctrl-C could run before the module's
    with llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = _triple_and_layout(machine)
        if llvm.ffi.lib.LLVMPY_VerifyModule(module, None):  # with no string, for the same reason
            module.verify()
        if optimize:
            # llvmlite leaks 1.5 kB for each builder, but a run leaves dangling callbacks in one.
            with llvm.create_pipeline_tuning_options() as tuning, llvm.create_pass_builder(machine, tuning) as builder:
                _passes().run(module, builder)
        yield module
    llvm.ffi.lib.LLVMPY_ContextDispose(context)


@without_llvm_lock()
def assembly(text: str, machine: Any = None) -> str:
    with LLVM_LOCK, contextlib.ExitStack() as held:
        machine = machine or held.enter_context(_borrowed_machine(optimize=True))
        return str(machine.emit_assembly(held.enter_context(parsed(text, machine))))


def _object_code(machine: Any, module: Any) -> bytes:
    with llvm.ffi.OutputString() as complaint:
        with host.putting_off_forks():
            buffer = _emit_to_memory(machine, module, True, complaint)
        if not buffer:
            raise RuntimeError(str(complaint))
    api = llvm.ffi.lib
    try:
        return ctypes.string_at(api.LLVMPY_GetBufferStart(buffer), api.LLVMPY_GetBufferSize(buffer))
    finally:
        api.LLVMPY_DisposeMemoryBuffer(buffer)


def _imports(text: str) -> list[str]:
    return [function or variable for function, variable in _IMPORT.findall(text)]


def _with_room_for_calls(text: str) -> str:
    """LLVM's linker gives each outside function a table entry, but leaves those out when it reserves memory.

    It does count a section that nothing refers to, which it then never loads. The spare entries are for the calls
    that LLVM adds itself, such as `memcpy`.
    """
    entries = len(_imports(text)) + 128
    return f'{text}\n@plait.room = private global [{entries} x i64] zeroinitializer, section "__DATA,__room"'


@functools.cache
def _toolchain() -> bytes:
    """All that object code depends on, apart from its text. This file is plait's part in that."""
    versions = llvmlite.__version__, llvm.llvm_version_info, llvm.get_default_triple(), _CPU, _FEATURES
    return hashlib.sha256(repr(versions).encode() + Path(__file__).read_bytes()).digest()


def _entry(text: str) -> tuple[DiskCache, str]:
    return DiskCache(settings().cache_dir), hashlib.sha256(_toolchain() + text.encode()).hexdigest()


def cached(text: str, compile: Callable[[], bytes]) -> bytes:
    """What this toolchain makes of `text`, from the disk if it is there."""
    cache, key = _entry(text)
    code = cache.read(key)
    if code is None:
        counters.compiles += 1
        cache.write(key, code := compile())
    return code


class Compilation:
    """The object code for one text, which a thread of its own may still be working on.

    The caller parses the text. That takes many short calls, after each of which a thread would wait for the GIL.
    """

    @without_llvm_lock()
    def __init__(self, text: str, *, optimize: bool = True, threaded: bool = False) -> None:
        self.imports = _imports(text)
        self._thread: threading.Thread | None = None
        cache, key = _entry(f"{optimize=}\n{text}")
        self._outcome: bytes | Exception | None = cache.read(key)
        if self._outcome is not None:
            return
        counters.compiles += 1
        with contextlib.ExitStack() as stack:
            machine = stack.enter_context(_borrowed_machine(optimize))
            module = stack.enter_context(parsed(_with_room_for_calls(text), machine, optimize=optimize))
            held = stack.pop_all()

        def finish() -> None:
            try:
                with held:
                    self._outcome = code = _object_code(machine, module)
                cache.write(key, code)
            except Exception as error:
                self._outcome = error

        self._thread = host.start_thread(finish) if threaded else None
        if not self._thread:
            finish()

    @property
    def running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    @without_llvm_lock()
    def result(self) -> bytes:
        if self._thread:
            self._thread.join()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome
