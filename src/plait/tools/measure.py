"""What each step of a plan costs on this CPU, in time and in bytes."""

from __future__ import annotations

import functools
import math
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from plait.codegen.cpu.probes import TimedProgram
from plait.compiler import compile_graph
from plait.ir import sizes
from plait.ir.graph import Graph, Node
from plait.ir.interpreter import bind
from plait.ir.kernel import Load, Loop, Span, Statement, Store
from plait.ir.plan import Call, Launch, Plan, reads, writes
from plait.ir.sizes import Atom, Index, Size, Symbol, Varying
from plait.runtime.workers import num_threads
from plait.tools.copies import snapshot

_MOST_RUNS, _ENOUGH_SECONDS = 10, 0.2
_STREAM_BYTES = 2**28  # more than most CPUs' caches


class Cost(NamedTuple):
    seconds: float
    bytes_moved: int


class Profile(NamedTuple):
    costs: dict[Launch | Call, Cost]
    sizes: dict[Atom, Size]


def profile(plan: Plan, arguments: list[Any]) -> Profile:
    """Each step's best time in a few runs. It leaves `arguments` as they are."""
    program, best, runs, started = TimedProgram(plan), dict[Launch | Call, float](), 0, time.perf_counter()
    while runs < 2 or (runs < _MOST_RUNS and time.perf_counter() - started < _ENOUGH_SECONDS):
        if type(program.launch(*(snapshot(arguments) if plan.graph.writes else arguments))) is not tuple:
            return Profile({}, {})
        best = {step: min(seconds, best.get(step, math.inf)) for step, seconds in program.seconds.items()}
        runs += 1
    known = bind(plan.graph, tuple(arguments)) | program.sizes
    return Profile({step: Cost(seconds, _bytes_moved(step, known)) for step, seconds in best.items()}, known)


def memory_bandwidth() -> float:
    """In bytes a second, read plus written, on the threads now in use."""
    return _bandwidth(num_threads())


@functools.cache
def _bandwidth(threads: int) -> float:
    graph = Graph()
    words = graph.parameter("words", (Symbol("n").size,), np.int64)
    graph.writes[words] = graph.add("invert", words)
    launch, array, best = compile_graph(graph).launch, np.zeros(_STREAM_BYTES // 8, np.int64), math.inf
    for _ in range(5):
        start = time.perf_counter()
        launch(array)
        best = min(best, time.perf_counter() - start)
    return 2 * _STREAM_BYTES / best


def _bytes_moved(step: Launch | Call, known: dict[Atom, Size]) -> int:
    """The least that it must read and write: an element that it uses twice counts once."""
    if isinstance(step, Call):
        return sum(_elements(node, known) * node.dtype.itemsize for node in (*reads(step), *writes(step)))
    touched: Counter[tuple[Node, type]] = Counter((total, Store) for total in step.kernel.totals)
    for access, count in _accesses(step.kernel.body, 1, known):
        touched[access.element.node, type(access)] += count
    return sum(min(count, _elements(node, known)) * node.dtype.itemsize for (node, _), count in touched.items())


def _accesses(body: list[Statement], trips: int, known: dict[Atom, Size]) -> Iterator[tuple[Load | Store, int]]:
    """Each with the most elements that it can reach, when `body` runs `trips` times."""
    for statement in body:
        if isinstance(statement, Loop):
            variable = statement.variable
            extent = _value(variable.extent, known, trips)
            if isinstance(variable, Span):  # the segments share the extent
                inner = trips * extent // max(_value(variable.count, known, 1), 1)
            else:  # a run counts on from one source element to the next
                inner = trips * extent if isinstance(variable, Index) else extent
            yield from _accesses(statement.body, inner, known)
        elif isinstance(statement, Load | Store):
            varying = [atom for atom in sizes.atoms(*statement.element.at) if isinstance(atom, Varying)]
            regular = all(isinstance(atom, Index) for atom in varying)
            yield statement, math.prod(_value(atom.extent, known, 1) for atom in varying) if regular else trips


def _elements(node: Node, known: dict[Atom, Size]) -> int:
    return _value(sizes.product(node.shape), known, 0)


def _value(size: Size, known: dict[Atom, Size], otherwise: int) -> int:
    value = sizes.substitute(size, known)
    return value if isinstance(value, int) else otherwise
