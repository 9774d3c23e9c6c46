"""Every function of `plait.ids`, compiled whole and in plain NumPy, against a reference in plain Python."""

import inspect
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from awkward import LENGTHS, awkward, integers
from contract_cases import assert_same
from differential import agrees, clone

import plait
from plait import ids

WIDTHS = ["i4", "i8"]
SHORT = [0, 1, 2, 7, 300]
STRICT = {}


def ways(function):
    """The function as it is, compiled with no fallback allowed, and with nothing compiled."""
    plain = inspect.unwrap(function)
    return function, STRICT.setdefault(function, plait.jit(plain, strict=True)), plain


def gives(expected, function, *args, **kwargs):
    for way in ways(function):
        assert_same(way(*map(clone, args), **kwargs), expected)


def raises(error, message, function, *args, **kwargs):
    for way in ways(function):
        with pytest.raises(error, match=message):
            way(*args, **kwargs)


def array(values, dtype="i8"):
    return np.array(list(values), dtype)


def starts_of(lengths):
    return array([0, *itertools.accumulate(map(int, lengths))][:-1])


def test_the_reference_page_is_complete():
    page = Path(__file__).parents[1] / "docs" / "ids.md"
    assert all(f"`{name}(" in page.read_text() for name in ids.__all__)


def test_it_is_imported_on_first_use(run_python):
    program = "import sys, plait; print('plait.ids' in sys.modules, plait.ids.arange(1, 3), hasattr(plait, 'other'))"
    assert run_python(program) == "False [1 2] False"


@pytest.mark.parametrize("bits", [32, 64])
def test_making_ids(bits):
    dtype, top = np.dtype(f"int{bits}"), 2 ** (bits - 1)
    assert (ids.empty(3, bits, "cpu").shape, ids.empty(bits=bits).shape, ids.empty(bits=bits).dtype) == (
        (3,),
        (0,),
        dtype,
    )
    for low, high in [(0, 0), (-3, 4), (5, 6), (top - 3, top), (-top, 2 - top)]:
        gives(array(range(low, high), dtype), ids.arange, low, high, bits)
    for value, length in [(-1, 3), (top - 1, 1), (-top, 5), (np.int8(7), 0)]:
        gives(array([value] * length, dtype), ids.full, value, length, bits)
    raises(ValueError, r"low \(3\) is above high \(2\)", ids.arange, 3, 2, bits)
    raises(OverflowError, f"{top} does not fit in {bits} bits", ids.arange, top - 1, top + 1, bits)
    raises(OverflowError, "does not fit", ids.full, -top - 1, 2, bits)
    raises(TypeError, "integer", ids.full, 1.5, 2, bits)
    raises(ValueError, "negative", ids.full, 1, -2, bits)


@pytest.mark.parametrize(
    ("function", "args"), [(ids.empty, (1,)), (ids.arange, (0, 1)), (ids.full, (0, 1)), (ids.asids, ([1],))]
)
def test_other_widths_and_devices_raise(function, args):
    raises(ValueError, "32 or 64 bits, not 16", function, *args, bits=16)
    raises(ValueError, "a device is", function, *args, device="tpu")


@pytest.mark.parametrize("dtype", ["i1", "u4", "i8", "u8"])
@pytest.mark.parametrize("bits", [32, 64])
def test_asids_converts_what_fits(dtype, bits):
    given = awkward(300, dtype)
    fits = np.array([-(2 ** (bits - 1)) <= value < 2 ** (bits - 1) for value in given.tolist()])
    gives(array(given[fits].tolist(), f"int{bits}"), ids.asids, given[fits], bits)
    if not fits.all():
        raises(OverflowError, f"{given[~fits][0]} does not fit in {bits} bits", ids.asids, given, bits)


