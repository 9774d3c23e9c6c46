"""Every case of contract_cases.py gives NumPy's answer: by default, and forced to compile small arrays."""

import contract_cases
import pytest
from contract_cases import CASES, assert_same, observe
from differential import forced

import plait


@pytest.mark.parametrize("name", CASES)
def test_case_agrees_with_numpy(name):
    function, builders, exact = CASES[name]
    assert_same(observe(plait.jit(function), builders), observe(function, builders), exact)


@pytest.mark.parametrize("name", CASES)
def test_case_agrees_with_numpy_when_small_and_forced(name, monkeypatch):
    small = 4099
    monkeypatch.setattr(contract_cases, "N", small)
    monkeypatch.setattr(contract_cases.ints, "__defaults__", (small, *contract_cases.ints.__defaults__[1:]))
    monkeypatch.setattr(contract_cases.reals, "__defaults__", (small, *contract_cases.reals.__defaults__[1:]))
    with forced():
        test_case_agrees_with_numpy(name)


def test_four_cases_in_five_run_a_kernel():
    compiled = 0
    for function, builders, _ in CASES.values():
        jitted = plait.jit(function)
        observe(jitted, builders)
        compiled += plait.stats(jitted).launches > 0
    assert compiled >= 0.8 * len(CASES)
