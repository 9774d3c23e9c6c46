"""Counts what plait traces and compiles when a program is called again with other lengths, or another scalar."""

from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.answers import make_inputs
from benchmarks.contenders import load
from benchmarks.options import chosen_programs, common_parser
from benchmarks.report import table
from benchmarks.worker import CallFailed, Worker
from benchmarks.workloads import SIZES

FURTHER_CALLS = 200
COUNTERS = ("traces", "compiles", "launches", "fallbacks")  # The last two show that the calls did run compiled.

Calls = Callable[[str], Iterator[list[Any]]]


def varying_length(program: str) -> Iterator[list[Any]]:
    # Squares from 100,489 up lie far enough apart to give every program new shapes, whatever it divides them by.
    for side in range(317, 317 + 1 + FURTHER_CALLS):
        yield make_inputs(program, side * side)


def varying_step(program: str) -> Iterator[list[Any]]:
    *arrays, first = make_inputs(program, SIZES["medium"])
    for step in range(first, first + 1 + FURTHER_CALLS):
        yield [*arrays, step]


def count(program: str, varying: Calls, strict: bool) -> list[int]:
    """How much each counter grows after the first call."""
    from plait import stats

    function = load("plait", strict).program(program)
    calls = varying(program)
    function(*next(calls))
    before = stats(function)
    for arguments in calls:
        function(*arguments)
    after = stats(function)
    return [getattr(after, counter) - getattr(before, counter) for counter in COUNTERS]


def main(arguments: list[str] | None = None) -> None:
    options = common_parser("benchmarks.lengths", __doc__, time_limit=120).parse_args(arguments)
    cases: list[tuple[str, str, Calls]] = [(name, "length", varying_length) for name in chosen_programs(options)]
    if "adam_step" in chosen_programs(options):
        cases.append(("adam_step", "step", varying_step))

    rows, failures = [], []
    for program, what, varying in cases:
        # A new process each, or one program would find the kernels that another had compiled.
        with Worker() as worker:
            try:
                counts = worker.call(count, program, varying, options.strict, time_limit=options.time_limit)
            except (CallFailed, TimeoutError) as error:
                counts = ["failed"] * len(COUNTERS)
                failures.append(f"- {program}: {error}")
        rows.append([program, what, *counts])
    print(f"Counts over {FURTHER_CALLS} calls after the first.\n")
    print(table(["program", "varying", *COUNTERS], rows), "", *failures, sep="\n")


if __name__ == "__main__":
    main()
