"""The options that both commands take."""

from argparse import ArgumentParser, Namespace

from benchmarks.workloads import WORKLOADS

FAMILIES = {
    "dense": [name for name, workload in WORKLOADS.items() if workload.family == "dense"],
    "masked": ["filtered_revenue", "select_particles"],  # These two are irregular as well.
    "irregular": [name for name, workload in WORKLOADS.items() if workload.family == "irregular"],
}


def common_parser(command: str, description: str | None, time_limit: float) -> ArgumentParser:
    parser = ArgumentParser(f"python -m {command}", description=description)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("-p", "--programs", nargs="+", choices=WORKLOADS, metavar="NAME", help="any of: %(choices)s")
    which.add_argument("-f", "--family", choices=FAMILIES)
    parser.add_argument("--strict", action="store_true", help="give plait strict=True")
    parser.add_argument(
        "--time-limit",
        type=float,
        default=time_limit,
        metavar="SECONDS",
        help="for one measurement, compiling included (default: %(default)s)",
    )
    return parser


def chosen_programs(options: Namespace) -> list[str]:
    return options.programs or FAMILIES.get(options.family) or list(WORKLOADS)
