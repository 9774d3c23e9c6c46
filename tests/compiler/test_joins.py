import numpy as np
import pytest
from differential import agrees_on
from plans import plan_of, temporaries
from samples import function

rng = np.random.default_rng(0)
FUSED = [
    "np.roll(x, 1, 0) + np.roll(x, -1, 0) + np.roll(x, 1, 1) + np.roll(x, -1, 1) - 4 * x",
    "np.roll(x * 2, (3, -70), (0, 1)) - x",
    "(np.roll(x, len(x), -1) * x).max(1)",
    "np.concatenate([x[:, 5:], x[:, :5]], 1) + 1",
    "p = np.pad(x, 1); p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]",
    "np.pad(x + 1, ((0, 9), (4, 2)), constant_values=7) * 3",
    *(
        f"p = np.pad(x, 2, '{mode}'); p[2:-2, 4:] - p[2:-2, :-4] + p[4:, 2:-2]"
        for mode in ("edge", "reflect", "symmetric", "wrap")
    ),
]


@pytest.mark.parametrize("source", FUSED)
def test_a_roll_or_a_pad_is_read_where_it_is_used(source):
    plan = plan_of(function(source), rng.random((5, 99)))
    assert (len(plan.kernels), temporaries(plan)) == (1, [])


@pytest.mark.parametrize(
    "source",
    [
        *FUSED,
        "x[:] = np.roll(x, 1, 1) - np.roll(x, -2, 1); x[:, 1:] += np.pad(x, 1)[1:-1, :-3]; x",
        "r = np.roll(x, 2, 1); r[:, ::-1] + r, r[:, ::3] * 2, r[:, 0] + 1, r.T * 2, r.max(0), r[r > 4] * 2",
        "np.roll(np.roll(x, 1, 1) + 1, -3, 1) * 2, np.pad(np.roll(x, 1), 1, 'edge') * 2, np.roll(x, 1).argmax()",
        "kept = x[x > 6]; np.roll(kept, 1) + kept, np.pad(kept, 1) * 2, np.cumsum(np.roll(kept, -1) * 2)",
    ],
)
def test_rows_of_any_length(source):
    shapes = [(3, 70), (4, 3), (2, 2), (7, 5), (3, 8), (2, 33), (130, 257), (2, 40_001)]
    agrees_on(function(source), [(rng.integers(0, 9, shape, np.int32),) for shape in shapes])


def test_a_short_sum_keeps_its_order():
    calls = [(rng.standard_normal((9, length)),) for length in range(2, 8)]
    agrees_on(function("(np.roll(x, 1, 1) * 3).sum(1), (np.pad(x[0, :-1], (1, 0)) * 3).sum()"), calls)
