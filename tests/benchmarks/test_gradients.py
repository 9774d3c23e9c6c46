import numpy as np
import pytest
import torch

from benchmarks.gradients import PROGRAMS, Task, expected_values, fault_in, plait_calls, report
from benchmarks.measure import Outcome


@pytest.mark.parametrize("name", PROGRAMS)
def test_plaits_gradients_are_pytorchs(name):
    [call] = plait_calls(Task(name, 2000))
    with torch.enable_grad():  # importing the peer turns gradients off, and this puts them back
        assert fault_in(call(), expected_values(name, 2000)) is None


def test_a_wrong_value_is_caught():
    right = [np.ones(4), np.ones(4)]
    assert "value 1 has a relative error" in fault_in([right[0], right[1] + 1e-8], right)
    assert "value 0 is float32" in fault_in([right[0].astype("f4"), right[1]], right)
    assert "nan" in fault_in([right[0], right[1] * np.nan], right)


def test_the_ratio_is_against_the_fastest_peer_that_is_right():
    row = {"plait": Outcome("ok", 1.0), "torch": Outcome("ok", 3.0), "jax": Outcome("wrong", detail="value 0")}
    text = report({"a": row, "b": row | {"torch.compile": Outcome("ok", 0.75)}})
    assert "geometric mean 1.50 (a 3.00, b 0.75)" in text and "jax, wrong on a" in text
