"""Odd inputs, other libraries, errors and functions without source all give NumPy's outcome."""

import contextlib
import subprocess
import sys
import traceback

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from differential import agrees, forced, outcome
from samples import function

import plait

X = np.arange(1.0, 7.0)

INPUTS = [
    *["np.array(3.0)", "np.zeros((0, 3))", "np.float32(2)", "3", "True", "[1, 2]", "(1.0, 2)", "range(3)", "None"],
    *["'text'", "np.ones((2, 3), order='F')", "X[::-2]", "np.broadcast_to(1.0, (3, 4))", "np.ones((1,) * 40)"],
    *["np.frombuffer(b'abcd', 'u1')", "np.zeros(25, 'u1')[1:].view('f8')", "X.astype('>f8')", "X.astype('g')"],
    *["X.astype('e')", "X.astype('q')", "X * 1j", "np.array(['a'])", "np.array([1], 'M8[s]')", "np.zeros(2, 'i4,f4')"],
    *["np.array([1, None])", "X.view(np.recarray)", "np.ma.array([1, 2], mask=[0, 1])", "X[None].view(np.matrix)"],
    *["pd.Series(X)", "pd.DataFrame({'a': X})"],
]
BODIES = ["x * 2 + 1, np.sum(x), np.where(x, x, x)", "x[...], x == x, np.asarray(x).shape", "x += x; x[x > 3]"]


@pytest.fixture(params=[contextlib.nullcontext, forced])
def cost_rule(request):
    with request.param():
        yield


@pytest.mark.parametrize("source", INPUTS)
def test_an_odd_input_after_an_ordinary_one(source, cost_rule):
    for plain in map(function, BODIES):
        jitted = plait.jit(plain)
        jitted(X.copy())
        for _ in range(2):
            got, want = (outcome(lambda f=f: f(eval(source, globals() | {"X": X.copy()})), ()) for f in (jitted, plain))
            assert repr(got) == repr(want)


def test_a_memory_map_is_written(tmp_path, cost_rule):
    mapped = np.memmap(tmp_path / "data", float, "w+", shape=6)
    jitted = plait.jit(function("x += 1; np.asarray(x)[1:] *= 2; x[1:]"))
    assert [type(jitted(mapped)) for _ in range(2)] == [np.memmap] * 2
    assert np.fromfile(tmp_path / "data").tolist() == [2, 6, 6, 6, 6, 6]


def with_pandas(x):
    frame, limit = pd.DataFrame({"value": x * 2, "large": x > 2}), len(x) - 1
    frame.loc[0, "value"] += 1
    return frame.groupby("large").value.sum().to_numpy() + 1, len(frame.query("value > @limit")), limit


def with_scipy(x):
    target = x * 2
    best = scipy.optimize.minimize(lambda guess: ((guess - target) ** 2).sum(), x * 0).x
    return (2 * scipy.sparse.eye(len(x)).tocsr()) @ (best.round() + 1)


@pytest.mark.parametrize("plain", [with_pandas, with_scipy])
def test_the_work_around_another_library_compiles(plain):
    jitted = plait.jit(plain)
    with forced():
        assert repr([jitted(X), jitted(X)]) == repr([plain(X)] * 2)
    assert plait.stats(jitted).launches >= 4


@pytest.mark.parametrize(
    "line",
    [
        *["x + y[:4]", "x[:4] += y", "x[1:] = y", "np.where(x > 0, x, y[1:])", "x[y[1:] > 0]", "x[x > 3] + y[y > 5]"],
        *["x.sum(1)", "x.max(axis=-2)", "np.cumsum(x, 3)", "x.transpose(1, 0)", "x.sum((0, 0))"],
        *["y += 0.5", "np.add(x, x, out=y)", "x.astype(int, casting='safe')", "x & x", "y.astype('i1') + 300"],
    ],
)
def test_an_error_is_numpys_at_the_users_line_and_leaves_the_arguments_as_numpy_does(line):
    plain = function(f"x += 1; y *= 2; {line}; x += 1; x", "x, y")
    outcomes = []
    for called in (plain, plait.jit(plain), plait.jit(plain, strict=True)):
        x, y = X.copy(), np.arange(6)
        with pytest.raises((ValueError, TypeError, IndexError, OverflowError)) as caught:
            called(x, y)
        frames = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == plain.__code__.co_filename]
        outcomes.append((caught.type, str(caught.value), frames[-1].lineno, x.tolist(), y.tolist()))
    assert outcomes[0] == outcomes[1] == outcomes[2]


def test_functions_from_exec_and_eval_compile():
    for plain in (function("x * 2 + 1"), eval("lambda x: x * 2 + 1")):
        assert plait.stats(agrees(plain, X)).launches == 2


def test_a_function_from_the_repl_compiles():
    typed = "import numpy as np, plait\n@plait.jit(strict=True)\ndef f(x): return x * 2\n\n"
    typed += "f(np.ones(2)), plait.stats(f).launches\n"
    done = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True, timeout=120)
    assert done.stdout.strip() == "(array([2., 2.]), 1)"
