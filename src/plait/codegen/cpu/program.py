"""A whole plan as one module of machine code."""

from __future__ import annotations

from plait.codegen.builder import Module
from plait.codegen.cpu import launcher
from plait.codegen.cpu.calls import function_for
from plait.codegen.cpu.kernels import KernelCode
from plait.codegen.cpu.support import ensure_support
from plait.ir.plan import Call, Plan
from plait.runtime.abi import builtin
from plait.runtime.loader import load


class Program:
    def __init__(self, plan: Plan) -> None:
        kernels = {kernel: KernelCode(kernel, plan) for kernel in plan.kernels}
        self._modules = [code.module for code in kernels.values()]
        module = Module()
        for part in self._modules:
            module.include(part)
        launcher.define_launcher(module, plan, kernels)
        ensure_support()
        functions = tuple(function_for(step, plan) for step in plan.steps if isinstance(step, Call))
        self.launch = builtin(load(str(module)), launcher.NAME, objects=functions)

    def kernel_code(self, number: int) -> str:
        """The LLVM IR of one kernel."""
        return str(self._modules[number])
