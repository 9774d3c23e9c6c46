"""Random NumPy programs, each called with changing sizes, layouts and aliasing, and compared with NumPy.

`python tests/fuzz.py 20000` checks that many distinct programs, and prints each one that differs.
"""

import argparse
import collections
import contextlib
import string
import warnings
from typing import NamedTuple

import numpy as np
from contract_cases import assert_same
from differential import forced, memory_of
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from samples import function, layouts

import plait

# The data are small whole numbers, and stay so. Sums are then exact in any order, and results must agree bit for bit.
EXPRESSIONS = {
    "arithmetic": """{a} + {b}; {a} - {n}; {a} * {n}; {a} // 3; {a} % 5; {a} > {b}; {a} != {n}; abs({a}); -{a};
        np.floor({a} / 2); np.maximum({a}, {b}); np.where({a} > {n}, {a}, {b}); {a}.clip(0, {n}); {a} & {b};
        ({a} % 4) ** 2; {a}.astype({dtype}); {a}.astype(int).astype(np.uint8); {a}.astype(np.int32).view(np.uint32) % 9;
        ({a} * 1j + {b}).imag""",
    "views": """{a}[{key}]; {a}[{key}]; {a}[{key}, {key}]; {a}[..., {key}]; {a}[None]; {a}.T; {a}.squeeze();
        {a}.reshape(-1); {a}.reshape(len({a}), -1); {a}.reshape(-1, 2); {a}.ravel(); np.flip({a}); {a}.copy();
        np.ascontiguousarray({a}); np.broadcast_to({a}, (2, *{a}.shape))""",
    "creation": """np.arange(len({a})); np.full({a}.shape, {n}); np.ones({n}); np.zeros_like({a}); np.array([1, k, 3]);
        np.concatenate([{a}, {b}], {axis}); np.stack([{a}, {a} + 1], -1); np.concatenate([[0], {a}]);
        np.roll({a}, {n}, 0); np.pad({a}, 1)""",
    "reductions": """{a}.sum({axis}); {a}.max({axis}, keepdims=True); {a}.argmin({axis}); {a}.any({axis});
        np.count_nonzero({a}) + {b}; {a}.cumsum({axis}); np.maximum.accumulate({a}); np.diff({a}); {a}.T @ {b};
        np.add.reduceat({a}, {index}); np.minimum.reduceat({a}, np.sort({index}))""",
    "masks": """{a}[{a} > {n}]; {a}[{b} > {n}]; {a}[({a} > {n}).any(-1)]; np.flatnonzero({a}); {a}.nonzero()[-1];
        np.repeat({a}, {n}, {axis}); np.repeat({a}, {a}.ravel().astype(int) % 3); np.repeat({a}, ids % 3, 0)""",
    "gathers": """{a}[{index}]; {a}[..., {index}]; {a}[{index}, {index}]; {a}.take({index}); {a}[{index}, {key}];
        np.take_along_axis({a}, {a}.argsort(-1, kind="stable"), -1); np.bincount({index} % 7);
        np.bincount(ids % 3, {a}, 4)""",
    "order": """np.sort({a}, {axis}); np.argsort({a}, {axis}, kind="stable"); np.unique({a}); np.isin({a}, {b});
        np.unique({a}, return_inverse=True)[1]; np.unique({a}, return_index=True, return_counts=True)[{n}];
        np.sort({b}, None).searchsorted({a}, {side}); np.lexsort(({a}, {b}))""",
    "python": """{a} if {b}.sum() > {n} else {b}; {a} + int({b}.min()); {a} if len({b}) % 2 else {a} + 1;
        {a}[: int({b}.max()) % 4]; sum({a} * i for i in range(k))""",
}
# A float that is out of an integer's range may be cast to anything, so assigned values are made small.
WRITES = """{a} += {b}; {a} -= {n}; {a}[{key}] = {n}; {a}[{key}] = {b} % 64; {a}[{key}] += {a}[{key}];
    {a}[{key}] = {a}[{key}]; {a}[...] = {b}.astype(int); {a}[{a} > {n}] = {n}; {a}[{b} > {n}] += 1;
    np.add({b}, 1, out={a}); {a}[{index}] = {n}; {a}[ids] = {b} % 64; {a}[{index}] += 1; np.add.at({a}, {index}, 1);
    np.maximum.at({a}, ids, {b} % 64); {a}.sort(); log.append({a}.size); log.append({a})"""
PARTS = {
    "n": ["1", "0", "2", "3", "-1", "k", "k", "len(x)"],
    "key": ["1:", "0", "-1", "k", ":-1", "::2", "::-1", ":k", "k:", "1:3", ":"],
    "index": ["ids", "ids[:k]", "ids[ids > 0]", "(ids % 2)", "ids[::-1]"],
    "axis": ["0", "None", "-1"],
    "dtype": ["int", "float", "bool", "np.int32", "np.float32"],
    "side": ["'left'", "'right'"],
}
PARAMETERS = "x, y, ids, k, log"
LAYOUTS = list(layouts())