def test_asids_of_sequences():
    for values in [], [1, -1], (2**63 - 1, -(2**63)), range(100), [np.uint64(1), -1]:
        assert_same(ids.asids(values), array(map(int, values)))
    for error, values in [
        (OverflowError, [2**63]),
        (OverflowError, [-1, 2**63]),
        (OverflowError, [2**70]),
        (TypeError, [1.0]),
        (TypeError, np.ones(2)),
        (TypeError, np.ones(2, bool)),
        (ValueError, [[1]]),
        (ValueError, 3),
    ]:
        with pytest.raises(error):
            ids.asids(values)
    same = np.arange(3)
    assert ids.asids(same) is same


def test_is_ids_and_describe():
    candidates = np.arange(3), np.zeros(0, "i4"), np.ones(3, "u8"), np.ones(3), np.ones((1, 1), int), np.int64(1), [1]
    assert list(map(ids.is_ids, candidates)) == [True, True, False, False, False, False, False]
    assert ids.describe(np.arange(11, dtype="i4")) == "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, ...] (length 11, int32, cpu)"
    assert ids.describe(np.arange(10)) == "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9] (length 10, int64, cpu)"
    assert ids.describe(ids.empty()) == "[] (length 0, int64, cpu)"


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("n", SHORT)
def test_div_and_mod_round_toward_zero(dtype, n):
    a, b = awkward(n, dtype), awkward(n, dtype, 1)
    b[(b == 0) | ((b == -1) & (a == np.iinfo(dtype).min))] = 7
    for left, right in (a, b), (a, -7), (-10, b):
        pairs = [tuple(map(int, pair)) for pair in np.broadcast(left, right)]
        gives(array((truncated(x, y) for x, y in pairs), dtype), ids.div, left, right)
        gives(array((x - y * truncated(x, y) for x, y in pairs), dtype), ids.mod, left, right)


@pytest.mark.parametrize("function", [ids.div, ids.mod])
@pytest.mark.parametrize("dtype", WIDTHS)
def test_what_cannot_be_divided_raises(function, dtype):
    smallest = int(np.iinfo(dtype).min)
    a = array([4, smallest], dtype)
    for divisor in 0, array([1, 0], dtype):
        raises(ZeroDivisionError, "divisor is zero", function, a, divisor)
    for left, right in (a, -1), (a, array([1, -1], dtype)), (smallest, array([-1], dtype)):
        raises(OverflowError, f"{smallest} divided by -1", function, left, right)
    raises(TypeError, "b must hold signed integers, not float64", function, a, 2.0)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_cumsum(dtype):
    limits = np.iinfo(dtype)
    fitting = [integers(-9, 99, n, dtype) for n in LENGTHS] + [array([limits.max, limits.min, 1, limits.min], dtype)]
    for a in fitting:
        totals = list(itertools.accumulate(a.tolist()))
        gives(array(totals, dtype), ids.cumsum, a)
        gives(array([0, *totals], dtype), ids.cumsum, a, True)
    for values in [1, limits.max, -5], [-1, limits.min, 5], [limits.min, limits.min]:
        raises(OverflowError, "position 1", ids.cumsum, array(values, dtype))


@pytest.mark.parametrize(("dtype", "row"), [("f8", ()), ("i4", (3,))])
def test_take_and_scatter(dtype, row):
    for n in SHORT:
        a, index = awkward((n, *row), dtype), integers(0, n, n, "i4")
        gives(np.array([a[at] for at in index], dtype).reshape(a.shape), ids.take, a, index)
        moved = np.zeros_like(a)
        for value, at in zip(a, index, strict=True):
            moved[at] = value
        gives(moved, ids.scatter, a, index)
    gives(a[5].copy(), ids.take, a, 5)
    for bad in -1, 300, 2**63 - 1, -(2**63):
        message = rf"index {bad} is outside \[0, 300\)"
        raises(IndexError, message, ids.take, a, bad)
        raises(IndexError, message, ids.take, a, array([0, bad]))
        raises(IndexError, message, ids.scatter, a, array([0] * 299 + [bad]))
    raises(ValueError, "300 values but 1 indices", ids.scatter, a, array([0]))
    raises(TypeError, "signed integers, not bool", ids.take, a, np.ones(300, bool))


