"""Finds the kernels of a plan that differ only in which arrays and lengths they are given, as a loop's steps do."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Container, Hashable, Iterator
from typing import Any

from plait.codegen.cpu.kernels import KernelCode, Partials, SlabCode
from plait.ir.graph import Node
from plait.ir.kernel import Keep, Kernel, Load, Loop, Recall, Run, walk
from plait.ir.plan import Buffer, Plan
from plait.ir.sizes import Atom, Expr, Symbol


def code_of_kernels(plan: Plan, in_bands: Container[Kernel]) -> Iterator[tuple[Kernel, KernelCode]]:
    """Generates the code of twins once."""
    first: dict[Hashable, tuple[_Outline, KernelCode]] = {}
    lengths = {kernel: len(list(walk(kernel.body))) for kernel in plan.kernels}
    counts = Counter(lengths.values())
    for kernel, length in lengths.items():
        generate = SlabCode if kernel in in_bands else KernelCode
        if counts[length] == 1:
            yield kernel, generate(kernel, plan)
        elif twin := first.get((generate, (outline := _Outline(kernel, plan)).key)):
            yield kernel, _adapted(twin[1], dict(zip(twin[0].numbers, outline.numbers, strict=True)))
        else:
            first[generate, outline.key] = outline, (code := generate(kernel, plan))
            yield kernel, code


def _adapted(code: KernelCode, counterparts: dict[Any, Any]) -> KernelCode:
    adapted = copy.copy(code)
    adapted.arguments = [
        Partials(counterparts[x.total]) if isinstance(x, Partials) else counterparts[x] for x in code.arguments
    ]
    return adapted


class _Outline:
    """All that the generator may read about a kernel, with nodes, buffers and atoms numbered as they are met.

    Of a node's inputs, it may read only the op and the types. What only says whether streaming pays is left out.
    """

    def __init__(self, kernel: Kernel, plan: Plan) -> None:
        self._plan = plan
        self._described: set[Node | Buffer | Atom] = set()
        self.numbers: dict[Node | Buffer | Atom, int] = {}
        self.key = self._of((kernel.body, kernel.blocks, kernel.chunks, kernel.carries))

    def _of(self, thing: Any) -> Any:
        if isinstance(thing, tuple | list):
            return type(thing), *map(self._of, thing)
        if isinstance(thing, Expr):
            return Expr, *((factor, *map(self._of, monomial)) for monomial, factor in thing.terms.items())
        if isinstance(thing, Node | Buffer | Atom):
            if thing in self._described:
                return Atom, self.numbers[thing]
            self._described.add(thing)
            return type(thing), self._number(thing), self._of(self._contents(thing))
        if isinstance(thing, Loop | Load | Keep | Recall):
            return type(thing), self._of(list(vars(thing).values()))
        return thing

    def _number(self, thing: Node | Buffer | Atom) -> int:
        return self.numbers.setdefault(thing, len(self.numbers))

    def _contents(self, thing: Node | Buffer | Atom) -> list[Any]:
        if isinstance(thing, Symbol):
            return [thing.minimum]
        if not isinstance(thing, Node):
            return [*vars(thing).values(), *([thing.total] if isinstance(thing, Run) else [])]
        attributes = [item for item in thing.attributes.items() if item[0] != "name"]
        inputs = [(self._number(given), given.op, given.types) for given in thing.inputs]
        buffer = self._plan.buffers.get(thing)
        return [thing.op, thing.types, attributes, inputs, buffer, buffer and self._plan.starts_empty(thing)]
