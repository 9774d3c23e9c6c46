"""Compares a compiled function with the undecorated one."""

import copy
import warnings
from unittest import mock

import numpy as np
from contract_cases import assert_same

import plait
from plait.frontend import jit as jit_module


def forced():
    """A block in which the cost rule is off, as under PLAIT_FORCE=1."""
    changed = jit_module.settings()._replace(force=True)
    return mock.patch.object(jit_module, "settings", lambda: changed)


def clone(value):
    """A deep copy in which an array keeps its strides and flags."""
    if type(value) is not np.ndarray or not value.size or value.dtype.hasobject:
        return copy.deepcopy(value)
    reach = [stride * (length - 1) for stride, length in zip(value.strides, value.shape, strict=True)]
    memory = np.zeros(sum(map(abs, reach)) + value.itemsize, np.uint8)
    twin = np.ndarray(value.shape, value.dtype, memory, -sum(step for step in reach if step < 0), value.strides)
    twin[...] = value
    twin.flags.writeable = value.flags.writeable
    return twin


def arrays_in(value):
    if isinstance(value, tuple | list):
        return [array for part in value for array in arrays_in(part)]
    return [value] if isinstance(value, np.ndarray) else []


def memory_of(result, args):
    """The order of each result's axes in memory, whether it is writeable, and what it is or overlaps."""
    results = arrays_in(result)
    facts = []
    for array in results:
        steps = [abs(stride) for stride, length in zip(array.strides, array.shape, strict=True) if length > 1]
        facts.append((np.argsort(steps, kind="stable").tolist() if array.size else [], array.flags.writeable))
        facts.append([(array is other, np.shares_memory(array, other)) for other in results + arrays_in(args)])
    return facts


def outcome(function, args):
    args = tuple(map(clone, args))
    with warnings.catch_warnings(action="ignore"):
        try:
            result = function(*args)
        except plait.FallbackError:
            raise
        except Exception as error:
            result = type(error)
    return result, args, memory_of(result, args)


def agrees_on(function, calls, *, exact=True, strict=True):
    """Makes each call twice, so that both tracing and replay are compared. Gives the decorated function."""
    jitted = plait.jit(function, strict=strict)
    for args in [*calls, *calls]:
        assert_same(outcome(jitted, args), outcome(function, args), exact)
    return jitted


def agrees(function, *args, exact=True):
    """The call must succeed, compile whole and replay."""
    with warnings.catch_warnings(action="ignore"):
        function(*map(clone, args))
    jitted = agrees_on(function, [args], exact=exact)
    assert plait.stats(jitted).traces == 1, plait.explain(jitted, *args)
    return jitted


def falls_back(function, *args, exact=True):
    """NumPy runs part of the call, or raises, and the outcome is the same with the cost rule on or off."""
    agrees_on(function, [args], exact=exact, strict=False)
    try:
        assert isinstance(agrees_on(function, [args]) and outcome(function, args)[0], type), "nothing fell back"
    except plait.FallbackError:
        return
