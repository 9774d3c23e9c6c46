"""Results as Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean, median

from tabulate import tabulate

from benchmarks.measure import Outcome
from benchmarks.options import FAMILIES
from benchmarks.run import FIRST_CALL_CONTENDERS, Outcomes, Results
from benchmarks.workloads import SIZES

ABSENT = Outcome("absent")
ByProgram = dict[str, dict[str, Outcome]]  # At one size: by program, then by contender.


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    alignment = ["left"] + ["right"] * (len(headers) - 1)
    return tabulate(list(rows), headers, tablefmt="pipe", colalign=alignment, disable_numparse=True)


def duration(seconds: float) -> str:
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def cell(outcome: Outcome) -> str:
    if outcome.status == "ok":
        return duration(outcome.seconds)
    return "" if outcome.status == "absent" else outcome.status


def at_size(outcomes: Outcomes, size: str) -> ByProgram:
    by_program: ByProgram = defaultdict(dict)
    for (its_size, program, contender), outcome in outcomes.items():
        if its_size == size:
            by_program[program][contender] = outcome
    return by_program


def best_peer(outcomes: dict[str, Outcome]) -> str | None:
    """The fastest contender with the right answer, plait aside. NumPy is a peer too."""
    peers = [name for name, outcome in outcomes.items() if name != "plait" and outcome.status == "ok"]
    return min(peers, key=lambda name: outcomes[name].seconds, default=None)


def speedups(warm: ByProgram) -> dict[str, float]:
    """How many times faster plait is than the best peer, for the programs on which both ran."""
    return {
        program: outcomes[peer].seconds / outcomes["plait"].seconds
        for program, outcomes in warm.items()
        if (peer := best_peer(outcomes)) and outcomes.get("plait", ABSENT).status == "ok"
    }


def comparison(warm: ByProgram, first: ByProgram, copy_bandwidth: float) -> str:
    headers = ["program", "NumPy", "plait", "best peer", "which", "ratio", "GB/s", "of copy", "first call", "JAX's"]
    ratios = speedups(warm)
    rows = []
    for program, outcomes in warm.items():
        plait, peer = outcomes.get("plait", ABSENT), best_peer(outcomes)
        row = [program, *(cell(outcomes.get(name, ABSENT)) for name in ("numpy", "plait", peer)), peer]
        row.append(f"{ratios[program]:.2f}" if program in ratios else "")
        if plait.status == "ok":
            bandwidth = plait.bytes_moved / plait.seconds
            row += [f"{bandwidth / 1e9:.1f}", f"{bandwidth / copy_bandwidth:.0%}"]
        else:
            row += ["", ""]
        rows.append(row + [cell(first.get(program, {}).get(name, ABSENT)) for name in FIRST_CALL_CONTENDERS])
    return table(headers, rows)


def summary(warm: ByProgram, first: ByProgram) -> Iterator[str]:
    """Each figure says how many programs it covers, so that a failure cannot pass for a better mean."""
    ratios = speedups(warm)
    for family, programs in FAMILIES.items():
        if found := [ratios[program] for program in programs if program in ratios]:
            yield f"Geometric mean, {family}: {geometric_mean(found):.2f} ({len(found)} of {len(programs)} programs)"
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        yield f"Minimum ratio: {ratios[worst]:.2f} ({worst})"
    for name in FIRST_CALL_CONTENDERS:
        if times := [row[name].seconds for row in first.values() if row.get(name, ABSENT).status == "ok"]:
            yield f"Median first call, {name}: {duration(median(times))} ({len(times)} of {len(warm)} programs)"


def all_times(warm: ByProgram) -> str:
    contenders = list(dict.fromkeys(name for outcomes in warm.values() for name in outcomes))
    rows = ([program, *(cell(row.get(name, ABSENT)) for name in contenders)] for program, row in warm.items())
    return table(["program", *contenders], rows)


def problems(results: Results) -> Iterator[str]:
    """One line for each distinct reason. The saved results hold the whole messages."""
    programs = defaultdict(dict)
    for (_, program, contender), outcome in (*results.warm.items(), *results.first.items()):
        if outcome.detail:
            programs[contender, outcome.status, outcome.detail.splitlines()[0]][program] = None
    for (contender, status, detail), names in programs.items():
        yield f"{contender}, {status} on {', '.join(names)}: `{detail}`"


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def report(results: Results) -> str:
    parts = [
        f"Medians of warm calls; plait with {'`strict=True`' if results.strict else 'default settings'}. "
        "The ratio is the best peer's time over plait's. GB/s counts plait's argument and result bytes; "
        f"a copy through memory on all cores moves {results.copy_bandwidth / 1e9:.1f} GB/s."
    ]
    for size, n in SIZES.items():
        if warm := at_size(results.warm, size):
            first = at_size(results.first, size)
            parts += [f"## {n:,} elements", comparison(warm, first, results.copy_bandwidth)]
            parts += [bullets(summary(warm, first)), all_times(warm)]
    if listed := bullets(problems(results)):
        parts += ["## Left out", listed]
    return "\n\n".join(filter(None, parts))
