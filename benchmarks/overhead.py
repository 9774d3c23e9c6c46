"""Measures what decorating costs where compiling gains little: time a call, memory over time, and Ctrl-C."""

import argparse
import functools
import gc
import itertools
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from timeit import Timer
from types import SimpleNamespace
from typing import Any

import numpy as np

import plait
from benchmarks.report import duration, table
from benchmarks.worker import Worker

ROUNDS, ROUND_SECONDS, WARM_UP = 25, 0.004, 4
ALLOWED_FACTOR, ALLOWED_SECONDS = 1.1, 5e-6

Calls = list[tuple[Any, ...]]


def multiply_add(a, b, c):
    return a * b + c


def scalar_loop(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i]
    return total


def scalar_loop_after_an_effect(x, log):
    log.append(float(np.exp(x).sum()))
    log.clear()
    return scalar_loop(x)


def small_steps(position, velocity):
    for _ in range(10_000):
        velocity = velocity - 0.01 * position
        position = position + 0.01 * velocity
    return position


def until_converged(x):
    root = np.ones_like(x)
    while np.abs(root * root - x).max() > 1e-6:
        root = (root + x / root) / 2
    return root


def uncompiled_calls(names):
    return np.strings.str_len(np.strings.upper(names)).tobytes()


def any_rank_and_dtype(x):
    return (x + x).max(axis=0)


def rare_branch(x, log):
    if np.abs(x - x.mean()).max() > 1:
        log.append(len(x))
        log.clear()
    return x * 2


def momentum(state, gradient):
    state.steps += 1
    state.velocity = 0.9 * state.velocity + gradient
    return state.velocity / state.steps


def no_arrays(a, b):
    return a + b


def cases() -> dict[Callable, Calls]:
    rng = np.random.default_rng(0)
    small, large = rng.random(100), rng.random(300_000)
    kinds = itertools.product(range(1, 7), ["i1", "i2", "i4", "i8", "u1", "f2", "f4", "f8"])
    return {
        scalar_loop: [(large,)],
        scalar_loop_after_an_effect: [(large, [])],
        small_steps: [(small, small)],
        until_converged: [(small + 2.0**power,) for power in range(0, 30)],
        uncompiled_calls: [(np.array(["plait", "braid"] * 50),)],
        any_rank_and_dtype: [(np.ones((3,) * rank, dtype),) for rank, dtype in kinds],
        rare_branch: [(small, []), *[(small * 9, [])] * 9],
        momentum: [(SimpleNamespace(steps=0, velocity=small), small)],
        no_arrays: [(1, 2)],
    }


def best_seconds(functions: list[Callable], calls: Calls) -> list[float]:
    """The time of a warm call of each function. They take turns, so that a busy machine slows them alike."""

    def make_calls(function: Callable) -> None:
        for arguments in calls:
            function(*arguments)

    timers = [Timer(functools.partial(make_calls, function)) for function in functions]
    for timer in timers:
        timer.timeit(WARM_UP)
    repeats = int(ROUND_SECONDS / timers[0].timeit(1)) + 1
    rounds = [[timer.timeit(repeats) for timer in timers] for _ in range(ROUNDS)]
    return [min(seconds) / repeats / len(calls) for seconds in zip(*rounds, strict=True)]


def time_row(name: str, plain: float, decorated: float, allowed: float) -> list[str]:
    verdict = "yes" if decorated <= allowed else "NO"
    return [name, duration(plain), duration(decorated), f"{decorated / plain:.2f}", duration(allowed), verdict]


def times() -> str:
    strict = plait.jit(multiply_add, strict=True)
    plain, decorated = best_seconds([multiply_add, strict], [tuple(np.ones((3, 100)))] * 100)
    rows = [time_row("multiply_add, strict", plain, decorated, 2 * plain)]
    for function, calls in cases().items():
        plain, decorated = best_seconds([function, plait.jit(function)], calls)
        rows.append(time_row(function.__name__, plain, decorated, ALLOWED_FACTOR * plain + ALLOWED_SECONDS))
    return table(["a warm call of", "undecorated", "decorated", "ratio", "allowed", "within"], rows)


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def resident_at_each_quarter(step: Callable[[int], object], count: int) -> list[str]:
    readings = []
    for number in range(1, count + 1):
        step(number)
        if number % (count // 4) == 0:
            readings.append(f"{resident_megabytes():.1f}")
    return readings


def varying_sizes() -> list[str]:
    function = plait.jit(lambda x, floor: np.cumsum(x[x > floor] * 2), strict=True)
    rng = np.random.default_rng(0)
    x, lengths = rng.random(1 << 18), (2 ** rng.uniform(0, 18, 100_001)).astype(int)
    return resident_at_each_quarter(lambda call: function(x[: lengths[call]], x[call]), 100_000)


def distinct_functions() -> list[str]:
    x = np.ones(1000)
    return resident_at_each_quarter(lambda k: plait.jit(eval(f"lambda x: x * {k} + 1"), strict=True)(x), 2000)


def memory() -> str:
    rows = []
    for name, measure in {
        "100,000 calls of varying size": varying_sizes,
        "2,000 functions": distinct_functions,
    }.items():
        with Worker() as worker:
            rows.append([name, *worker.call(measure)])
    return table(["resident MB over", "25%", "50%", "75%", "100%"], rows)


def relax(grid, steps):
    for _ in range(steps):
        grid[1:-1] = np.tanh(grid[:-2] + grid[2:])


def seconds_to_stop(call: Callable[[], object], delay: float) -> float:
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
    due = time.perf_counter() + delay
    timer.start()
    try:
        call()
    except KeyboardInterrupt:
        return time.perf_counter() - due
    timer.cancel()
    raise RuntimeError("the call ended before the signal")


def interrupts() -> str:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    call = functools.partial(plait.jit(relax), np.ones(4_000_000), 200)
    tracing = max(seconds_to_stop(call, delay) for delay in (0.05, 0.1, 0.2))
    call()
    replaying = max(seconds_to_stop(call, delay) for delay in (0.05, 0.1, 0.2))
    rows = [["first call", duration(tracing)], ["replay", duration(replaying)]]
    return table(["Ctrl-C during", "longest wait of 3"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (times, memory, interrupts)}
    parser = argparse.ArgumentParser("python -m benchmarks.overhead", description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        print(parts[name](), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
