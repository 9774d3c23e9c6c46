"""Every line of the table of calls against NumPy, and the table against NumPy's signatures and plait's rules."""

import contextlib
import inspect
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from contract_cases import assert_same
from differential import forced, outcome
from samples import function

import plait
from benchmarks.calls import LAYOUTS, MOST_USED, Inputs, along_each_axis, function_of, lines
from plait.frontend.draws import METHODS
from plait.numpy.flat import read_flat, write_flat
from plait.numpy.index_tricks import SUBSCRIPTS
from plait.numpy.lapack import lapack
from plait.numpy.python_folds import OF_AN_ARRAY
from plait.numpy.rounding import all_equal
from plait.numpy.sets import distinct_byte_rows
from plait.tracing.table import Attribute, Method, allows_complex, implements
from tools.what_compiles import (
    NOT_COMPILED,
    SERIES,
    is_elementwise,
    missing_of_most_used,
    other_keywords,
    page,
    resolved,
    signature_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:future versions will not create a writeable array")

OTHER_DTYPES = ["f4", "i8", "u1", "f4", "i4", "?", "i2"]
UNSPECIFIED = {"np.empty", "np.empty_like"}


def registered(name):
    """What the table of rules knows `name` by."""
    if name.startswith("."):
        return Method(name[1:]) if callable(getattr(np.ndarray, name[1:], None)) else Attribute(name[1:])
    found = resolved(name)
    is_ufunc_method = isinstance(getattr(found, "__self__", None), np.ufunc)
    return Method(found.__name__) if is_ufunc_method else SUBSCRIPTS.get(id(found), found)


def agree(jitted, names, inputs, line, change=lambda value: value):
    args = [change(inputs.value(name)) for name in names]
    wanted = outcome(jitted.__wrapped__, args)
    for _ in ("trace", "replay"):
        got = outcome(jitted, args)
        for array in got[0] + wanted[0] if line.name in UNSPECIFIED and type(got[0]) is tuple else ():
            array.fill(0)
        assert_same(got, wanted, line.exact)
    return wanted[0]


def agree_or_decline(reasons, jitted, *case):
    """Work may run in NumPy only for one of the `reasons`, and the rest must still be right."""
    try:
        agree(jitted, *case)
    except plait.FallbackError as error:
        assert [line for line in str(error).splitlines()[1:] if not re.search(reasons, line)] == []
        with forced():
            agree(plait.jit(jitted.__wrapped__), *case)


def compiled(calls):
    plain, names = function_of([call for written in calls for call in along_each_axis(written)])
    return plait.jit(plain, strict=True), names


def with_special_values(value):
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        value.flat[1::7], value.flat[3::11], value.flat[8::13] = np.nan, np.inf, -np.inf
        value.flat[::5] *= -1
    return value


def each_line(*more):
    """Each line meets the next of the other dtypes and layouts, which keeps the number of compilations down."""
    cases = zip(lines(), *map(itertools.cycle, more), strict=False)
    return [pytest.param(*case, id="-".join([case[0].calls[0], *case[1:]])) for case in cases]


@pytest.mark.parametrize("line", each_line())
def test_it_compiles_once_for_any_length(line):
    jitted, names = compiled(line.calls)
    for rows in (6, 8):
        assert not isinstance(agree(jitted, names, Inputs(rows, 4), line), type), "NumPy raises"
    assert plait.stats(jitted).traces == 1 + ("a" in names)  # a trailing length is a constant until it varies
    agree_or_decline("a check on the data failed", jitted, names, Inputs(8, 4), line, with_special_values)


@pytest.mark.parametrize(("line", "dtype", "layout"), each_line(OTHER_DTYPES, LAYOUTS[1:]))
def test_other_dtypes_and_layouts(line, dtype, layout):
    reasons = "the dtype float16|booleans are raised to a power|the values are not real numbers"
    agree_or_decline(reasons, *compiled(line.calls), Inputs(7, 4, dtype, layout), line)


@pytest.mark.parametrize(("line", "rows"), each_line("01"))
def test_no_rows_and_one_row(line, rows):
    reasons = "the shapes or indices do not fit|a check on the data failed|the vector is empty"  # NumPy mostly warns
    agree_or_decline(reasons, *compiled(line.calls[:1]), Inputs(int(rows), 4), line)


@pytest.mark.parametrize("line", [case for case in each_line() if allows_complex(registered(case.values[0].name))])
def test_complex_numbers(line):
    ordering = "(gt|less|greater|f?max|f?min)(_equal|imum)?"
    transcendental = "(arc)?(sin|cos|tan)h?|exp2|expm1|log(2|10|1p)|float_power|sign"
    reasons = f": ({ordering}|{transcendental}):? (it )?does not compile for complex"
    reasons += "|discards the imaginary part|complex numbers are not added|no small whole exponent"
    reasons += "|pad: it is not given an array of real numbers"  # for a median
    agree_or_decline(reasons, *compiled(line.calls), Inputs(6, 4, "c16"), line._replace(exact=False))


# Any other distribution is given a 3 for each parameter that has no default.
DRAWS = {
    **dict.fromkeys(("binomial", "negative_binomial"), "5, 0.3, size=len(v)"),
    **dict.fromkeys(("geometric", "logseries"), "v"),
    **dict.fromkeys(("permutation", "permuted", "shuffle", "dirichlet"), "v"),
    **dict.fromkeys(("rand", "randn"), "len(v), 2"),
    "triangular": "0, v, 1",
    "multinomial": "5, v / 99",
    "multivariate_normal": "v[:2], np.eye(2), 3",
    "multivariate_hypergeometric": "[4, 5], 3, len(v)",
    "seed": "len(v)",
}


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in METHODS for name in METHODS[kind]])
def test_every_draw_replays(kind, name):
    _, *parameters = inspect.signature(METHODS[kind][name]).parameters.values()
    given = DRAWS.get(name, "3, " * sum(p.default is p.empty for p in parameters) + "size=len(v)")
    plain, v = function(f"g.{name}({given})", "v, g"), Inputs(6, 4).value("v")
    jitted, outcomes = plait.jit(plain, strict=True), []
    for draw in (jitted, plain):
        values, generator = v.copy(), kind(np.random.MT19937(0))
        outcomes.append((draw(values, generator), draw(values, generator), values, generator.random()))
    assert_same(*outcomes)
    assert plait.stats(jitted).traces == 1


