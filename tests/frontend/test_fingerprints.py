import numpy as np
import pytest

from plait.frontend.fingerprints import MOST_BYTES_COPIED, fingerprint


@pytest.mark.parametrize("n", [9, MOST_BYTES_COPIED + 21])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[3:], np.s_[1::2]])
def test_a_change_to_any_byte_shows(n, view):
    x = np.zeros(2 * n, np.uint8)[view]
    before = fingerprint(x)
    for at in (0, 5, len(x) // 2, -1):
        x[at] = 128
        assert fingerprint(x) != before
        x[at] = 0
        assert fingerprint(x) == before


def test_changes_that_would_cancel_in_a_sum_show():
    x = np.random.default_rng(0).random(MOST_BYTES_COPIED)
    assert len({fingerprint(y) for y in (x, -x, x[::-1].copy(), np.sort(x), np.roll(x, 1))}) == 5


def test_a_stretched_array_is_read_once():
    assert fingerprint(np.broadcast_to(1.0, (10**6, 10**6))) != fingerprint(np.broadcast_to(2.0, (10**6, 10**6)))
