import numpy as np
import pytest

import plait
from plait.tools.advice import advice_for

X = np.random.default_rng(0).normal(size=100_000)


def centered(x):
    mean = x.mean()
    return x - mean


def test_each_step_has_its_lines_time_and_bytes():
    report, first = plait.explain(lambda x: np.unique(centered(x)), X), centered.__code__.co_firstlineno
    total, difference = report.kernels[:2]
    assert [line for _, line in total.sources] == [first + 1]
    assert (total.bytes_moved, difference.bytes_moved) == (X.nbytes + 8, 2 * X.nbytes + 8)
    assert len(report.steps) > len(report.kernels) and all(step.seconds > 0 for step in report.steps)
    assert all(step.bandwidth_share > 0 for step in report.steps)


@pytest.mark.parametrize(
    ("function", "elements"),
    [
        (lambda x, ids: x[:10] * 2, 20),
        (lambda x, ids: x[:100, None] * x[:100], 200 + 100 * 100),
        (lambda x, ids: x[ids], 3 * 1000),
        (lambda x, ids: x[ids][ids < 500], 1000 + 2 * 1000 + 500),
    ],
)
def test_bytes_count_the_elements_that_are_reached(function, elements):
    report = plait.explain(plait.jit(function, strict=True), X, np.arange(1000))
    assert sum(step.bytes_moved for step in report.steps) == pytest.approx(8 * elements, rel=0.02)


def test_timing_a_plan_that_writes_changes_nothing():
    def bump(x):
        x += 1

    x = X.copy()
    assert plait.explain(bump, x).kernels[0].bytes_moved == 2 * X.nbytes and np.array_equal(x, X)


def test_the_text_shows_source_steps_and_advice():
    text = str(plait.explain(centered, X))
    assert "level: replay" in text and "k1 |     return x - mean" in text.replace("k1    |", "k1 |")
    assert "every thread needs this total" in text and "Two passes" in text and "define " not in text
    detailed = plait.explain(centered, X).text(code=True)
    assert "define " in detailed and "kernel 1, assembly:" in detailed and "reduce(" in detailed


def test_an_effect_and_a_fallback_are_noted_at_their_lines():
    def noisy(x):
        print(end="")
        return np.vectorize(abs)(x[:5] * 2)

    report, first = plait.explain(plait.jit(noisy, strict=True), X), noisy.__code__.co_firstlineno
    assert [(note.kind, note.source.line - first) for note in report.notes][:2] == [("retrace", 1), ("fallback", 2)]
    assert "print or log it outside" in report.notes[0].advice and "np.where" in report.notes[1].advice


def test_a_function_that_is_not_compiled_says_what_to_write():
    def loop(x):
        return sum(x[k] * 2 for k in range(len(x)))

    report = plait.explain(loop, X)
    assert report.level == "numpy" and "operations on whole arrays" in str(report) and "whole arrays" in report.html()


def test_an_unknown_reason_gets_general_advice():
    assert "What compiles" in advice_for("something new")


def test_a_gpu_report_has_ptx_and_no_times():
    report = plait.explain(centered, X, device="cuda")
    assert report.kernels[0].seconds is None and ".entry" in report.text(code=True) and "<svg" in report.html()


def test_code_without_source_and_with_control_characters():
    scope = {}
    exec(compile("def f(x):\n    return x + 1", "gone\x1b[2J.py", "exec"), scope)
    text = str(plait.explain(scope["f"], X))
    assert "kernel 0" in text and "\x1b" not in text


def test_a_notebook_cell_goes_by_its_number(run_python, tmp_path):
    text = run_python(
        """
        from IPython import InteractiveShell
        from traitlets.config import Config
        shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        shell.run_cell("import numpy as np, plait\\ndef f(x):\\n    return x + 1", store_history=True)
        shell.run_cell("print(plait.explain(f, np.ones(9)))")
    """,
        IPYTHONDIR=str(tmp_path),
    )
    assert text.startswith("f (In[1]:2)") and "k0 |     return x + 1" in text and "ipython-input" not in text


def test_completion_offers_names_that_are_not_loaded(run_python):
    assert run_python("import plait; print({*plait.__all__, '__version__'} <= set(dir(plait)))") == "True"


def test_the_tools_load_only_on_demand(run_python):
    assert run_python("import sys, plait; print([name for name in sys.modules if 'plait.tools' in name])") == "[]"
