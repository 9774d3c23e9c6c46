import collections
import dataclasses
import gc
import inspect
import logging
import math
import types
import weakref
from unittest import mock

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.sparse
import scipy.special
from finite_differences import check_derivatives
from plans import temporaries

import plait
from plait import compiler
from plait.runtime import settings

X = np.linspace(0.1, 1.2, 12)
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Layer:
    weights: np.ndarray
    bias: float


def strict(function):
    return plait.jit(function, strict=True)


def cubes(x):
    return (x**3).sum()


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-11)


def test_the_four_transforms():
    close(plait.grad(strict(cubes))(X), 3 * X**2)
    close(np.hstack(plait.value_and_grad(strict(cubes))(X)), [cubes(X), *3 * X**2])
    close(plait.jvp(strict(np.sin), (X,), (X,)), [np.sin(X), X * np.cos(X)])
    result, pullback = plait.vjp(strict(lambda a, b: a * b), X, 2.0)
    close(result, 2 * X)
    for cotangent in (X, np.ones(12)):
        close(np.hstack(pullback(cotangent)), [*2 * cotangent, X @ cotangent])


def test_argnums_keywords_and_auxiliary_data():
    def loss(a, b, *, power):
        return (a * b**power).sum(), {"largest": a.max(), "name": "loss"}

    (by_b, by_a), aux = plait.grad(strict(loss), (-1, 0), has_aux=True)(X, X + 1, power=2)
    close([by_a, by_b], [(X + 1) ** 2, 2 * X * (X + 1)])
    assert aux == {"largest": X.max(), "name": "loss"}
    (value, aux), _ = plait.value_and_grad(loss, has_aux=True)(X, X, power=1)
    close([value, aux["largest"]], [X @ X, X.max()])
    assert plait.jvp(lambda x: (x, 7), (1.0,), (2.0,), has_aux=True) == (1.0, 2.0, 7)
    assert plait.vjp(lambda x: (x, 7), 1.0, has_aux=True)[2] == 7


def test_containers():
    def loss(tree):
        return (tree["layer"].weights * tree["layer"].bias).sum() + tree["list"][0].y ** 2

    tree = {"layer": Layer(X, 2.0), "list": [Point(X.astype("f4"), 3.0), None]}
    found = plait.grad(strict(loss))(tree)
    close(np.hstack([found["layer"].weights, found["layer"].bias]), [*[2] * 12, X.sum()])
    unused, slope = found["list"][0]
    assert (type(found["list"][0]), slope, found["list"][1]) == (Point, 6, None)
    assert unused.dtype == "f4" and unused.tolist() == [0] * 12
    close(plait.jvp(loss, (tree,), (found,))[1], 4 * 12 + X.sum() ** 2 + 36)
    close(plait.grad(lambda d: cubes(d["a"]))(collections.OrderedDict(a=X))["a"], 3 * X**2)


def test_many_leaves_replay():
    step = strict(plait.grad(lambda p: cubes(p["w7"])))
    for scale in (1, 2):
        close(step({f"w{at}": X * scale for at in range(100)})["w7"], 3 * (X * scale) ** 2)
    assert plait.stats(step).traces == 1


def test_a_gradient_lies_in_memory_like_its_array():
    x = np.asfortranarray(X.reshape(3, 4))
    gradient = plait.grad(cubes)(x)
    assert gradient.flags.f_contiguous
    close(gradient, 3 * x**2)
    close(plait.jvp(cubes, (x,), (x,))[1], 3 * cubes(x))
    for odd in (X[::-2], np.broadcast_to(X, (2, 12)), np.lib.stride_tricks.sliding_window_view(X, 3), np.array(2.0)):
        close(plait.grad(cubes)(odd), 3 * odd**2)
    assert type(plait.grad(cubes)(np.float32(2))) is np.float32


def test_nesting_keeps_the_levels_apart():
    assert plait.grad(lambda x: x * plait.grad(lambda y: x + y)(x))(1.0) == 1
    assert plait.grad(lambda x: x * plait.grad(lambda y: x * y)(x))(3.0) == 6
    assert plait.grad(plait.grad(plait.grad(lambda x: x**4)))(2.0) == 48
    close(plait.grad(lambda x: (x * X).sum())(X), X)


