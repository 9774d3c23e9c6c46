"""Relabels more IDs than a worker may hold, on two worker processes, of which it may kill one midway."""

import argparse
import os
import signal
import time
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, futures_of, wait

from plait import ids


def local_cluster(**options: Any) -> LocalCluster:
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its status pages take a port even so
    return LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, **options)


def check_relabel(client: Client, length: int, block: int, *, kill: bool) -> float:
    """Gives the seconds that the cluster took."""
    keys = da.random.default_rng(0).integers(length // 8, size=length, chunks=block) * 1_000_003 - 1
    start = time.perf_counter()
    mapping, [numbers] = ids.relabel(keys)
    mapping, numbers = client.persist([mapping, numbers])
    if kill:
        wait(futures_of(mapping), return_when="FIRST_COMPLETED")  # the first of the two exchanges is under way
        assert not all(future.done() for future in futures_of(numbers))
        os.kill(next(iter(client.cluster.workers.values())).pid, signal.SIGKILL)
    wait([mapping, numbers])
    taken = time.perf_counter() - start
    expected_mapping, [expected] = ids.relabel(keys.compute(scheduler="sync"))
    assert np.array_equal(np.concatenate([each.compute() for each in mapping.to_delayed()]), expected_mapping)
    for at, each in enumerate(numbers.blocks):
        assert np.array_equal(each.compute(), expected[at * block : (at + 1) * block])
    return taken


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=500, help="a worker's memory in MB; the input is a fifth larger")
    parser.add_argument("--kill", action="store_true")
    options = parser.parse_args()
    with local_cluster(memory_limit=options.limit * 10**6) as cluster, Client(cluster) as client:
        length = options.limit * 10**6 * 6 // 5 // 8
        seconds = check_relabel(client, length, 1_000_000, kill=options.kill)
    print(f"{8 * length // 10**6} MB of IDs on workers of {options.limit} MB: right, in {seconds:.1f} s")
