"""From a graph to machine code: one pass a file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait.ir.graph import Graph, Source
from plait.ir.interpreter import CheckFailed, interpret
from plait.ir.primitives import DTYPES, DType
from plait.ir.verify import verify


class KernelReport(NamedTuple):
    sources: tuple[Source, ...]
    code: str


@dataclass
class Executable:
    launch: Callable[..., Any]
    kernels: tuple[KernelReport, ...]
    library_calls: tuple[str, ...]

    def peak_bytes(self, *arguments: Any) -> int:
        """The most memory that a launch holds at once, beyond its arguments and results."""
        return 0


def supports(op: str, dtypes: Sequence[DType]) -> bool:
    """Whether the ufunc named `op` compiles for inputs of `dtypes`, which are those of one of its loops."""
    ufunc = getattr(np, op, None)
    return isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and not ufunc.signature and DTYPES.issuperset(dtypes)


def compile_graph(graph: Graph) -> Executable:
    """Placeholder over the interpreter, with the interface of the compiled version. `graph` is not kept or changed."""
    verify(graph)
    frozen = Graph()
    vars(frozen).update({name: getattr(value, "copy", lambda v=value: v)() for name, value in vars(graph).items()})

    def fits(parameter: Any, x: Any) -> bool:
        if parameter["layout"] == "python":
            return type(x) in (bool, int, float)
        if type(x) is not np.ndarray or not x.flags.aligned or (parameter in frozen.writes and not x.flags.writeable):
            return False
        if parameter["layout"] == "rows":
            return bool(x.ndim and x.strides[-1] == x.itemsize)
        return x.flags.c_contiguous or parameter["layout"] == "strided"

    def launch(*arguments: Any) -> Any:
        pairs = list(zip(frozen.parameters, arguments, strict=True))
        if not all(fits(*pair) for pair in pairs):
            return None
        if any(p in frozen.writes and p is not q and np.may_share_memory(x, y) for p, x in pairs for q, y in pairs):
            return None
        try:
            return interpret(frozen, *arguments)
        except CheckFailed as failure:
            return False if "#" in str(failure) or "argument" not in str(failure) and "%" in str(failure) else None

    return Executable(launch, (), ())
