import numpy as np
import pytest
from plans import plan_of, temporaries

from benchmarks.workloads import WORKLOADS
from plait.ir.kernel import Load, Recall, walk
from plait.ir.plan import Require, writes

rng = np.random.default_rng(0)
X, TABLE = rng.standard_normal(500), rng.standard_normal((50, 40))
ONE_KERNEL = "black_scholes haversine residual_layer_norm masked_softmax lstm_gates adam_step nearest_center"


def workload_plan(name):
    return plan_of(WORKLOADS[name].function, *WORKLOADS[name].inputs(rng, 20_000), exact=False)


@pytest.mark.parametrize("name", [*ONE_KERNEL.split(), "filtered_revenue"])
def test_a_program_is_one_kernel_with_no_temporary(name):
    plan = workload_plan(name)
    assert (len(plan.kernels), temporaries(plan)) == (1, [])


def test_a_selection_is_a_count_and_a_write():
    assert len(workload_plan("select_particles").kernels) == 2


def test_a_costly_value_that_two_loops_need_is_kept_for_the_row():
    [kernel] = workload_plan("masked_softmax").kernels
    assert [x.element.node.op for x in walk(kernel.body) if isinstance(x, Recall)] == ["exp"]


@pytest.mark.parametrize("shape", [(500,), (20, 25), (4, 5, 25), (1, 500), (20, 1, 25)])
def test_a_masked_update_needs_no_count(shape):
    def double_positive(x):
        x[x > 0] *= 2

    plan = plan_of(double_positive, X.reshape(shape))
    assert (len(plan.kernels), temporaries(plan)) == (1, [])


def test_a_costly_value_is_not_computed_again_for_every_row():
    plan = plan_of(lambda table, x: table * np.exp(x), TABLE, X[:40], exact=False)
    assert [(node.op, "computed about" in reason) for node, reason in plan.refusals.items()] == [("exp", True)]


def test_a_total_is_complete_before_it_is_used():
    plan = plan_of(lambda x: x - x.max(), X)
    assert (len(plan.kernels), temporaries(plan)) == (2, [])


def test_slices_of_slices_of_a_selection_compile():
    def trimmed(x):
        kept = x[x > 0]
        for _ in range(20):
            kept = kept[1:-1]
        return kept * 2, len(kept)

    assert plan_of(trimmed, X).kernels


def test_a_masked_scatter_waits_until_its_target_is_known_not_to_be_empty():
    def mark(x, ids):
        kept = x[x > 0]
        kept[ids[ids > 0]] = 7
        return kept

    steps = plan_of(mark, X, np.arange(9)).steps
    [scatter] = (time for time, step in enumerate(steps) if "scatter" in (node.op for node in writes(step)))
    assert not any(isinstance(step, Require) for step in steps[scatter:])


def test_a_long_chain_is_cut_into_kernels():
    def iterate(x):
        for _ in range(60):
            x = np.sin(x)
        return x

    assert 1 < len(plan_of(iterate, X, exact=False).kernels) < 6


@pytest.mark.parametrize("function", [lambda x: np.repeat(x[x > 0][:1], 2), lambda x: np.repeat(x[x > 0], 3)[:2] + 1])
def test_an_array_that_may_be_empty_is_not_read_ahead_of_the_loop(function):
    kernels = plan_of(function, -abs(X)).kernels
    assert [x for kernel in kernels for x in kernel.body if isinstance(x, Load)] == []


def test_several_masks_share_their_count_and_their_write():
    assert len(plan_of(lambda x: (x[x < -1], x[x > 0], x[x > 1]), X).kernels) == 2


@pytest.mark.parametrize("n", [5, 70_001])
@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda a: np.cumsum(a) - a, 2),
        (lambda a: (np.cumsum(a) % 7).max(), 2),
        (lambda a: ((totals := np.cumsum(a)), (totals > 9).any()), 2),
        (lambda a: np.cumsum(a) - np.maximum.accumulate(a), 2),
        (lambda a: np.cumsum(np.cumsum(a)), 3),
        (lambda a: (totals := np.cumsum(a)) + totals[::-1], 3),
        (lambda a: (totals := np.cumsum(a)) * totals[-1], 3),
    ],
)
def test_a_scan_hands_each_total_to_the_kernel_that_needs_only_that(function, kernels, n):
    assert len(plan_of(function, rng.integers(-9, 99, n)).kernels) == kernels


def test_the_columns_of_a_segment_share_its_indices():
    assert not temporaries(workload_plan("embedding_bag"))
