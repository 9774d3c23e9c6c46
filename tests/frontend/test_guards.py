"""Whatever a trace read from outside may change before the next call."""

import functools
import types

import numpy as np
import pytest

import plait

X = np.arange(6.0)

PROGRAM = """
import abc, numpy as np
GAIN, WEIGHTS, TABLE, ITEMS, NAME, SHAPE = 2, np.ones(6), {"a": 1.0}, [1, 2], "a", (2, 3)
class Kind(abc.ABC): pass
class Model:
    bias = 1.0
    def __init__(self): self.weights, self.on = np.ones(6), True
    def apply(self, x): return x * self.weights + self.bias if self.on else x
    @property
    def half(self): return self.bias / 2
class Top:
    def shift(self, x): return x + 1
class Middle(Top): pass
class Bottom(Middle):
    def shift(self, x): return super().shift(x)
def make(step):
    def add(x): return x + step
    return add
def helper(x, by=1, *, times=2): return (x + by) * times
MODEL, ADD, OTHER = Model(), make(1), Model()
def f(x):
    y = ADD(helper(MODEL.apply(x))) * GAIN + WEIGHTS * TABLE[NAME] + abs(MODEL.half) + TABLE.get("b", 0)
    y = Bottom().shift(y) + bool(MODEL) + isinstance(MODEL, Kind)
    for item in ITEMS:
        y = y + item
    return y.reshape(SHAPE) + (MODEL is OTHER) + getattr(MODEL, "extra", 0) + sum(TABLE.values())
"""
CHANGES = [
    "GAIN = 3",
    "GAIN = 2.5",
    "GAIN = np.float32(3)",
    "GAIN = np.arange(6)",
    "WEIGHTS[:] = 5",
    "WEIGHTS = np.arange(6, dtype='i1')",
    "WEIGHTS = np.ones(1) * 4",
    "TABLE['a'] = -1.0",
    "TABLE['b'] = 7",
    "TABLE['c'] = 9; NAME = 'c'",
    "ITEMS.append(3)",
    "ITEMS[0] = 10",
    "SHAPE = (3, 2)",
    "SHAPE = [6]",
    "Model.bias = 4.0",
    "MODEL.bias = 4.0",
    "MODEL.on = False",
    "MODEL.extra = 2",
    "MODEL.weights = MODEL.weights * 3",
    "MODEL.apply = lambda x: -x",
    "Model.apply = lambda self, x: -x",
    "Model.half = property(lambda self: 9)",
    "OTHER = MODEL",
    "ADD = make(5)",
    "ADD.__closure__[0].cell_contents = 8",
    "helper = np.negative",
    "helper.__code__ = (lambda x, by, *, times: x).__code__",
    "helper.__defaults__ = (6,)",
    "helper.__kwdefaults__['times'] = 7",
    "Model.weights = property(lambda self: 9)",
    "Model.__getattr__ = lambda self, name: 3",
    "Model.__getattribute__ = lambda self, name: {'on': 1, 'apply': abs, '__class__': Model}.get(name, 2)",
    "Model.__bool__ = lambda self: False",
    "Middle.shift = lambda self, x: x + 9",
    "Kind.register(Model)",
    "abs = lambda value: 100",
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(change):
    scope = {"__name__": "program"}
    exec(PROGRAM, scope)
    jitted = plait.jit(scope["f"], strict=True)
    before = jitted(X)
    assert np.array_equal(jitted(X), before) and plait.stats(jitted).traces == 1
    exec(change, scope)
    after = scope["f"](X)
    assert not np.array_equal(after, before)
    np.testing.assert_array_equal(jitted(X), after, strict=True)


def test_a_replay_runs_no_foreign_code():
    class Lazy:
        @functools.cached_property
        def total(self):
            return x.sum()

    @plait.jit
    def f(lazy):
        x[:] += 1
        return x * lazy.total

    x, known = X.copy(), Lazy()
    assert known.total == 15 and f(known)[0] == 15
    assert f(Lazy())[0] == 2 * 27


def test_a_deleted_global_raises():
    scope = {"__name__": "program", "GAIN": 2}
    jitted = plait.jit(eval("lambda x: x * GAIN", scope))
    jitted(X)
    del scope["GAIN"]
    with pytest.raises(NameError):
        jitted(X)


def test_new_objects_of_the_same_make_replay():
    jitted = plait.jit(lambda state, f, *, pair: f(state.x) * state.rate + pair[0][1], strict=True)
    for k in range(5):
        state = types.SimpleNamespace(x=X + k, rate=0.5 * k)
        result = jitted(state, lambda x, k=k: x + k, pair=([1, k], None))
        assert np.array_equal(result, (X + 2 * k) * 0.5 * k + k)
    assert plait.stats(jitted).traces == 1


class Comparable(type):
    def __eq__(cls, other):
        return cls is other

    __hash__ = type.__hash__


@pytest.mark.parametrize(
    ("use", "first", "second"),
    [
        (lambda edges: sum(i * j for i, j in edges), frozenset({(1, 2)}), frozenset({(2, 3)})),
        (len, frozenset(range(100)), frozenset(range(200))),
        (lambda kind: kind.gain, Comparable("A", (), {"gain": 2}), Comparable("B", (), {"gain": 3})),
        (lambda draw: draw(6), np.random.rand, np.random.randn),
        (lambda make: make(1).random(), np.random.default_rng, np.random.RandomState),
        (lambda test: test(X), np.iterable, lambda x: 5),
    ],
)
def test_another_object_of_the_same_type_is_told_apart(use, first, second):
    jitted = plait.jit(lambda x, given: x * use(given), strict=True)
    for given in (first, second, first, second):
        np.random.seed(0)
        expected = X * use(given)
        np.random.seed(0)
        assert np.array_equal(jitted(X, given), expected)


def test_an_iterator_that_the_call_makes_reads_nothing_unguarded():
    class Scaled:
        def __init__(self, x):
            self.x = x

        def __next__(self):
            return self.x * gain

    jitted = plait.jit(lambda x: next(Scaled(x + 1)))
    for gain in (1, 2):
        assert np.array_equal(jitted(X), (X + 1) * gain)


def test_one_array_as_two_arguments():
    def f(a, b):
        a += 1
        return a is b, b * 2

    jitted = plait.jit(f, strict=True)
    for same in (True, False, True, False):
        a, b = X.copy(), X.copy()
        identical, doubled = jitted(a, a if same else b)
        assert identical is same and np.array_equal(doubled, (X + same) * 2)


def test_the_error_mode_is_guarded():
    jitted = plait.jit(lambda x: 1 / x)
    jitted(X)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        jitted(X)
    with np.errstate(all="ignore"):
        assert jitted(X)[0] == np.inf
    assert plait.stats(jitted).launches == 2


def test_an_argument_that_becomes_read_only():
    jitted = plait.jit(lambda x: np.add(x, 1, out=x), strict=True)
    x = X.copy()
    jitted(x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        jitted(x)
    assert np.array_equal(x, X + 1)
