import pytest

from benchmarks import gpu as benchmark
from benchmarks import measure
from benchmarks.measure import Outcome


@pytest.mark.parametrize("program", ["adam_step", "select_particles"])
def test_plait_is_checked_and_timed(program, gpu, monkeypatch):
    monkeypatch.setattr(measure, "MIN_SECONDS", 0)
    outcome = benchmark.Trial(program, 1000, ["plait"]).time("plait")
    assert outcome.status == "ok" and outcome.seconds and outcome.bytes_moved > 4000


def test_goals_are_judged_against_the_best_peer_that_ran():
    outcomes = {}
    for program, own, best in [("adam_step", 1.0, 1.1), ("drop_blocked", 1.0, 8.0), ("binned_mean", 2.0, 2.0)]:
        each = [Outcome("ok", own, bytes_moved=90), Outcome("ok", 99.0), Outcome("ok", best), *[Outcome("wrong")] * 2]
        outcomes |= {(program, name): outcome for name, outcome in zip(("plait", *benchmark.PEERS), each, strict=True)}
    assert list(benchmark.goals(outcomes, bandwidth=100)) == [
        ("3 of 3 programs agree with NumPy", True),
        ("irregular: 2.83 times as fast as the best peer (goal: 2.0)", True),
        ("dense: 1.10 times as fast as the best peer (goal: 1.2)", False),
        ("adam_step: 90% of a copy's bandwidth (goal: 80%)", True),
    ]
    outcomes["binned_mean", "plait"] = Outcome("failed")
    assert [met for _, met in benchmark.goals(outcomes, bandwidth=100)] == [False, False, False, True]
    assert "failed" in benchmark.table(outcomes, bandwidth=100)
