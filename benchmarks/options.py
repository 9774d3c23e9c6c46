"""The options that the commands share."""

from argparse import ArgumentParser, Namespace

from benchmarks.workloads import WORKLOADS

FAMILIES = {
    "dense": [name for name, workload in WORKLOADS.items() if workload.family == "dense"],
    "masked": ["filtered_revenue", "select_particles"],  # These two are irregular as well.
    "irregular": [name for name, workload in WORKLOADS.items() if workload.family == "irregular"],
}


def common_parser(command: str, description: str | None, time_limit: float | None = None) -> ArgumentParser:
    parser = ArgumentParser(f"python -m {command}", description=description)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("-p", "--programs", nargs="+", choices=WORKLOADS, metavar="NAME", help="any of: %(choices)s")
    which.add_argument("-f", "--family", choices=FAMILIES)
    parser.add_argument("--strict", action="store_true", help="give plait strict=True")
    if time_limit is not None:
        meaning = "for one measurement, compiling included (default: %(default)s)"
        parser.add_argument("--time-limit", type=float, default=time_limit, metavar="SECONDS", help=meaning)
    return parser


def chosen_programs(options: Namespace) -> list[str]:
    return options.programs or FAMILIES.get(options.family) or list(WORKLOADS)
