import numpy as np
import pytest
from plans import live_ops, plan_of, temporaries

rng = np.random.default_rng(0)


def layers(dtype):
    values = rng.choice([-0.0, 0.0, 1e-9, 0.7, 3, -1e9, np.nan, np.inf] if dtype == "f8" else [0, 1, 99], (3, 40, 50))
    return tuple(values.astype(dtype))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("reduce", [np.sum, np.prod, np.mean, np.argmax, np.argmin, np.any, np.all])
@pytest.mark.parametrize(("dtype", "axis"), [("f8", 0), ("f8", -1), ("i1", 1), ("?", 0)])
def test_a_stack_that_is_only_reduced_is_not_built(reduce, dtype, axis):
    assert not temporaries(plan_of(lambda a, b, c: reduce(np.stack([a, b, c, b], axis), axis), *layers(dtype)))


def test_work_on_the_way_is_done_for_each_layer():
    def farthest(a, b, c):
        gaps = abs(np.array([a, b, c]) * np.array([1, 2, 3])[:, None, None] - np.stack([b, c, a]))
        return gaps.max(axis=0), gaps.argmax(axis=0)

    assert not temporaries(plan_of(farthest, *layers("i4")))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, c: (stack := np.stack([a, b, c]), stack.max(axis=0)),
        lambda a, b, c: np.stack([a, b, c]).max(axis=1),
        lambda a, b, c: np.concatenate([a[:1], b[:2]]).max(axis=0),
    ],
)
def test_any_other_stack_is_built(function):
    assert "assemble" in live_ops(plan_of(function, *layers("i4")))