NAMES = list(dict.fromkeys(line.name for line in lines()))
needs_signatures = pytest.mark.skipif(not np.__version__.startswith(SERIES), reason="signatures differ by version")


def test_every_rule_is_in_the_table():
    listed = [registered(name) for name in NAMES]
    listed += [read_flat, write_flat, all_equal, distinct_byte_rows]  # the front end records these for other calls
    listed += [lapack, *OF_AN_ARRAY.values()]  # these have test files of their own
    listed += [np.isnat]  # for dates alone
    assert not implements.get(Method("absent"))  # which imports every rule
    rules = [function for function, _ in implements.entries.values() if function not in listed]
    assert [rule for rule in rules if rule.__module__ not in ("plait.numpy.extensions", "plait.runtime.devices")] == []


@needs_signatures
@pytest.mark.parametrize("name", [name for name in NAMES if signature_of(name) and implements.get(registered(name))])
def test_each_keyword_is_tested_or_falls_back(name):
    rule = inspect.signature(implements.get(registered(name))).parameters
    assert not set(other_keywords(name)) & set(rule) - {"out"}, "the table does not test one of the rule's keywords"
    first = next(line.calls[0] for line in lines() if line.name == name)
    for keyword in other_keywords(name) if not is_elementwise(name) or name == "np.add" else ():
        default = signature_of(name).parameters[keyword].default
        value = first if keyword == "out" else repr(default if isinstance(default, str | int) else None)
        jitted, names = compiled([f"{first[:-1]}, {keyword}={value})"])
        with contextlib.suppress(TypeError, ValueError):  # from NumPy, so it did get the call
            report = plait.explain(jitted, *map(Inputs(6, 4).value, names))
            assert report.level != "replay", f"`{keyword}` compiles, but the table does not test it"


@needs_signatures
@pytest.mark.parametrize("name", [name for name in NAMES if signature_of(name) and implements.get(registered(name))])
def test_optional_parameters_are_in_the_same_places(name):
    theirs = signature_of(name).parameters
    ours = list(inspect.signature(implements.get(registered(name))).parameters.values())
    ours = ours[1:] if isinstance(getattr(resolved(name), "__self__", None), np.ufunc) else ours
    for at, parameter in enumerate(ours):
        if parameter.default is not parameter.empty and not {"kwargs", "args"} & set(theirs):
            assert parameter.name in theirs
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                assert (list(theirs).index(parameter.name), theirs[parameter.name].kind) == (at, parameter.kind)


def test_the_most_used_names_compile():
    assert len(MOST_USED.split()) == 160
    assert missing_of_most_used() == list(NOT_COMPILED)


@needs_signatures
def test_the_page_is_current():
    written = (Path(__file__).parents[2] / "docs" / "what-compiles.md").read_text()
    assert written == page() + "\n", "run: python -m tools.what_compiles > docs/what-compiles.md"
