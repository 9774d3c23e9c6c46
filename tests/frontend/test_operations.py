"""Each op of `plait.Graph` against NumPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plait
from plait.frontend.operations import OPERATIONS
from plait.ir.interpreter import interpret

TABLE = np.array([[3.0, 1, 4], [1, 5, 9], [2, 6, 5], [3, 5, 8]])
KEYS, INDEX, MASK = np.array([7, 2, 7, 5]), np.int32([-1, 0, 0, 2]), np.array([True, False, True, True])
CASES = [
    ("select", [MASK, KEYS, -KEYS], {}, np.where(MASK, KEYS, -KEYS)),
    ("pair", [TABLE, -TABLE], {}, TABLE * (1 - 1j)),
    ("component", [TABLE * 1j], {"position": 1}, TABLE),
    ("check", [KEYS > 0], {}, np.array(True)),
    ("convert", [KEYS], {"dtype": "f4"}, KEYS.astype("f4")),
    ("bitcast", [TABLE], {"dtype": "u8"}, TABLE.view("u8")),
    ("literal", [], {"value": [1, 2]}, np.array([1, 2])),
    ("iota", [KEYS], {"shape": (2, None)}, np.arange(8).reshape(2, 4)),
    ("broadcast", [KEYS], {"shape": (2, "n")}, np.stack([KEYS] * 2)),
    ("reshape", [TABLE], {"shape": (2, -1)}, TABLE.reshape(2, -1)),
    ("transpose", [TABLE], {"axes": (-1, 0)}, TABLE.T),
    ("squeeze", [TABLE[:1]], {"axes": [0, 1]}, TABLE[0]),
    ("unsqueeze", [TABLE], {"axes": [2, 0]}, TABLE[None, :, :, None]),
    ("slice", [TABLE], {"axis": 0, "start": -2, "step": -1}, TABLE[-2::-1]),
    ("concatenate", [TABLE, -TABLE], {"axis": -1}, np.hstack([TABLE, -TABLE])),
    ("reduce", [TABLE], {"combiner": "argmax", "axes": 0}, TABLE.argmax(0)),
    ("scan", [TABLE], {"combiner": "add", "axis": 1}, TABLE.cumsum(1)),
    ("reduce_segments", [KEYS, KEYS - 5, KEYS], {"combiner": "add"}, np.array([12, 9, 12, 21])),
    ("matmul", [TABLE, TABLE.T.copy()], {}, TABLE @ TABLE.T),
    ("gather", [TABLE, INDEX], {}, TABLE[INDEX]),
    ("scatter", [KEYS, KEYS, INDEX], {"combiner": "add"}, np.array([16, 2, 12, 12])),
    ("expand", [MASK], {}, np.flatnonzero(MASK)),
    ("compress", [TABLE, KEYS], {}, np.repeat(TABLE, KEYS, 0)),
    ("sort", [KEYS], {}, np.argsort(KEYS, stable=True)),
    ("relabel", [KEYS], {"order": "first"}, np.array([0, 1, 0, 2])),
    ("search", [np.sort(KEYS), KEYS], {"side": "right"}, np.array([4, 1, 4, 2])),
    ("member", [KEYS, KEYS - 2], {}, np.isin(KEYS, KEYS - 2)),
    ("abs", [INDEX], {}, abs(INDEX)),
]


@pytest.mark.parametrize(("op", "arrays", "attributes", "expected"), CASES, ids=[case[0] for case in CASES])
def test_an_op(op, arrays, attributes, expected):
    g = plait.Graph()
    declared = [(("n" if len(x) == 4 else "m", *x.shape[1:]), x.dtype) for x in arrays]
    y = g.add(op, *(g.parameter(f"x{at}", *given) for at, given in enumerate(declared)), **attributes)
    g.returns(g.add("result", y, position=1) if op in ("sort", "relabel") else y)
    assert_array_equal(g.compile()(*arrays), expected, strict=True)


def test_every_op_has_a_case():
    assert {case[0] for case in CASES} >= OPERATIONS.keys() - {"result"}


def test_slices_are_pythons():
    bounds = [None, -9, -2, 0, 1, 9]
    keys = list(itertools.starmap(slice, itertools.product(bounds, bounds, [1, 3, -1, -2])))
    g = plait.Graph()
    x = g.parameter("x", ("n",), "i8")
    g.returns(*(g.add("slice", x, axis=0, start=key.start, stop=key.stop, step=key.step) for key in keys))
    lowered = g._lower().graph
    for values in map(np.arange, (0, 1, 5, 12)):
        assert [part.tolist() for part in interpret(lowered, values)] == [values[key].tolist() for key in keys]


@pytest.mark.parametrize(
    ("build", "argument"),
    [(lambda g, x: g.add("power", x, x), [-1]), (lambda g, x: g.add("reduce", x, combiner="argmin"), [])],
)
def test_what_numpy_refuses_fails_the_call(build, argument):
    g = plait.Graph()
    g.returns(build(g, g.parameter("x", ("n",), "i8")))
    with pytest.raises(ValueError, match="%1 = "):
        g.compile()(argument)
