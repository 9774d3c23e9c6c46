"""Times the forward plus backward pass of six workloads beside PyTorch, torch.compile and JAX, and checks each result.

A call gets the inputs and a cotangent for each result. It gives the results, and the gradient for each float array.
"""

import argparse
import pkgutil
import sys
from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.answers import as_tuple, make_inputs
from benchmarks.measure import Outcome, median_seconds
from benchmarks.report import all_times
from benchmarks.worker import CallFailed, Worker
from benchmarks.workloads import SIZES, WORKLOADS

PROGRAMS = ["residual_layer_norm", "masked_softmax", "lstm_gates", "embedding_bag", "message_passing", "edge_softmax"]
# Each gives calls that do the same in different ways, and the fastest counts.
CONTENDERS = {
    "plait": "benchmarks.gradients:plait_calls",
    "plait in autograd": "benchmarks.peers.torch_gradients:plait_calls",
    "torch": "benchmarks.peers.torch_gradients:eager_calls",
    "torch.compile": "benchmarks.peers.torch_gradients:compiled_calls",
    "jax": "benchmarks.peers.jax_gradients:calls",
}
REFERENCE = "benchmarks.peers.torch_gradients:in_float64"
TOLERANCE = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-10}  # of the error's norm, against the array's


class Task:
    def __init__(self, name: str, n: int) -> None:
        self.name, self.inputs = name, make_inputs(name, n)
        self.places = [at for at, x in enumerate(self.inputs) if isinstance(x, np.ndarray) and x.dtype.kind == "f"]
        self.results, rng = as_tuple(WORKLOADS[name].function(*self.inputs)), np.random.default_rng(1)
        self.cotangents = tuple(rng.standard_normal(y.shape, y.dtype) for y in self.results)

    def forward_and_back(self, vjp: Callable, function: Callable) -> Callable:
        """For a `vjp` with JAX's signature. The program takes the cotangents and then the inputs."""
        places = tuple(self.places)

        def program(cotangents, *inputs):
            def of_variables(*variables):
                results = function(*[variables[places.index(at)] if at in places else x for at, x in enumerate(inputs)])
                return results if isinstance(results, tuple) else (results,)

            results, pullback = vjp(of_variables, *[inputs[at] for at in places])
            return *results, *pullback(cotangents)

        return program


def plait_calls(task: Task) -> list[Callable]:
    import plait

    program = plait.jit(task.forward_and_back(plait.vjp, WORKLOADS[task.name].function), strict=True)
    return [partial(program, task.cotangents, *task.inputs)]


def expected_values(name: str, n: int) -> list[np.ndarray]:
    task = Task(name, n)
    gradients = pkgutil.resolve_name(REFERENCE)(task)
    return [*task.results, *(x.astype(task.inputs[at].dtype) for x, at in zip(gradients, task.places, strict=True))]


def fault_in(values: Sequence[Any], expected: list[np.ndarray]) -> str | None:
    for number, (value, right) in enumerate(zip(map(np.asarray, values), expected, strict=True)):
        if (value.shape, value.dtype) != (right.shape, right.dtype):
            return f"value {number} is {value.dtype}{value.shape}, not {right.dtype}{right.shape}"
        if not (error := np.linalg.norm(value - right) / np.linalg.norm(right)) <= TOLERANCE[right.dtype]:
            return f"value {number} has a relative error of {error:.1e}"
    return None


def measure(contender: str, name: str, n: int, expected: list[np.ndarray]) -> Outcome:
    calls = pkgutil.resolve_name(CONTENDERS[contender])(Task(name, n))
    for call in calls * 2:  # the first call of a compiler takes another path than those that are timed
        if fault := fault_in(call(), expected):
            return Outcome("wrong", detail=fault)
    return Outcome("ok", min(median_seconds(lambda call=call: call) for call in calls))


def report(outcomes: dict[str, dict[str, Outcome]]) -> str:
    lines = [all_times(outcomes), ""]
    for ours in (name for name in CONTENDERS if name.startswith("plait")):
        ratios = {}
        for program, row in outcomes.items():
            peers = [x.seconds for name, x in row.items() if x.status == "ok" and not name.startswith("plait")]
            if peers and ours in row and row[ours].status == "ok":
                ratios[program] = min(peers) / row[ours].seconds
        if ratios:
            each = ", ".join(f"{program} {ratio:.2f}" for program, ratio in ratios.items())
            lines.append(f"- Best peer over {ours}: geometric mean {geometric_mean(ratios.values()):.2f} ({each})")
    problems = ((program, name, x) for program, row in outcomes.items() for name, x in row.items() if x.detail)
    return "\n".join([*lines, *(f"- {name}, {x.status} on {program}: {x.detail}" for program, name, x in problems)])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gradients", description=__doc__)
    parser.add_argument("-p", "--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS, metavar="NAME")
    parser.add_argument("-c", "--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("-s", "--size", choices=SIZES, default="large")
    options = parser.parse_args(arguments)

    n, outcomes = SIZES[options.size], {name: {} for name in options.programs}
    with Worker() as worker:
        expected = {name: worker.call(expected_values, name, n) for name in options.programs}
    for contender in options.contenders:  # one process at a time, since an idle thread pool may spin
        with Worker() as worker:
            for name, row in outcomes.items():
                try:
                    row[contender] = worker.call(measure, contender, name, n, expected[name])
                except CallFailed as error:
                    row[contender] = Outcome("failed", detail=str(error).splitlines()[0])
    print(report(outcomes))
    if any(outcome.status != "ok" for row in outcomes.values() for outcome in row.values()):
        sys.exit(1)


if __name__ == "__main__":
    main()
