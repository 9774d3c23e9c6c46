"""A plan compiled once more, with a stopwatch around each step. An ordinary launch reads no clock."""

from __future__ import annotations

import copy
import ctypes
import time
from collections.abc import Callable
from typing import Any

from plait.codegen.builder import Module
from plait.codegen.cpu import launcher
from plait.codegen.cpu.calls import function_for
from plait.codegen.cpu.kernels import KernelCode
from plait.codegen.cpu.linker import UNOPTIMIZED, Linker
from plait.codegen.cpu.support import ensure_support
from plait.codegen.values import INT32
from plait.ir.plan import Call, Launch, Plan
from plait.ir.primitives import BOOL, INT64
from plait.ir.sizes import Atom, Size, Symbol
from plait.runtime import host
from plait.runtime.abi import builtin

_START, _STOP, _FRAME = 0, 2, 4  # Words of a kernel's record. The last starts a copy of its arguments.


class TimedProgram:
    """After `launch`, it knows how long each kernel and call took, and the sizes that they worked on."""

    def __init__(self, plan: Plan) -> None:
        module = Module()
        kernels = {kernel: _timed(module, KernelCode(kernel, plan), at) for at, kernel in enumerate(plan.kernels)}
        launcher.define_launcher(module, plan, kernels, plan.stretches[0].steps)  # a band would hide its kernels
        ensure_support()
        self._library = library = Linker().link(module)
        self._records = {
            Launch(kernel): (code, ctypes.cast(library.address(f"{code.name}_record"), ctypes.POINTER(ctypes.c_int64)))
            for kernel, code in kernels.items()
        }
        self.seconds: dict[Launch | Call, float] = {}
        self.sizes: dict[Atom, Size] = {}
        calls = tuple(self._timed_call(step, plan) for step in plan.steps if isinstance(step, Call))
        self._launch = builtin(library, launcher.NAME, objects=calls)

    def launch(self, *arguments: Any) -> Any:
        results = self._launch(*arguments)
        for step, (code, record) in self._records.items():
            self.seconds[step] = record[_STOP] - record[_START] + 1e-9 * (record[_STOP + 1] - record[_START + 1])
            self.sizes |= {x: record[word] for word, x in enumerate(code.arguments, _FRAME) if isinstance(x, Symbol)}
        return results

    def _timed_call(self, call: Call, plan: Plan) -> Callable[..., Any]:
        function, seconds, sizes = function_for(call, plan), self.seconds, self.sizes

        def timed(*arrays: Any) -> Any:
            start = time.perf_counter()
            parts = function(*arrays)
            seconds[call] = time.perf_counter() - start
            if parts and (symbol := call.node.defines):
                sizes.update({symbol: len(parts[0])})
            return parts

        return timed


def _timed(module: Module, code: KernelCode, number: int) -> KernelCode:
    """Adds a kernel to `module`, with a function that the launcher can call in its place."""
    module.include(code.module)
    timed = copy.copy(code)
    timed.name = f"timed_{number}"
    with module.function(timed.name, [INT64], BOOL, UNOPTIMIZED) as (b, (frame,)):
        record = b.static(f"{timed.name}_record", INT64, _FRAME + len(code.arguments))
        with b.loop(0, len(code.arguments)) as word:
            record[word + _FRAME] = frame.pointer(INT64)[word]
        b.call(host.CLOCK_FUNCTION, b.constant(host.CLOCK, INT32), record + _START, returns=INT32)
        succeeded = b.call(code.name, frame, returns=BOOL)
        b.call(host.CLOCK_FUNCTION, b.constant(host.CLOCK, INT32), record + _STOP, returns=INT32)
        b.leave(succeeded)
    return timed
