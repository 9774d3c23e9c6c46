"""Orders a long body so that independent work fills the wait for each result.

A processor looks only about a hundred instructions ahead, and LLVM moves little once the registers have run out.
"""

from __future__ import annotations

import graphlib
import heapq
import itertools

from plait.codegen.cpu.masks import needed_by
from plait.codegen.cpu.vectorize import HEAVY_BODY, own_cost
from plait.ir.kernel import Compute, Load, Number, Statement

_LONG_BODY = 4 * HEAVY_BODY
_INSTRUCTIONS_PER_CYCLE = 2
_LEAST_CYCLES, _CYCLES_PER_COST = 2, 1.6  # so a product takes between 3 and 4 cycles, and a quotient 15
_ONE_INSTRUCTION = ("divide", "reciprocal", "sqrt")  # slow, but others start meanwhile


def hiding_latency(body: list[Statement]) -> list[Statement]:
    """Only statements that find values move, and never past any other kind."""
    ordered: list[Statement] = []
    for _, group in itertools.groupby(body, lambda statement: isinstance(statement, Load | Number | Compute)):
        run = list(group)
        values = [statement for statement in run if isinstance(statement, Load | Number | Compute)]
        ordered += _scheduled(values) if sum(map(own_cost, values)) > _LONG_BODY else run
    return ordered


def _scheduled(values: list[Load | Number | Compute]) -> list[Load | Number | Compute]:
    """Each turn goes to the first statement whose operands have arrived, which keeps few values alive."""
    places = {statement.element: place for place, statement in enumerate(values)}
    needs = [[places[each] for each in needed_by(statement) if each in places] for statement in values]
    sorter = graphlib.TopologicalSorter(dict(enumerate(needs)))
    sorter.prepare()
    arrivals: dict[int, float] = {}
    waiting: list[tuple[float, int]] = []
    ready: list[int] = []
    now = 0.0
    while sorter.is_active():
        for place in sorter.get_ready():
            heapq.heappush(waiting, (max((arrivals[each] for each in needs[place]), default=0.0), place))
        while waiting and (waiting[0][0] <= now or not ready):
            arrival, place = heapq.heappop(waiting)
            now = max(now, arrival)
            heapq.heappush(ready, place)
        sorter.done(place := heapq.heappop(ready))
        cost = own_cost(values[place])
        arrivals[place] = now + _LEAST_CYCLES + _CYCLES_PER_COST * cost
        now += (1 if values[place].element.node.op in _ONE_INSTRUCTION else cost) / _INSTRUCTIONS_PER_CYCLE
    return [values[place] for place in arrivals]
