import numpy as np
import pytest

from plait.compiler import compile_graph
from plait.compiler.complex import split_complex
from plait.ir import ops
from plait.ir.graph import Graph, Output
from plait.ir.interpreter import interpret
from plait.ir.plan import Allocate
from plait.ir.sizes import Symbol
from plait.ir.verify import verify


def build(dtype):
    graph, n = Graph(), Symbol("n").size
    z, w = (graph.parameter(name, (n, 3), dtype) for name in "zw")
    ratio = ops.insert_common(graph, "divide", graph.add("multiply", z, w), 2 - 1j)
    large = ops.insert_common(graph, "greater", graph.add("absolute", ratio), 0.5)
    swapped = graph.add("pair", *(graph.add("component", ratio, position=at) for at in (1, 0)))
    graph.outputs = [
        Output(ops.compress(graph, ratio, large)),
        Output(graph.add("scan", swapped, combiner="add", axis=0), (1, 0)),
        Output(ops.view(graph, z, (), (0, 1))),
        Output(graph.add("component", z, position=1)),
    ]
    graph.writes[w] = graph.add("conjugate", ratio)
    return graph


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_the_split_graph_is_real_and_means_the_same(dtype):
    graph = build(dtype)
    verify(split := split_complex(graph))
    assert all(node.dtype.kind != "c" for node in split.live())

    def outcome(run):
        z, w = (np.random.default_rng(0).standard_normal((2, 50, 3, 2)) @ [1, 1j]).astype(dtype)
        return [(x.dtype, x.shape, x.flags.c_contiguous, x.tobytes()) for x in (*run(z, w), w)]

    expected = outcome(lambda *arrays: interpret(graph, *arrays))
    assert outcome(lambda *arrays: interpret(split, *arrays)) == expected
    assert outcome(compile_graph(graph).launch) == expected


def test_a_real_array_of_pairs_is_no_complex_argument():
    pairs = np.ones((5, 3, 2))
    assert compile_graph(build("c16")).launch(pairs, pairs.copy()) is None


def test_a_product_is_made_in_place_by_one_kernel():
    graph = Graph()
    z, w = (graph.parameter(name, (Symbol("n").size,), "c16") for name in "zw")
    graph.writes[z] = graph.add("multiply", z, w)
    plan = compile_graph(graph).plan
    assert len(plan.kernels) == 1 and not any(isinstance(step, Allocate) for step in plan.steps)
