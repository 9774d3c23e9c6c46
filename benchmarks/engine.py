"""Measures the engine and `submit`, and checks the engine's order on random tasks."""

import argparse
import contextlib
import functools
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from statistics import median
from typing import Any

import numpy as np

import plait
from benchmarks.report import duration, table

WORKERS, VARIABLES = 2, 100
type Sets = list[tuple[list[int], list[int]]]


def random_sets(seed: int, tasks: int) -> Sets:
    """What each task reads and writes, with repeats and overlaps."""
    rng, names = random.Random(seed), range(VARIABLES)
    return [(rng.choices(names, k=rng.randrange(5)), rng.choices(names, k=rng.randrange(3))) for _ in range(tasks)]


def check_random_tasks(seed: int, failures: int = 0, tasks: int = 10_000) -> None:
    """Four threads push the tasks. Each must give what it does in a serial run, or be skipped as it is there."""
    sets, failing = random_sets(seed, tasks), random.Random(seed).sample(range(tasks), failures)

    def step(values: list[int], number: int) -> int:
        reads, writes = sets[number]
        if number in failing:
            raise KeyError(number)
        mixed = hash((number, *(values[name] for name in reads + writes)))
        if number % 16 == 0:
            time.sleep(0)  # lets a task that should be waiting get in between
        for name in writes:
            values[name] = mixed
        return mixed

    values, futures, turn, engine = [0] * VARIABLES, [], threading.Lock(), plait.Engine(4)
    variables = [engine.variable() for _ in values]

    def push_some(_: int) -> None:
        for _ in range(tasks // 4):
            with turn:  # so that the order of the pushes is known
                number = len(futures)
                reads, writes = ([variables[name] for name in names] for names in sets[number])
                futures.append(engine.push(functools.partial(step, values, number), reads, writes, number % 3))

    with engine, ThreadPoolExecutor(4) as pool:
        list(pool.map(push_some, range(4)))
        raised = True
        with contextlib.suppress(KeyError):
            engine.wait_all()
            raised = False
        outcomes = [None if future.exception() else future.result() for future in futures]

    serial, spoiled = [0] * VARIABLES, set()
    for number, (reads, writes) in enumerate(sets):
        if stopped := number in failing or not spoiled.isdisjoint(reads + writes):
            spoiled.update(writes)
        assert outcomes[number] == (None if stopped else step(serial, number))
    assert values == serial and raised == bool(failures)


def nothing(*_: Any) -> None:
    pass


def on_the_engine(sets: Sets) -> Callable[[], Any]:
    engine = plait.Engine(WORKERS)
    variables = [engine.variable() for _ in range(VARIABLES)]
    tasks = [[[variables[name] for name in names] for names in pair] for pair in sets]
    return lambda: ([engine.push(nothing, reads, writes) for reads, writes in tasks], engine.wait_all())


def on_a_thread_pool(sets: Sets) -> Callable[[], Any]:
    def run() -> Any:
        with ThreadPoolExecutor(WORKERS) as pool:
            return [pool.submit(nothing) for _ in sets]

    return run


def on_dask(sets: Sets) -> Callable[[], Any]:
    from dask.task_spec import Task, TaskRef
    from dask.threaded import get

    from plait.runtime.ordering import dependencies

    graph = {
        f"t{at}": Task(f"t{at}", nothing, *(TaskRef(f"t{each}") for each in earlier))
        for at, earlier in enumerate(dependencies(sets))
    }
    return lambda: get(graph, list(graph), num_workers=WORKERS)


def seconds(rounds: int, *runs: Callable[[], Any]) -> list[float]:
    """The median time of each, taken in turns."""
    samples: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, own in zip(runs, samples, strict=True):
            start = time.perf_counter()
            run()
            own.append(time.perf_counter() - start)
    return list(map(median, samples))


def throughput(tasks: int = 10_000) -> None:
    for name, sets in (("no variables", [([], [])] * tasks), ("random graph", random_sets(0, tasks))):
        times = seconds(5, on_the_engine(sets), on_a_thread_pool(sets), on_dask(sets))
        rates = zip(("engine", "ThreadPoolExecutor", "Dask"), times, strict=True)
        print(f"tasks a second, {name}:", ", ".join(f"{who} {tasks / taken:,.0f}" for who, taken in rates))


def memory() -> None:
    import psutil

    with plait.Engine(WORKERS) as engine:
        variables, sizes = [engine.variable() for _ in range(VARIABLES)], []
        for number in range(1_000_000):
            engine.push(nothing, [variables[number % 97]], [variables[number % 89]])
            if number % 100_000 == 99_999:
                sizes.append(psutil.Process().memory_info().rss >> 20)
    print("resident MiB after each 100,000 tasks:", *sizes)


def submit() -> None:
    """A bare task shows what the hand-over to another thread and back costs."""
    function, engine = plait.jit(lambda a, b, c: np.exp(a) * b + c, strict=True), plait.Engine(WORKERS)
    idle = plait.jit(lambda _: None)

    def row(name: str, rounds: int, *args: Any, jitted: Any = function, at_once: int = 1) -> list[str]:
        call = functools.partial(jitted, *args)
        call()
        starts = functools.partial(engine.push, call), functools.partial(jitted.submit, *args)
        waits = [lambda start=start: [each.result() for each in [start() for _ in range(at_once)]] for start in starts]
        times = seconds(rounds, lambda: [call() for _ in range(at_once)], *waits)
        return [name, *(duration(taken / at_once) for taken in times)]

    rows = []
    for size, rounds in ((100, 2000), (100_000, 1000), (4_000_000, 100)):
        arrays = [np.ones(size) for _ in range(3)]
        rows.append(row(f"{size:,}", rounds, *arrays))
        unfinished = idle.submit(gate := Future())
        rows.append(row(f"{size:,}, beside an unfinished call", rounds, *arrays))
        gate.set_result(None), unfinished.result()
    rows.append(row("100, 200 calls at once", 20, *(np.ones(100) for _ in range(3)), at_once=200))
    parts, first = {key: np.ones(10) for key in range(5000)}, plait.jit(lambda parts: parts[0] + 1)
    rows.append(row("one of 5,000 arrays in a dict", 20, parts, jitted=first))
    rows.append(row("the same, 10 calls at once", 5, parts, jitted=first, at_once=10))
    print(table(["elements", "called", "as a bare task", "submit"], rows))


def order() -> None:
    for seed in range(100):
        check_random_tasks(seed, failures=seed % 2 * 3)
    print("100 seeds of 10,000 random tasks gave the serial result")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (throughput, memory, submit, order)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    for name in parser.parse_args().parts or parts:
        parts[name]()
