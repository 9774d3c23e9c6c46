"""A whole plan as machine code."""

from __future__ import annotations

from typing import Any

from plait.codegen.builder import Module
from plait.codegen.cpu import launcher
from plait.codegen.cpu.bands import Band, with_bands
from plait.codegen.cpu.calls import function_for
from plait.codegen.cpu.linker import Linker
from plait.codegen.cpu.support import ensure_support, metered
from plait.codegen.cpu.twins import code_of_kernels
from plait.ir.plan import Call, Plan
from plait.runtime.abi import builtin


class Program:
    def __init__(self, plan: Plan) -> None:
        linker, kernels, module = Linker(), {}, Module()
        steps = with_bands(plan)
        in_bands = {kernel for band in steps if isinstance(band, Band) for kernel in band.kernels}
        for kernel, code in code_of_kernels(plan, in_bands):
            kernels[kernel] = code
            linker.add(code.module)
        self._modules = [code.module for code in kernels.values()]
        ensure_support()
        launcher.define_launcher(module, plan, kernels, steps)
        functions = tuple(function_for(step, plan) for step in plan.steps if isinstance(step, Call))
        self.launch = builtin(linker.link(module), launcher.NAME, objects=functions)

    def measure(self, *arguments: Any) -> tuple[Any, int]:
        return metered(self.launch, *arguments)

    def kernel_code(self, number: int) -> str:
        """The LLVM IR of one kernel."""
        return str(self._modules[number])
