import pickle

import numpy as np
import pytest

import plait


def first_output(seed):
    """From the definition in the C++ standard."""
    state = [seed % 2**32]
    for i in range(1, 398):
        state.append((1812433253 * (state[-1] ^ state[-1] >> 30) + i) % 2**32)
    y = state[0] & 0x80000000 | state[1] & 0x7FFFFFFF
    z = state[397] ^ y >> 1 ^ (y & 1) * 0x9908B0DF
    z ^= z >> 11
    z ^= z << 7 & 0x9D2C5680
    z ^= z << 15 & 0xEFC60000
    return z ^ z >> 18


def test_the_value_that_the_standard_requires():
    assert plait.mt19937(5489).bit_generator.random_raw(10_000)[-1] == 4123659995
    assert plait.mt19937().integers(2**32, size=10_000, dtype=np.uint32)[-1] == 4123659995


@pytest.mark.parametrize("seed", [0, 1, 42, 2**32 - 1, 2**32 + 7, -1])
def test_seeding(seed):
    assert plait.mt19937(seed).bit_generator.random_raw() == first_output(seed)


def test_it_is_an_ordinary_generator():
    generator = plait.mt19937(np.int8(3))
    twin = pickle.loads(pickle.dumps(generator))
    assert type(generator) is np.random.Generator
    np.testing.assert_array_equal(plait.jit(lambda: generator.random(5) * 2, strict=True)(), twin.random(5) * 2)


def test_spawning_is_refused_since_it_could_not_be_repeated():
    with pytest.raises(TypeError):
        plait.mt19937(1).spawn(2)


@pytest.mark.parametrize("seed", [None, 1.0, "1", [1]])
def test_a_seed_is_an_integer(seed):
    with pytest.raises(TypeError, match="integer"):
        plait.mt19937(seed)
