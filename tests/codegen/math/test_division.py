import numpy as np
import pytest
from elementwise_kernels import assert_same_bits, extreme_values, operands_for, random_values, run_map

from plait.codegen.elementwise import apply

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]


@pytest.mark.parametrize("op", ["floor_divide", "remainder", "fmod"])
@pytest.mark.parametrize("dtype", [*INTEGERS, "f4", "f8"])
def test_dividends_next_to_a_multiple_of_the_divisor(op, dtype):
    rng = np.random.default_rng(0)
    a, b = random_values(dtype, 50_000, rng), random_values(dtype, 50_000, rng)
    multiple = a // b * b
    one = np.spacing(multiple) if a.dtype.kind == "f" else 1
    operands = np.concatenate([multiple - one, multiple, multiple + one]), np.tile(b, 3)
    actual = run_map(lambda a, b: apply(op, a, b), *operands, lanes=8)
    assert_same_bits(actual, getattr(np, op)(*operands), operands)


@pytest.mark.parametrize("op", ["floor_divide", "remainder", "fmod"])
@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "u8"])
def test_constant_divisors(op, dtype):
    (x,) = operands_for([dtype], 500)
    for divisor in extreme_values(dtype):
        actual = run_map(lambda x, divisor=divisor: apply(op, x, x.like(divisor)), x, lanes=8)
        assert_same_bits(actual, getattr(np, op)(x, divisor), [x])


@pytest.mark.parametrize("dtype", ["i8", "u8"])
@pytest.mark.parametrize("divisor", [3, 7, 641, 86_400, 2**32 - 1, 10**18, 2**62 + 1])
def test_dividends_next_to_a_multiple_of_a_constant(dtype, divisor):
    multiple = random_values(dtype, 9999, np.random.default_rng(0)) // divisor * divisor
    x = np.concatenate([multiple - 1, multiple, multiple + 1])
    assert_same_bits(run_map(lambda x: apply("floor_divide", x, x.like(divisor)), x, lanes=8), x // divisor, [x])