class Call(NamedTuple):
    shape: tuple
    dtypes: tuple
    layouts: tuple
    aliasing: str
    k: int
    bad_index: bool

    def arguments(self):
        x, y = (layouts(self.shape, dtype)[name] for dtype, name in zip(self.dtypes, self.layouts, strict=True))
        y += y.dtype.type(1)
        if self.aliasing == "shifted":
            both = np.concatenate([x, x[:1]])
            x, y = both[: len(x)], both[len(both) - len(x) :]
        y = {"same": x, "reversed": x[::-1]}.get(self.aliasing, y)
        ids = np.random.default_rng(self.k + 1).integers(-1, max(len(x), 1), len(x))
        ids[-1:] += 2 * len(x) * self.bad_index
        return x, y, ids, self.k, []


def observe(program, call):
    """All that a caller can see. The sign of a zero from `max` or `sort` is left to chance, so it is dropped."""
    args = call.arguments()
    try:
        result = program(*args)
    except Exception as error:
        result = type(error)
    return _unsigned((result, args)), memory_of((result, args[-1]), args)


def _unsigned(value):
    if isinstance(value, tuple | list):
        return type(value)(map(_unsigned, value))
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f":
        return type(value), value + 0
    return value


@st.composite
def programs(draw):
    """Source and calls. Each statement works in the first call, and may raise in the others."""

    def pick(choices):
        return draw(st.sampled_from(choices))

    def statement(template):
        fields = {"a": pick(names[:-4:-1]), "b": pick(names)}
        pieces = string.Formatter().parse(template.strip())
        return "".join(text + (fields.get(part) or pick(PARTS[part]) if part else "") for text, part, *_ in pieces)

    def call(length, aliasing, bad_index):
        order = pick(LAYOUTS), pick(LAYOUTS)
        return Call((length, *trailing), dtypes, order, pick(aliasing), pick([2, 0, 1, 3, -1]), pick(bad_index))

    trailing = pick([(), (), (4,), (6,), (2, 3)])
    dtypes = tuple(pick(["i8", "f8", "i4", "f4", "u1", "?"]) for _ in range(2))
    calls = [call(pick([6, 4, 38]), ["none"], [False])]
    calls += [calls[0]._replace(shape=(pick([7, 12, 70, 70, 9000]), *trailing), bad_index=pick([False, False, True]))]
    calls += [call(pick([4, 0, 1, 2, 3, 7]), ["none", "same", "reversed", "shifted"], [False, False, True])]
    names, lines = ["y", "x"], []
    for _ in range(draw(st.integers(2, 10))):
        kind = pick([*EXPRESSIONS, "views", "write", "write", "write"])
        line = statement(pick(EXPRESSIONS.get(kind, WRITES).split(";")))
        line = line if kind == "write" else f"v{len(names)} = {line}"
        with contextlib.suppress(Exception), warnings.catch_warnings(action="error"):
            _, last = function(
                "; ".join([*lines, line, f"0, {line.split()[0] if kind != 'write' else 0}"]), PARAMETERS
            )(*calls[0].arguments())
            if np.size(last) <= 2 * np.prod(calls[0].shape) + 20:  # or else a long call would take all memory
                lines.append(line)
                names += [] if kind == "write" else [f"v{len(names)}"]
    return "; ".join([*lines, f"{pick(names)}, {names[-1]}"]), tuple(calls)


def check(source, calls):
    """Compares the program with NumPy, with the cost rule off and on. Gives whether no call had a fallback."""
    plain = function(source, PARAMETERS)
    with warnings.catch_warnings(action="ignore"):
        expected = [observe(plain, call) for call in calls]
        # A call that raises or overlaps may run in NumPy. It is compared, but not counted.
        countable = [not isinstance(result, type) for ((result, _), _) in expected]
        whole, compiled, default = True, plait.jit(plain), plait.jit(plain)
        for call, want, counts in [*zip(calls, expected, countable, strict=True)] * 2:
            before = plait.stats(compiled).fallbacks
            with forced():
                assert_same(observe(compiled, call), want)
            whole &= plait.stats(compiled).fallbacks == before or not counts or call.aliasing != "none"
            if call is calls[0]:
                assert_same(observe(default, call), want)
    return whole


def examples(count, **options):
    return settings(
        max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck), **options
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    seen, tally = set(), collections.Counter()

    @examples(200, phases=[Phase.generate])
    @given(programs())
    def batch(program):
        if program[0] in seen or ";" not in program[0] or len(seen) == options.count:
            return
        seen.add(program[0])
        try:
            outcome = "whole" if check(*program) else "fell back"
        except (AssertionError, ValueError) as error:
            outcome = "differs"
            print(f"# {' '.join(str(error).split())[:200]}")
        if outcome != "whole":
            print(f"check{program!r}  # {outcome}", flush=True)
        tally[outcome] += 1

    while len(seen) < options.count:
        seed(options.seed * 10**6 + len(seen))(batch)()
        print(f"{len(seen)} programs: {dict(tally)}", flush=True)
    raise SystemExit(tally["differs"] > 0 or tally["whole"] <= 0.9 * len(seen))


if __name__ == "__main__":
    main()
