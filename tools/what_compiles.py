"""Writes the manual's list of what compiles: `python -m tools.what_compiles > docs/what-compiles.md`.

The page claims only what the conformance test runs, which is the table in benchmarks/calls.txt.
"""

import ast
import inspect
import itertools
from typing import Any

import numpy as np

from benchmarks.calls import MOST_USED, SCOPE, Line, lines, name_of, subject

SERIES = "2.6"  # of NumPy, whose signatures the page is compared with
NOT_COMPILED = {"apply_along_axis": "It calls a Python function once for each row."}
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)

INTRODUCTION = f"""\
# What compiles

<!-- Written by tools/what_compiles.py. -->

Each name below compiles under `strict=True` with all the keywords that it has in NumPy {SERIES}, except those in
parentheses. Any other call runs in NumPy, and the code around it still compiles. So does a call with an unusual value
for a keyword, such as `np.histogram(x, "auto")` or `np.median(x, overwrite_input=True)`. `plait.explain` gives the line
and the reason.

Arrays may hold booleans, integers of 8 to 64 bits, float32 and float64. Arithmetic, sums, products, indexing, reshaping
and linear algebra also take complex64 and complex128. A name that starts with a dot is a method or an attribute of
arrays. `reduce`, `accumulate`, `reduceat` and `at` compile for `add`, `multiply`, the four extremes, and the logical
and bitwise `and`, `or` and `xor`; `outer` compiles for every binary ufunc. On floats, `reduce` also compiles for
`logaddexp` and `logaddexp2`, and for any ufunc along a trailing axis of 2 to 8. Python's own `min`, `max`, `sum`, `any`
and `all` compile for a vector. The real `gtsv`, `ptsv`, `posv`, `potrf`, `potrs` and `trtrs` of `scipy.linalg.lapack`
are library calls, unless they may overwrite an argument.
`np.unique` also takes the rows of a contiguous matrix viewed as `np.void`, and `.flat` may be read or assigned by
subscript. `.view` may change the dtype but not its width, and `.tolist` takes a vector of up to 16 numbers.
Every distribution and shuffle of `Generator` and `RandomState` is a library call.

Where the data alone leaves nothing to reduce (a row of NaN in `np.nanmean` or `np.nanmedian`, an empty `where=` mask),
the result is NumPy's, without its `RuntimeWarning`.
"""


def resolved(name: str) -> Any:
    return eval(f"np.ndarray{name}" if name.startswith(".") else name, dict(SCOPE))


def signature_of(name: str) -> inspect.Signature | None:
    try:
        return inspect.signature(resolved(name))
    except (AttributeError, TypeError, ValueError):  # an attribute, or a function of C that does not tell
        return None


def _passed_in(line: Line) -> set[str]:
    """The parameters that the line's calls give values to."""
    signature, passed = signature_of(line.name), set()
    for call in (subject(ast.parse(call, mode="eval").body) for call in line.calls):
        if signature and isinstance(call, ast.Call) and name_of(call) == line.name:
            passed.update(list(signature.parameters)[: len(call.args) + line.name.startswith(".")])
            passed.update(keyword.arg for keyword in call.keywords)
    return passed


def is_elementwise(name: str) -> bool:
    found = resolved(name) if name.startswith("np.") else None
    return isinstance(found, np.ufunc) and found.nout == 1 and not found.signature


def tested_keywords(name: str) -> set[str]:
    """One rule serves all elementwise ufuncs, so what is tested of `add` holds for them all."""
    return set().union(*(_passed_in(line) for line in lines() if line.name in (name, "np.add" * is_elementwise(name))))


def other_keywords(name: str) -> list[str]:
    """Those of NumPy's optional parameters that the table does not use."""
    signature, tested = signature_of(name), tested_keywords(name)
    parameters = signature.parameters.values() if signature else ()
    return [p.name for p in parameters if p.name not in tested and p.default is not p.empty and p.kind not in _VARIADIC]


def missing_of_most_used() -> list[str]:
    compiled = [resolved(line.name) for line in lines() if line.name.startswith("np.")]
    return [name for name in MOST_USED.split() if resolved(f"np.{name}") not in compiled]


def _entry(name: str) -> str:
    others = [] if is_elementwise(name) else other_keywords(name)
    return f"`{name.removeprefix('np.')}`" + (f" ({', '.join(f'`{word}`' for word in others)})" if others else "")


def page() -> str:
    missing, total = missing_of_most_used(), len(MOST_USED.split())
    parts = [
        INTRODUCTION
        + f"\nEvery elementwise ufunc takes all keywords but {', '.join(f'`{w}`' for w in other_keywords('np.add'))}.",
        f"Of the {total} names that scientific libraries call most, {total - len(missing)} compile. The rest:",
        "\n".join(f"- `{name}`: {NOT_COMPILED[name]}" for name in missing),
    ]
    for topic, group in itertools.groupby(lines(), lambda line: line.topic):
        names = dict.fromkeys(line.name for line in group if not line.name.startswith("operator."))
        parts += [f"## {topic}", ", ".join(map(_entry, sorted(names, key=lambda name: name.startswith("."))))]
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(page())
