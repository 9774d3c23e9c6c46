import numpy as np
import pytest
from elementwise_kernels import assert_same_bits, operands_for, run_map

from plait.codegen.elementwise import apply


@pytest.mark.parametrize("op", ["power", "left_shift", "right_shift"])
@pytest.mark.parametrize("dtype", ["u1", "i4", "i8"])
@pytest.mark.parametrize("constant", [0, 1, 2, 13, 64, 255])
def test_constant_second_operands(op, dtype, constant):
    (x,) = operands_for([dtype], 200)
    actual = run_map(lambda x: apply(op, x, x.like(constant)), x, lanes=8)
    assert_same_bits(actual, getattr(np, op)(x, constant), [x])


def test_a_negative_exponent_leaves_other_lanes_alone():
    base, exponent = np.array([3, 3, 0, 2]), np.array([-1, 4, -(2**63), 10])
    assert run_map(lambda *x: apply("power", *x), base, exponent, lanes=4)[1::2].tolist() == [81, 1024]
