"""Equal calls give equal bits, and a call is traced again only if that pays."""

import numpy as np
import pytest
from differential import agrees
from samples import function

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


@pytest.mark.parametrize("size", [1000, 150_000, 400_000, 4_000_000])
@pytest.mark.parametrize("afterwards", [nothing, small_operations, scalar_loop])
def test_the_level_is_settled_before_the_first_result(size, afterwards):
    def f(x, log):
        guarded(x, log)
        return afterwards(np.ones(3)), np.sin(x)

    jitted, x, log = plait.jit(f), np.random.default_rng(0).random(size), []
    results = [jitted(x, log)[1].tobytes() for _ in range(3)]
    assert len(set(log)) == len(set(results)) == 1 and len(log) == 3
    assert plait.stats(jitted).traces == (3 if size > 1_000_000 else 1)


def test_one_cheap_operation_is_not_worth_tracing_at_any_size():
    def f(x, log):
        log.append(1)
        return x + 1

    assert plait.explain(f, np.ones(4_000_000), []).level == "numpy"


@pytest.mark.parametrize("source", ["np.fft.fft2(x)", "x @ x @ x", "x @ x[0]", "x.partition(2)", "np.zeros(x.shape)"])
def test_library_calls_and_zeros_are_left_to_numpy_unless_there_is_other_work(source):
    levels = [plait.explain(function(source + more), np.ones((300, 300))).level for more in ("", ", x + 1")]
    assert levels == ["numpy", "replay"]


def test_steps_must_not_cost_more_than_the_replay_saves():
    def f(x, rows):
        return x * sum(value for row in rows for value in row if value > 0) + 1

    rows = [list(range(50)) for _ in range(10)]
    assert [plait.explain(f, np.ones(size), rows).level for size in (100, 1_000_000)] == ["numpy", "replay"]


def test_a_replay_that_mostly_misses_after_its_launch_is_dropped():
    def f(x, log):
        y = x * 2
        if y.max() > 3:
            log.append(1)
        return y

    jitted, x = plait.jit(f), np.ones(50_000)
    jitted(x, [])
    for _ in range(20):
        assert jitted(x * 2, [])[0] == 4
    launches = plait.stats(jitted).launches
    assert jitted(x, [])[0] == 2 and plait.stats(jitted).launches == launches


def test_a_verdict_does_not_cover_the_other_value_of_a_flag():
    jitted = plait.jit(lambda x, verbose: repr(x) if verbose else x * 2 + 1)
    jitted(np.ones(3), True), jitted(np.ones(3), False)
    assert plait.stats(jitted).launches == 1


def test_short_loops_are_not_cut():
    def smooth(grid):
        for axis in range(2):
            for shift in (-1, 1, 2, 3):
                for _ in range(4):
                    grid[1:] += 0.1 * np.roll(grid, shift, axis)[1:] - 0.05 * grid[:-1] * grid[1:]

    jitted = agrees(smooth, np.random.default_rng(0).random((9, 7)))
    assert plait.stats(jitted).launches == 2  # one for each call


def test_a_long_loop_over_little_data_compiles_nothing():
    def gram(rows):
        out = np.zeros((len(rows), len(rows)))
        for i, row in enumerate(rows):
            for j in range(len(rows)):
                out[i, j] = np.sqrt(((row - rows[j]) ** 2).sum())
        return out

    rows, jitted = np.random.default_rng(0).random((60, 5)), plait.jit(gram)
    assert np.array_equal(jitted(rows), gram(rows))
    assert plait.stats(jitted).launches == 0


def test_a_lone_sum_of_products_is_left_to_blas_if_that_needs_no_copy():
    wide = np.ones((300, 600))
    levels = [plait.explain(lambda x: np.tensordot(x, x), x).level for x in (wide, wide[:, ::2], wide[:, :300])]
    assert levels == ["numpy", "numpy", "replay"]
