"""Effects and foreign code in a function that is being differentiated."""

import collections
import functools
import io
import itertools
import json
import math
import operator
import statistics
import types

import numpy as np
import pytest
import scipy.special
from finite_differences import difference

import plait

X = np.linspace(0.1, 1.2, 5)
Point = collections.namedtuple("Point", "x y")
KEPT = []


def filled_between_prints(x):
    y = np.zeros(len(x))
    for at in range(len(x)):
        print(at)
        y[at] = x[at] ** 2
    return y.sum()


def constant_written_by_foreign_code(x):
    y = np.zeros(len(x))
    view = y[1:]
    print()
    scipy.special.cbrt(X, out=y)
    return (x[1:] * view).sum()


def from_a_history(x):
    KEPT.clear()
    for power in (2, 3):
        KEPT.append((x**power).sum())
    return sum(KEPT) * KEPT[0]


def through_containers(x):
    totals, recent = collections.defaultdict(float), collections.deque(maxlen=2)
    for at in range(3):
        totals[at % 2] += x[at] ** 2
        recent.append(x * at)
    box = types.SimpleNamespace(point=Point(x, x)._replace(y=x * x))
    pairs = sum(a @ b for a, b in itertools.pairwise([x, box.point.y, recent[0]]))
    return totals[0] * pairs + functools.partial(np.dot, x)(x) + math.prod(x)


def checked_and_saved(x):
    np.testing.assert_array_less(0, x)
    np.save(io.BytesIO(), x)
    return x @ x


def described(x):
    io.StringIO().writelines([f"loss {x.sum():.3f}", str(x)])
    return x @ x * float(str(plait.stop_gradient(x[0]) * 0 + 2.5))


def many_steps_stacked(x):
    return (np.stack([x * at for at in range(70)]) ** 2).mean()


@pytest.mark.parametrize(
    "function",
    [
        filled_between_prints,
        constant_written_by_foreign_code,
        from_a_history,
        through_containers,
        checked_and_saved,
        described,
        many_steps_stacked,
    ],
)
def test_the_gradient_survives(function):
    expected = [difference(function, X, direction) for direction in np.eye(len(X))]
    np.testing.assert_allclose(plait.grad(function)(X), expected, rtol=1e-6, atol=1e-8)


@functools.cache
def cached_square(number):
    return number * number


def counted(x):
    counts = collections.Counter(a=1.0)
    counts.update({"a": x[0]})
    return counts["a"]


@pytest.mark.parametrize(
    "function",
    [
        counted,
        lambda x: cached_square(x[0]),
        lambda x: (KEPT.extend(x), KEPT[-1])[1],
        lambda x: (KEPT.extend(zip(x, x, strict=True)), KEPT[-1][0])[1],
        lambda x: (operator.setitem(KEPT, slice(None), x), KEPT[-1])[1],
        lambda x: collections.deque(x)[0],
        lambda x: collections.UserList(x)[0],
        lambda x: Point._make(x[:2]).x,
        lambda x: sum(itertools.chain(x, x)),
        lambda x: statistics.fmean(Point(float(x[0]), 1.0)),
        lambda x: float(str(x[0])),
        lambda x: float(str(x[0, ...])),
        lambda x: float(f"{x[0]}e2"),
        lambda x: float(f"{x[0]} {x[1]}".split()[1]),
        lambda x: np.float64(repr(float(x[0]))),
        lambda x: np.array([str(x[0])], float).sum(),
        lambda x: x.astype(str).astype(float).sum(),
        lambda x: json.loads(json.dumps({"a": float(x[0])}))["a"],
    ],
)
def test_numbers_that_foreign_code_makes_are_not_constants(function):
    for _ in range(2):
        with pytest.raises(plait.DerivativeError):
            plait.grad(function)(X)


def test_the_error_says_why_a_call_does_not_compile():
    def careful(x):
        with np.errstate(all="raise"):
            return x.sum()

    with pytest.raises(plait.DerivativeError, match="floating-point errors must be raised"):
        plait.grad(careful)(X)


def test_a_write_that_foreign_code_makes_unseen_is_refused():
    def loss(x):
        KEPT.append(y := x * x)
        np.apply_along_axis(lambda _: KEPT[-1].fill(0) or 0.0, 0, np.ones(1))
        return y.sum()

    with pytest.raises(plait.DerivativeError, match="writes it unseen"):
        plait.grad(loss)(X)


def test_an_array_that_was_handed_out_sees_later_writes():
    history = []

    def loss(x):
        y = x * x
        history.append(y[1:])
        y *= 2
        return y.sum()

    np.testing.assert_allclose(plait.grad(loss)(X), 4 * X)
    np.testing.assert_allclose(history[0], 2 * X[1:] ** 2)


def test_a_caught_failure_of_a_launch_names_its_line():
    def forgiving(x, at):
        try:
            return x[at].sum()
        except IndexError:
            return x.sum()

    with pytest.raises(plait.DerivativeError, match=f":{forgiving.__code__.co_firstlineno + 2}: a launch failed"):
        plait.grad(forgiving)(X, np.array([1, 99]))


def test_a_replay_does_not_take_a_python_number_for_the_constant_that_it_beats():
    gradient = plait.grad(lambda x: max(float(x[0]), 0.5) * x.sum())
    assert gradient(X).tolist() == [0.5] * 5
    with pytest.raises(plait.DerivativeError):
        gradient(X + 1)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("function", [filled_between_prints, constant_written_by_foreign_code, from_a_history])
def test_effects_on_a_gpu(gpu, function):
    found = plait.grad(function)(plait.to_device(X, "cuda"))
    np.testing.assert_allclose(plait.to_device(found, "cpu"), plait.grad(function)(X))
