"""Every pass, and the machine code, against the reference interpreter."""

import os

import numpy as np
import pytest
from random_graphs import LENGTHS, RandomGraph

from plait.compiler.executable import GRAPH_PASSES, Executable
from plait.ir.interpreter import CheckFailed, interpret
from plait.ir.verify import verify

# `GRAPH_SEEDS=1000:5000 pytest ...` searches further.
SEEDS = range(*map(int, os.environ.get("GRAPH_SEEDS", "0:300").split(":")))


def interpreted(graph):
    def run(*arguments):
        try:
            return interpret(graph, *arguments)
        except CheckFailed:
            return None

    return run


def assert_same_run(case, run, lengths, seed):
    expected_arguments, arguments = case.arguments(lengths, seed), case.arguments(lengths, seed)
    expected, outputs = interpreted(case.graph)(*expected_arguments), run(*arguments)
    assert bool(outputs) == bool(expected)
    for got, want in zip(outputs or (), expected or (), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        assert got.flags.owndata and got.flags.fnc == want.flags.fnc
    for got, want in zip(arguments, expected_arguments, strict=True):
        np.testing.assert_array_equal(got.base, want.base)


@pytest.mark.parametrize("seed", SEEDS)
def test_passes_and_machine_code_agree_with_the_interpreter(seed):
    case = RandomGraph(seed)
    graph = case.graph
    for graph_pass in GRAPH_PASSES:
        verify(graph := graph_pass(graph))
        assert_same_run(case, interpreted(graph), LENGTHS[1], seed)
    launch = Executable(case.graph).launch
    for lengths in LENGTHS:
        assert_same_run(case, launch, lengths, seed)
