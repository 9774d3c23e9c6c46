"""Random programs of floats, whose derivatives are held against finite differences.

`python tests/fuzz_gradients.py 0 1000` checks the programs of those seeds, and prints each one that differs.
"""

import random
import string
import sys
import warnings

import numpy as np
from finite_differences import check_derivatives, difference
from fuzz import EXPRESSIONS, PARTS
from samples import function

STEPS = {
    "arithmetic": """{a} + {b}; {a} * {b}; {a} - {b} * {n}; np.sin({a}); np.tanh({a}) * {b}; {a} / (2 + np.cos({b}));
        np.maximum({a}, {b} + 0.1); np.where({a} > 0.2, np.sqrt({a} + 1), {b}); abs({a} - 0.1); np.hypot({a}, 1)""",
    "views": EXPRESSIONS["views"] + "; np.tile({a}, 2); np.diagonal({a}); np.swapaxes({a}, 0, -1).reshape(2, -1)",
    "creation": """np.concatenate([{a}, {b}], {axis}); np.stack([{a}, {a} * {a}], -1); np.roll({a}, {n}, 0);
        np.pad({a}, 1); np.zeros_like({a}); np.outer({a}[:3], {b})""",
    "reductions": """{a}.sum({axis}); {a}.max({axis}, keepdims=True); {a}.cumsum({axis}); np.tanh({a}).prod({axis});
        np.maximum.accumulate({a}); np.cos({a}).cumprod({axis}); {a}.T @ {b} / 9; {a} @ {b}.T / 9; {a}.var({axis});
        np.add.reduceat({a}, {index}); np.minimum.reduceat({a}, {index}); np.add.reduceat({a}[ids], {index} % 3)""",
    "irregular": """{a}[{a} > 0.3]; {a}[{b} > 0.1]; np.repeat({a}, ids % 3, 0); np.repeat({a}, {n}, {axis});
        {a}[{index}]; {a}[..., {index}]; {a}[{index}, {key}]; np.bincount(ids % 3, {a}, 4); np.sort({a}, {axis})""",
    "python": """{a} if {b}.sum() > 0.1 else {b}; {a}[: int({b}.max() + 0.1) % 4 + 1]; ({a}, repr({b}))[0];
        sum({a} * i for i in range(k)); {a} * len({b}[{b} > 0.1])""",
    "write": """{a} += {b}; {a} *= np.cos({b}); {a}[{key}] = {n}; {a}[{key}] = {b}; {a}[{key}] *= {a}[{key}];
        {a}[{a} > 0.3] *= 2; {a}[ids] = {b}; {a}[{index}] += 1; np.add.at({a}, ids, {b}); {a}.sort();
        np.maximum.at({a}, ids, {b} + 0.1); np.multiply.at({a}, ids, np.cos({b}))""",
}


def program(seed):
    """Its source, itself as a function of one array, and such an array."""
    pick, rng = random.Random(seed).choice, np.random.default_rng(seed)
    shape = (pick([6, 10, 38]), *pick([(), (4,), (10,), (2, 3)]))
    x, ids = rng.standard_normal((2, *shape)), rng.integers(0, shape[0], shape[0])

    def built(*lines):
        body = function("; ".join(lines), "x, y, ids, k")
        return lambda both: body(both[0].copy(), both[1].copy("F"), ids, 2)

    names, lines = ["y", "x"], []
    for _ in range(pick(range(4, 16))):
        kind, fields = pick([*STEPS, "write", "views"]), {"a": pick(names[-2:]), "b": pick(names)}
        pieces = string.Formatter().parse(pick(STEPS[kind].split(";")).strip())
        line = "".join(text + (fields.get(part) or pick(PARTS[part]) if part else "") for text, part, *_ in pieces)
        name = fields["a"] if kind == "write" else f"v{len(names)}"
        line = line if kind == "write" else f"{name} = {line}"
        try:
            made = built(*lines, line, name)(x)
        except (ValueError, IndexError, TypeError, AttributeError):
            continue
        if np.asarray(made).dtype == float and np.size(made) <= 2 * x.size and np.all(np.abs(made) < 30):
            lines.append(line)
            names += [name] * (kind != "write")
    lines.append(f"np.sin({names[-1]}) + np.sin({pick(names)}).sum()")
    return "; ".join(lines), built(*lines), x


def is_smooth(function, x, seed):
    """Whether the differences that the check takes step over no kink or jump."""
    rng = np.random.default_rng(seed)
    u, v = rng.standard_normal(x.shape), rng.standard_normal(x.shape)
    try:
        return all(
            np.allclose(difference(function, x, way, 1e-4), difference(function, x, way, 1e-6), rtol=1e-5, atol=1e-6)
            for way in (u, v, u + v, u - v)
        )
    except ValueError:  # a shape changes
        return False


def check(seed):
    """Gives whether the program could be checked."""
    with warnings.catch_warnings(action="ignore"):
        source, function, x = program(seed)
        if smooth := is_smooth(function, x, seed):
            try:
                check_derivatives(function, x, seed)
            except Exception as error:
                error.add_note(f"seed {seed}: {source}")
                raise
    return smooth


if __name__ == "__main__":
    checked = differing = 0
    for seed in range(*map(int, sys.argv[1:])):
        try:
            checked += check(seed)
        except Exception as error:
            differing += 1
            print(error.__notes__[-1], " ".join(repr(error).split())[:300], sep="\n    ", flush=True)
    print(f"{checked} programs agree, and {differing} differ")
    sys.exit(differing > 0)
