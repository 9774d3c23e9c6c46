"""Sizes as Python functions, for a launcher that runs on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from plait.ir import sizes
from plait.ir.sizes import Atom, Excess, Quotient, Size, Symbol

type Known = dict[Any, int]  # sizes by the names of their symbols, and the other parameters of kernels by their keys
type Formula = Callable[[Known], tuple[int, ...]]


@functools.lru_cache(4096)
def formula(*wanted: Size) -> Formula:
    return eval(f"lambda known: ({''.join(f'{_spelled(size)}, ' for size in wanted)})")  # type: ignore[no-any-return]


def _spelled(size: Size) -> str:
    return " + ".join("*".join([str(k), *map(_spelled_atom, atoms)]) for atoms, k in sizes.terms(size).items())


def _spelled_atom(atom: Atom) -> str:
    if isinstance(atom, Quotient):
        return f"(({_spelled(atom.numerator)}) // max({_spelled(atom.denominator)}, 1))"
    if isinstance(atom, Excess):
        return f"max({_spelled(atom.value)}, 0)"
    assert isinstance(atom, Symbol)
    return f"known[{atom.name!r}]"
