"""Turns LLVM IR into machine code for this CPU."""

from __future__ import annotations

import functools
from typing import Any

import llvmlite.binding as llvm


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return llvm.Target.from_default_triple().create_target_machine(llvm.get_host_cpu_name(), features, opt=2, jit=True)


@functools.cache
def host_features() -> frozenset[str]:
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def define_symbol(name: str, address: int) -> None:
    """Lets code that is loaded later use `name`."""
    llvm.add_symbol(name, address)


class Library:
    """Machine code, which stays loaded while this object lives."""

    def __init__(self, text: str) -> None:
        machine = _target_machine()
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2)))
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_global_value_address(name))

    def assembly(self) -> str:
        return str(_target_machine().emit_assembly(next(iter(self._engine._modules))))


def load(text: str) -> Library:
    return Library(text)
