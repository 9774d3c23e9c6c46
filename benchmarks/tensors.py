"""Times the workloads on CPU tensors and on arrays, beside what PyTorch's own conversions cost."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import plait
from benchmarks.answers import Answer, as_tuple, make_inputs
from benchmarks.measure import median_seconds
from benchmarks.report import duration, table
from benchmarks.workloads import SIZES, WORKLOADS

ALLOWED_SHARE, ALLOWED_SECONDS = 0.1, 5e-6


def as_tensors(values: list[Any]) -> list[Any]:
    return [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in values]


def converted_by_hand(tensors: list[torch.Tensor], arrays: list[np.ndarray]) -> None:
    for tensor in tensors:
        tensor.numpy()
    for array in arrays:
        torch.from_numpy(array)


def measure(name: str, n: int) -> tuple[float, float, float]:
    """The time of a call on arrays, of one on tensors, and of the conversions alone."""
    answer, tensors = Answer(name, make_inputs(name, n)), as_tensors(make_inputs(name, n))

    def seconds(convert: Callable[[list[Any]], list[Any]]) -> float:
        jitted = plait.jit(WORKLOADS[name].function)
        for _ in range(2):
            if fault := answer.fault_in(jitted(*(arguments := convert(make_inputs(name, n)))), arguments):
                raise AssertionError(f"{name}: {fault}")
        return median_seconds(lambda: partial(jitted, *convert(make_inputs(name, n))), writes=bool(answer.written))

    results = list(map(np.asarray, as_tuple(answer.results)))
    floor = median_seconds(lambda: partial(converted_by_hand, list(filter(torch.is_tensor, tensors)), results))
    return seconds(list), seconds(as_tensors), floor


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tensors", description=__doc__)
    parser.add_argument("-p", "--programs", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME")
    parser.add_argument("-s", "--size", choices=SIZES, default="small")
    options = parser.parse_args(arguments)

    rows = []
    for name in options.programs:
        on_arrays, on_tensors, floor = measure(name, SIZES[options.size])
        is_within = on_tensors < on_arrays * (1 + ALLOWED_SHARE) + ALLOWED_SECONDS
        added = f"{(on_tensors - on_arrays) * 1e6:.1f} µs"
        rows.append(
            [name, duration(on_arrays), duration(on_tensors), added, duration(floor), "yes" if is_within else "no"]
        )
    print(table(["program", "arrays", "tensors", "added", "PyTorch's conversions", "under 10% + 5 µs"], rows))


if __name__ == "__main__":
    main()
