"""The workloads on a GPU, with the data already there: plait beside CuPy, PyTorch, torch.compile and JAX.

Every answer is checked against NumPy's. Exits with 1 if one of plait's is wrong or a goal is missed.
"""

import sys
import types
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from importlib import import_module
from statistics import geometric_mean
from typing import Any

import numpy as np
from tabulate import tabulate

import plait
from benchmarks import workloads
from benchmarks.answers import Answer, as_tuple, make_inputs
from benchmarks.contenders import Contender, load
from benchmarks.measure import Outcome, median_seconds
from benchmarks.options import FAMILIES, chosen_programs, common_parser
from benchmarks.worker import CallFailed, Worker
from plait.runtime.devices import gpu_named

PEERS = ("cupy", "torch", "torch.compile", "jax")
SPEEDUP_GOALS = {"irregular": 2.0, "dense": 1.2}  # over the best peer for each program, as a geometric mean
BANDWIDTH_GOAL = 0.8  # of a copy's, for each of the programs that only stream
STREAMING = ("residual_layer_norm", "masked_softmax", "lstm_gates", "adam_step", "filtered_revenue")

Outcomes = dict[tuple[str, str], Outcome]  # by program and contender


class CuPy(Contender):
    """The NumPy programs, with `cupy` for `np`."""

    def program(self, name: str) -> Callable:
        scope = vars(workloads) | {"np": import_module("cupy")}
        for key, value in scope.items():
            if isinstance(value, types.FunctionType) and value.__module__ == workloads.__name__:
                scope[key] = types.FunctionType(value.__code__, scope)
        return cupy_coo_to_csr if name == "coo_to_csr" else scope[name]


def cupy_coo_to_csr(row, col, value, rows):
    """CuPy does not join a list to an array."""
    cupy, order = import_module("cupy"), row.argsort()
    return cupy.pad(cupy.bincount(row, minlength=rows).cumsum(), (1, 0)), col[order], value[order]


def on_gpu(name: str) -> tuple[Contender, Callable[[Any], Any], Callable[[Any], Any], Callable[[], Any]]:
    """A contender, and how to send it an argument, fetch a value and wait for the GPU."""
    if name in ("plait", "cupy"):
        contender = CuPy() if name == "cupy" else load(name, strict=True)
        send, fetch = (lambda x: plait.to_device(x, "cuda")), (lambda x: plait.to_device(x, "cpu"))
        return contender, send, fetch, gpu_named("cuda").wait
    contender = load(name)
    if name == "jax":
        import_module("jax").config.update("jax_platforms", "cuda")
        return contender, contender.convert, np.asarray, lambda: None  # its calls wait by themselves
    torch = import_module("torch")
    torch.set_default_device("cuda")

    def moved(device: str) -> Callable[[Any], Any]:
        return lambda x: torch.as_tensor(x, device=device) if isinstance(x, np.ndarray | torch.Tensor) else x

    return contender, moved("cuda"), moved("cpu"), torch.cuda.synchronize


def measure(name: str, program_name: str, n: int) -> Outcome:
    contender, send, fetch, wait = on_gpu(name)
    if (program := contender.program(program_name)) is None:
        return Outcome("absent")
    answer = Answer(program_name, inputs := make_inputs(program_name, n))
    for _ in ("first call", "later call"):
        arguments = list(map(send, deepcopy(inputs)))
        results = tuple(map(fetch, as_tuple(contender.bind(program, arguments)())))
        if fault := answer.fault_in(results, list(map(fetch, arguments))):
            return Outcome("wrong", detail=fault)

    def fresh_call() -> Callable[[], Any]:
        call = contender.bind(program, list(map(send, inputs)))
        return lambda: (call(), wait())

    return Outcome("ok", median_seconds(fresh_call, writes=bool(answer.written)), bytes_moved=answer.bytes_moved)


def copy_bandwidth(size: int = 2**30) -> float:
    """Bytes read plus bytes written per second."""
    source, wait = plait.to_device(np.ones(size // 8), "cuda"), gpu_named("cuda").wait
    return 2 * size / median_seconds(lambda: lambda: (source.copy(), wait()))


def run(programs: Sequence[str], n: int, time_limit: float) -> Outcomes:
    """One process at a time, so that each has the GPU's memory to itself."""
    outcomes: Outcomes = {}
    for name in ("plait", *PEERS):
        with Worker() as worker:
            for program in programs:
                try:
                    outcome = worker.call(measure, name, program, n, time_limit=time_limit)
                except (CallFailed, TimeoutError) as error:
                    outcome = Outcome("failed", detail=str(error))
                outcomes[program, name] = outcome
                print(f"{name}, {program}: {outcome.status} {outcome.detail}", file=sys.stderr)
    return outcomes


def speedup(outcomes: Outcomes, program: str) -> float | None:
    own, peers = outcomes[program, "plait"].seconds, [outcomes[program, peer].seconds for peer in PEERS]
    return min(filter(None, peers)) / own if own and any(peers) else None


def share_of_copy(outcome: Outcome, bandwidth: float) -> float | None:
    return outcome.bytes_moved / outcome.seconds / bandwidth if outcome.seconds else None


def goals(outcomes: Outcomes, bandwidth: float) -> Iterator[tuple[str, bool]]:
    """Each goal with what was measured, and whether it is met."""
    own = {program: outcome for (program, name), outcome in outcomes.items() if name == "plait"}
    right = sum(outcome.status == "ok" for outcome in own.values())
    yield f"{right} of {len(own)} programs agree with NumPy", right == len(own)
    for family, goal in SPEEDUP_GOALS.items():
        if ratios := [speedup(outcomes, program) for program in own if program in FAMILIES[family]]:
            mean = geometric_mean(ratios) if all(ratios) else float("nan")
            yield f"{family}: {mean:.2f} times as fast as the best peer (goal: {goal})", mean >= goal
    for program in filter(own.__contains__, STREAMING):
        share = share_of_copy(own[program], bandwidth) or 0
        yield f"{program}: {share:.0%} of a copy's bandwidth (goal: {BANDWIDTH_GOAL:.0%})", share >= BANDWIDTH_GOAL


def table(outcomes: Outcomes, bandwidth: float) -> str:
    rows = []
    for program in dict.fromkeys(program for program, _ in outcomes):
        each = [outcomes[program, name] for name in ("plait", *PEERS)]
        times = [f"{1e3 * outcome.seconds:.3f}" if outcome.seconds else outcome.status for outcome in each]
        rows.append([program, *times, speedup(outcomes, program), share_of_copy(each[0], bandwidth)])
    return tabulate(rows, ["ms", "plait", *PEERS, "speedup", "of a copy"], "github", floatfmt=".3f")


def main() -> int:
    parser = common_parser("benchmarks.gpu", __doc__, time_limit=600)
    parser.add_argument("-n", "--elements", type=int, default=32_000_000)
    options = parser.parse_args()
    with Worker() as worker:
        try:
            bandwidth = worker.call(copy_bandwidth)
        except CallFailed as error:
            parser.exit(1, f"{error}\n")
    outcomes = run(chosen_programs(options), options.elements, options.time_limit)
    print(f"A copy moves {bandwidth / 1e9:.0f} GB/s.\n\n{table(outcomes, bandwidth)}\n")
    verdicts = list(goals(outcomes, bandwidth))
    print("\n".join(f"{'met' if met else 'MISSED':7}{goal}" for goal, met in verdicts))
    return 0 if all(met for _, met in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
