"""Measures the memory that a call holds beyond its arguments and results, and what a second color buys."""

import os
import tracemalloc
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.answers import make_inputs
from benchmarks.measure import median_seconds
from benchmarks.options import chosen_programs, common_parser
from benchmarks.report import table
from benchmarks.worker import Worker
from benchmarks.workloads import SIZES, WORKLOADS


def traced_peak(function: Callable[..., Any], arguments: list[Any]) -> int:
    """The most bytes that a warm call holds at once, less those of its results, as `tracemalloc` counts them."""
    function(*deepcopy(arguments))
    arguments = deepcopy(arguments)
    tracemalloc.start()
    try:
        _results = function(*arguments)
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return peak - left


def peaks(program: str, n: int, strict: bool) -> tuple[int, int, int]:
    """NumPy's, plait's, and the one that `explain` reports."""
    import plait

    function, arguments = WORKLOADS[program].function, make_inputs(program, n)
    jitted = plait.jit(function, strict=strict)
    jitted(*deepcopy(arguments))
    explained = plait.explain(jitted, *arguments).peak_bytes
    return traced_peak(function, arguments), traced_peak(jitted, arguments), explained


# Each has two branches that do not need each other, and that one thread must run in order.


def two_running_sums(x, y, i, j):
    return np.cumsum(np.cumsum(x)[::-1]).max(), np.cumsum(np.cumsum(y)[::-1]).max()


def two_scatters(x, y, i, j):
    first, second = x.copy(), y.copy()
    np.add.at(first, i, y)
    np.add.at(second, j, x)
    return first.max(), second.max()


def two_transforms(x, y, i, j):
    return np.abs(np.fft.rfft(x)).max(), np.abs(np.fft.rfft(y)).max()


def time_and_peak(branches: Callable[..., Any], n: int) -> tuple[float, int]:
    import plait

    random, jitted = np.random.default_rng(0), plait.jit(branches, strict=True)
    arguments = [*random.standard_normal((2, n)), *random.integers(0, n, (2, n))]
    np.testing.assert_allclose(jitted(*arguments), branches(*arguments))
    return median_seconds(lambda: partial(jitted, *arguments)), traced_peak(jitted, arguments)


def megabytes(count: int) -> str:
    return f"{count / 1e6:.2f} MB"


def compare_peaks(programs: list[str], n: int, strict: bool) -> str:
    rows = {program: peaks(program, n, strict) for program in programs}
    totals = [sum(column) for column in zip(*rows.values(), strict=True)]
    cells = [[name, *map(megabytes, row), f"{row[1] / row[0]:.2f}"] for name, row in [*rows.items(), ("all", totals)]]
    return table(["program", "NumPy", "plait", "explain", "plait over NumPy"], cells)


def compare_colors(n: int, time_limit: float) -> str:
    rows = {branches: [branches.__name__] for branches in (two_running_sums, two_scatters, two_transforms)}
    for colors in "12":  # a process reads its settings once
        with mock.patch.dict(os.environ, PLAIT_MEMORY_COLORS=colors), Worker() as worker:
            for branches, row in rows.items():
                seconds, peak = worker.call(time_and_peak, branches, n, time_limit=time_limit)
                row += f"{seconds * 1e3:.3g} ms", megabytes(peak)
    return table(["program", "one color", "memory", "two colors", "memory"], list(rows.values()))


def main(arguments: list[str] | None = None) -> None:
    parser = common_parser("benchmarks.memory", __doc__, time_limit=60)
    parser.add_argument("-s", "--size", choices=SIZES, default="large")
    parser.add_argument("--colors", action="store_true", help="compare one color with two, instead of with NumPy")
    options = parser.parse_args(arguments)
    if options.colors:
        print(compare_colors(SIZES[options.size], options.time_limit))
    else:
        print(compare_peaks(chosen_programs(options), SIZES[options.size], options.strict))


if __name__ == "__main__":
    main()
