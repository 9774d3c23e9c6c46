"""Runs the contenders one after another, each in a process of its own, and keeps their results."""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import median
from typing import Self

from benchmarks.contenders import load
from benchmarks.measure import Outcome, copy_bandwidth, first_call, warm_call
from benchmarks.worker import CallFailed, Worker
from benchmarks.workloads import SIZES

FIRST_CALL_CONTENDERS = ("plait", "jax")

Outcomes = dict[tuple[str, str, str], Outcome]  # By size, program and contender.


@dataclass
class Results:
    copy_bandwidth: float
    strict: bool = False
    warm: Outcomes = field(default_factory=dict)
    first: Outcomes = field(default_factory=dict)

    def save(self, path: Path) -> None:
        tables = {name: list(getattr(self, name).items()) for name in ("warm", "first")}
        path.write_text(json.dumps(vars(self) | tables))

    @classmethod
    def read(cls, path: Path) -> Self:
        saved = json.loads(path.read_text())
        tables = {name: {tuple(key): Outcome(*value) for key, value in saved[name]} for name in ("warm", "first")}
        return cls(**saved | tables)


def import_contender(contender: str) -> None:
    load(contender)


def measure_contender(measurement: Callable, contender: str, strict: bool, program: str, size: str) -> Outcome:
    return measurement(load(contender, strict), program, SIZES[size])


def typical(outcomes: Sequence[Outcome]) -> Outcome:
    """The median of several rounds, or else the first that went wrong."""
    for outcome in outcomes:
        if outcome.status != "ok":
            return outcome
    return outcomes[0]._replace(seconds=median(outcome.seconds for outcome in outcomes))


def run(
    programs: Sequence[str],
    sizes: Sequence[str],
    contenders: Sequence[str],
    time_limit: float,
    strict: bool = False,
    first_calls: bool = True,
    rounds: int = 1,
) -> Results:
    bandwidth, warm, first = copy_bandwidth(), defaultdict(list), defaultdict(list)

    def attempt(worker: Worker, measurement: Callable, size: str, program: str, contender: str) -> Outcome:
        try:
            worker.call(import_contender, contender)  # Outside the time limit.
            job = (measurement, contender, strict, program, size)
            outcome = worker.call(measure_contender, *job, time_limit=time_limit)
        except TimeoutError as error:
            outcome = Outcome("timeout", detail=str(error))
        except CallFailed as error:
            outcome = Outcome("failed", detail=str(error))
        if outcome.status != "absent":
            print(f"{contender}, {program}, {size}, {measurement.__name__}: {outcome.status}", file=sys.stderr)
        return outcome

    # Only one process is alive at a time: an idle thread pool may spin, and would slow whoever is being timed.
    for _, contender in product(range(rounds), contenders):
        keys = list(product(sizes, programs, [contender]))
        with Worker() as worker:
            for key in keys:
                warm[key].append(attempt(worker, warm_call, *key))
        for key in keys:
            if first_calls and contender in FIRST_CALL_CONTENDERS and warm[key][-1].status == "ok":
                with Worker() as worker:
                    first[key].append(attempt(worker, first_call, *key))
    return Results(bandwidth, strict, *({key: typical(each) for key, each in rows.items()} for rows in (warm, first)))
