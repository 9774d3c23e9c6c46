import pytest

from benchmarks import measure
from benchmarks.contenders import Contender
from benchmarks.workloads import haversine


class Given(Contender):
    def __init__(self, function):
        self.function = function

    def program(self, name):
        return self.function


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(measure, "MIN_SECONDS", 0.01)


def test_a_right_answer_is_timed():
    outcome = measure.warm_call(Contender(), "heat_steps", 1000)
    assert outcome.status == "ok"
    assert outcome.seconds is not None


def test_a_missing_program_is_absent():
    assert measure.warm_call(Given(None), "haversine", 1000).status == "absent"


@pytest.mark.parametrize("errors", [[1, 0], [0, 1]], ids=["first call", "later call"])
def test_a_wrong_answer_is_not_timed(errors):
    errors = iter(errors)
    outcome = measure.warm_call(Given(lambda *angles: haversine(*angles) + next(errors)), "haversine", 1000)
    assert outcome == measure.Outcome("wrong", detail="result 0 differs in 1000 of 1000 values")


def test_written_arguments_are_renewed_before_they_drift(monkeypatch):
    monkeypatch.setattr(measure, "CALLS_PER_COPY", 3)
    copies = []

    def fresh_call():
        calls = []
        copies.append(calls)
        return lambda: calls.append(None)

    measure.median_seconds(fresh_call, writes=True)
    assert len(copies) > 1
    assert max(map(len, copies)) <= 3
