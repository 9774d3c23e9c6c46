"""Times each NumPy function that compiles, alone and by default settings, against the undecorated call."""

import math
import warnings
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from timeit import Timer
from typing import Any, NamedTuple

import plait
from benchmarks.calls import LAYOUTS, Inputs, along_each_axis, function_of, lines
from benchmarks.report import duration, table

SHAPES = {"small": (50, 20), "large": (2000, 2000)}
SQUARE = {"small": 32, "large": 300}  # the side of `a`, for which the work grows faster than the size
SECONDS, LEAST_SAMPLES, SAMPLE_SECONDS = {"small": 0.004, "large": 0.03}, 3, 50e-6

RETRIES = 2

LEAST_SPEED = 0.9
# Work that takes NumPy no time at any size, such as making a view, has the limit of the small size instead.
OVERHEAD_SHARE, OVERHEAD_SECONDS, NO_WORK_SECONDS = 0.1, 5e-6, 50e-6


class Timing(NamedTuple):
    call: str
    size: str
    layout: str
    numpy: float
    plait: float

    @property
    def speed(self) -> float:
        return self.numpy / self.plait

    @property
    def is_large(self) -> bool:
        return self.size == "large" and self.numpy > NO_WORK_SECONDS

    @property
    def meets_limit(self) -> bool:
        if self.is_large:
            return self.speed >= LEAST_SPEED
        return self.plait <= self.numpy * (1 + OVERHEAD_SHARE) + OVERHEAD_SECONDS


def best_seconds(calls: list[Callable[[], Any]], seconds: float) -> list[float]:
    """The least time of each call. They take turns, so that a busy machine slows all alike."""
    timers = [Timer(call) for call in calls]
    # These first calls do not count: the earlier one may find fresher memory.
    batches = [int(SAMPLE_SECONDS / timer.timeit(1)) + 1 for timer in timers]
    best, samples, spent = [math.inf] * len(timers), 1, 0.0
    while samples < LEAST_SAMPLES or spent < seconds:
        for at, (timer, batch) in enumerate(zip(timers, batches, strict=True)):
            spent += (taken := timer.timeit(batch))
            best[at] = min(best[at], taken / batch)
        samples += 1
    return best


def timed_calls(names: list[str] | None) -> list[str]:
    first = {line.name: line.calls[0] for line in reversed(lines())}
    chosen = [call for name, call in reversed(first.items()) if not names or name.rpartition(".")[2] in names]
    return [call for written in chosen for call in along_each_axis(written)]


def timings(calls: list[str], size: str, layout: str) -> Iterator[Timing]:
    inputs, values = Inputs(*SHAPES[size], layout=layout), {}
    for call in calls:
        function, names = function_of([call])
        for name in names:
            if name not in values:
                values[name] = (inputs._replace(rows=SQUARE[size]) if name == "a" else inputs).value(name)
        args = [values[name] for name in names]
        if layout != "contiguous" and all(isinstance(value, int) for value in args):
            continue
        jitted, saved = plait.jit(function), [(value, value.copy()) for value in args if not isinstance(value, int)]
        jitted(*args)
        yield Timing(call, size, layout, *best_seconds([partial(f, *args) for f in (function, jitted)], SECONDS[size]))
        for value, before in saved:  # the call may have written it
            value[...] = before


def measured(calls: list[str], size: str, layout: str) -> list[Timing]:
    """A miss is timed again, later, and both sides keep their least time: another process may have held a core."""
    found = {timing.call: timing for timing in timings(calls, size, layout)}
    for _ in range(RETRIES):
        for again in timings([call for call, timing in found.items() if not timing.meets_limit], size, layout):
            before = found[again.call]
            found[again.call] = again._replace(
                numpy=min(again.numpy, before.numpy), plait=min(again.plait, before.plait)
            )
    return list(found.values())


def report(results: list[Timing], everything: bool) -> str:
    large = [timing for timing in results if timing.is_large]
    others = [timing for timing in results if not timing.is_large]
    shown = sorted((timing for timing in results if everything or not timing.meets_limit), key=lambda t: t.speed)
    rows = [[f"`{t.call}`", t.size, t.layout, duration(t.numpy), duration(t.plait), f"{t.speed:.2f}"] for t in shown]
    summary = [
        f"Large: {sum(t.meets_limit for t in large)} of {len(large)} reach {LEAST_SPEED} times NumPy's speed. "
        f"The geometric mean is {geometric_mean([t.speed for t in large] or [1]):.2f}.",
        f"Small, or with no work to do: {sum(t.meets_limit for t in others)} of {len(others)} take at most "
        f"{OVERHEAD_SHARE:.0%} plus {duration(OVERHEAD_SECONDS)} longer than NumPy.",
    ]
    return "\n".join([table(["call", "size", "layout", "NumPy", "plait", "speed"], rows), "", *summary])


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.wide", description=__doc__)
    parser.add_argument("names", nargs="*", help="functions or methods, such as cumsum (default: all)")
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS[:2])
    parser.add_argument("--all", action="store_true", help="list every timing, not just those that miss their limit")
    options = parser.parse_args(arguments)
    calls = timed_calls(options.names)
    with warnings.catch_warnings(action="ignore"):
        results = [t for size in options.sizes for layout in options.layouts for t in measured(calls, size, layout)]
    print(report(results, options.all))


if __name__ == "__main__":
    main()
