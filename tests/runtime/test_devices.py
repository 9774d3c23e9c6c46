import numpy as np
import pytest

import plait


class Elsewhere:
    def __init__(self, kind, index):
        self.place = kind, index

    def __dlpack_device__(self):
        return self.place


def test_arrays_on_one_device():
    assert plait.device_of(np.ones(2), np.arange(3)) == "cpu"
    assert plait.device_of(Elsewhere(2, 1), Elsewhere(2, 1)) == "cuda:1"


def test_errors_name_the_argument():
    with pytest.raises(ValueError, match="argument 0 is on cpu, but argument 2 is on cuda:0"):
        plait.device_of(np.ones(2), np.ones(2), Elsewhere(2, 0))
    with pytest.raises(ValueError, match="argument 0 is on neither"):
        plait.device_of(Elsewhere(8, 0))
    with pytest.raises(TypeError, match="argument 1 is a list"):
        plait.device_of(np.ones(2), [1])
    with pytest.raises(TypeError, match="at least one"):
        plait.device_of()


def test_it_costs_nothing_inside_jit():
    jitted = plait.jit(lambda x: (x + 1) * len(plait.device_of(x, x * 2)), strict=True)
    assert [jitted(np.arange(2)).tolist() for _ in range(2)] == [[3, 6]] * 2
    assert plait.stats(jitted).traces == 1
