"""Collapses loops that walk memory as one, and picks the loop of each nest that runs across vector lanes.

Which loop is picked never depends on the host, since it decides the order of a float sum. How many lanes it gets
depends on the host only where that cannot change a result.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator

from plait.codegen.cpu.lanes import WIDEST_SHUFFLED_STRIDE, has_mask_registers, register_bytes
from plait.codegen.cpu.pieces import intercepts, straight_element
from plait.codegen.reductions import depends_on_order
from plait.codegen.statements import op_cost
from plait.codegen.values import CACHE_LINE
from plait.ir import sizes
from plait.ir.kernel import (
    SHORT_AXIS,
    TYPICAL_LENGTH,
    TYPICAL_RUN,
    Accumulate,
    Compute,
    Element,
    Kernel,
    Load,
    Loaded,
    Loop,
    Number,
    Run,
    Span,
    Statement,
    Store,
    accessed,
    bounds_of,
    number_in,
    walk,
)
from plait.ir.plan import Plan
from plait.ir.primitives import BOOL
from plait.ir.sizes import Index, Size, Varying

MODEL_LANES = 8
_GATHER_COST, _SCATTER_COST, _ACROSS_LANES_COST, _PIECES_COST = 14, 30, 20, 30
HEAVY_BODY = 48
_MANY_ROWS = 128
_LONG_CHAIN = 24
# Four registers of these would spill.
_MANY_CHOICES = ("arctan", "arctan2", "hypot", "remainder", "fmod", "floor_divide")


def is_predicate(loop: Loop) -> bool:
    return isinstance(loop.variable, Run) and loop.variable.is_mask


def _is_short(loop: Loop) -> bool:
    return isinstance(loop.variable, Index) and isinstance(loop.extent, int) and loop.extent < 2 * MODEL_LANES


def _is_segment(statement: Statement) -> bool:
    return isinstance(statement, Loop) and isinstance(statement.variable, Span)


def collapse(body: list[Statement], plan: Plan) -> list[Statement]:
    return [_collapsed(statement, plan) if isinstance(statement, Loop) else statement for statement in body]


def _collapsed(loop: Loop, plan: Plan) -> Loop:
    body = collapse(loop.body, plan)
    inner = body[0] if len(body) == 1 else None
    if isinstance(inner, Loop) and not inner.folds and all(isinstance(x.variable, Index) for x in (loop, inner)):
        for size in _index_arithmetic(inner.body, plan):
            outer_step, rest = sizes.split(size, loop.variable)
            inner_step, rest = sizes.split(rest, inner.variable)
            nonlinear = {loop.variable, inner.variable} & set(sizes.atoms(outer_step, inner_step, rest))
            if nonlinear or outer_step != inner_step * inner.extent:
                break
        else:
            return dataclasses.replace(inner, folds=loop.folds, absorbed=(loop.variable, *inner.absorbed))
    return dataclasses.replace(loop, body=body)


def _index_arithmetic(body: list[Statement], plan: Plan) -> Iterator[Size]:
    for statement in walk(body):
        element = accessed(statement)
        yield number_in(statement) if element is None else plan.offset(element)


def _varies(variable: Varying, *used: Size) -> bool:
    for atom in sizes.atoms(*used):
        if atom == variable or (isinstance(atom, Run) and atom.level > variable.level):
            return True
        if isinstance(atom, Loaded) and _varies(variable, *atom.element.at):
            return True
    return False


def _trips(loop: Loop) -> float:
    if not isinstance(loop.variable, Index):
        return 1 if is_predicate(loop) else TYPICAL_RUN
    return loop.extent if isinstance(loop.extent, int) else TYPICAL_LENGTH


def own_cost(statement: Statement) -> float:
    """Instructions for one element, with every access counted as the cheapest kind."""
    if isinstance(statement, Loop):
        return 0
    if isinstance(statement, Store) and statement.combiner != "assign":
        return 3
    return op_cost(statement.element.node) if isinstance(statement, Compute) else 1


def body_cost(loop: Loop) -> float:
    return sum(map(own_cost, walk(loop.body)))


def _open_steps(loop: Loop) -> list[Accumulate]:
    """The steps in `loop` of reductions and scans that no loop inside it holds."""
    inside = {fold for inner in walk(loop.body) if isinstance(inner, Loop) for fold in inner.folds}
    return [step for step in walk(loop.body) if isinstance(step, Accumulate) and step.element not in inside]


def ordered_folds(loop: Loop) -> list[Element]:
    """The float sums and products that run across the steps of `loop`."""
    return [step.element for step in _open_steps(loop) if depends_on_order(step.element.node)]


def _carries_flags(loop: Loop) -> bool:
    """Whether a vector of booleans lives across a branch, as a mask or the state of `any` does."""
    return any(isinstance(s, Loop) or (isinstance(s, Accumulate) and s.element.node.dtype == BOOL) for s in loop.body)


def _waits_on_arithmetic(loop: Loop) -> bool:
    """Whether a step has a chain of float operations so long that the processor cannot overlap it with the next."""
    chains: dict[Element, float] = {}
    for statement in loop.body:
        if isinstance(statement, Loop):
            return False
        if isinstance(statement, Compute):
            node = statement.element.node
            wait = op_cost(node) if node.dtype.kind == "f" and node.op not in _MANY_CHOICES else 0
            chains[statement.element] = wait + max((chains.get(x, 0) for x in statement.operands), default=0)
    return max(chains.values(), default=0) > _LONG_CHAIN


def tail_lanes(loop: Loop, lanes: int) -> int:
    """The code for a long step is large, so what is left over gets a narrow copy. Accumulators have one width."""
    mostly_tail = isinstance(loop.extent, int) and loop.extent < 4 * lanes
    if mostly_tail or _open_steps(loop) or not _waits_on_arithmetic(loop):
        return lanes
    return min(lanes, register_bytes() // _widest_item(loop))


def _widest_item(loop: Loop) -> int:
    elements = (s.element for s in walk(loop.body) if not isinstance(s, Loop | Number))
    return max((each.node.dtype.itemsize for each in elements if _varies(loop.variable, *each.at)), default=8)


def only_inner_loop(loop: Loop) -> Loop | None:
    """The loop that is all that `loop` does, apart from finding values for it."""
    effects = [statement for statement in loop.body if not isinstance(statement, Load | Number | Compute)]
    return effects[0] if len(effects) == 1 and isinstance(effects[0], Loop) and not effects[0].folds else None


class Vectorizer:
    def __init__(self, kernel: Kernel, plan: Plan) -> None:
        self._plan, self._counted, self._outer = plan, kernel.counted_runs, kernel.outer
        self.lanes = {loop: self._lanes(loop) for loop in self._best(kernel.outer)[1]} if kernel.outer else {}
        self.tiled = {loop for loop in walk(kernel.body) if isinstance(loop, Loop) and self._transposes(loop)}

    def short_rows(self, loop: Loop) -> list[Loop]:
        """The loops in `loop` that can run with it in the order of memory, as `short_rows.py` shows."""
        few_rows = isinstance(loop.extent, int) and loop.extent < _MANY_ROWS
        if not isinstance(loop.variable, Index) or few_rows or _open_steps(loop) or intercepts(loop):
            return []
        if not all(_is_short(inner) for inner in walk(loop.body) if isinstance(inner, Loop)):
            return []
        return [inner for inner in loop.body if isinstance(inner, Loop) and self._runs_on(inner, loop)]

    def _runs_on(self, columns: Loop, rows: Loop) -> bool:
        """Whether each array in `columns` has its rows end to end, or the same values for every row."""
        length = columns.extent
        plain = (isinstance(s, Load | Number | Compute) or (isinstance(s, Store) and s.distinct) for s in columns.body)
        fills_vectors = sizes.remainder(length * _widest_item(columns), 4 * MODEL_LANES) == 0
        if not all(plain) or fills_vectors or _trips(columns) * body_cost(columns) > 5 * HEAVY_BODY:
            return False
        for statement in columns.body:
            element = accessed(statement)
            used = number_in(statement) if element is None else self._plan.offset(element)
            if any(isinstance(atom, Loaded) for atom in sizes.atoms(used)):
                return False
            if element and (isinstance(statement, Store) or _varies(rows.variable, used)):
                rest = used - length * rows.variable.size - columns.variable.size
                if {rows.variable, columns.variable} & set(sizes.atoms(rest)):
                    return False
        return True

    def _transposes(self, loop: Loop) -> bool:
        """Whether the lanes of the inner loop read across the rows that `loop` reads along."""
        inner = only_inner_loop(loop)
        if inner is None or inner not in self.lanes or not all(isinstance(x.variable, Index) for x in (loop, inner)):
            return False
        if not all(isinstance(s, Load | Number | Compute) or (isinstance(s, Store) and s.distinct) for s in inner.body):
            return False
        if intercepts(inner):
            return False
        offsets = [self._plan.offset(s.element) for s in inner.body if isinstance(s, Load | Store)]
        steps = [(sizes.split(at, loop.variable)[0], sizes.split(at, inner.variable)[0]) for at in offsets]
        return any(down in (1, -1) and not (isinstance(on, int) and abs(on) < 2 * MODEL_LANES) for down, on in steps)

    def _best(self, loop: Loop) -> tuple[float, list[Loop]]:
        """The cost of one run of `loop`, and the loops to vectorize for it."""
        choices = [self._best(inner) for inner in loop.body if isinstance(inner, Loop)]
        step = 1 + sum(map(own_cost, loop.body)) + sum(cost for cost, _ in choices)
        best = _trips(loop) * step, [inner for _, chosen in choices for inner in chosen]
        if self._may_vectorize(loop):
            short = self.short_rows(loop)
            step = 1 + self._vector_cost([each for each in loop.body if each not in short], loop.variable)
            step += sum(_trips(inner) * (1 + body_cost(inner)) for inner in short)
            cost = math.ceil(_trips(loop) / MODEL_LANES) * step + _ACROSS_LANES_COST * len(loop.folds)
            cost += 2 * step + _PIECES_COST if intercepts(loop) else 0
            if cost <= best[0]:
                return cost, [loop]
        return best

    def _may_vectorize(self, loop: Loop) -> bool:
        if is_predicate(loop) or any(fold.node.op == "scan" for fold in ordered_folds(loop)):
            return False
        # Outputs are numbered in order, so no plain loop may come between the lanes and a counted mask.
        direct, pending = [], [loop]
        while pending:
            direct.append(current := pending.pop())
            pending += [inner for inner in current.body if isinstance(inner, Loop) and is_predicate(inner)]
        for inner in walk(loop.body):
            if isinstance(inner, Loop) and inner not in direct:
                bounds = [at for element in bounds_of(inner.variable) for at in element.at]
                if inner.variable in self._counted or (not is_predicate(inner) and _varies(loop.variable, *bounds)):
                    return False
        scans = [step for step in _open_steps(loop) if step.element.node.op == "scan"]
        if any(all(step not in x.body for x in direct) for step in scans):
            return False
        # The same goes for scatters, where the last of several writes wins.
        unordered = [s for s in walk(loop.body) if isinstance(s, Store) and not s.distinct]
        return all(self._in_order(store, loop, direct) for store in unordered)

    @staticmethod
    def _in_order(store: Store, loop: Loop, direct: list[Loop]) -> bool:
        between = [x for x in walk(loop.body) if isinstance(x, Loop) and x not in direct and store in walk(x.body)]
        return all(inner.variable.size in store.element.at for inner in between)

    def _vector_cost(self, body: list[Statement], variable: Varying) -> float:
        total = 0.0
        for statement in body:
            if isinstance(statement, Loop):
                total += _trips(statement) * (1 + self._vector_cost(statement.body, variable))
            elif (element := accessed(statement)) is not None:
                total += self._access_cost(statement, element, variable)
            else:
                total += own_cost(statement)
        return total

    def _access_cost(self, statement: Statement, element: Element, variable: Varying) -> float:
        stride, rest = sizes.split(self._plan.offset(straight_element(element, variable)), variable)
        if stride == 0 and isinstance(statement, Store):
            masks = [atom for atom in sizes.atoms(rest) if isinstance(atom, Run) and atom.level > variable.level]
            packed = masks and statement.distinct and sizes.split(rest, masks[-1])[0] == 1
            return 4 if packed else _SCATTER_COST
        if _varies(variable, stride, rest) or not isinstance(stride, int) or abs(stride) > WIDEST_SHUFFLED_STRIDE:
            return _SCATTER_COST if isinstance(statement, Store) else _GATHER_COST
        return own_cost(statement) * max(1, 2 * abs(stride) - 1)

    def _lanes(self, loop: Loop) -> int:
        """Several registers at once hide latency, but multiply the code, and waste lanes on short rows."""
        variable, extent, itemsize, cost = loop.variable, loop.extent, _widest_item(loop), body_cost(loop)
        short = self.short_rows(loop)
        accesses = (s for s in walk([x for x in loop.body if x not in short]) if isinstance(s, Load | Store))
        irregular = any(self._access_cost(s, s.element, variable) >= _GATHER_COST for s in accesses)
        if short:  # each column takes a vector of its own
            return CACHE_LINE // itemsize // (1 + (cost > HEAVY_BODY / 2 or itemsize == 1))
        if irregular or not isinstance(variable, Index):
            registers = 1
        elif cost > 8 * HEAVY_BODY:
            registers = 2 if _waits_on_arithmetic(loop) else 1
        elif loop is self._outer or isinstance(extent, int):
            registers = 4 if cost > HEAVY_BODY / 2 or loop.folds or loop is not self._outer else 2
        else:
            registers = 2
        if ordered_folds(loop):
            lanes = 64 * min(registers, 2) // itemsize
        elif registers == 4 and cost <= HEAVY_BODY / 2 and any(_is_segment(inner) for inner in loop.body):
            lanes = register_bytes() * 8 // itemsize  # each further pass would mispredict the segment's end again
        else:
            crowded = not has_mask_registers() and not _waits_on_arithmetic(loop)  # there are only 16 registers
            lanes = register_bytes() * (min(registers, 2) if crowded else registers) // itemsize
            if _carries_flags(loop):  # LLVM takes apart flags that outlive a block and overflow a register
                lanes = min(lanes, register_bytes())
        if isinstance(variable, Index):  # a narrower step would be mostly bookkeeping
            lanes = max(lanes, MODEL_LANES * irregular)
        if isinstance(variable, Index) and isinstance(extent, int):
            lanes = min(lanes, 1 << max(extent - 1, 1).bit_length())
        return min(max(lanes, SHORT_AXIS if ordered_folds(loop) else 2), 64)
