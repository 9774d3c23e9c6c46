"""Arranges a group's elements in loops.

An element is computed in the outermost loop where its index is known. Reductions that do not need each other share
a loop. An element that two loops over one row both need is kept in scratch, if that is cheaper than computing it twice.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from plait.codegen.statements import op_cost
from plait.compiler.fuse import Group
from plait.compiler.lower import Fold
from plait.ir import sizes
from plait.ir.kernel import (
    Accumulate,
    Compute,
    Element,
    Keep,
    Kernel,
    Load,
    Loaded,
    Loop,
    Number,
    Recall,
    Statement,
    Store,
    bounds_of,
    level_of,
)
from plait.ir.sizes import Index, Size, Varying

_WORTH_KEEPING = 6  # instructions


class _Sink(NamedTuple):
    """A statement on its way in, through the `loops` that it has yet to enter."""

    loops: tuple[Varying, ...]
    statement: Store | Accumulate
    held_by: int  # which of `loops` holds its accumulator

    @property
    def needs(self) -> list[Element]:
        statement = self.statement
        bounds = [element for loop in self.loops for element in bounds_of(loop)]
        indices = _indices(*statement.element.at) if isinstance(statement, Store) else ()
        running = statement.value.node.op == "scan" and statement.value == statement.element
        return [*bounds, *indices, *([] if running else [statement.value])]


def _indices(*at: Size) -> list[Element]:
    return [atom.element for atom in sizes.atoms(*at) if isinstance(atom, Loaded)]


def nest(group: Group) -> Kernel:
    sinks = [_Sink(effect.loops, each, effect.held_by) for effect in group.effects for each in effect.statements]
    body = _Nester(group).body(-1, sinks, {})
    nodes = [*(element.node for element in group.definitions), *(sink.statement.element.node for sink in sinks)]
    sources = sorted({node.source for node in nodes if node.source and node.op != "literal"})
    return Kernel(body, group.blocks, group.chunks, tuple(sources))


class _Nester:
    def __init__(self, group: Group) -> None:
        self.definitions = group.definitions
        self.operands: dict[Element, list[Element]] = {}
        self.levels: dict[Element, int] = {}

    def _operands(self, element: Element) -> list[Element]:
        if element not in self.operands:
            match self.definitions.get(element):
                case Compute(_, operands) if element.node.op != "literal":
                    found = list(operands)
                case Number(_, value):
                    found = _indices(value)
                case Accumulate(_, operand):
                    found = [operand]
                case Fold(loops, step):
                    found = _Sink(loops, step, 0).needs
                case _:
                    found = _indices(*element.at)
            self.operands[element] = found
        return self.operands[element]

    def _level(self, element: Element) -> int:
        if element not in self.levels:
            self.levels[element] = level_of(*element.at)
        return self.levels[element]

    def _postorder(self, roots: Iterable[Element], level: int, cut: Iterable[Element]) -> Iterator[Element]:
        """What `roots` need, at `level` and deeper, without looking past `cut`."""
        seen, leaves = set(), set(cut)
        pending = [(root, False) for root in reversed(list(roots))]
        while pending:
            element, ready = pending.pop()
            if ready:
                yield element
            elif element not in seen and self._level(element) >= level:
                seen.add(element)
                pending.append((element, True))
                if element not in leaves:
                    pending += [(operand, False) for operand in reversed(self._operands(element))]

    def body(
        self, level: int, sinks: list[_Sink], earlier: dict[Element, Loop], loop: Loop | None = None
    ) -> list[Statement]:
        """The body of `loop`. It recalls from `earlier`, and adds to it what later loops may recall."""
        stages: dict[Element, int] = {}
        costs: dict[Element, float] = {}
        by_stage: defaultdict[int, list[Element]] = defaultdict(list)
        for element in self._postorder((need for sink in sinks for need in sink.needs), level, earlier):
            operands = [] if element in earlier else self._operands(element)
            here = self._level(element) == level
            folds = element not in earlier and isinstance(self.definitions.get(element), Fold)
            stages[element] = max((stages.get(operand, 0) for operand in operands), default=0) + (folds and here)
            own = _WORTH_KEEPING if folds else op_cost(element.node) if element in self.definitions else 1
            costs[element] = min(own + sum(costs.get(operand, 0) for operand in set(operands)), _WORTH_KEEPING)
            by_stage[stages[element]] += [element] * here

        body: list[Statement] = []
        rows: defaultdict[Varying, dict[Element, Loop]] = defaultdict(dict)
        for _, elements in sorted(by_stage.items()):
            plain: list[Statement] = []
            steps: list[_Sink] = []
            for element in elements:
                if element in earlier:
                    earlier[element].body += [Keep(element)] * (Keep(element) not in earlier[element].body)
                    plain.append(Recall(element))
                elif isinstance(definition := self.definitions.get(element, Load(element)), Fold):
                    steps.append(_Sink(*definition, 0))
                else:
                    plain.append(definition)
            body += [*self._loops(level + 1, steps, rows), *plain]
        body += self._loops(level + 1, [sink for sink in sinks if sink.loops], rows)
        last = [sink.statement for sink in sinks if not sink.loops]
        body += [each for each in last if each is not self.definitions.get(each.element)]  # such a scan came earlier

        if loop and isinstance(loop.variable, Index):
            for elements in by_stage.values():
                earlier.update({e: loop for e in elements if costs[e] >= _WORTH_KEEPING and e not in earlier})
        return body

    def _loops(self, level: int, sinks: list[_Sink], rows: defaultdict[Varying, dict[Element, Loop]]) -> list[Loop]:
        by_variable: defaultdict[Varying, list[_Sink]] = defaultdict(list)
        for sink in sinks:
            by_variable[sink.loops[0]].append(sink)
        loops = []
        for variable, entering in by_variable.items():
            held = [s.statement.element for s in entering if s.held_by == 0 and isinstance(s.statement, Accumulate)]
            loops.append(loop := Loop(variable, folds=held))
            inside = [_Sink(sink.loops[1:], sink.statement, sink.held_by - 1) for sink in entering]
            loop.body = self.body(level, inside, rows[variable], loop)
        return loops
