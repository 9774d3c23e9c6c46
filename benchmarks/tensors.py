"""Times the workloads on CPU tensors and on arrays, and then other ways to pass and return tensors."""

import argparse
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch

import plait
from benchmarks.answers import Answer, make_inputs
from benchmarks.interfaces import HEADS, compare
from benchmarks.report import table
from benchmarks.workloads import SIZES, WORKLOADS

# A function, and how to call it on three vectors.
FORMS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "keywords": (lambda x, w, b: w * x + b, lambda f, x, w, b: f(x, w=w, b=b)),
    "a tuple": (lambda x, p: p[0] * x + p[1], lambda f, x, w, b: f(x, (w, b))),
    "a dict in and out": (lambda x, p: {"y": p["w"] * x + p["b"]}, lambda f, x, w, b: f(x, {"w": w, "b": b})),
    "a view of an argument": (lambda x: x[1:], lambda f, x, w, b: f(x)),
    "an effect": (lambda x, log: log.append(0) or x + 1, lambda f, x, w, b: f(x, [])),
}


def as_tensors(values: list[Any]) -> list[Any]:
    return [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in values]


def measure_workload(name: str, n: int) -> list[str]:
    inputs = make_inputs(name, n)
    answer = Answer(name, inputs)

    def maker(convert: Callable[[list[Any]], list[Any]]) -> Callable[[], Callable[[], Any]]:
        jitted = plait.jit(WORKLOADS[name].function)
        for _ in range(2):
            if fault := answer.fault_in(jitted(*(arguments := convert(deepcopy(inputs)))), arguments):
                raise AssertionError(f"{name}: {fault}")
        return lambda: partial(jitted, *convert(deepcopy(inputs) if answer.written else inputs))

    return compare(maker(list), maker(as_tensors))


def measure_form(name: str, n: int) -> list[str]:
    (function, call), arrays = FORMS[name], [np.ones(n) for _ in range(3)]
    return compare(*(partial(partial, call, plait.jit(function), *given) for given in (arrays, as_tensors(arrays))))


def main(arguments: list[str] | None = None) -> None:
    names = [*WORKLOADS, *FORMS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tensors", description=__doc__)
    parser.add_argument("-p", "--programs", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("-s", "--size", choices=SIZES, default="small")
    options = parser.parse_args(arguments)
    rows = [
        [name, *(measure_form if name in FORMS else measure_workload)(name, SIZES[options.size])]
        for name in options.programs
    ]
    print(table(["program", *HEADS], rows))


if __name__ == "__main__":
    main()
