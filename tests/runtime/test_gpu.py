from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
from plait.runtime.gpu import describe, gpu_at


def test_work_on_the_next_stream_gives_its_result(gpu):
    double, x = plait.jit(lambda x: x * 2, strict=True), plait.to_device(np.arange(5000), "cuda")
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(gpu_at(0).on_next_stream(double), x) for _ in range(4)]
    assert all(np.array_equal(plait.to_device(f.result(), "cpu"), np.arange(5000) * 2) for f in futures)


def test_work_follows_the_submitters_stream_and_is_waited_for(machine):
    from emulator.cupy import cuda

    double, x = plait.jit(lambda x: x * 2, strict=True), plait.to_device(np.arange(9), "cuda:1")
    with cuda.Stream(7):
        works = [gpu_at(1).on_next_stream(work) for work in (double, double, lambda x: (double(x), 1 / 0))]
    first, second = (stream.ptr for stream in gpu_at(1).streams)
    for work, stream in zip(works, (first, second, first), strict=True):
        machine.events.clear()
        with ThreadPoolExecutor(1) as pool:
            error = pool.submit(work, x).exception()
        assert isinstance(error, ZeroDivisionError if work is works[-1] else type(None))
        assert machine.events[0] == ("follow", 1, stream, 7) and machine.events[-1] == ("wait", 1, stream, 0)
        assert ("launch", 1, stream, 0) in machine.events and machine.count("follow") > 1  # again for new memory


@pytest.mark.parametrize(("key", "span"), [(np.s_[:], (0, 96)), (np.s_[::-1, 1:3], (8, 88)), (np.s_[1, 2:3], (48, 56))])
def test_the_span_of_a_view(gpu, key, span):
    x = plait.to_device(np.zeros((3, 4)), "cuda")
    assert tuple(end - describe(x).address for end in describe(x[key]).span) == span
