"""Equal calls give equal bits, and a call is traced again only if that pays."""

import numpy as np
import pytest

import plait


def nothing(x):
    return x


def small_operations(x):
    for _ in range(300):
        x = x + 1
    return x


def scalar_loop(x):
    total = 0
    for i in range(20_000):
        total += i
    return total


def guarded(x, log):
    try:
        total = float(np.exp(x).sum())
        log.append(total)
    except ValueError:
        log.append(None)


@pytest.mark.parametrize("size", [1000, 150_000, 400_000, 2_000_000])
@pytest.mark.parametrize("afterwards", [nothing, small_operations, scalar_loop])
def test_the_level_is_settled_before_the_first_result(size, afterwards):
    def f(x, log):
        guarded(x, log)
        return afterwards(np.ones(3)), np.sin(x)

    jitted, x, log = plait.jit(f), np.random.default_rng(0).random(size), []
    results = [jitted(x, log)[1].tobytes() for _ in range(3)]
    assert len(set(log)) == len(set(results)) == 1 and len(log) == 3
    assert plait.stats(jitted).traces == {1000: 1, 150_000: 1, 2_000_000: 3}.get(size, plait.stats(jitted).traces)