@pytest.mark.parametrize("dtypes", [["i4"], ["i8"], ["i8", "i8", "i8"], ["i4", "i8"]])
def test_relabel_numbers_by_first_appearance(dtypes):
    for n in LENGTHS:
        arrays = [awkward(n // (seed + 1), dtype, seed) for seed, dtype in enumerate(dtypes)]
        numbers = {}
        relabeled = [array((numbers.setdefault(key, len(numbers)) for key in a.tolist()), a.dtype) for a in arrays]
        expected = array(numbers, np.result_type(*dtypes)), relabeled
        gives(expected, ids.relabel, *arrays)
        for way in ways(ids.relabel):
            copies = [a.copy() for a in arrays]
            mapping, returned = way(*copies, inplace=True)
            assert_same((mapping, copies), expected)
            assert all(a is b for a, b in zip(returned, copies, strict=True))


def test_relabel_is_a_decorated_function():
    before = plait.stats(ids.relabel).launches
    assert ids.relabel.submit(array([7, 3, 7])).result()[0].tolist() == [7, 3]
    assert plait.stats(ids.relabel).launches > before


def test_relabel_refuses_what_it_cannot_do():
    gives((array([]), []), ids.relabel)
    raises(OverflowError, "128 does not fit in 8 bits", ids.relabel, np.arange(200).astype("i1"))
    raises(TypeError, "in place", ids.relabel, [1, 2], inplace=True)
    raises(ValueError, "one dimension", ids.relabel, np.zeros((2, 2), int))


@pytest.mark.parametrize("dtype", WIDTHS)
def test_sort_is_stable(dtype):
    for a, num_bits in [*((awkward(n, dtype), 0) for n in LENGTHS), (integers(0, 32, 300, dtype), 5)]:
        order = sorted(range(len(a)), key=a.tolist().__getitem__)
        gives((array(sorted(a.tolist()), dtype), array(order)), ids.sort, a, num_bits)
    raises(ValueError, r"32 is outside \[0, 2\*\*5\)", ids.sort, array([31, 32], dtype), 5)
    raises(ValueError, "-1 is outside", ids.sort, array([1, -1], dtype), 8 * a.itemsize)
    raises(ValueError, "num_bits is 65", ids.sort, a, 65)


@pytest.mark.parametrize(("dtype", "pad"), [("i4", -1), ("i8", -(2**63)), ("f4", math.nan), ("f8", 0.0)])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (300, 20)])
def test_pack_and_unpack(dtype, pad, shape):
    a = awkward(shape, dtype)
    rows = [list(itertools.takewhile(lambda x: x != pad and (x == x or pad == pad), row)) for row in a.tolist()]
    packed, lengths = array(itertools.chain(*rows), dtype), array(map(len, rows))
    gives((packed, lengths, starts_of(lengths)), ids.pack, a, pad)
    width = max(lengths, default=0)
    padded = array((row + [pad] * (width - len(row)) for row in rows), dtype).reshape(len(rows), width)
    gives(padded, ids.unpack, packed, lengths, pad)


def test_what_cannot_be_packed_or_unpacked_raises():
    packed = array([1, 2, 3], "i4")
    raises(ValueError, "two dimensions", ids.pack, packed, -1)
    raises(TypeError, "single number", ids.pack, packed[None], packed)
    raises(ValueError, "add up to 2, but 3 values", ids.unpack, packed, array([1, 1]), -1)
    raises(ValueError, r"length -1 is outside \[0, 3\]", ids.unpack, packed, array([-1, 3, 1]), -1)
    raises(TypeError, "int32 can hold", ids.unpack, packed, array([2, 1]), math.nan)
    raises(OverflowError, "out of bounds", ids.unpack, packed, array([2, 1]), 2**40)