def test_it_replays_inside_and_outside_jit():
    @strict
    def step(w, rate):
        value, gradient = plait.value_and_grad(lambda w: cubes(w[w > 0.5]))(w)
        return value, w - rate * gradient

    for w in (X, np.linspace(0, 2, 50)):
        close(step(w, 0.1)[1], w - 0.3 * w**2 * (w > 0.5))
    assert plait.stats(step)[:1] + plait.stats(step)[2:] == (1, 2, 0)
    before = plait.stats().traces
    for scale in (1.0, 2.0, 3.0):
        close(plait.grad(lambda x: cubes(x) * scale)(X), 3 * scale * X**2)  # noqa: B023
    assert plait.stats().traces == before + 1


def test_a_pullback_passes_from_one_jitted_function_to_another():
    forward = strict(lambda x: plait.vjp(lambda x: np.exp(x[x > 0.5]) * x[:3].sum(), x))
    backward = strict(lambda pullback, cotangent: pullback(cotangent)[0])
    for x in (X.copy(), np.linspace(0, 3, 40), np.linspace(0, 2, 9), np.linspace(0, 0.51, 9), np.zeros(5)):
        result, pullback = forward(x)
        expected = np.exp(x) * (x > 0.5) * x[:3].sum() + np.exp(x[x > 0.5]).sum() * (np.arange(len(x)) < 3)
        x[:] = 9  # the pullback has its own copy
        close(backward(pullback, np.ones_like(result)), expected)
        if len(x) == 40:
            assert plait.stats(forward).traces == plait.stats(backward).traces == 1


def test_writing_an_argument_changes_only_a_copy():
    def double_in_place(x):
        x *= x
        return x.sum()

    x = X.copy()
    close(plait.grad(strict(double_in_place))(x), 2 * X)
    close(x, X)


def branching(x):
    y = np.sin(x)[x > 0.35]
    while y.sum() < 30:
        y = y * 1.5 + x[0]
    return y * y if y[0] > y[1] else np.sqrt(y) * int(x[-1] * 3)


def long_loop(x):
    weights, state = x[::-1] * 0.5, np.zeros_like(x)
    for at in range(120):
        state = np.tanh(state * weights + x[at % 12])
    return state


def with_effects(x, seen=[]):  # noqa: B006
    y = np.exp(x)
    view = y[2:]
    print(y, float(y.sum()), f"{y[0]:.2f}")
    logging.getLogger("plait.tests").debug("%s", view)
    view *= x[0]
    seen.append(y * y)
    seen.insert(0, None)
    return seen.pop() * y


def with_python_folds(x):
    return max(x[0], x[1]) * min(x) + sum(x) + sum(v * v for v in x[:3]) + abs(x[2]) ** 2 + max(x.sum(), 0.0)


@pytest.mark.parametrize("function", [branching, with_effects, with_python_folds])
def test_python_may_look_at_the_data(function):
    check_derivatives(function, X)


def test_the_pieces_of_a_long_loop_share_kernels():
    gradient = strict(plait.grad(lambda x: long_loop(x).sum()))
    direction = np.cos(X)
    close(gradient(X) @ direction, plait.jvp(long_loop, (X,), (direction,))[1].sum())
    slope = (long_loop(X + 1e-6 * direction) - long_loop(X - 1e-6 * direction)).sum() / 2e-6
    assert gradient(X) @ direction == pytest.approx(slope, rel=1e-6)
    assert plait.stats(gradient).traces == 1


OUTSIDE, MATRIX = np.zeros(12), scipy.sparse.eye_array(12, format="csr")


def through_an_outside_array(x):
    OUTSIDE[:] = x * 2
    print()
    return OUTSIDE[::2].sum()


def through_a_closure(x):
    return scipy.integrate.quad(lambda t: t * x[0], 0, 1)[0]


