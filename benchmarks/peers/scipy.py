"""SciPy, on the programs for which it has a routine."""

import numpy as np
from scipy.cluster.vq import vq
from scipy.sparse import coo_array, csr_array

from benchmarks.contenders import Contender


class SciPy(Contender):
    def program(self, name):
        return globals().get(name)


def nearest_center(points, centers):
    nearest, distance = vq(points, centers, check_finite=False)
    return nearest, np.square(distance, out=distance)


def embedding_bag(table, ids, offsets):
    bags = csr_array((np.ones(len(ids), table.dtype), ids, offsets), shape=(len(offsets) - 1, len(table)))
    total = bags @ table
    total /= np.diff(offsets)[:, None].astype(table.dtype)
    return total


def as_csr(row, col, value, shape):
    matrix = coo_array((value, (row, col)), shape=shape)
    matrix.has_canonical_format = True  # Or the conversion would go on to sort each row and add up duplicates.
    return matrix.tocsr()


def message_passing(features, src, dst, weight):
    out = as_csr(dst, src, weight, (len(features), len(features))) @ features
    return np.maximum(out, 0, out=out)


def coo_to_csr(row, col, value, rows):
    matrix = as_csr(row, col, value, (rows, rows))
    return matrix.indptr, matrix.indices, matrix.data
