"""Each kind of instruction keeps its meaning once instrumented."""

import argparse
import builtins
import collections
import dataclasses
import difflib
import enum
import fractions
import functools
import inspect
import json.decoder
import math
import statistics
import sys
import textwrap
import types
import typing

import numpy as np
import pytest
from contract_cases import assert_same
from differential import agrees, agrees_on, outcome

import plait
from plait.frontend import functions
from plait.frontend.instrument import instrument
from plait.frontend.run import run
from plait.tracing import cost
from plait.tracing.context import Declined
from plait.tracing.trace import Trace

REPLAYED, RETRACED = [], []
SCALE = {"a": 2.0, "b": [1, 2]}
Pair = collections.namedtuple("Pair", "left right", defaults=[3])


def replayed(function):
    REPLAYED.append(function)
    return function


def retraced(function):
    RETRACED.append(function)
    return function


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


class Typed(typing.NamedTuple):
    data: np.ndarray

    def doubled(self):
        return self.data * 2


@dataclasses.dataclass
class Open:
    data: np.ndarray
    notes: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, slots=True)
class Closed:
    data: np.ndarray
    gain: float = 2.0

    @property
    def scaled(self):
        return self.data * self.gain


class Base:
    offset = 1

    def __init__(self, gain):
        self.gain = gain

    def __call__(self, x):
        return x * self.gain + self.offset

    @classmethod
    def unit(cls):
        return cls(1)

    @staticmethod
    def negate(x):
        return -x


class Derived(Base):
    def __init__(self, gain):
        super().__init__(gain + 1)

    def __call__(self, x):
        return super().__call__(x) * 2


LAYER = Derived(3)


def shifted(x, by=1.5, *more, scale=2, **named):
    return (x + by + sum(more)) * scale + named.get("extra", 0)


HALVED = functools.partial(shifted, scale=0.5)


@replayed
def calls(x, k):
    return shifted(x), shifted(x, k, 1, 2, scale=k), shifted(*[x, k], **{"extra": x}), HALVED(x, 1)


@replayed
def partials(x, k):
    return functools.partial(shifted, x * 2, scale=k)(x), functools.partial(x.clip, k)(k + 1)


def test_a_partial_that_leaves_holds_real_values():
    x = np.arange(3.0)
    made = plait.jit(lambda x, k: functools.partial(shifted, x * 2, scale=k), strict=True)(x, 3)
    assert (type(made.args[0]), type(made.keywords["scale"])) == (np.ndarray, int)
    assert made(1).tolist() == [3, 9, 15]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="there are no placeholders")
def test_a_partial_with_a_placeholder():
    less_one = functools.partial(np.subtract, functools.Placeholder, 1)
    assert plait.jit(lambda x: less_one(x), strict=True)(np.arange(3)).tolist() == [-1, 0, 1]


@replayed
def comprehensions(x, k):
    parts = [x * i for i in range(3) if i != 1]
    named = {name: x + i for i, name in enumerate("ab")}
    return parts, named, sum(p * q for p, q in zip(parts, named.values(), strict=True)), len({k, 1, *[2]})


@replayed
def unpacking(x, k):
    first, *middle, last = x[:4]
    (n,) = x.shape
    return first, middle, last, n, (*x.shape, k), [*middle, x], {**SCALE, "a": x}["a"]


@replayed
def conditions(x, k):
    chosen = (k > 1 and x) if k else None
    return chosen, not k, 1 < k < len(x), k in (2, 3), k not in [5], "a" in SCALE, x is not None, k or 4, k != "auto"


@replayed
def closures(x, k):
    total = x

    def add(step):
        nonlocal total
        total = total + step * k

    for step in reversed(range(2)):
        add(step)
    return total, [(lambda: x + i)() for i in (1, 2)]


@replayed
def generators(x, k):
    def halves(y):
        while True:
            y = y / 2
            yield y

    stream = halves(x)
    next(stream)
    return next(stream), any(len(y) > k for y in (x, x)), list(map(np.abs, (x, -x)))


@replayed
def recursion(x, k, depth=3):
    return x if depth == 0 else recursion(x + k, k, depth - 1)


@replayed
def instances(x, k):
    made = Open(x + 1)
    made.data = made.data * k
    made.notes.append(made.data)
    return made, Closed(x * 3).scaled, Pair(x).right, Pair(x + 1, k), Typed(x).doubled()


@replayed
def classes(x, k):
    return LAYER(x), Derived(k)(x), Base.unit()(x), LAYER.negate(x), x * (Mode.FAST != Mode.SLOW) * Mode.SLOW.value


