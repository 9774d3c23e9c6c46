import random

import pytest

from plait.ir import sizes
from plait.ir.sizes import Index, Symbol, divide, maximum, minimum, nonnegative, positions, ravel, substitute, unravel

N, M, S = Symbol("n", 2), Symbol("m", 2), Symbol("s")
n, m, s = N.size, M.size, S.size


def test_equal_quantities_compare_equal():
    assert (n + 1) * (m - 1) + 1 == n * m - n + m
    assert n - n == 0 and type(n - n) is int
    assert s - minimum(1, s) == maximum(s - 1, 0)


@pytest.mark.parametrize("shape", [(n, m), (n, 3), (n, m - 2, 3), (n, 4, m), (n, 1, m)])
def test_reshaping_there_and_back_leaves_no_division(shape):
    assert unravel(ravel(positions(shape), shape), shape) == positions(shape)
    flat = sizes.position(0, sizes.product(shape))
    assert ravel(unravel(flat, shape), shape) == flat


def test_bounds_follow_from_minimums_and_extents():
    assert nonnegative(n - 2) and not nonnegative(n - 3) and not nonnegative(s - 1)
    assert nonnegative(n - 1 - Index(0, n).size) and not nonnegative(m - 1 - Index(0, n).size)
    assert nonnegative(n - divide(n, 2)) and nonnegative(n - minimum(n, 10))
    assert minimum(n, 2) == 2


def random_size(rng, values, depth):
    """A size and the number that plain arithmetic gives for it."""
    if not depth:
        atom = rng.choice([*values, None])
        return (constant := rng.randint(-3, 8), constant) if atom is None else (atom.size, values[atom])
    (a, x), (b, y) = (random_size(rng, values, rng.randrange(depth)) for _ in range(2))
    divisor, z = rng.choice([(2, 2), (6, 6), (n, values[N]), (3 * m, 3 * values[M])])
    choices = [(a + b, x + y), (a - b, x - y), (a * b, x * y), (maximum(a, b), max(x, y)), (minimum(a, b), min(x, y))]
    return rng.choice([*choices, (divide(a, divisor), x // z), (sizes.remainder(a, divisor), x % z)])


def test_simplifying_keeps_every_value_and_proofs_hold():
    rng = random.Random(0)
    for _ in range(1500):
        values = {N: rng.randint(2, 9), M: rng.randint(2, 9), S: rng.randint(0, 3)}
        values |= {Index(0, n): rng.randrange(values[N]), Index(1, 6): rng.randrange(6)}
        size, value = random_size(rng, values, 3)
        assert substitute(size, values) == value, size
        assert value >= 0 or not nonnegative(size), size
        assert value <= 0 or not nonnegative(-size), size


def test_a_size_that_uses_its_parts_many_times_stays_cheap():
    def grown(size):
        for _ in range(40):
            size = divide(size + 1, 2) + divide(size, 3) + minimum(size, 9)
        return size

    assert grown(s) == grown(s) and len(repr(grown(s))) < 1000
    assert substitute(grown(s), {S: 1000}) == grown(1000)
