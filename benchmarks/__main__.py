"""Times plait beside NumPy and its other peers, checks every answer, and prints Markdown tables."""

from importlib import import_module
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.options import chosen_programs, common_parser
from benchmarks.report import report
from benchmarks.run import Results, run
from benchmarks.workloads import SIZES


def main(arguments: list[str] | None = None) -> None:
    parser = common_parser("benchmarks", __doc__, time_limit=60)
    add = parser.add_argument
    add("-s", "--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    add("-c", "--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    add("--rounds", type=int, default=1, metavar="N", help="time everything N times over, and take the medians")
    add("--no-first-call", action="store_true", help="skip the first-call times, which take a new process each")
    add("--save", type=Path, metavar="JSON", help="also write the results to this file")
    add("--load", type=Path, metavar="JSON", help="print saved results, and run nothing")
    add("--chart", type=Path, metavar="SVG", help="also draw the ratios in this file")
    options = parser.parse_args(arguments)

    if options.load:
        results = Results.read(options.load)
    else:
        results = run(
            chosen_programs(options),
            options.sizes,
            options.contenders,
            options.time_limit,
            options.strict,
            first_calls=not options.no_first_call,
            rounds=options.rounds,
        )
    print(report(results))
    if options.save:
        results.save(options.save)
    if options.chart:
        import_module("benchmarks.chart").draw(results, options.chart)


if __name__ == "__main__":
    main()
