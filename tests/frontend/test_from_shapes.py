import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plait
from plait import GraphError

VECTOR = ("n",), "float64"


def test_shapes_come_without_data_or_a_compile():
    def f(x, weights):
        hidden = np.maximum(x @ weights, 0)
        return {"hidden": hidden, "rest": [hidden.sum(1), x[x[:, 0] > 0], np.concatenate([x, x]).T, len(x)]}

    compiles = plait.stats().compiles
    g = plait.trace(f, (("n", 3), "float32"), ((3, 10**9), "float64"))
    assert [x.shape for x in g.outputs] == [("n", 10**9), ("n",), (None, 3), (3, "2*n"), ()]
    assert [x.dtype for x in g.outputs] == ["f8", "f8", "f4", "f4", "i8"]
    assert [x.attributes["name"] for x in g if x.op == "parameter"] == ["x", "weights"]
    assert plait.stats().compiles == compiles


@functools.cache
def _weights(count):
    return np.arange(count) * 2.0


def _long_loop(x):
    for step in range(150):
        x = x * 0.5 + step
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x[1:] - x[:-1], x[:3], x[::-2]),
        lambda x: np.unique(x, return_inverse=True),
        lambda x: (np.sort(x)[x > 1].cumsum() / (len(x) + 1),),
        lambda p0: (np.outer(p0, _weights(3)),),
        lambda *xs: (plait.grad(lambda x: np.sin(x).sum())(xs[0]),),
        plait.jit(lambda x: (np.exp(1j * x), x)),
        lambda x: (_long_loop(x), x),
    ],
)
def test_the_graph_is_right_at_every_size(function):
    compiled = plait.trace(function, VECTOR).compile()
    for length in (0, 1, 2, 50):
        x = np.arange(length) * 7.0 % 5
        expected = function(x)
        for got, want in zip(compiled(x) if len(expected) > 1 else [compiled(x)], expected, strict=True):
            assert_allclose(got, want, rtol=1e-12, atol=1e-15, strict=True)


def test_what_is_read_from_outside_becomes_literals():
    table, scale, count = np.arange(6000.0).reshape(3, -1).T, 2.5, 4
    g = plait.trace(lambda i: table[i][:count] * scale, (("n",), "int32"))
    expected, table[:] = table[[5, 1, 1999, 0]] * scale, 0
    assert_array_equal(g.compile()(i=[5, 1, 1999, 0, 7]), expected)


def test_questions_about_sizes_become_conditions():
    def dot(x, y):
        if len(x) != len(y) or not x.size:
            raise ValueError("they do not fit")
        return (x * y).sum()

    compiled = plait.trace(dot, VECTOR, ((None,), "f8")).compile()
    assert compiled([1, 2], [3, 4]) == 11
    with pytest.raises(ValueError, match=r"the traced function needs .* but n = 0"):
        compiled([], [])


def _writes(x):
    x[0] = 1


_state = {"last": None}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.any() else -x, "test_from_shapes.py:\\d+: it needs a value"),
        (lambda x: [x for _ in range(len(x))], "it needs a value"),
        (lambda x: x if len(x[x > 0]) > 2 else -x, "it needs a value"),
        (lambda x: print(x), "it calls print"),
        (lambda x: x[:, None] * np.ones(3) + np.ones(4), "the sizes 3 and 4 differ"),
        (lambda x: x + np.random.random(), "random numbers"),
        (lambda x: "text", "not made of arrays"),
        (lambda x: _state.__setitem__("last", x), "cannot trace"),
        (_writes, "it writes x"),
    ],
)
def test_what_needs_a_call_is_refused(function, message):
    with pytest.raises(GraphError, match=message):
        plait.trace(function, VECTOR)
    assert _state == {"last": None}


def test_a_pass_over_a_traced_graph():
    g = plait.trace(lambda x: np.log(np.exp(x[x > 0]))[::-1], VECTOR)
    for outer in g:
        if outer.op == "log" and outer.inputs[0].op == "exp":
            g.replace(outer, outer.inputs[0].inputs[0])
    g.prune()
    [view] = g.outputs
    g.returns(g.add(view.op, g.add("negative", *view.inputs), **view.attributes))
    assert "exp(" not in str(g)
    assert g.compile()([1000.0, -1, 2]).tolist() == [-2, -1000]


def test_a_traced_view_is_kept_from_arrays_of_other_sizes():
    g = plait.trace(lambda x: x[x > 0][::-1], VECTOR)
    [view], x = g.outputs, next(iter(g))
    with pytest.raises(GraphError, match="only as a trace made it"):
        g.add("view", x, **view.attributes)
    g.replace(view.inputs[0], g.add("compress", x, g.add("isnan", x)))
    with pytest.raises(GraphError, match=r"= view.*traced for inputs of other sizes"):
        g.compile()
