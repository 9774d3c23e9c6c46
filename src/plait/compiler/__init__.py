"""From a graph to machine code: one pass a file, in the order that `executable.plan_graph` runs them."""

from plait.compiler.complex import supports
from plait.compiler.executable import CPU, Executable, KernelReport, Target, compile_graph

__all__ = ["CPU", "Executable", "KernelReport", "Target", "compile_graph", "supports"]
