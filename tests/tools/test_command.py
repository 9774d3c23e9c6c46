import os
import subprocess
import sys

import pytest

SCRIPT = """
import atexit, os, pickle, sys
os.environ["PLAIT_NUM_THREADS"] = "3"
import numpy as np, plait
import neighbor

MODE = "a"

@plait.jit
def scale(x, n):
    for _ in range(n):
        x = x * 2 if MODE == "a" else x + 1
    return x

@plait.jit
def unused(x):
    return x

print(sys.argv, __name__, __file__, sys.path[0], sys.stdin.read())
print(scale(np.ones(4), 2), scale(np.ones(4), 2), scale(np.ones(4), 3))
MODE = "b"
print(scale(np.ones(4), 3), scale(np.ones(4, "f"), 3), scale(np.ones(1), 3))
atexit.register(lambda: print(pickle.loads(pickle.dumps(scale)) is scale))
os.chdir("..")
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments, **environment):
        options = {"cwd": tmp_path, "env": os.environ | environment, "input": "typed", "timeout": 120}
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)

    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "neighbor.py").touch()
    return run


def test_a_script_runs_unchanged_and_is_reported_on(python, tmp_path):
    (tmp_path / "code" / "script.py").write_text(SCRIPT + "sys.exit(7)")
    command = "code/script.py", "--html", "-h", "--", "a b"
    plain, watched = python(*command), python("-m", "plait", "explain", *command)
    assert (watched.returncode, watched.stdout) == (7, plain.stdout) and plain.stdout.endswith("True\n")
    for fact in (
        "level: replay",
        "calls: 6",
        "3 threads",
        "traces: 5",
        "`n == 2`",
        "`MODE == 'a'`",
        "1-d float32",
        "x: float64[1]",
    ):
        assert fact in watched.stderr
    assert "unused" not in watched.stderr and watched.stderr.endswith("--html FILE.html code/script.py\n")


def test_derivatives_are_reported_under_their_functions(python, tmp_path):
    (tmp_path / "script.py").write_text("""import numpy as np, plait
def loss(w, n):
    return sum((w * w).sum() for _ in range(n))
def other(w):
    return (w + 1).sum()
w = np.ones(4)
plait.grad(loss)(w, 1), plait.grad(loss)(w, 2), plait.grad(other)(w), plait.jvp(other, (w,), (w,))
plait.vjp(other, w)[1](1.0)""")
    report = python("-m", "plait", "explain", "script.py").stderr
    names = "grad(loss) (script.py:2)", "grad(other) (script.py:4)", "jvp(other)", "vjp(other)", "a pullback"
    assert all(f"\n{name}" in report for name in names) and "`n == 1`" in report and "transforms.py" not in report


def test_a_call_under_autograd_is_reported_as_compiled(python, tmp_path):
    (tmp_path / "script.py").write_text("""import plait, torch
@plait.jit
def layer(x):
    return x * x
layer(torch.ones(9, requires_grad=True)).sum().backward()""")
    report = python("-m", "plait", "explain", "script.py").stderr
    assert all(f"\n{name} (script.py:2)\nlevel: replay" in report for name in ("layer", "backward(layer)"))
    assert report.count("level: ") == 2


@pytest.mark.parametrize("source", ["print(1); {}[2]", "raise KeyboardInterrupt", "raise SystemExit('no')", "def"])
def test_a_script_fails_as_it_would_alone(python, tmp_path, source):
    (tmp_path / "script.py").write_text(source)
    plain, watched = python("script.py"), python("-m", "plait", "explain", "script.py")
    assert (watched.returncode, watched.stdout) == (plain.returncode, plain.stdout)
    assert watched.stderr == plain.stderr + "\nplait: no decorated function was called\n"


def test_the_page_is_written_where_it_was_asked_for(python, tmp_path):
    (tmp_path / "code" / "script.py").write_text(SCRIPT)
    assert python("-m", "plait", "explain", "--html", "out.html", "--code", "code/script.py").returncode == 0
    assert all(part in (tmp_path / "out.html").read_text() for part in ("guard failed", "<svg", "assembly"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.py"], "cannot read missing.py"),
        (["--html", "code/neighbor.py", "code/neighbor.py"], "ends in .html"),
        (["--html", "nowhere/out.html", "code/neighbor.py"], "cannot write"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(python, arguments, cause):
    done = python("-m", "plait", "explain", *arguments)
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.skipif(sys.version_info < (3, 13), reason="the REPL keeps no source")
def test_the_repl_shows_what_was_typed():
    typed = "import numpy as np, plait\ndef f(x):\n    return x + 1\n\nplait.explain(f, np.ones(9))\n"
    done = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True, timeout=120)
    assert "k0 |     return x + 1" in done.stdout


def test_info_and_clearing_the_cache(python, tmp_path):
    (shelf := tmp_path / "code" / "ab").mkdir()
    (shelf / ("ab" * 32)).touch()
    (shelf / "notes.txt").touch()
    info = python("-m", "plait", "info", PLAIT_CACHE_DIR=str(tmp_path), PLAIT_NUM_THREADS="5").stdout.splitlines()
    assert {"PLAIT_NUM_THREADS 5", "cache 1 entry, 0.0 MB"} <= {" ".join(line.split()) for line in info}
    assert python("-m", "plait", "cache", "clear", PLAIT_CACHE_DIR=str(tmp_path)).returncode == 0
    assert [path.name for path in shelf.iterdir()] == ["notes.txt"] and (tmp_path / "code" / "neighbor.py").exists()