LOST = {
    "float": lambda x: x.sum() * float(x[0]),
    "float that equals a literal": lambda x: x.sum() * float(x[0] / x[0]),
    "item": lambda x: (x * (2 * x.max().item() + 1)).sum(),
    "math": lambda x: math.exp(x.sum()),
    "fsum": lambda x: math.fsum([x[0], x[1]]),
    "list": lambda x: np.array(x.tolist()).sum(),
    "library": lambda x: scipy.special.i0(x).sum(),
    "fallback": lambda x: np.frombuffer(x.tobytes()).sum(),
    "LAPACK": lambda x: np.linalg.eigvalsh(x[:9].reshape(3, 3)).sum(),
    "complex": lambda x: np.abs(np.fft.fft(x)).sum(),
    "bits": lambda x: (x.view("i8") + 1).view("f8").sum(),
    "draw": lambda x: np.random.default_rng(0).normal(x, 1).sum(),
    "float16": lambda x: x.astype("f2").astype("f8").sum(),
    "bounds": lambda x: np.arange(x[0], x[-1], 0.1).sum(),
}


@pytest.mark.parametrize("name", LOST)
def test_a_step_without_a_derivative_names_its_line(name):
    function = LOST[name]
    place = f"{__file__}:{function.__code__.co_firstlineno}: this step has no derivative"
    for transform in (lambda: plait.grad(function)(X), lambda: plait.jvp(function, (X,), (X,))):
        with pytest.raises(plait.DerivativeError, match=place):
            transform()
    close(plait.grad(lambda x: cubes(x) + function(plait.stop_gradient(x)))(X), 3 * X**2)


@pytest.mark.parametrize("name", ["float", "math", "list", "library", "LAPACK", "complex", "draw"])
def test_such_a_step_is_harmless_off_the_path(name):
    def loss(x):
        side = LOST[name](x)
        return cubes(x) * (1 + (side > 1e9)), side

    gradient, side = plait.grad(loss, has_aux=True)(X)
    close(gradient, 3 * X**2)
    close(side, LOST[name](X))


@pytest.mark.parametrize(
    "function",
    [
        through_an_outside_array,
        through_a_closure,
        lambda x: (MATRIX @ x).sum(),
        lambda x: scipy.interpolate.CubicSpline(X, x).c.sum(),
    ],
)
def test_no_detour_gives_a_silent_zero(function):
    with pytest.raises(plait.DerivativeError):
        plait.grad(function)(X)


