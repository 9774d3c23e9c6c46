import os
import time
from pathlib import Path

import pytest

from benchmarks.worker import CallFailed, Worker


def test_one_process_serves_calls_and_outlives_their_errors():
    with Worker() as worker:
        process = worker.call(os.getpid)
        with pytest.raises(CallFailed, match="ZeroDivisionError"):
            worker.call(divmod, 1, 0)
        assert worker.call(os.getpid) == process != os.getpid()


def test_a_call_over_its_limit_is_killed_and_the_next_gets_a_new_process():
    with Worker() as worker:
        process = worker.call(os.getpid)
        with pytest.raises(TimeoutError):
            worker.call(time.sleep, 600, time_limit=0.05)
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)
        assert worker.call(os.getpid) != process


def test_a_crash_is_a_failure():
    with Worker() as worker:
        with pytest.raises(CallFailed, match="exit code 3"):
            worker.call(os._exit, 3)
        assert worker.call(abs, -1) == 1


def test_the_cache_starts_empty_and_is_removed():
    with Worker() as worker:
        cache = Path(worker.call(os.getenv, "PLAIT_CACHE_DIR"))
        assert list(cache.iterdir()) == []
    assert not cache.exists()
