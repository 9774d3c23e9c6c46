"""The benchmark's programs compile unchanged, agree with NumPy, and are traced once for all lengths."""

import numpy as np
import pytest
from contract_cases import assert_same
from differential import outcome

import plait
from benchmarks.workloads import WORKLOADS
from examples.neighbor_sampling import embed, random_graph


def inputs(name, n):
    return WORKLOADS[name].inputs(np.random.default_rng(n), n)


def check(jitted, name, n):
    args = inputs(name, n)
    assert_same(outcome(jitted, args), outcome(WORKLOADS[name].function, args), exact=False)


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("n", [1_000, 131_101])
def test_compiles_whole_and_agrees(name, n):
    jitted = plait.jit(WORKLOADS[name].function, strict=True)
    check(jitted, name, n)
    check(jitted, name, n)
    assert plait.stats(jitted).traces == 1


@pytest.mark.parametrize("name", WORKLOADS)
def test_replays_by_default(name):
    report = plait.explain(WORKLOADS[name].function, *inputs(name, 1_000))
    assert (report.level, report.fallbacks) == ("replay", ())


@pytest.mark.parametrize("name", WORKLOADS)
def test_new_lengths_cause_no_trace(name):
    jitted = plait.jit(WORKLOADS[name].function)
    for n in 20_000, 30_000:  # a trailing dimension is specialized until it has been seen to vary
        check(jitted, name, n)
    traces = plait.stats(jitted).traces
    assert traces == (2 if name == "heat_steps" else 1)
    for n in 5_003, 41_000, 131_101:
        check(jitted, name, n)
    assert plait.stats(jitted).traces == traces
    assert not plait.stats(jitted).fallbacks


@pytest.mark.parametrize("name", ["embedding_bag", "message_passing"])
def test_gathered_rows_are_never_built(name):
    args = inputs(name, 1_000_000)
    gathered = len(args[1]) * args[0][0].nbytes
    assert plait.explain(WORKLOADS[name].function, *args).peak_bytes < gathered / 4


def test_the_neighbor_sampling_example():
    rng = np.random.default_rng(0)
    graph, features = random_graph(rng, 2_000, mean_degree=4), rng.standard_normal((2_000, 8), dtype=np.float32)
    jitted = plait.jit(embed, strict=True)
    for batch in 0, 1, 50:
        args = *graph, features, rng.permutation(2_000)[:batch], (3, 5), rng
        assert_same(outcome(jitted, args), outcome(embed, args), exact=False)
