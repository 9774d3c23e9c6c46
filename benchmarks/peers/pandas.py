"""pandas, on the programs that its hash tables speed up."""

import numpy as np
import pandas as pd

from benchmarks.contenders import Contender


class Pandas(Contender):
    def program(self, name):
        return globals().get(name)


def relabel_edges(src, dst):
    local, nodes = pd.factorize(np.concatenate((src, dst)), sort=True)
    return nodes, local[: len(src)], local[len(src) :]


def neighbor_block(indptr, indices, seeds):
    start = indptr[seeds]
    degree = indptr[seeds + 1] - start
    owner = np.repeat(np.arange(len(seeds)), degree)
    edge = np.arange(len(owner)) + np.repeat(start - (np.cumsum(degree) - degree), degree)
    local, nodes = pd.factorize(indices[edge], sort=True)
    return nodes, local, owner


def drop_blocked(users, amount, blocked):
    keep = ~pd.Index(users, copy=False).isin(blocked)
    return users[keep], amount[keep]


def voxel_centroids(points, size):
    cell = np.floor(points / size).astype(np.int64)
    voxel, _ = pd.factorize((cell[:, 0] << 40) | (cell[:, 1] << 20) | cell[:, 2], sort=True)
    sums = [np.bincount(voxel, weights=points[:, axis]) for axis in range(3)]
    return np.stack(sums, axis=1) / np.bincount(voxel)[:, None]
