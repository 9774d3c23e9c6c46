import pytest

from benchmarks import run
from benchmarks.__main__ import main
from benchmarks.measure import Outcome


@pytest.fixture(autouse=True)
def no_copy(monkeypatch):
    monkeypatch.setattr(run, "copy_bandwidth", lambda: 40e9)


def test_failures_and_timeouts_do_not_end_the_run():
    results = run.run(["haversine"], ["small"], ["missing", "numpy"], time_limit=0)
    assert [outcome.status for outcome in results.warm.values()] == ["failed", "timeout"]


def test_saved_results_print_the_same_again(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(run, "FIRST_CALL_CONTENDERS", ["numpy"])
    saved = tmp_path / "results.json"
    main(["--programs", "adam_step", "--sizes", "small", "--contenders", "numpy", "--save", str(saved)])
    printed = capsys.readouterr().out
    main(["--load", str(saved)])
    assert "| adam_step" in printed
    assert capsys.readouterr().out == printed
    results, key = run.Results.read(saved), ("small", "adam_step", "numpy")
    assert results.warm[key].status == results.first[key].status == "ok"


def test_several_rounds_give_their_median_unless_one_went_wrong():
    rounds = [Outcome("ok", seconds) for seconds in (3.0, 1.0, 9.0)]
    assert run.typical(rounds).seconds == 3.0
    assert run.typical([*rounds, Outcome("wrong")]).status == "wrong"
