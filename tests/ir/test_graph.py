import numpy as np
import pytest

from plait.ir import ops
from plait.ir.graph import Graph
from plait.ir.interpreter import CheckFailed, interpret
from plait.ir.primitives import GraphError
from plait.ir.sizes import Symbol
from plait.ir.verify import verify

n, m = Symbol("n", 2).size, Symbol("m", 2).size


def test_a_graph_prints_its_types_and_data_dependent_sizes():
    graph = Graph()
    x = graph.parameter("x", (n,), "float32")
    graph.returns(ops.compress(graph, x, graph.add("isnan", x)))
    assert str(graph).splitlines() == [
        "%0: float32[n] = parameter(name=x, layout=contiguous)",
        "%1: bool[n] = isnan(%0)",
        "%2: int64[n] = convert(%1)",
        "%3: int64[] = reduce(%2, combiner=add, axes=(0,))",
        "%4: int64[] = measure(%3, length=#0)",
        "%5: int64[#0] = expand(%1, %4, length=#0)",
        "%6: float32[#0] = gather(%0, %5)",
        "return %6",
    ]


def test_one_mask_gives_one_size():
    graph = Graph()
    x, y, mask = (graph.parameter(name, (n,), dtype) for name, dtype in zip("xyk", "fd?", strict=True))
    assert ops.compress(graph, x, mask).shape == ops.compress(graph, y, mask).shape
    assert len(graph.definitions) == 1


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [("f4", 1.5, "f4"), ("i1", 3, "i1"), ("i1", 1.5, "f8"), ("?", 1, "i8"), ("i4", np.uint32, "i8")],
)
def test_insert_common_promotes_as_numpy_does(dtype, other, expected):
    graph = Graph()
    x = graph.parameter("x", (n, 3), dtype)
    operand = graph.parameter("k", (3,), other) if isinstance(other, type) else other
    result = ops.insert_common(graph, "multiply", x, operand)
    assert (result.shape, result.dtype) == ((n, 3), expected)


def test_sizes_that_meet_are_assumed_equal():
    graph = Graph()
    graph.returns(ops.insert_common(graph, "add", graph.parameter("x", (n,), "i8"), graph.parameter("y", (m,), "i8")))
    assert interpret(graph, np.arange(3), np.arange(3))[0].tolist() == [0, 2, 4]
    with pytest.raises(CheckFailed):
        interpret(graph, np.arange(3), np.arange(4))


def test_a_failed_check_writes_nothing():
    graph = Graph()
    x = graph.parameter("x", (n,), "i8")
    graph.writes[x] = graph.add("gather", x, ops.checked_index(graph, x, n))
    argument = np.array([1, 3, 0])
    with pytest.raises(CheckFailed):
        interpret(graph, argument)
    assert argument.tolist() == [1, 3, 0]


def test_ill_typed_instructions_are_named():
    graph = Graph()
    x, y = graph.parameter("x", (n,), "f4"), graph.parameter("y", (n, 2), "f8")
    with pytest.raises(GraphError, match=r"%2 = add\(%0: float32\[n\], %1: float64\[n, 2\]\)"):
        graph.add("add", x, y)
    with pytest.raises(GraphError, match="not a primitive"):
        graph.add("frobnicate", x)


def test_the_verifier_refuses_foreign_inputs_and_undefined_sizes():
    graph, other = Graph(), Graph()
    graph.returns(graph.add("negative", other.parameter("x", (3,), "f4")))
    with pytest.raises(GraphError, match="not an earlier instruction"):
        verify(graph)
    other.returns(ops.arange(other, m))
    with pytest.raises(GraphError, match="the size m"):
        verify(other)
