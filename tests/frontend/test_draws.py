import numpy as np
import pytest
from contract_cases import assert_same
from differential import agrees, agrees_on, outcome
from samples import function, values

import plait

X = values(40)


def generator(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize(
    "source",
    [
        "x + g.random(len(x)), g.normal(size=(len(x), 3)) * x[:, None], g.random() * x, g.integers(5, dtype='i4')",
        "kept = x[x > 0]; kept[g.integers(0, len(kept), 64)], kept * g.standard_normal(kept.shape, np.float32)",
        "g.poisson(abs(x) + 1), g.normal(x[::2], x.max()), g.choice(x, 5, p=abs(x) / abs(x).sum()), g.choice([1, 5])",
        "x[g.permutation(len(x))], g.multivariate_normal(x[:2], [[1, 0], [0, 2]], 3), g.dirichlet((1, x[0] + 9))",
        "g.random(7); g.integers(9, size=3, dtype='u1'); x + 1",
        "x += 1; g.shuffle(x); y = x.reshape(5, 8) * 2; g.shuffle(y[1:], axis=1); y",
        "x *= 2; y = g.random(out=x[5:9]); y += 1; y, g.permuted(x, out=x) is x",
        "noise = g.random(len(x)); noise[x > 0] = 0; noise, np.random.default_rng(g).random(2)",
        "own = np.random.default_rng(len(x)); own.random(len(x)) + x, np.random.RandomState(3).rand(2, len(x)), own",
    ],
)
def test_draws_replay_and_advance_the_stream_as_numpy_does(source):
    jitted = agrees(function(source, "x, g"), X, generator())
    agrees_on(jitted.__wrapped__, [(X, generator(1)), (values(64), generator(2))])


def in_step(f, make, calls):
    """Both versions go on drawing from a generator of their own."""
    jitted, ours, theirs = plait.jit(f, strict=True), make(), make()
    for args in calls:
        assert_same(outcome(lambda *a: jitted(*a, ours), args), outcome(lambda *a: f(*a, theirs), args))
    assert ours.standard_normal(3).tolist() == theirs.standard_normal(3).tolist()
    return jitted


@pytest.mark.parametrize("make", [generator, lambda: np.random.RandomState(0)])
def test_a_replay_that_starts_again_takes_its_draws_back(make):
    def walk(x, g):
        x = x + g.standard_normal(len(x))
        if x[0] > 5:
            return x * g.standard_normal()
        if g.random() < 0.5:
            return x[g.random(len(x)) < 0.5]
        return x

    jitted = in_step(walk, make, [(values(n, seed=n),) for n in range(3, 40)])
    assert plait.stats(jitted).traces <= 5


@pytest.mark.parametrize(
    "source",
    ["y = x[i]; g.random(3); y", "g.random(3); x[i] + g.random()", "x += 1; g.normal(x, 50 - i)", "g.random(9 - i)"],
)
def test_an_error_leaves_the_stream_where_numpy_does(source):
    in_step(function(source, "x, i, g"), generator, [(X, np.array(i)) for i in (3, 99, 4, 99)])


def test_a_caught_error_is_not_replayed_away():
    def f(scale, g):
        try:
            return g.normal(0, scale, 2)
        except ValueError:
            return g.random(2)

    in_step(f, generator, [(-1.0,), (1.0,), (-1.0,), (2.0,)])


def test_the_global_generator():
    def f(x, seed):
        first = np.random.randn(len(x))
        if seed:
            np.random.seed(seed)
        return x + first + np.random.uniform(0, x.max(), x.shape), np.random.randint(1000)

    def series(version):
        np.random.seed(1)
        return [version(X, seed) for seed in (0, 0, 5, 0, 6)], np.random.rand()

    jitted = plait.jit(f, strict=True)
    assert_same(series(jitted), series(f))
    assert plait.stats(jitted).traces == 2


def test_draws_are_reported_and_do_not_split_a_kernel():
    f = plait.jit(function("np.exp(x) * g.random(len(x)) + g.normal(size=len(x))", "x, g"), strict=True)
    report = plait.explain(f, X, generator())
    assert (report.level, report.library_calls, len(report.kernels)) == ("replay", ("random", "normal"), 1)


def test_a_trace_that_is_given_up_takes_its_draws_back():
    def f(g):
        return sum(g.random() for _ in range(20_000))

    agrees_on(f, [(generator(),)], strict=False)


def test_the_global_generator_is_saved_only_where_the_work_repays_it():
    f = function("x * 2 + np.random.rand() * x")
    assert [plait.explain(f, values(n)).level for n in (100, 200_000)] == ["numpy", "replay"]


def test_a_subclass_draws_in_its_own_way():
    class Loaded(np.random.RandomState):
        def rand(self, *shape):
            return np.ones(shape)

    f = plait.jit(function("x + g.rand(len(x)) + 0 * g.randn()", "x, g"), strict=True)
    f(X, np.random.RandomState(0))
    assert_same(f(X, Loaded(0)), X + 1)