@replayed
def containers(x, k):
    items, table = [x], {}
    items += [x + 1]
    items.extend([x + 2])
    items.insert(0, k)
    table["y"] = items.pop()
    table.setdefault("z", x)
    table.update(w=k)
    del table["z"]
    return items[1:] + [k] * 2, dict(table), sorted(table), x * SCALE["a"] + SCALE["b"][-1], SCALE


@replayed
def validation(x, k):
    import numpy

    x = numpy.asarray(x)
    if not isinstance(x, np.ndarray) or not isinstance(k, int | float) or type(k) is bool:
        raise TypeError(f"{x!r:>9} {k}")
    assert x.shape == x.T.shape and x.dtype.kind in "iuf" and np.issubdtype(x.dtype, np.floating), "no"
    assert hasattr(x, "sum") and not hasattr(LAYER, "missing") and getattr(LAYER, "missing", 1) and callable(LAYER)
    with np.errstate(divide="ignore"):
        return max(k, 2) / x + math.sqrt(math.prod(x.shape)) + min(x.shape) + round(k / 3) + np.pi


@replayed
def matching(x, k):
    def describe(value):
        match value:
            case [first, *rest] if rest:
                return first * len(rest)
            case {"a": gain, **others}:
                return x * gain + len(others)
            case Closed(data, gain=2.0) | Pair(data, 3):
                return data + 1
            case np.ndarray(shape=(n,)):
                return x * n
            case int(n) | float(n):
                return x + n
            case "skip" | None:
                return x

    return [describe(value) for value in ([x + 1, k], SCALE, Closed(x * 2), Pair(x), x - 1, k, None, [1], "other")]


@replayed
def delegation(x, k):
    def inner(y):
        sent = yield y + 1
        return sent * 2

    def outer():
        yield from (x * i for i in range(2))
        yield from [x, x - k]
        yield (yield from inner(x))

    stream = outer()
    return [next(stream) for _ in range(5)], stream.send(x * 3)


class Vector:
    def __init__(self, data):
        self.data = data

    def __add__(self, other):
        return Vector(self.data + other.data) if isinstance(other, Vector) else NotImplemented

    def __rmul__(self, gain):
        return Vector(self.data * gain)

    def __neg__(self):
        return Vector(-self.data)

    def __getitem__(self, key):
        return self.data[key]


class Offset:
    def __radd__(self, vector):
        return vector.data + 1


@replayed
def overloading(x, k):
    total = Vector(x)
    total += k * -Vector(x + 1)
    return total[1:], total + Offset(), dataclasses.replace(Closed(x), gain=k).scaled


@retraced
def an_operator_that_nobody_supports(x, k):
    try:
        return Vector(x) + k
    except TypeError:
        return x + k


@retraced
def iterators_that_are_handed_out(x, k):
    items = [x + 1, x + 2, k]
    made = [iter(items), iter(x * 2), zip(items, "abc", strict=True), enumerate(items, 5), reversed(items)]
    made += [map(np.negative, items), iter({"a": x, "b": x + 1}.items()), iter(range(4))]
    return [(type(it).__name__, next(it), list(collections.deque(it))) for it in made]


@retraced
def formatting(x, k):
    return f"{k:03d} {x.shape!r} {x[0]:.{k}f}", "%s" % (k,), str(x * 2), "{}".format(len(x))  # noqa: UP031, UP032


@retraced
def exceptions(x, k):
    seen = []
    try:
        x += 1
        seen.append(x[99])
    except IndexError as error:
        seen.append(type(error))
    else:
        seen.append(None)
    finally:
        x *= 2
    try:
        raise ValueError(x + k)
    except ValueError as error:
        return seen, error.args


class Swallow:
    def __enter__(self):
        return 5

    def __exit__(self, kind, error, traceback):
        return kind is ZeroDivisionError


@retraced
def managers(x, k):
    with Swallow() as five:
        x += five
        x += 1 / (k - k)
    return x


@retraced
def statements_that_are_not_instrumented(x, k):
    def defining(y):
        class Holder:
            value = y + 1

        return Holder.value

    def resizing():
        y = x * 2
        y.resize(9)
        return y

    return defining(x * 2), resizing(), (lambda y: locals())(x * k)


@replayed
def attributes_of_the_class_alone(x, k):
    names = "__call__", "__dict__", "__name__", "mro", "shape", "__len__"
    return x * 2, [hasattr(y, name) for y in (x, x + 1, x.sum(), k) for name in names], getattr(x, "__name__", "array")


@replayed
def sorting_keeps_the_items(x, k):
    row = [k, len(x)]
    rows = sorted([row, [1, 2]], reverse=True)
    row.append(0)
    return x * 2, rows, sorted([(k, [len(x)]), (1, [])]), sorted([x.max(), x.min()])


@replayed
def sets_keep_their_order(x, k):
    members = {8, 1, 16, 3, 40, 64, 33}
    return x * 2, list(members), list({*members}), list(set(members)), list(members | {0})


