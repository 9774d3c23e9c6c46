import numpy as np
from plans import calls, live_ops, plan_of

X, TABLE = np.arange(500.0), np.arange(2000).reshape(50, 40)


def test_equal_work_is_done_once_and_dead_work_never():
    def wasteful(x):
        np.cos(x)
        return np.sqrt(x) + np.sqrt(x)

    assert live_ops(plan_of(wasteful, X)) == ["parameter", "sqrt", "add"]


def test_constants_fold():
    assert live_ops(plan_of(lambda x: x + np.sqrt(np.full(len(x), 4.0)), X)) == ["parameter", "literal", "view", "add"]


def test_views_of_views_are_one_view():
    assert live_ops(plan_of(lambda t: -t.T[1:].T[::2].reshape(25, 3, 13), TABLE)).count("view") <= 2


def test_lengths_that_meet_become_one_symbol():
    plan = plan_of(lambda x, y: x + y, X, X.copy())
    assert len({parameter.shape for parameter in plan.graph.parameters}) == 1


def test_successive_writes_to_one_slice_are_one_update():
    def adjust(x):
        inner = x[1:-1]
        inner += 1
        inner *= 2

    assert live_ops(plan_of(adjust, X)).count("update") == 1


def test_an_array_that_is_only_taken_apart_is_not_built():
    assert "assemble" not in live_ops(plan_of(lambda x: np.stack([x, -x], axis=1)[:, 1] * 2, X))


def test_a_sort_carries_what_its_order_would_gather():
    def by_key(keys, values):
        order = np.argsort(keys, kind="stable")
        return keys[order], (values * 2)[order], order[order]

    plan = plan_of(by_key, (X * 7 % 31).astype(int), X)
    assert ([len(sort.inputs) for sort in calls(plan)], live_ops(plan).count("gather")) == ([2], 1)
