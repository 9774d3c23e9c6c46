import numpy as np
import pytest

from plait.runtime.workers import num_threads


def test_the_count_can_be_set(threads):
    threads(np.int64(5))
    assert num_threads() == 5


@pytest.mark.parametrize(("count", "error"), [(0, ValueError), (10**6, ValueError), (2.0, TypeError)])
def test_a_bad_count_is_refused(threads, count, error):
    with pytest.raises(error):
        threads(count)


def test_the_default_comes_from_the_settings(run_python):
    assert run_python("from plait.runtime.workers import *; print(num_threads())", PLAIT_NUM_THREADS="7") == "7"