@pytest.mark.parametrize("n", SHORT)
def test_concat_slices(n):
    rows, lengths = awkward((n, 5), "f4"), integers(0, 6, n, "i4")
    shared = awkward(5, "i8")
    for a, each in (rows, rows), (shared, [shared] * n):
        packed = array((x for row, length in zip(each, lengths, strict=True) for x in row[:length]), a.dtype)
        gives((packed, starts_of(lengths)), ids.concat_slices, a, lengths)
    raises(ValueError, r"length 6 is outside \[0, 5\]", ids.concat_slices, shared, array([2, 6]))
    raises(ValueError, f"{n} rows but 3 lengths", ids.concat_slices, rows, array([1, 1, 1]))


@pytest.mark.parametrize("op", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize(("dtype", "row"), [("i4", ()), ("f4", ()), ("f8", (3,))])
def test_segment_reduce(op, dtype, row):
    lowest, highest = (-np.inf, np.inf) if dtype[0] == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    initial = {"min": {"initial": highest}, "max": {"initial": lowest}}.get(op, {})
    for n, segments in [(0, 0), (0, 3), (1, 1), (7, 20), (300, 40)]:
        values = awkward((n, *row), dtype) + False
        if dtype[0] == "f":  # so that sums are exact in any order
            values[np.isfinite(values) & ((abs(values) > 99) | (abs(values) < 0.1))] = 1
        offsets = np.sort(integers(0, n + 1, segments + 1))
        nothing = np.zeros((1, *row), dtype)
        runs = [values[a:b] if a < b or initial else nothing for a, b in itertools.pairwise(offsets)]
        with np.errstate(invalid="ignore"):
            totals = [getattr(run, op)(0, **initial) for run in runs]
            expected = np.array(totals, getattr(nothing, op)().dtype).reshape(segments, *row)
            gives(expected, ids.segment_reduce, values, offsets, op)


def test_bad_offsets_raise():
    values = np.ones(4)
    raises(ValueError, "there are none", ids.segment_reduce, values, array([]))
    raises(ValueError, "fall from 3 to 2", ids.segment_reduce, values, array([0, 3, 2]))
    raises(ValueError, r"offset 5 is outside \[0, 4\]", ids.segment_reduce, values, array([0, 5]))
    raises(ValueError, "offset -1", ids.segment_reduce, values, array([-1, 2]))
    raises(ValueError, "not 'median'", ids.segment_reduce, values, array([0, 4]), "median")


def pipeline(tokens, table):
    packed, lengths, _ = ids.pack(tokens, -1)
    mapping, [local] = ids.relabel(ids.mod(ids.div(packed, 2), len(table)))
    rows = ids.take(ids.take(table, ids.asids(mapping, 32)), local)
    ordered, index = ids.sort(local)
    means = ids.segment_reduce(rows, ids.cumsum(lengths, True), "mean")
    return means, ids.scatter(ordered, index), ids.unpack(local, lengths, -1), ids.concat_slices(table[0], lengths % 3)


def test_functions_fuse_into_one_launch():
    jitted = agrees(pipeline, integers(-1, 30, (50, 9)), integers(0, 9, (11, 4), "f8"))
    assert plait.stats(jitted).launches == 2  # one for each call


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        *((function, lambda a: (a,)) for function in (ids.cumsum, ids.sort)),
        *((function, lambda a: (a, a)) for function in (ids.take, ids.scatter, ids.relabel, ids.concat_slices)),
        *((function, lambda a: (a, len(a))) for function in (ids.div, ids.mod)),
        *((function, lambda a: (1, len(a))) for function in (ids.arange, ids.full)),
        (ids.pack, lambda a: (np.stack([a, a + 1], 1), 2)),
        (ids.unpack, lambda a: (np.repeat(a, a), a, -1)),
        (ids.segment_reduce, lambda a: (a, np.sort(a))),
    ],
)
def test_new_lengths_cause_no_trace(function, arguments):
    jitted = plait.jit(inspect.unwrap(function), strict=True)
    for n in 9, 50, 3_000:
        jitted(*arguments(integers(0, 9, n)))
    assert plait.stats(jitted).traces == 1
