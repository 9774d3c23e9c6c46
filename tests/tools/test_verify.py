import numpy as np
import pytest

import plait
from plait.tracing import dispatch
from plait.tracing.context import current
from plait.tracing.table import rule_for

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=5000)


def pipeline(x, out):
    y = np.exp(x) - x.mean()
    z = np.maximum(y, 0.5)
    picked = z[x > x.mean()]
    out[:10] = np.sin(picked[:10])
    return np.cumsum(picked), np.sum(picked)


@pytest.fixture
def inject(monkeypatch):
    def inject(function, rule):
        monkeypatch.setattr(dispatch, "rule_for", lambda wanted: rule if wanted is function else rule_for(wanted))

    return inject


def blamed_line(function, *args):
    with pytest.raises(plait.VerificationError) as caught:
        plait.verify(function, *args)
    assert str(caught.value).startswith(f"{__file__}:{caught.value.source.line}: ")
    return caught.value.source.line - function.__code__.co_firstlineno


@pytest.mark.parametrize(
    ("function", "rule", "line"),
    [
        (np.exp, lambda x: np.exp(x) * (1 + 1e-12), 1),
        (np.maximum, lambda a, b: np.minimum(a, b), 2),
        (np.maximum, lambda a, b: np.maximum(a, b) * (1 + 2**-52), 2),
        (np.sin, lambda x: np.cos(x), 4),
        (np.cumsum, lambda x: np.cumsum(x)[1:], 5),
        (np.sum, lambda x: np.sum(x[1:]), 5),
        (np.sum, lambda x: np.sum(x, dtype=np.float32), 5),
    ],
)
def test_a_wrong_rule_is_found_at_its_line(inject, function, rule, line):
    inject(function, rule)
    assert blamed_line(pipeline, X, np.zeros(20)) == line


def test_a_wrong_rule_is_found_in_a_decorated_helper(inject):
    inject(np.maximum, lambda a, b: np.minimum(a, b))
    helper, usual = plait.jit(pipeline, strict=True), type(plait.jit(abs)).__call__
    with pytest.raises(plait.VerificationError) as caught:
        plait.verify(lambda x: helper(x, np.zeros(20)), X)
    assert caught.value.source.line == pipeline.__code__.co_firstlineno + 2 and type(helper).__call__ is usual


def test_a_verdict_says_that_derivatives_are_not_checked():
    verdict = plait.verify(plait.grad(lambda x: (x * x).sum()), X)
    assert verdict.derivatives and "not checked" in repr(verdict) and not plait.verify(np.sort, X).derivatives


def test_a_fault_that_shows_only_when_fused(inject):
    inject(np.maximum, lambda a, b: np.maximum(a, b + bool(len(current().journal))))
    assert blamed_line(pipeline, X, np.zeros(20)) == 2


def test_a_missing_exception_is_a_fault(inject):
    inject(np.take, lambda x, ids: np.take(x, ids, mode="clip"))
    assert blamed_line(lambda x, ids: np.take(x, ids), X, np.array([1, 9000])) == 0


def test_rounding_is_allowed_and_the_arguments_are_left_alone():
    out = np.zeros(20)
    verdict = plait.verify(plait.jit(pipeline), X, out=out)
    assert not verdict.exact and not out.any()
    assert ("exp", "it is rounded differently") in [each[1:] for each in verdict.allowed]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - x.mean()).sum(),
        lambda x: np.flatnonzero(np.log(np.exp(x)) == x),
        lambda x: (x.reshape(-1, 4) * 2).T.sum(1) - 1,
        lambda x: np.logaddexp.reduce(x.reshape(-1, 4) * 2, axis=1),
        lambda x: np.argsort(np.round(x)),
        lambda x: (np.partition(x, 70), np.argpartition(np.round(x), [5, -9])),
        lambda x: np.full((100_000, 2), 0.1, np.float32).sum(axis=0) + x.astype(np.float32).std(),
        lambda x: (x * 1e30).astype(np.int32),
        lambda x: np.fft.rfft(x) * np.exp(1j * x[:2501]),
        lambda x: np.tanh(x.reshape(-1, 5) @ x[:5]) + np.random.rand(1000),
        plait.grad(lambda x: np.sum(np.sin(x) * x)),
    ],
)
def test_what_the_contract_allows_passes(function):
    verdict = plait.verify(function, X)
    assert verdict.exact or verdict.allowed


def test_work_that_did_not_compile_is_named():
    assert "fallback" in repr(plait.verify(lambda x: np.vectorize(abs)(x + 1), X))


def test_aliasing_arguments_stay_aliased():
    def shift(a, b):
        a += 1
        assert b[0] == 2

    x = np.arange(9)
    assert plait.verify(shift, x, x[1:]).exact


def test_an_exception_of_both_is_passed_on():
    with pytest.raises(IndexError):
        plait.verify(lambda x, ids: x[ids], X, np.array([9000]))


def test_a_call_that_cannot_be_repeated_is_refused():
    with pytest.raises(ValueError, match="as arguments"):
        plait.verify(lambda x: x + RANDOM.random(len(x)), X)
    assert plait.verify(lambda x, random: x + random.random(len(x)), X, RANDOM).exact
