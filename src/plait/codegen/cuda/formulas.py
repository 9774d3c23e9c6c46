"""Sizes as Python functions, for a launcher that runs on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from plait.ir import sizes
from plait.ir.sizes import Atom, Excess, Quotient, Size, Symbol

type Known = dict[Any, int]  # sizes by the names of their symbols, and the other parameters of kernels by their keys
type Formula = Callable[[Known], tuple[int, ...]]

_OF_PARTS = {Quotient: "({}) // max({}, 1)", Excess: "max({}, 0)"}


@functools.lru_cache(4096)
def formula(*wanted: Size) -> Formula:
    """Each atom is a variable, since sizes made from sizes share their parts many times over."""
    names = {atom: f"a{number}" for number, atom in enumerate(dict.fromkeys(sizes.atoms(*wanted)))}

    def spelled(size: Size) -> str:
        return " + ".join("*".join([str(k), *map(names.__getitem__, atoms)]) for atoms, k in sizes.terms(size).items())

    def definition(atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return f"known[{atom.name!r}]"
        return _OF_PARTS[type(atom)].format(*map(spelled, atom.parts))

    lines = [f"{name} = {definition(atom)}" for atom, name in names.items()]
    lines.append(f"return ({''.join(f'{spelled(size)}, ' for size in wanted)})")
    exec(f"def sizes(known): {'; '.join(lines)}", scope := dict[str, Formula]())
    return scope["sizes"]
