"""C++'s Mersenne Twister as a NumPy generator."""

from __future__ import annotations

import operator

import numpy as np


def mt19937(seed: int = 5489) -> np.random.Generator:
    """A generator whose raw 32-bit stream is that of `std::mt19937(seed)`, which takes the seed modulo 2**32."""
    bits = np.random.MT19937()
    # `MT19937(seed)` would hash the seed. `RandomState` still seeds as C++ does.
    np.random.RandomState(bits).seed(operator.index(seed) % 2**32)
    return np.random.Generator(bits)
