import numpy as np
import pytest

from benchmarks import memory


def test_the_peak_leaves_out_arguments_and_results():
    def through_a_temporary(x):
        return np.repeat(x, 3)[::3].copy()

    x = np.zeros(100_000)
    assert memory.traced_peak(through_a_temporary, [x]) == pytest.approx(3 * x.nbytes, rel=0.01)


def test_the_command_prints_a_row_for_each_program(capsys):
    memory.main(["-p", "binned_mean", "-s", "small"])
    assert "| binned_mean" in capsys.readouterr().out
