"""What the harness needs from a contender, and the list of them."""

import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.workloads import WORKLOADS

# Named rather than imported: each library is loaded only in the process that times it.
CONTENDERS = {
    "numpy": "benchmarks.contenders:Contender",
    "plait": "benchmarks.contenders:Plait",
    "torch": "benchmarks.peers.torch:Torch",
    "torch.compile": "benchmarks.peers.torch_compile:TorchCompile",
    "jax": "benchmarks.peers.jax:Jax",
    "numba": "benchmarks.peers.numba:Numba",
    "numba.parallel": "benchmarks.peers.numba:NumbaParallel",
    "scipy": "benchmarks.peers.scipy:SciPy",
    "pandas": "benchmarks.peers.pandas:Pandas",
    "polars": "benchmarks.peers.polars:Polars",
}


class Contender:
    """Plain NumPy. The others override what differs."""

    def program(self, name: str) -> Callable | None:
        """This contender's version of a workload, or None if it has none."""
        return WORKLOADS[name].function

    def convert(self, argument: Any) -> Any:
        """An argument in the contender's own type. Not timed."""
        return argument

    def bind(self, program: Callable, arguments: list[Any]) -> Callable[[], Any]:
        """The call to time. When it returns, the work is done and `arguments` holds what the program wrote."""
        return partial(program, *arguments)


class Plait(Contender):
    def __init__(self, strict: bool = False) -> None:
        from plait import jit

        self.jit = partial(jit, strict=strict)

    def program(self, name: str) -> Callable:
        return self.jit(WORKLOADS[name].function)


def load(name: str, strict: bool = False) -> Contender:
    """Imports a contender. `strict` concerns plait alone."""
    contender = pkgutil.resolve_name(CONTENDERS[name])
    return contender(strict) if contender is Plait else contender()
