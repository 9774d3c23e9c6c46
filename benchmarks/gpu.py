"""The workloads on a GPU, with the data already there: plait beside CuPy, PyTorch, torch.compile and JAX.

Every answer is checked against NumPy's. Exits with 1 if one of plait's is wrong or a goal is missed.
"""

import os
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack
from functools import cache, partial
from importlib import import_module
from itertools import batched
from statistics import geometric_mean
from typing import Any, NamedTuple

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


class Entrant(NamedTuple):
    """A contender on the GPU."""

    contender: Contender
    send: Callable[[Any], Any]
    fetch: Callable[[Any], Any]
    free_memory: Callable[[], Any]


def on_gpu(name: str) -> Entrant:
    if name in ("plait", "cupy"):
        contender = CuPy() if name == "cupy" else load(name, strict=True)
        send, fetch = (lambda x: plait.to_device(x, "cuda")), (lambda x: plait.to_device(x, "cpu"))
        return Entrant(contender, send, fetch, import_module("cupy").get_default_memory_pool().free_all_blocks)
    contender = load(name)
    if name == "jax":
        import_module("jax").config.update("jax_platforms", "cuda")
        return Entrant(contender, contender.convert, np.asarray, lambda: None)
    torch = import_module("torch")

    def moved(device: str) -> Callable[[Any], Any]:
        return lambda x: torch.as_tensor(x, device=device) if isinstance(x, np.ndarray | torch.Tensor) else x

    return Entrant(contender, moved("cuda"), moved("cpu"), torch.cuda.empty_cache)


class Trial:
    """One program's contenders, each compiled and checked, and ready to be timed."""

    def __init__(self, program_name: str, n: int, names: Sequence[str]) -> None:
        self.inputs = make_inputs(program_name, n)
        answer = Answer(program_name, self.inputs)
        self.writes, self.bytes_moved = bool(answer.written), answer.bytes_moved
        self.ready: dict[str, tuple[Entrant, Callable]] = {}
        self.unready: dict[str, Outcome] = {}
        for name in names:
            try:
                self._check(name, program_name, answer)
            except Exception as error:
                self.unready[name] = Outcome("failed", detail=f"{type(error).__name__}: {error}")

    def _check(self, name: str, program_name: str, answer: Answer) -> None:
        contender, send, fetch, free_memory = entrant = on_gpu(name)
        if (program := contender.program(program_name)) is None:
            self.unready[name] = Outcome("absent")
            return
        # Twice, because the calls that are timed take another path than a compiler's first.
        contender.bind(program, list(map(send, self.inputs)))()
        arguments = list(map(send, self.inputs))
        results = tuple(map(fetch, as_tuple(contender.bind(program, arguments)())))
        if fault := answer.fault_in(results, list(map(fetch, arguments))):
            self.unready[name] = Outcome("wrong", detail=fault)
        else:
            self.ready[name] = entrant, program
        del arguments
        free_memory()

    def time(self, name: str) -> Outcome:
        """From the call until the GPU is idle. JAX's calls wait by themselves, and the others share a stream."""
        if name in self.unready:
            return self.unready[name]
        (contender, send, _, free_memory), program = self.ready[name]
        wait = (lambda: None) if name == "jax" else import_module("cupy").cuda.get_current_stream().synchronize

        def fresh_call() -> Callable[[], Any]:
            call = contender.bind(program, list(map(send, self.inputs)))
            return lambda: (call(), wait())

        seconds = median_seconds(fresh_call, writes=self.writes)
        free_memory()
        return Outcome("ok", seconds, bytes_moved=self.bytes_moved)


trial = cache(Trial)


def prepare(program: str, n: int, names: tuple[str, ...]) -> None:
    trial(program, n, names)


def measure(program: str, n: int, names: tuple[str, ...]) -> Outcomes:
    return {(program, name): trial(program, n, names).time(name) for name in names}


def copy_bandwidth(size: int = 2**30) -> float:
    """Bytes read plus bytes written per second."""
    source, wait = plait.to_device(np.ones(size // 8), "cuda"), gpu_named("cuda").wait
    return 2 * size / median_seconds(lambda: lambda: (source.copy(), wait()))


def run(programs: Sequence[str], n: int, names: tuple[str, ...], jobs: int, time_limit: float) -> Outcomes:
    """Each program has a process. `jobs` of them compile and check at once, and are then timed one at a time."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    outcomes: Outcomes = {}
    for batch in batched(programs, jobs):
        with ExitStack() as stack, futures.ThreadPoolExecutor(jobs) as pool:
            workers = {program: stack.enter_context(Worker()) for program in batch}
            calls = {p: partial(worker.call, time_limit=time_limit) for p, worker in workers.items()}
            prepared = {program: pool.submit(call, prepare, program, n, names) for program, call in calls.items()}
            futures.wait(prepared.values())
            for program, call in calls.items():
                try:
                    prepared[program].result()
                    outcomes |= call(measure, program, n, names)
                except (CallFailed, TimeoutError) as error:
                    outcomes |= {(program, name): Outcome("failed", detail=str(error)) for name in names}
                for name in names:
                    print(f"{program}, {name}:", *filter(None, outcomes[program, name][:3]), file=sys.stderr)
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
    parser.add_argument("-j", "--jobs", type=int, default=1, help="programs to prepare at once; each needs about 4 GB")
    options = parser.parse_args()
    with Worker() as worker:
        try:
            bandwidth = worker.call(copy_bandwidth)
        except CallFailed as error:
            parser.exit(1, f"{error}\n")
    outcomes = run(chosen_programs(options), options.elements, ("plait", *PEERS), options.jobs, options.time_limit)
    print(f"A copy moves {bandwidth / 1e9:.0f} GB/s.\n\n{table(outcomes, bandwidth)}\n")
    verdicts = list(goals(outcomes, bandwidth))
    print("\n".join(f"{'met' if met else 'MISSED':7}{goal}" for goal, met in verdicts))
    return 0 if all(met for _, met in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