def test_errors_of_the_function_are_numpys():
    with pytest.raises(IndexError, match="index 99 is out of bounds"):
        plait.grad(lambda x, at: x[at].sum())(X, np.array([1, 99]))
    with pytest.raises(ValueError, match="could not be broadcast"):
        plait.grad(lambda x: (x + x[:5]).sum())(X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plait.grad(3), TypeError, "needs a function"),
        (lambda: plait.grad(np.sin)(X), TypeError, r"gives one float, not .* the shape \(12,\)"),
        (lambda: plait.jvp(np.sin, (3,), (1.0,)), TypeError, "only floats have tangents"),
        (lambda: plait.vjp(lambda box: box.x, types.SimpleNamespace(x=X)), TypeError, "cannot look for arrays"),
        (lambda: plait.jvp(lambda x: collections.deque([x]), (X,), (X,)), TypeError, "cannot look for arrays"),
        (lambda: plait.grad(lambda x: plait.stop_gradient(types.SimpleNamespace(x=x)))(X), TypeError, "cannot look"),
        (lambda: plait.grad(np.argmax)(X), TypeError, "gives one float"),
        (lambda: plait.grad(cubes)(np.arange(3)), TypeError, "needs floats, but is given an array of int64"),
        (lambda: plait.grad(cubes)(X * 1j), TypeError, "complex128"),
        (lambda: plait.grad(cubes)(X.astype("f2")), TypeError, "float16"),
        (lambda: plait.grad(cubes)(np.ma.array(X)), TypeError, "MaskedArray"),
        (lambda: plait.grad(cubes, 1)(X), TypeError, "called with 1 positional"),
        (lambda: plait.grad(cubes, (0, -1))(X), ValueError, "twice"),
        (lambda: plait.grad(cubes, has_aux=True)(X), TypeError, "must return a pair"),
        (lambda: plait.jvp(cubes, X, X), TypeError, "tuples or lists"),
        (lambda: plait.jvp(cubes, (X,), (X, X)), TypeError, "nested like"),
        (lambda: plait.jvp(cubes, (X,), (X[1:],)), ValueError, r"\(11,\), but belongs to an array of shape \(12,\)"),
        (lambda: plait.vjp(np.sin, X)[1](1.0), ValueError, "has the shape"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_stop_gradient_stops_pytorch_too():
    x = pytest.importorskip("torch").tensor(X, requires_grad=True)
    (plait.stop_gradient({"x": x})["x"] * x).sum().backward()
    close(x.grad, X)


def test_integers_have_no_gradient():
    found = plait.grad(lambda pair: pair[0][pair[1]].sum(), allow_int=True)((X[:3], np.array([2, 2])))
    assert found[0].tolist() == [0, 0, 2] and found[1] is None


def test_it_works_where_jit_would_not_compile(monkeypatch):
    with np.errstate(all="raise"):
        close(plait.grad(lambda x: cubes(x))(X), 3 * X**2)
    monkeypatch.setattr("plait.frontend.jit.settings", lambda: settings.settings()._replace(disable=True))
    close(plait.jit(plait.grad(lambda x: cubes(x)))(X), 3 * X**2)


def test_a_gradient_function_looks_like_its_function():
    class Model:
        scale = 2.0

        def loss(self, x):
            return self.scale * cubes(x)

        gradient = plait.grad(loss, 1)

    assert Model.gradient.__name__ == "loss" and list(inspect.signature(Model().gradient).parameters) == ["x"]
    close([Model().gradient(X), plait.grad(Model().loss)(X)], [6 * X**2] * 2)


def test_no_array_outlives_its_call():
    x = X.copy()
    gradient, pullback = plait.grad(cubes)(x), plait.vjp(np.exp, x)[1]
    pullback(x)
    watched = [weakref.ref(array) for array in (x, gradient, pullback.saved[0])]
    del x, gradient, pullback
    gc.collect()
    assert not any(reference() is not None for reference in watched)


@pytest.mark.filterwarnings("error")
def test_on_a_gpu(gpu):
    weights, rows = np.cos(np.arange(480.0)).reshape(12, 40), np.array([3, 1, 3, 0])

    def loss(x):
        h = np.tanh(np.sort(x)[rows] @ weights)
        return np.cumsum(np.add.reduceat(h, np.array([0, 3])), axis=1).max() + cubes(h[h > 0])

    x = np.sin(np.arange(60.0)).reshape(5, 12)
    there = plait.to_device(x, "cuda")
    gradient = plait.grad(strict(loss))(there)
    assert plait.device_of(gradient) == "cuda:0"
    value, pullback = plait.vjp(strict(loss), there)
    for found in (gradient, pullback(1.0)[0]):
        np.testing.assert_allclose(plait.to_device(found, "cpu"), plait.grad(loss)(x), atol=1e-12)
    close(plait.to_device(value, "cpu"), loss(x))


def test_a_backward_pass_in_the_same_call_stores_nothing():
    def both(x):
        result, pullback = plait.vjp(lambda x: np.tanh(np.exp(x) * x), x)
        return pullback(result)

    with mock.patch.object(compiler, "compile_graph", wraps=compiler.compile_graph) as spy:
        strict(both)(X)
    [call] = spy.call_args_list
    plan = compiler.compile_graph(*call.args).plan
    assert len(plan.kernels) == len(plan.graph.outputs) == 1 and not temporaries(plan)


@dataclasses.dataclass
class Scaled:
    weights: np.ndarray
    gain = 1.0

    def __post_init__(self):
        self.mask = np.arange(len(self.weights)) > 0


def test_a_dataclass_keeps_its_attributes_that_are_not_fields():
    def loss(model):
        return (model.weights * model.mask * model.gain).sum()

    model = Scaled(np.ones(3))
    for gain in (None, 3.0, 4.0):
        if gain:
            model.gain = gain
        value, gradient = plait.value_and_grad(loss)(model)
        assert value == loss(model) and np.array_equal(gradient.weights, model.mask * model.gain)
        assert plait.jvp(loss, (model,), (Scaled(np.ones(3)),)) == (value, value)


def test_stop_gradient_reaches_attributes_that_are_not_fields():
    def loss(x):
        model = Scaled(x)
        model.gain = x * 2
        return (plait.stop_gradient(model).gain * x).sum()

    assert np.array_equal(plait.grad(loss)(np.ones(3)), [2, 2, 2])
