import numpy as np
import pytest
from differential import agrees

from benchmarks import fields, layouts, sciences

PROGRAMS = fields.FIELDS | sciences.SCIENCES | layouts.LAYOUTS


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiles_whole_and_agrees(name):
    _, function, inputs = PROGRAMS[name]
    agrees(function, *inputs(np.random.default_rng(0), 30_000), exact=False)


def test_the_command_prints_a_row_for_each_program(capsys):
    fields.main(["-p", "kaplan_meier", "-n", "2000"])
    assert "| kaplan_meier" in capsys.readouterr().out
