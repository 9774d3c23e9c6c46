import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back
from plans import plan_of
from samples import function, layouts, values

import plait

VIEWS = [
    "x.reshape(-1)",
    "x.reshape(4, -1)",
    "np.reshape(x, (24, 3))",
    "x.reshape(2, 2, 1, 6, 3)",
    "x.T.reshape(3, 24)",
    "x[:, ::2].reshape(-1, 3)",
    "x[::-1, ::-1, ::-1].reshape(-1)",
    "x.ravel()",
    "x.T.ravel()",
    "x.flatten()",
    "x.transpose(1, 0, 2)",
    "x.mT.swapaxes(0, 1)",
    "np.moveaxis(x, 0, -1)",
    "np.expand_dims(x, (0, 2))",
    "x[:, :1].squeeze()",
    "np.atleast_2d(x[0, 0])",
    "np.flip(x, 1)",
    "np.split(x, 2, axis=1)[1]",
    "np.split(x, [1, 3])[1]",
]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("layout", layouts())
def test_a_write_reaches_the_base_exactly_when_numpy_gives_a_view(view, layout):
    agrees(function(f"v = {view}; v[1:] += 1; v, v * 2"), layouts()[layout])


def test_whether_a_reshape_copies_is_decided_on_every_call():
    calls = [(values((4, 6)), k) for k in (3, 6, 1, 9)]
    agrees_on(function("v = x[:, :k].reshape(-1); v += 1; v", "x, k"), calls)


def test_layouts_share_no_replay_by_mistake():
    agrees_on(function("v = x.reshape(4, -1); v += 1; v, x * 2"), [(x,) for x in layouts().values()])


def test_broadcast_views():
    agrees(function("v = np.broadcast_to(x, (2, 4, 3)); v, v + 1, v.copy(), v.sum(0)"), values((4, 1)))
    agrees(function("x + 1, x.sum(1), np.array(x)"), np.broadcast_to(values(3), (4, 3)))


def test_sizes_from_other_shapes_and_from_masks():
    calls = [(values((n, 6)),) for n in (2, 4, 8, 1, 0)]
    agrees_on(function("x.reshape(len(x) * 2, 3) + 1, x[x[:, 0] > 0].reshape(-1, 2).sum(1)"), calls)


@pytest.mark.parametrize(
    "source",
    [
        "x.reshape(7, -1)",
        "x.reshape(-1, -1)",
        "x.reshape(-1, order='K')",
        "x.transpose(0, 0)",
        "np.split(x, 2)",
        "x.squeeze(0)",
        "np.broadcast_to(x, (5, 4))",
        "np.broadcast_to(x, (2, 5, 3))[0] = 1; x",
        "np.transpose(x.sum())",
    ],
)
def test_the_rest_runs_or_raises_in_numpy(source):
    falls_back(function(source), values((5, 3)))


@pytest.mark.parametrize("first_size", [3, 65_537])
def test_an_array_too_large_for_numpy_is_not_folded_away(first_size):
    def corner(x):
        return np.broadcast_to(x, (len(x),) * 4).reshape(-1)[-2:] + 1

    agrees_on(corner, [(np.arange(float(n)),) for n in (first_size, 65_537)], strict=False)


def test_an_int_that_splits_an_axis_is_a_constant_until_it_varies():
    def heads(x, count):
        return x.reshape(len(x), count, -1).transpose(1, 0, 2).reshape(count, -1) * 2

    x = np.arange(5 * 24.0).reshape(5, 24)
    assert plan_of(heads, x, 4).graph.outputs[0].node.shape[0] == 4
    jitted = agrees_on(heads, [(x, count) for count in (4, 4, 2, 3, 6, 4)])
    assert plait.stats(jitted).traces == 2
