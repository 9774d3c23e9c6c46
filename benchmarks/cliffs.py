"""Times the irregular kernels on awkward data, and the irregular programs at ten times the size."""

import tracemalloc
from argparse import ArgumentParser

import numpy as np
from tabulate import tabulate

import plait
from benchmarks.algorithms import seconds
from benchmarks.workloads import WORKLOADS


def assign(table, ids, values):
    table[ids] = values


def maximum_at(table, ids, values):
    peak = np.full(len(table), -np.inf)
    np.maximum.at(peak, ids, values)
    return peak


def double_selected(x, keep):
    x[keep] *= 1.0000001


def indices(rng, n):
    size = n // 4
    uniform = rng.integers(0, size, n)
    kinds = {"uniform": uniform, "sorted": np.sort(uniform), "reversed": np.sort(uniform)[::-1].copy()}
    kinds |= {"all equal": np.full(n, size - 1), "Zipf": rng.zipf(1.2, n) % size, "4 kB apart": uniform & -512}
    return {name: (rng.random(size), ids, rng.random(n)) for name, ids in kinds.items()}


def masks(rng, n):
    shares = {"half": 0.5, "none": 0, "1%": 0.01, "all": 1}
    return {name: (rng.random(n), rng.random(n) < share) for name, share in shares.items()}


def segments(rng, n):
    count = n // 16
    giant = np.where(np.arange(count) == count // 3, n - count, 1)
    kinds = {"uniform": rng.integers(1, 32, count), "one giant": giant}
    return {name: (rng.random(lengths.sum()), lengths, np.cumsum(lengths) - lengths) for name, lengths in kinds.items()}


KERNELS = {
    indices: {
        "gather": lambda table, ids, _: table[ids],
        "assign": assign,
        "maximum.at": maximum_at,
        "bincount": lambda _, ids, values: np.bincount(ids, values),
        "cumsum": lambda _, ids, __: np.cumsum(ids),
    },
    masks: {
        "x[mask]": lambda x, keep: x[keep],
        "nonzero": lambda _, keep: np.flatnonzero(keep),
        "x[mask].sum()": lambda x, keep: x[keep].sum(),
        "x[mask] *= c": double_selected,
    },
    segments: {
        "repeat": lambda _, lengths, starts: np.repeat(starts, lengths),
        "reduceat": lambda x, _, starts: np.add.reduceat(x, starts),
    },
}


def awkward(rng, n):
    """Milliseconds, plait's then NumPy's. A "!" marks a time above NumPy's or above 3 times that in the first row."""
    for make, kernels in KERNELS.items():
        rows, usual = [], {}
        for kind, arguments in make(rng, n).items():
            rows.append({make.__name__: kind})
            for name, function in kernels.items():
                ours, numpy = (seconds(call, *arguments) for call in (plait.jit(function, strict=True), function))
                too_slow = ours > min(numpy, 3 * usual.setdefault(name, ours))
                rows[-1][name] = f"{1e3 * ours:.2f} / {1e3 * numpy:.2f}{' !' * too_slow}"
        yield rows


def time_and_peak(function, arguments):
    duration = seconds(function, *arguments)
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([duration, peak])


def growth(rng, n):
    """Milliseconds and peak megabytes of arrays at ten times the size, and how many times more that is."""
    rows = []
    for name, (family, function, inputs) in WORKLOADS.items():
        if family == "irregular":
            small, large = (time_and_peak(plait.jit(function, strict=True), inputs(rng, size)) for size in (n, 10 * n))
            times, memory = large / small
            rows.append({"program": name, "ms": 1e3 * large[0], "times": times, "MB": large[1] / 1e6, "times ": memory})
    yield rows


def main():
    tables = {table.__name__: table for table in (awkward, growth)}
    parser = ArgumentParser("python -m benchmarks.cliffs", description=__doc__)
    parser.add_argument("-t", "--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("-n", type=int, default=4_000_000, help="number of elements (default: %(default)s)")
    options = parser.parse_args()
    for table in map(tables.get, options.tables):
        print(table.__doc__)
        for rows in table(np.random.default_rng(0), options.n):
            print(f"\n{tabulate(rows, 'keys', 'pipe', floatfmt='.1f')}\n")


if __name__ == "__main__":
    main()
