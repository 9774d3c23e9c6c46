"""Whole plans on a GPU: random graphs against the reference interpreter, and the launch interface."""

import os

import numpy as np
import pytest
from compiler.test_random_graphs import assert_same_run
from random_graphs import LENGTHS, RandomGraph

import plait
from plait.codegen.cuda.arguments import Signature
from plait.compiler import Executable, Target
from plait.compiler.executable import plan_graph
from plait.ir import ops
from plait.ir.graph import Graph
from plait.ir.sizes import Symbol, positions

# `GRAPH_SEEDS=1000:5000 pytest ...` searches further.
SEEDS = [*range(*map(int, os.environ.get("GRAPH_SEEDS", "0:80").split(":"))), 181]
CUDA, N = Target(cuda=True), Symbol("n", 2).size


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs_agree_with_the_interpreter(seed, gpu):
    case = RandomGraph(seed)
    launch = Executable(case.graph, Target(cuda=True, deterministic=seed % 2 == 1)).launch
    for lengths in LENGTHS:
        assert_same_run(case, launch, lengths, seed)


def gather_into_argument():
    graph = Graph()
    x, index = graph.parameter("x", (N,), "f8", "strided"), graph.parameter("index", (N,), "i8")
    scale = graph.parameter("scale", (), "f8", "python")
    gathered = graph.add("gather", x, ops.checked_index(graph, index, N))
    graph.writes[x] = ops.insert_common(graph, "multiply", gathered, scale)
    return Executable(graph, CUDA).launch


def test_a_failed_check_writes_nothing_and_leaves_the_gpu_usable(gpu):
    launch, x = gather_into_argument(), np.arange(4.0)
    assert launch(x, np.array([0, 1, 1 << 40, 2]), 2.0) is False
    assert x.tolist() == [0, 1, 2, 3]
    assert launch(x, np.array([3, -1, 1, 0]), 2.0) == ()
    assert x.tolist() == [6, 6, 2, 0]


def test_arguments_that_do_not_fit(gpu):
    launch, x, index = gather_into_argument(), np.arange(4.0), np.zeros(4, np.int64)
    for arguments in [
        (x, index),
        (x, index, 2),
        (x, index[:3], 2.0),
        (x[:1], index[:1], 2.0),
        (x.astype("f4"), index, 2.0),
        (x[None], index, 2.0),
        (list(x), index, 2.0),
        (x, np.zeros(8, np.int64)[::2], 2.0),
        (np.broadcast_to(x, 4), index, 2.0),
        (np.lib.stride_tricks.as_strided(x, (4,), (0,)), index, 2.0),
        (x, x.view("i8"), 2.0),
    ]:
        assert launch(*arguments) is None
    assert x.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("step", [1, -1, 2])
def test_a_stride_that_is_compiled_in(step, gpu):
    graph = Graph()
    x = graph.parameter("x", (3, N), "i8", step)
    graph.writes[x] = ops.insert_common(graph, "add", x, graph.add("iota", shape=x.shape, value=positions(x.shape)[1]))
    launch, got, want = Executable(graph, CUDA).launch, np.zeros((6, 8), int), np.zeros((6, 8), int)
    assert launch(got[::2, ::3]) is None and launch(got[::2, ::step]) == ()
    want[::2, ::step] += np.arange(8 // abs(step))
    np.testing.assert_array_equal(got, want)


def test_sizes_and_flags_come_back_in_one_copy(machine):
    graph = Graph()
    checked, x, y = (graph.parameter(name, (Symbol(name, 2).size,), "i8") for name in "cxy")
    graph.add("check", ops.insert_common(graph, "less", checked, 100))
    graph.returns(*(ops.compress(graph, z, ops.insert_common(graph, "greater", z, 3)) for z in (x, y)))
    results = Executable(graph, CUDA).launch(np.arange(5), np.arange(6), np.arange(7))
    assert [result.tolist() for result in results] == [[4, 5], [4, 5, 6]]
    assert machine.count("download") == 1 + 2  # and one for each result


def test_a_length_made_from_lengths_many_times_over(gpu):
    @plait.jit(strict=True, device="cuda")
    def shrink(x):
        y = x[x > 0]
        for _ in range(20):
            y = y[len(y) // 4 :][:-1]
        return y + 1

    x = np.arange(-9.0, 3000)
    assert shrink(x).tolist() == shrink.__wrapped__(x).tolist() != []


def test_a_broadcast_argument_too_long_to_count_does_not_fit():
    graph = Graph()
    x = graph.parameter("x", (Symbol("n").size,), "u1", "strided")
    graph.returns(graph.add("reduce", x, combiner="add", axes=(0,)))
    signature = Signature(plan_graph(graph, Target(cuda=True)))
    short, long = ([np.broadcast_to(np.uint8(1), length)] for length in (5, 2**62))
    assert signature.accept(short)["n"] == 5 and signature.accept(long) is None
