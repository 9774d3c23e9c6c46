"""Random programs of views, writes, masks, reductions and branches, each called on changing arguments."""

import random
import warnings

import numpy as np
from contract_cases import assert_same
from differential import outcome
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from samples import function, layouts

import plait

# Integer-valued data keeps every sum exact, so results must agree bit for bit. `+ 0` removes the sign of a zero.
EXPRESSIONS = [
    *["{a} + {b}", "{a} - {n}", "{a} * {n} + 0", "{a} // 3", "{a} % 5 + 0", "{a} > {b}", "{a} != {n}", "abs({a})"],
    *["np.maximum({a}, {b}) + 0", "np.where({a} > {n}, {a}, {b})", "{a}.clip(0, {n}) + 0"],
    *["{a}[{key}]", "{a}[{key}]", "{a}[{key}, {key}]", "{a}[..., {key}]", "{a}[None]", "{a}.T", "{a}.squeeze()"],
    *["{a}.reshape(-1)", "{a}.reshape(len({a}), -1)", "{a}.reshape(-1, 2)", "{a}.ravel()", "np.flip({a})"],
    *["{a}.copy()", "np.array({a})", "{a}.astype({dtype})", "np.ascontiguousarray({a})", "np.zeros_like({a})"],
    *["{a}.sum({axis})", "{a}.max({axis}, keepdims=True) + 0", "{a}.argmin({axis})", "{a}.any({axis})"],
    *["{a}[{a} > {n}]", "{a}[{b} > {n}]", "{a}[({a} > {n}).any(-1)]", "np.flatnonzero({a})", "{a}.nonzero()[-1]"],
    *["np.arange(len({a}))", "np.full({a}.shape, {n})", "np.broadcast_to({a}, (2, *{a}.shape))", "np.ones({n})"],
    *["{a} if {b}.sum() > {n} else {b}", "{a} + int({b}.min())", "{a} if len({b}) % 2 else {a} + 1"],
]
WRITES = [
    *["{a} += {b}", "{a} -= {n}", "{a}[{key}] = {n}", "{a}[{key}] = {b}", "{a}[{key}] += {a}[{key}]", "{a}[...] = {b}"],
    *["{a}[{a} > {n}] = {n}", "{a}[{b} > {n}] += 1", "np.add({b}, 1, out={a})", "log.append({a}.size)"],
]
PARTS = {
    "n": ["0", "1", "2", "3", "-1", "k", "k", "len(x)"],
    "key": ["0", "-1", "k", "1:", ":-1", "::2", "::-1", ":k", "k:", "1:3", ":"],
    "axis": ["None", "0", "-1"],
    "dtype": ["int", "float", "bool", "np.int32"],
}


class Fields(dict):
    def __init__(self, rng, names):
        super().__init__(a=rng.choice(names[-3:]), b=rng.choice(names))
        self.rng = rng

    def __missing__(self, part):
        return self.rng.choice(PARTS[part])


def arguments(rng, shape, dtypes):
    arrays = [rng.choice(list(layouts(shape, dtype).values())) for dtype in dtypes]
    return arrays[0], arrays[1][::-1] if rng.random() < 0.2 else arrays[1], rng.choice([0, 1, 2, 2, 3, -1]), []


def program(rng):
    """Each statement works on the first call's arguments. On the others it may raise."""
    shape = rng.choice([(6,), (4, 6), (4, 4), (4, 2, 3)])
    dtypes = rng.choices(["i8", "f8", "i4"], k=2)
    calls = [arguments(rng, shape, dtypes)]
    calls += [arguments(rng, (rng.choice([0, 1, 2, 3, 4, 7]), *shape[1:]), dtypes) for _ in range(3)]
    names, statements = ["x", "y"], []
    for _ in range(rng.randint(2, 14)):
        is_write = rng.random() < 0.3
        line = rng.choice(WRITES if is_write else EXPRESSIONS).format_map(Fields(rng, names))
        line = line if is_write else f"v{len(names)} = {line}"
        if not isinstance(outcome(function("; ".join([*statements, line, "0"]), "x, y, k, log"), calls[0])[0], type):
            statements.append(line)
            names += [] if is_write else [f"v{len(names)}"]
    return "; ".join([*statements, f"{rng.choice(names)}, {names[-1]}"]), calls


def check_program(seed):
    """Gives whether the first call compiled whole."""
    source, calls = program(random.Random(seed))
    plain = function(source, "x, y, k, log")
    jitted = plait.jit(plain, strict=True)
    whole = True
    for args in calls * 2:
        try:
            assert_same(outcome(jitted, args), outcome(plain, args))
        except plait.FallbackError:
            whole &= args is not calls[0]
            assert_same(outcome(plait.jit(plain), args), outcome(plain, args))
        except (AssertionError, ValueError) as error:
            shown = [(x.shape, x.strides, x.dtype.name) if isinstance(x, np.ndarray) else x for x in args]
            raise AssertionError(f"{source}\n{shown}\n{error}") from None
    return whole


@settings(max_examples=30, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 2**32))
def test_random_programs_agree_with_numpy(seed):
    with warnings.catch_warnings(action="ignore"):
        check_program(seed)
