"""Every call that compiles has the right gradient, or says that it has none. `--every-call` checks them all."""

import random
import warnings

import numpy as np
import pytest

import plait
from benchmarks import calls

GIVEN = calls.Inputs(10, 4)
STEP = 1e-6


def floats_among(names):
    return [name for name in names if np.asarray(GIVEN.value(name)).dtype == float]


def pytest_generate_tests(metafunc):
    every = [each for line in calls.lines() for call in line.calls for each in calls.along_each_axis(call)]
    # Single precision drowns a difference, a subnormal's slope overflows, and `empty` holds anything.
    every = [call for call in every if not any(word in call for word in ("32", "64)", "f4", "e-310", "empty"))]
    every = [call for call in every if floats_among(calls.function_of([call])[1])]
    metafunc.parametrize("call", every if metafunc.config.option.every_call else random.Random(0).sample(every, 40))


def test_the_gradient_is_right_or_refused(call):
    function, names = calls.function_of([call])
    rng, constants = np.random.default_rng(0), {name: GIVEN.value(name) for name in names}
    variables = {name: constants.pop(name) for name in floats_among(names)}
    variables = {name: x + rng.uniform(0, 1e-2, x.shape) * (name == "s") for name, x in variables.items()}

    def loss(variables):
        own = {name: x.copy() for name, x in variables.items()}
        total = 0.0
        for made in (function(**own, **constants), *own.values()):
            for part in made if isinstance(made, tuple | list) else [made]:
                if isinstance(part, np.ndarray | np.generic | float) and np.asarray(part).dtype.kind in "fc":
                    flat = np.ravel(part).real
                    total = total + np.where(np.isfinite(flat), flat * np.cos(np.arange(flat.size)), 0).sum()
        return total

    direction = {name: rng.standard_normal(x.shape) for name, x in variables.items()}
    with warnings.catch_warnings(action="ignore"):
        try:
            gradient = plait.grad(loss)(variables)
        except plait.DerivativeError as error:
            pytest.skip(str(error))
        ahead, behind = (loss({k: x + way * direction[k] for k, x in variables.items()}) for way in (STEP, -STEP))
    slope = sum(np.sum(gradient[name] * direction[name]) for name in variables)
    assert slope == pytest.approx((ahead - behind) / (2 * STEP), rel=1e-4, abs=1e-5)
