import numpy as np
import pytest
from differential import agrees
from plans import plan_of, temporaries

import plait
from benchmarks.memory import traced_peak
from plait.compiler.lifetimes import planned_peak
from plait.ir.interpreter import bind
from plait.ir.plan import Allocate, can_fail

X, GRID = np.arange(500.0), np.arange(2000.0).reshape(50, 40) % 7


def test_boundary_writes_do_not_copy_the_array():
    def clamp_edges(u):
        u[0] = 0
        u[:, -1] = u[:, -2]

    assert [len(buffer.shape) for buffer in temporaries(plan_of(clamp_edges, GRID))] == [1]


def test_an_old_value_outlives_the_write():
    def remember(x):
        before = x[::-1] * 2
        x[:10] = -1
        return before + x

    assert plan_of(remember, X).kernels


def test_arguments_can_be_swapped_in_place():
    def swap(a, b):
        a[:], b[:] = b.copy(), a.copy()

    assert temporaries(plan_of(swap, X, -X)) == []


def test_stencil_steps_take_turns_with_the_argument():
    def smooth(u):
        for _ in range(6):
            u[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1]

    plan = plan_of(smooth, GRID)
    assert planned_peak(plan, bind(plan.graph, (GRID,))) == GRID.nbytes


def test_every_check_comes_before_the_first_write_to_an_argument():
    def bump(x, table, ids):
        x += 1
        x += table[ids]

    plan = plan_of(bump, X, X.copy(), np.arange(500))
    writing = list(map(plan.writes_argument, plan.steps))
    assert any(map(can_fail, plan.steps)) and not any(map(can_fail, plan.steps[writing.index(True) :]))


def test_memory_cannot_run_out_after_an_argument_is_written():
    def bump_and_spread(x):
        x += 1
        y = x
        for _ in range(4):
            y = np.cumsum(y[::-1]) % 5
        return x[:, None] * y

    plan = plan_of(bump_and_spread, X)
    writing = list(map(plan.writes_argument, plan.steps))
    assert not any(isinstance(step, Allocate) for step in plan.steps[writing.index(True) :])
    assert len(temporaries(plan)) == 2


def test_a_result_that_began_in_an_algorithm_owns_its_data():
    def sorted_columns(table):
        ordered = np.sort(table, axis=0)
        ordered[0] = -1
        return ordered

    assert agrees(sorted_columns, GRID.T)(GRID.T).flags.owndata


def test_a_chain_takes_turns_with_two_buffers_whatever_their_dtypes():
    def chain(x):
        for dtype in (np.int64, np.float64) * 3:
            x = np.cumsum((x[::-1] % 5).astype(dtype))
        return x.max()

    assert len(temporaries(plan_of(chain, X))) == 2


def test_a_result_replaces_the_temporary_that_it_is_made_from():
    def normalized(x):
        e = np.exp(x / 500)
        return e / e.sum()

    plan = plan_of(normalized, X, exact=False)
    assert len(plan.kernels) == 2 and temporaries(plan) == []


@pytest.mark.parametrize("function", [lambda k: np.unique(k, return_inverse=True)[1], lambda k: np.isin(k, k[::3])])
def test_explain_counts_the_scratch_of_algorithms(function):
    keys, jitted = np.random.default_rng(0).integers(0, 2**62, 100_000), plait.jit(function, strict=True)
    jitted(keys)
    assert plait.explain(jitted, keys).peak_bytes == pytest.approx(traced_peak(jitted, [keys]), rel=0.05)
