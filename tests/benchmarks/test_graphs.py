import numpy as np
import pytest

from benchmarks.graphs import CASES
from plait import GraphError


@pytest.mark.parametrize("name", CASES)
def test_each_graph_gives_numpys_answer(name):
    if name in ("adam_step", "heat_steps"):
        with pytest.raises(GraphError, match="a graph is pure"):
            CASES[name](1000)
        return
    through_graph, function, arguments = CASES[name](1000)
    results, expected = (x if isinstance(x, tuple) else (x,) for x in (through_graph(), function(*arguments)))
    for got, want in zip(results, expected, strict=True):
        tolerance = 1e-4 * (got.dtype.kind == "f")
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
