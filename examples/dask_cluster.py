"""Numbers the nodes of an edge list on a Dask cluster, and then runs a decorated function on each block."""

import logging

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import plait


@plait.jit
def mean_jump(sources, targets):
    """How far apart the ends of an edge are, loops aside."""
    jumps = np.abs(sources - targets)
    return jumps[jumps > 0].mean(keepdims=True)


def main(edges=8_000_000):
    logging.getLogger("distributed.shuffle").setLevel(logging.ERROR)  # it warns of each shuffle's start and end
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        rng = da.random.default_rng(0)
        ends = [rng.integers(edges // 4, size=edges, chunks=edges // 8) * 1_000_003 for _ in range(2)]
        nodes, (sources, targets) = plait.ids.relabel(*ends)
        jumps = da.map_blocks(mean_jump, sources, targets, chunks=(1,), meta=np.empty(0))
        count, jump = da.compute(nodes.map_blocks(np.ones_like).sum(), jumps.mean())
    print(f"{edges:,} edges join {count:,} nodes; on average, an edge jumps over {jump:,.0f} numbers.")


if __name__ == "__main__":
    main()
