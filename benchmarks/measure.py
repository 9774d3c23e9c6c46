"""The measurements. Each runs in the process of the contender that it times."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from os import cpu_count
from statistics import median
from time import perf_counter
from timeit import Timer
from typing import Any, NamedTuple

import numpy as np

from benchmarks.answers import Answer, make_inputs
from benchmarks.contenders import Contender

MIN_SECONDS, MAX_SECONDS, MIN_SAMPLES = 0.4, 3.0, 7
SAMPLE_SECONDS = 20e-6  # Shorter calls are timed in batches, so that reading the clock does not count.
CALLS_PER_COPY = 200  # Of arguments that the program writes, before their values can drift to infinity or subnormals.


class Outcome(NamedTuple):
    status: str  # "ok", "absent" (the contender has no such program), "wrong", "failed" or "timeout"
    seconds: float | None = None
    detail: str = ""
    bytes_moved: int = 0


def warm_call(contender: Contender, name: str, n: int) -> Outcome:
    """Checks the contender's answer, then takes the median time of its calls."""
    program = contender.program(name)
    if program is None:
        return Outcome("absent")
    inputs = make_inputs(name, n)
    answer = Answer(name, inputs)

    def fresh_arguments() -> list[Any]:
        return [contender.convert(argument) for argument in deepcopy(inputs)]

    # Twice, because a compiler's later calls, the ones that are timed, take another path than its first.
    for _ in range(2):
        arguments = fresh_arguments()
        if fault := answer.fault_in(contender.bind(program, arguments)(), arguments):
            return Outcome("wrong", detail=fault)
    seconds = median_seconds(lambda: contender.bind(program, fresh_arguments()), writes=bool(answer.written))
    return Outcome("ok", seconds, bytes_moved=answer.bytes_moved)


def first_call(contender: Contender, name: str, n: int) -> Outcome:
    """Times decorating a program and calling it once. Meaningful only in a new process."""
    arguments = [contender.convert(argument) for argument in make_inputs(name, n)]
    start = perf_counter()
    contender.bind(contender.program(name), arguments)()
    return Outcome("ok", perf_counter() - start)


def median_seconds(fresh_call: Callable[[], Callable[[], Any]], writes: bool = False) -> float:
    """The median time of a warm call. `fresh_call` makes the call, on new copies of its arguments."""
    samples: list[float] = []
    timer, batch, calls = None, 1, 0
    start = perf_counter()
    while True:
        if timer is None or (writes and calls + batch > CALLS_PER_COPY):
            timer, calls = Timer(fresh_call()), 1
            timer.timeit(1)
        samples.append(timer.timeit(batch) / batch)
        calls += batch
        batch = min(int(SAMPLE_SECONDS / samples[-1]) + 1, CALLS_PER_COPY - 1)
        if perf_counter() - start > (MIN_SECONDS if len(samples) >= MIN_SAMPLES else MAX_SECONDS):
            return median(samples)


def copy_bandwidth(cores: int = cpu_count() or 1, size: int = 2**28) -> float:
    """Bytes read plus bytes written per second, when each core copies its part of an array too large for the cache."""
    sources, targets = (np.array_split(np.ones(size, np.uint8), cores) for _ in range(2))
    with ThreadPoolExecutor(cores) as pool:
        copy = partial(pool.map, np.copyto, targets, sources)
        return 2 * size / median_seconds(lambda: lambda: list(copy()))
