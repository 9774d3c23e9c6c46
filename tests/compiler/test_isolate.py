import numpy as np
from differential import agrees

import plait


def test_zeros_that_are_overwritten_are_never_stored():
    def gradients(x):
        down, across = np.zeros_like(x), np.zeros_like(x)
        down[1:] = x[1:] - x[:-1]
        across[:, 1:] = x[:, 1:] - x[:, :-1]
        return down, across

    x = np.random.default_rng(0).random((300, 300))
    agrees(gradients, x)
    assert plait.explain(gradients, x).peak_bytes < x.nbytes / 2