def named(ab, cd):
    pass


@retraced
def a_dict_of_another_mapping(x, k):
    return x * 2, list(dict(inspect.signature(named).parameters))


@retraced
def an_ended_iterator_stays_ended(x, k):
    items = [k]
    steps = iter(items)
    seen = list(steps)
    items += [1, 2]
    return x * 2, seen, list(collections.deque(steps))


ARGUMENTS = np.arange(1.0, 7.0), 3


@pytest.mark.parametrize("function", REPLAYED)
def test_python_that_replays(function):
    jitted = agrees(function, *ARGUMENTS)
    assert plait.stats(jitted).launches >= 2


@pytest.mark.parametrize("function", REPLAYED + RETRACED)
def test_python_on_changing_arguments(function):
    agrees_on(function, [ARGUMENTS, (np.arange(2.0, 11.0), 2), (np.ones(5), 0)], strict=False)


@pytest.mark.parametrize("function", [f for f in RETRACED if f is not statements_that_are_not_instrumented])
def test_python_that_retraces(function):
    agrees_on(function, [ARGUMENTS])
    assert plait.explain(plait.jit(function, strict=True), *ARGUMENTS).level == "retrace"


@pytest.mark.skipif(sys.version_info < (3, 15), reason="it needs frozendict")
def test_a_dict_of_a_frozendict():
    agrees(lambda x, options: x * dict(options)["by"], np.ones(3), builtins.frozendict(by=2))


def loops(x, k):
    """Loops in every place, with every kind of stand-in alive across them."""
    total, parts, method = x * 1, {}, x.sum
    with np.errstate(divide="ignore"), Swallow():
        for i, (row, name) in enumerate(zip((x + j for j in range(3)), "abc", strict=True)):
            try:
                for value in reversed([k, len(x), row]):
                    parts[name] = [(lambda n=n: total * n)() for n in range(2) for _ in (value, x)]
                    total = total + value
                raise KeyError(i)
            except KeyError:
                while i:
                    x, i = x + 1, i - 1
            finally:
                for item in parts.values():
                    total -= item[-1]
    return total, parts, method(), np.geterr()


@pytest.mark.parametrize("function", [loops, *REPLAYED, *RETRACED])
@pytest.mark.parametrize("with_effect", [False, True])
def test_tracing_may_stop_at_any_point(function, with_effect, monkeypatch):
    """Before an effect, the call starts again. After one, each frame carries on from where it is."""

    def caller(x, k):
        if with_effect:
            id(x)
        return function(x, k)

    for limit in range(0, 600, 7):
        monkeypatch.setattr(cost.Ledger, "exhausted", lambda self, replayable, n=limit: self.spent > n * cost.HOOK * 4)
        assert_same(outcome(plait.jit(caller), ARGUMENTS), outcome(function, ARGUMENTS))
    assert np.geterr()["divide"] == "warn"


def test_a_loop_leaves_its_hooks_once_tracing_has_stopped():
    def total(x, log):
        log.append("started")
        result = 0.0
        for i in range(len(x)):
            result += x[i]
        return result

    trace = Trace(forced=False, extents_seen={})
    assert run(trace, total, (np.ones(50_000), []), {}) == 50_000
    assert trace.ledger.spent < 2 * cost.PATIENCE_FOR_RETRACE


def all_code(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from all_code(constant)


def test_nearly_all_of_a_large_module_can_be_instrumented():
    with open(argparse.__file__) as file:
        module = compile(file.read(), "argparse", "exec")
    outcomes = []
    for code in all_code(module):
        if code.co_flags & 1:  # a function, not the body of a class
            try:
                outcomes.append(instrument(code).code.co_stacksize >= code.co_stacksize)
            except Declined:
                outcomes.append(False)
    assert sum(outcomes) > 0.9 * len(outcomes)


@pytest.mark.parametrize(
    "program",
    [
        lambda n: textwrap.fill("some words that need wrapping " * n, width=n * 5),
        lambda n: list(difflib.unified_diff(list("abcabc" * n), list("abdabx"), n=n)),
        lambda n: statistics.variance([fractions.Fraction(i, n) for i in range(9)]),
        lambda n: json.decoder.JSONDecoder().decode(f'{{"a": [1, {n}, null]}}'),
        lambda n: argparse.ArgumentParser(prog="p", description="d" * n).format_help(),
        lambda n: dataclasses.asdict(dataclasses.replace(Open(n), notes=[n, (n,)])),
    ],
)
def test_the_standard_library_works_when_instrumented(program, monkeypatch):
    monkeypatch.setattr(functions, "_UNTRACED", {"plait"})
    agrees_on(program, [(3,), (4,)])
