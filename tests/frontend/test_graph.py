import inspect

import graph_edits
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plait
from plait import GraphError


@pytest.fixture
def g():
    return plait.Graph()


@pytest.fixture
def x(g):
    return g.parameter("x", ("n",), "float64")


def test_the_manuals_example(g):
    x = g.parameter("x", ("n", 3), "float32")
    k = g.parameter("k", (3,), "int16")
    y = g.add_common("multiply", x, k)
    g.returns(y)
    assert (y.shape, y.dtype, y.inputs[0]) == (("n", 3), np.float32, x)
    assert [instruction.op for instruction in g] == ["parameter", "parameter", "convert", "broadcast", "multiply"]
    points, scale = np.arange(12, dtype="f4").reshape(4, 3), np.int16([1, -2, 3])
    assert_array_equal(g.compile()(x=points, k=scale), points * scale, strict=True)
    g.returns(y, x)
    product, same = g.compile()(points, k=scale)
    assert_array_equal(product, points * scale)
    assert_array_equal(same, points)
    assert not np.shares_memory(same, points)


@pytest.mark.parametrize("other", [2, 1.5, 1j, True, np.float64(2), np.int8(3)])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_numbers_promote_as_in_numpy(g, dtype, other):
    assert g.add_common("add", g.parameter("x", (), dtype), other).dtype == (np.ones(1, dtype) + other).dtype


def test_sizes_that_depend_on_data_are_unknown_and_still_broadcast(g, x):
    kept = g.add("compress", x, g.add_common("greater", x, 0))
    table = g.add_common("subtract", g.add("unsqueeze", kept, axes=1), kept)
    g.returns(g.add_common("multiply", table, 2))
    assert table.shape == (None, None)
    assert g.compile()([1.0, -5, 4]).tolist() == [[0, -6], [6, 0]]


def test_a_size_that_follows_from_names_can_be_given_back(g, x):
    twice = g.add("concatenate", x, x)
    g.returns(g.add("iota", shape=twice.shape))
    assert twice.shape == ("2*n",)
    assert g.compile()(np.ones(2)).tolist() == [0, 1, 2, 3]


# Edits


def test_insert_and_replace(g, x):
    y = g.add("negative", x)
    z = g.add("add", y, y)
    g.returns(z, y)
    before = g.compile()
    new = g.insert_common(z, "multiply", g.insert(y, "square", x), 3)
    g.replace(y, new)
    g.remove(y)
    assert [each.op for each in g] == ["parameter", "square", "literal", "broadcast", "multiply", "add"]
    assert (z.inputs, new.users, g.outputs, y in g) == ((new, new), (z,), (z, new), False)
    assert_array_equal(g.compile()([2.0]), [[24], [12]])
    assert_array_equal(before([2.0]), [[-4], [-2]])


def test_a_late_replacement_moves_up_with_its_inputs(g, x):
    y = g.add("negative", x)
    g.returns(g.add("sqrt", y))
    g.replace(y, g.add("square", g.add("floor", x)))
    g.prune()
    assert [each.op for each in g] == ["parameter", "floor", "square", "sqrt"]
    assert g.compile()([3.5]) == 3


def test_a_replaced_index_is_checked_though_the_old_one_needed_no_check(g, x):
    index, safe = g.parameter("index", ("n",), "int64"), g.add("iota", shape=("n",))
    g.returns(g.add("gather", x, safe))
    g.replace(safe, index)
    with pytest.raises(IndexError, match=r"%3 = gather"):
        g.compile()([1.0], [10**9])


def test_removing_an_instruction_removes_its_checks(g, x):
    squeezed = g.add("squeeze", x, axes=0)
    g.returns(x)
    with pytest.raises(ValueError, match=r"%1 = squeeze.* needs 1 == n, but n = 2"):
        g.compile()(np.ones(2))
    g.remove(squeezed)
    assert len(g.compile()(np.ones(2))) == 2


def test_a_literal_is_a_copy(g):
    for length in (3, 5000):
        values = np.arange(length)
        g.returns(literal := g.literal(values), g.add("negative", literal))
        values[:] = 7
        compiled = g.compile()
        compiled()[0][:] = 7
        assert_array_equal(compiled(), [np.arange(length), -np.arange(length)])


