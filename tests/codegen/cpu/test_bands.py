import numpy as np
import pytest
from plans import plan_of

from plait.codegen.cpu.bands import Band, with_bands

grid = np.random.default_rng(0).random((200, 100))


def bands_of(function):
    return [step for step in with_bands(plan_of(function, grid)) if isinstance(step, Band)]


def smooth(u):
    u[1:-1] = u[2:] + u[:-2] - u[1:-1] / 3


def test_the_steps_of_a_stencil_and_their_borders_are_one_band():
    def three_steps(u):
        for _ in range(3):
            smooth(u)

    [band] = bands_of(three_steps)
    assert len(band.kernels) > len(band.sweeps) >= 3 and band.reach == 2


def flip(u):
    u[1:-1] += u[-2:0:-1]


def add_a_middle_row(u):
    u[1:-1] = u[2:] + u[50]


def shift_far(u):
    u[20:] = u[:-20] * 2


def center(u):
    u -= u.max()


@pytest.mark.parametrize("step", [flip, add_a_middle_row, shift_far, center])
def test_a_step_that_needs_distant_rows_ends_a_band(step):
    def three_steps(u):
        smooth(u)
        step(u)
        smooth(u)

    assert all(len(band.sweeps) < 3 for band in bands_of(three_steps))


def test_long_rows_of_another_array_are_no_border():
    """They would run on one thread."""

    def beside_a_stencil(u, x):
        smooth(u)
        smooth(u)
        return np.stack([np.sqrt(x), 1 / x])

    plan = plan_of(beside_a_stencil, grid, np.ones(9999))
    banded = [kernel for step in with_bands(plan) if isinstance(step, Band) for kernel in step.kernels]
    assert not any(plan.graph.outputs[0].node in kernel.written for kernel in banded)
