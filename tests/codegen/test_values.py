import operator

import numpy as np
import pytest
from elementwise_kernels import assert_same_bits, operands_for, run_map

from plait.codegen.builder import Builder, Module
from plait.codegen.values import high_product, where


@pytest.fixture
def b():
    return Builder(Module())


@pytest.mark.parametrize("dtype", ["i4", "u4"])
@pytest.mark.parametrize("op", [operator.lt, operator.ge, lambda a, b: (a >> 3) - (5 * b), lambda a, b: abs(a) ^ ~b])
def test_operators_follow_the_dtype(op, dtype):
    operands = operands_for([dtype, dtype], 100)
    assert_same_bits(run_map(op, *operands, lanes=4), op(*operands), operands)


def test_products_and_sums_are_not_contracted():
    x = np.array([1 + 2.0**-30])
    assert run_map(lambda x: x * x - 1, x, lanes=4) == 2.0**-29


def test_a_scalar_is_repeated_across_a_vector():
    assert run_map(lambda x: where(x.lane(0) > 0, x + x.lane(3), 0), np.arange(1, 5), lanes=4).tolist() == [5, 6, 7, 8]


def test_operations_across_lanes():
    x = np.array([5, -1, 7, 2])
    assert run_map(lambda x: x.shuffle([4, 0, 1, 2], 9), x, lanes=4).tolist() == [9, 5, -1, 7]
    assert run_map(lambda x: x.across_lanes("add").splat(4), x, lanes=4)[0] == 13
    assert run_map(lambda x: (x > 0).bitmask().splat(4), x, lanes=4)[0] == 0b1101


def test_high_product():
    a, b = operands_for(["u8", "u8"], 100)
    assert run_map(high_product, a, b, lanes=1).tolist() == [int(x) * int(y) >> 64 for x, y in zip(a, b, strict=True)]


@pytest.mark.parametrize("lanes", [1, 8])
def test_only_a_uniform_constant_has_a_literal(b, lanes):
    for number, dtype in [(-3, "i1"), (2**64 - 1, "u8"), (0.375, "f4"), (-np.inf, "f8"), (True, "?"), (False, "?")]:
        assert b.constant(number, dtype, lanes).literal == number
    assert (b.constant(1, lanes=lanes) + 1).literal is None
    assert b.vector([1, 2]).literal is None


def test_misuse_is_refused(b):
    with pytest.raises(TypeError, match="int32 where int64"):
        b.constant(1) + b.constant(1, "i4")
    with pytest.raises(TypeError, match="not an integer"):
        b.constant(1) * 0.5
    with pytest.raises(TypeError, match="2 lanes meet 4"):
        b.vector(range(2)) + b.vector(range(4))
    with pytest.raises(TypeError, match="not known yet"):
        bool(b.constant(1) > 0)
