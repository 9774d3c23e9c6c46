import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
from plait import shapes

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
known_shapes = st.lists(st.integers(0, 3), max_size=4).map(tuple)
open_shapes = st.lists(st.sampled_from([0, 1, 1, 3, "n", "m", None]), max_size=4).map(tuple)
axes_lists = st.lists(st.integers(-5, 4), max_size=3)


def outcome(function, *args):
    try:
        return function(*args)
    except ValueError:
        return ValueError


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([(3, 2, 1, 5), (2, 7, 5)], (3, 2, 7, 5)),
        ([(0,), (1,)], (0,)),
        ([(None,), (4,)], (4,)),
        ([(4,), (-1,)], (4,)),
        ([(-1, 1), (None, "k")], (None, "k")),
        ([(None,), ("n",)], ("n",)),
        ([("n", 3), [1, "k"]], ("n", 3)),
        ([], ()),
    ],
)
def test_broadcast(given, expected):
    assert shapes.broadcast(*given) == expected


def test_common_dtype():
    assert shapes.common_dtype("int32", np.uint32) == np.int64
    for a, b in itertools.product("?bBhHiIlLefdFD", repeat=2):
        assert shapes.common_dtype(a, b) == (np.ones(1, a) * np.ones(1, b)).dtype


@pytest.mark.parametrize(
    ("shape", "axes", "expected"),
    [
        ((1, 3, None, 1, "n"), (), (3, None, "n")),
        ((1, 3, 1), [-1, 2, 2], (1, 3)),
        ((1, 3, 1), [0, 1], (3, 1)),
        ((None, 3, "n"), [0, 2], (3,)),
        ((1, 1), 0, (1,)),
    ],
)
def test_squeeze(shape, axes, expected):
    assert shapes.squeeze(shape, axes) == expected


def test_unsqueeze():
    assert shapes.unsqueeze((3, 4), [2, 0]) == (1, 3, 4, 1)
    assert shapes.unsqueeze((10, 2, 5), [3, 1, 1]) == (10, 1, 1, 2, 5, 1)
    assert shapes.unsqueeze(("n", -1), -1) == ("n", None, 1)
    assert shapes.unsqueeze((), [0] * 64) == np.empty((1,) * 64).shape


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (shapes.broadcast, [("n", 3), (4,)], r"\('n', 3\) with \(4,\): the sizes 3 and 4 differ"),
        (shapes.squeeze, [(1, None), [2]], r"axis 2 .* \(1, None\): it must be from -2 to 1"),
        (shapes.squeeze, [(), [0]], "no axes"),
        (shapes.unsqueeze, [(3, 4), [-4]], r"axis -4 .* \(3, 4\): it must be from -3 to 2"),
        (shapes.unsqueeze, [(), [0] * 65], "at most 64 axes"),
        (shapes.squeeze, [(-2,)], "not -2"),
        (shapes.squeeze, [(2.0,)], "must be an integer"),
        (shapes.squeeze, [("a b",)], "identifier"),
        (shapes.squeeze, ["nm"], "sequence"),
        (shapes.squeeze, [(1,), [True]], "must be an integer"),
    ],
)
def test_errors_give_the_cause(function, args, message):
    with pytest.raises(plait.GraphError, match=message):
        function(*args)


@seeded
@given(st.lists(known_shapes, max_size=3))
def test_broadcast_is_numpys(given):
    assert outcome(shapes.broadcast, *given) == outcome(np.broadcast_shapes, *given)


@seeded
@given(known_shapes, axes_lists)
def test_squeeze_is_numpys_wherever_that_is_defined(shape, axes):
    squeezed = outcome(np.squeeze, np.empty(shape), tuple(axes) or None)
    assert squeezed is ValueError or shapes.squeeze(shape, axes) == squeezed.shape


@seeded
@given(known_shapes, axes_lists)
def test_unsqueeze_is_expand_dims_again_and_again(shape, axes):
    def expanded(x):
        for axis in axes:
            x = np.expand_dims(x, axis)
        return x.shape

    assert outcome(shapes.unsqueeze, shape, axes) == outcome(expanded, np.empty(shape))


@seeded
@given(open_shapes, open_shapes)
def test_what_is_inferred_holds_for_the_real_sizes(a, b):
    def real(shape):
        return tuple(size if isinstance(size, int) else 3 for size in shape)

    if (expected := outcome(np.broadcast_shapes, real(a), real(b))) is not ValueError:
        assert real(shapes.broadcast(a, b)) == expected


@seeded
@given(open_shapes, open_shapes, axes_lists)
def test_a_graph_follows_the_same_rules(a, b, axes):
    graph = plait.Graph()
    x, y = graph.parameter("x", a, "f4"), graph.parameter("y", b, "i2")
    assert outcome(lambda: graph.add_common("add", x, y).shape) == outcome(shapes.broadcast, a, b)
    assert outcome(lambda: graph.add("squeeze", x, axes=axes).shape) == outcome(shapes.squeeze, a, axes)
    assert outcome(lambda: graph.add("unsqueeze", x, axes=axes).shape) == outcome(shapes.unsqueeze, a, axes)