# Ill-formed graphs


def _removed(g, x):
    g.remove(y := g.add("negative", x))
    return y


def _foreign():
    return plait.Graph().parameter("z", ("n",), "f8")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g, x: g.replace(x, g.add("exp", g.add("sin", x))), r"%0 = parameter with %2 = exp: %1 .* cycle"),
        (lambda g, x: g.add("exp", _removed(g, x)), r"input of %2 = exp, %1 = negative, has been removed"),
        (lambda g, x: g.returns(_removed(g, x)), r"%1 = negative, has been removed"),
        (lambda g, x: g.add_common("add", x, _foreign()), r"input of %1 = add, %0 = parameter, belongs to another"),
        (lambda g, x: g.replace(x, _foreign()), "another graph"),
        (lambda g, x: g.add("add", x, g.parameter("k", ("n",), "i2")), r"%2 = add\(%0: float64\[n\], %1: int16\[n\]\)"),
        (lambda g, x: g.add("add", x, g.parameter("k", ("m",), "f8")), r"%2 = add.*: needs inputs of one shape"),
        (lambda g, x: g.replace(x, g.add("isnan", x)), r"%0 = parameter with %1 = isnan: the types"),
        (lambda g, x: (g.add("exp", x), g.remove(x)), "cannot remove %0 = parameter: it is used by %1"),
        (lambda g, x: (g.returns(x), g.remove(x)), "it is returned"),
        (lambda g, x: g.insert(x, "exp", x), "%1 = exp.*%0 does not come before %0"),
        (lambda g, x: g.add("exp", 1.0), "must be an instruction, not a float"),
        (lambda g, x: g.add("exp", x, base=2), "%1 = exp.*base"),
        (lambda g, x: g.add("frobnicate", x), "%1 = frobnicate.*no such op"),
        (lambda g, x: g.add("view", x, shape=(9,), index=(99,)), "%1 = view.*only as a trace made it"),
        (lambda g, x: g.add("iota", shape=("k",)), "no parameter has the size k"),
        (lambda g, x: g.add("iota", shape=(2**21, 2**21)), r"fewer than 2\*\*42"),
        (lambda g, x: g.add("reshape", g.literal([1, 2, 3]), shape=(2, -1)), "%2 = reshape.*never fit"),
        (lambda g, x: g.add("exp", g.add("sort", x)), "several results"),
        (lambda g, x: g.returns(g.add("sort", x)), "several results"),
        (lambda g, x: g.add("reduce", x, combiner="bitwise_or"), "does not compile for float64"),
        (lambda g, x: g.add_common("sqrt", g.literal(1, "i1")), "float16 does not compile"),
        (lambda g, x: g.add_common("add", g.literal(1, "i1"), 300), "300 out of bounds"),
        (lambda g, x: g.parameter("x", (), "f8"), "already"),
        (lambda g, x: g.parameter("y", (), object), "object does not compile"),
        (lambda g, x: (g.returns(g.add("iota", shape=x.shape)), g.remove(x), g.compile()), "%1 = iota.*size n"),
        (lambda g, x: g.compile(), "no outputs"),
    ],
)
def test_what_is_ill_formed_is_named_and_never_compiled(g, x, edit, message):
    compiles = plait.stats().compiles
    with pytest.raises(GraphError, match=message):
        edit(g, x)
    assert plait.stats().compiles == compiles


def test_validate_finds_sizes_that_an_edit_has_parted(g, x):
    first, second = g.add("isnan", x), g.add("isnan", x)
    g.add("add", g.add("compress", x, first), g.add("compress", x, second))
    g.validate()
    g.replace(second, g.add("isinf", x))
    with pytest.raises(GraphError, match=r"%5 = add.*one shape"):
        g.validate()


def test_random_use_is_refused_or_agrees_with_the_interpreter():
    assert sum(map(graph_edits.run, range(50))) > 50


# Calls


@pytest.fixture
def shifted(g):
    g.returns(g.add_common("add", g.parameter("x", ("n", "n"), "f4"), g.parameter("k", (), "u1")))
    return g.compile()


