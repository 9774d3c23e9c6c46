"""Times sort, pick, relabel, search and member on their own: against peers, on awkward keys, and on few keys."""

from argparse import ArgumentParser
from functools import partial
from timeit import Timer

import numpy as np
import pandas as pd
from tabulate import tabulate

from benchmarks.workloads import WORKLOADS, sparse_ids
from plait import ids
from plait.codegen.algorithms import member, pick, relabel, search, sort

NUMBERED = (True, True, False, False)


def seconds(call, *arguments):
    """The shortest of several warm runs."""
    timer = Timer(partial(call, *arguments))
    once = timer.timeit(2) / 2
    number = max(1, int(1e-3 / once))
    return min(timer.repeat(2 if once > 0.05 else 9, number)) / number


def stable_sort(keys, *payloads):
    order = np.argsort(keys, kind="stable")
    return [column[order] for column in payloads or [keys]]


def with_table(size, prepare=np.copy):
    return lambda keys: (prepare(keys[:: max(1, len(keys) // size)]), keys)


# Each step has its arguments for given keys, plait's call and NumPy's.
STEPS = {
    "sort with order": (lambda keys: [keys], partial(sort, wanted=(True, True)), stable_sort),
    "sort values": (lambda keys: [keys], partial(sort, wanted=(True, False)), np.sort),
    "middle value": (
        lambda keys: [keys, np.array([len(keys) // 2])],
        partial(pick, wanted=(True, False)),
        np.partition,
    ),
    "first 100": (
        lambda keys: [keys, np.arange(100)],
        partial(pick, wanted=(False, True)),
        lambda keys, ranks: np.argpartition(keys, len(ranks)),
    ),
    "relabel": (
        lambda keys: [keys],
        partial(relabel, order="sorted", wanted=NUMBERED),
        partial(np.unique, return_inverse=True),
    ),
    "count distinct": (
        lambda keys: [keys],
        partial(relabel, order="sorted", wanted=(True, False, False, True)),
        partial(np.unique, return_counts=True),
    ),
    "search 256": (with_table(256, np.sort), partial(search, side="left"), np.searchsorted),
    "search 100,000": (with_table(100_000, np.sort), partial(search, side="left"), np.searchsorted),
    "member 100,000": (lambda keys: with_table(100_000)(keys)[::-1], member, np.isin),
}


def distributions(rng, n):
    uniform = rng.integers(0, 2**62, n)
    yield "uniform", uniform
    yield "sorted", np.sort(uniform)
    yield "reversed", np.sort(uniform)[::-1].copy()
    yield "all equal", np.full(n, 2**40)
    yield "permutation", rng.permutation(n)
    yield "Zipf", rng.zipf(1.2, n)
    yield "Zipf, sparse", uniform[rng.zipf(1.2, n) % n]
    yield "ten keys", uniform[rng.integers(0, 10, n)]
    yield "multiples of 2**32", rng.permutation(n) << 32
    yield "normal floats", rng.standard_normal(n)
    yield "70% zeros", np.where(rng.random(n) < 0.7, 0, uniform)


def targets(rng, n):
    """Milliseconds against a peer, on sparse IDs and on the steps inside the workloads."""

    def inputs(name):
        return WORKLOADS[name].inputs(rng, n)

    sparse, (row, col, value, _), (users, _, blocked) = sparse_ids(rng, n), inputs("coo_to_csr"), inputs("drop_blocked")
    (indptr, indices, seeds), (points, size) = inputs("neighbor_block"), inputs("voxel_centroids")
    neighbors, cell = indices[: (indptr[seeds + 1] - indptr[seeds]).sum()], np.floor(points / size).astype(np.int64)
    x, _, edges = inputs("binned_mean")
    for name, arguments, ours, peer in [
        ("ids.relabel, against pandas.factorize", [sparse], ids.relabel, pd.factorize),
        ("ids.sort, against argsort and gather", [sparse], ids.sort, stable_sort),
        ("relabel_edges", [sparse], *STEPS["relabel"][1:]),
        ("neighbor_block", [neighbors], *STEPS["relabel"][1:]),
        ("coo_to_csr", [row, col, value], partial(sort, wanted=(False, False)), stable_sort),
        ("drop_blocked", [users, blocked], member, np.isin),
        (
            "voxel_centroids",
            [cell[:, 0] << 40 | cell[:, 1] << 20 | cell[:, 2]],
            partial(relabel, order="sorted", wanted=(False, True, False, True)),
            partial(np.unique, return_inverse=True, return_counts=True),
        ),
        ("binned_mean", [edges, x], *STEPS["search 256"][1:]),
    ]:
        our_time, peer_time = seconds(ours, *arguments), seconds(peer, *arguments)
        yield {"step": name, "plait": 1e3 * our_time, "peer": 1e3 * peer_time, "speedup": peer_time / our_time}


def cliffs(rng, n, unit=1e3):
    """Milliseconds, plait's then NumPy's. A "!" marks a time above NumPy's or above 3 times that for uniform keys."""
    usual = {}
    for name, keys in distributions(rng, n):
        row = {"keys": name}
        for step, (arguments_for, ours, numpy) in STEPS.items():
            our_time, numpy_time = (seconds(call, *arguments_for(keys)) for call in (ours, numpy))
            too_slow = our_time > min(numpy_time, 3 * usual.setdefault(step, our_time))
            row[step] = f"{unit * our_time:.1f} / {unit * numpy_time:.1f}{' !' * too_slow}"
        yield row


def small(rng, _):
    """The same in microseconds, for 1,000 keys."""
    return cliffs(rng, 1000, unit=1e6)


def main():
    tables = {table.__name__: table for table in (targets, cliffs, small)}
    parser = ArgumentParser("python -m benchmarks.algorithms", description=__doc__)
    parser.add_argument("-t", "--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("-n", type=int, default=4_000_000, help="number of keys (default: %(default)s)")
    options = parser.parse_args()
    for name in options.tables:
        rows = list(tables[name](np.random.default_rng(0), options.n))
        print(tables[name].__doc__, tabulate(rows, "keys", "github", floatfmt=".1f"), sep="\n\n", end="\n\n")


if __name__ == "__main__":
    main()
