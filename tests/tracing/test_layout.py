"""The layout rules, against what NumPy does with real arrays."""

import itertools

import numpy as np
import pytest

from plait.tracing import layout
from plait.tracing.trace import Trace


@pytest.fixture(autouse=True)
def trace():
    with Trace(forced=True, extents_seen={}).running():
        yield


def arrays():
    for axes, step in itertools.product(itertools.permutations(range(3)), (1, 2)):
        yield np.zeros(layout.permute((2, 4 * step, 6), axes)).transpose(layout.inverse(axes))[:, ::step]
    yield np.broadcast_to(np.zeros((2, 1, 6), order="F"), (2, 4, 6))


def strides(array):
    return tuple(stride // array.itemsize for stride in array.strides)


def order(array):
    return tuple(np.argsort(array.strides)[::-1])


def test_orders_of_results_and_copies():
    for a, b in itertools.product(arrays(), repeat=2):
        spacings = [layout.spacing(x.shape, strides(x)) for x in (a, b[0])]
        assert layout.iteration_order(spacings) == order(np.add(a, b[0]))
        assert layout.kept_order(a.shape, spacings[0]) == order(a.copy("K"))


@pytest.mark.parametrize("shape", [(48,), (8, 6), (2, 24), (2, 2, 2, 6), (4, 12), (2, 4, 3, 2), (6, 8)])
def test_reshapes(shape):
    for array in arrays():
        reshaped = array.reshape(shape)
        expected = strides(reshaped) if np.shares_memory(array, reshaped) else None
        assert layout.reshaped_strides(array.shape, strides(array), shape) == expected