def test_arguments_of_any_layout(shifted):
    whole = np.arange(36, dtype="f4").reshape(6, 6)
    unaligned = np.frombuffer(b"\0" + whole.tobytes(), "f4", offset=1).reshape(6, 6)
    windows = np.lib.stride_tricks.sliding_window_view(whole.ravel()[:5], 3)
    for x in (whole.T, whole[::-2, ::2], np.broadcast_to(whole[0], (6, 6)), unaligned, windows, whole[:0, :0]):
        assert_array_equal(shifted(x, np.uint8(2)), x + 2, strict=True)
    assert shifted(whole.T, 2).flags.fnc
    assert shifted([[1]], 2).tolist() == [[3]]
    assert str(inspect.signature(shifted)) == "(x, k)"


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ([[[1]]], {}, TypeError, r"takes \(x, k\)"),
        ([[[1]], 1], {"k": 1}, TypeError, r"takes \(x, k\)"),
        ([], {"x": [[1]], "q": 1}, TypeError, r"takes \(x, k\)"),
        ([np.ones((2, 2)), 1], {}, TypeError, r"x must be float32\[n, n\], not of float64"),
        ([[[1]], 1.5], {}, TypeError, "k must be uint8"),
        ([np.ma.ones((1, 1), "f4"), 1], {}, TypeError, "masked"),
        ([None, 1], {}, TypeError, "x must be float32"),
        ([[[1]], 256], {}, OverflowError, "256"),
        ([np.ones((2, 3), "f4"), 1], {}, ValueError, r"x must have the shape \('n', 'n'\) with n = 2, not \(2, 3\)"),
        ([np.ones(2, "f4"), 1], {}, ValueError, r"not \(2,\)"),
    ],
)
def test_bad_arguments(shifted, args, kwargs, error, message):
    with pytest.raises(error, match=message):
        shifted(*args, **kwargs)


def test_an_unknown_size_that_meets_a_known_one_is_checked(g):
    g.returns(y := g.add_common("add", g.parameter("x", (None,), "i8"), g.literal([1, 2, 3, 4])))
    assert y.shape == (4,)
    assert g.compile()([1, 1, 1, 1]).tolist() == [2, 3, 4, 5]
    with pytest.raises(ValueError, match=r"%2 = broadcast.* = 5"):
        g.compile()([1] * 5)


def test_the_check_that_fails_is_named(g, x):
    index = g.parameter("index", ("m",), "int64")
    g.add("check", g.add("isfinite", x))
    g.returns(g.add("gather", x, index), g.add("expand", index))
    compiled = g.compile()
    for values, at, error, name in [
        ([np.nan], [0], ValueError, "%3 = check"),
        ([1.0], [1], IndexError, "%4 = gather"),
        ([], [0], IndexError, "%4 = gather"),
        ([1.0], [-1], ValueError, "%5 = expand"),
    ]:
        with pytest.raises(error, match=name):
            compiled(values, at)


def test_an_array_too_large_to_count_is_refused(g, x):
    g.returns(g.add("reduce", g.add("broadcast", x, shape=("n",) * 5), combiner="add"))
    with pytest.raises(ValueError, match="too large"):
        g.compile()(np.ones(10_000))


def test_sizes_cannot_overflow_in_an_array_that_is_never_built(g, x):
    flat = g.add("reshape", g.add("broadcast", x, shape=("n",) * 4), shape=(-1,))
    g.returns(g.add("slice", flat, axis=0, start=-2))
    assert g.compile()(np.arange(9.0)).tolist() == [7, 8]
    for length in (2**16, 2**16 + 1, 99_999):
        with pytest.raises(ValueError, match=r"%1 = broadcast.*too large"):
            g.compile()(np.ones(length))


def test_sizes_cannot_overflow_from_a_broadcast_argument(g):
    g.returns(g.add("concatenate", *[g.parameter("x", ("n",), "u1")] * 4))
    compiled, endless = g.compile(), np.broadcast_to(np.uint8(1), 2**62)
    with pytest.raises(ValueError, match="x is too large"):
        compiled(endless)
