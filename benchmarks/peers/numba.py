"""Numba, on the unchanged functions. Those that it cannot compile show as failed."""

import numba
from numba.extending import register_jitable

from benchmarks import workloads
from benchmarks.contenders import Contender

for helper in (workloads.normal_cdf, workloads.sigmoid):
    register_jitable(inline="always")(helper)  # Inlined, so that parallel loops fuse across the call.


class Numba(Contender):
    parallel = False

    def program(self, name):
        return numba.njit(super().program(name), parallel=self.parallel, error_model="numpy")


class NumbaParallel(Numba):
    parallel = True
