"""The emulator must notice the mistakes that a GPU would punish."""

import numpy as np
import pytest
from emulator.fibers import Kernel

from plait.codegen.builder import Module
from plait.codegen.cuda.threads import BLOCK, RELAXED, WARP, kernel_in
from plait.ir.primitives import INT64

pytestmark = pytest.mark.usefixtures("machine")


def launch(body, blocks=1):
    module, out = Module(), np.zeros(BLOCK, np.int64)
    with kernel_in(module) as thread:
        body(thread, thread.memory("out", INT64))
    Kernel(str(module)).launch(blocks, [out.ctypes.data])
    return out


def test_shuffles_and_ballots():
    def body(thread, out):
        votes = thread.ballot(thread.lane < thread.warp).to(INT64)
        out[thread.number] = thread.shuffle(thread.number << 40, thread.lane ^ 5) + votes

    number = np.arange(BLOCK)
    np.testing.assert_array_equal(launch(body), ((number ^ 5) << 40) + (1 << number // WARP) - 1)


@pytest.mark.parametrize("waits", [True, False])
def test_a_missing_barrier_shows(waits):
    def body(thread, out):
        shared = thread.shared("numbers", INT64, BLOCK)
        shared[thread.number] = thread.number
        if waits:
            thread.wait_for_block()
        out[thread.number] = shared[BLOCK - 1 - thread.number]

    assert np.array_equal(launch(body), np.arange(BLOCK)[::-1]) == waits


def test_a_swap_that_is_not_retried_loses():
    assert launch(lambda thread, out: out.compare_and_swap(out[0], out[0] + 1, RELAXED))[0] < BLOCK


@pytest.mark.parametrize(
    ("wait", "complaint"),
    [(lambda t: t.wait_for_block(), "one barrier"), (lambda t: t.shuffle(t.lane, t.lane), "never come")],
)
def test_waiting_in_a_branch_is_an_error(wait, complaint):
    def body(thread, out):
        with thread.b.when(thread.lane < 7):
            wait(thread)

    with pytest.raises(AssertionError, match=complaint):
        launch(body)
    assert launch(lambda thread, out: out.atomic("add", 1, RELAXED), blocks=3)[0] == 3 * BLOCK
