import numpy as np

from plait.codegen.cpu import support
from plait.codegen.cpu.support import pooled_empty

BYTE = np.dtype(np.uint8)
PRELUDE = """
        import numpy as np
        from plait.codegen.cpu.support import idle_bytes, pooled_empty
        def block(size):
            return pooled_empty(size, np.dtype(np.uint8))
"""


def test_blocks_are_aligned_and_reused_for_similar_sizes():
    address = pooled_empty(1_000_000, BYTE).ctypes.data
    assert address % 64 == 0
    assert {pooled_empty(size, BYTE).ctypes.data for size in (950_000, 1_040_000, (1000, 999))} == {address}
    assert pooled_empty(300_000, BYTE).ctypes.data != address


def test_live_arrays_never_share_memory():
    random, live = np.random.default_rng(0), {}
    for step in range(3000):
        slot = random.integers(400)
        if slot in live:
            array, mark = live.pop(slot)
            assert array[0] == array[-1] == array[len(array) // 2] == mark
        live[slot] = pooled_empty(int(random.integers(2**16, 2**18)), BYTE), step % 256
        live[slot][0][:] = step % 256


def test_results_can_be_resized():
    array = pooled_empty(20_000, np.dtype(np.int64))
    array[:] = np.arange(20_000)
    for size in (19_000, 500_000, 10, 0):
        array.resize(size, refcheck=False)
        assert np.array_equal(array[:19_000], np.arange(min(size, 19_000)))
        assert not array[19_000:].any()


def test_zeros_are_zero_in_a_used_block():
    pooled_empty(10**5, BYTE)[:] = 1
    assert not support._support().pooling.copy().run(np.zeros, 10**5, BYTE).any()


def test_the_oldest_idle_blocks_go_first(run_python):
    program = f"""{PRELUDE}
        block(2**20)
        block(2**18)
        block(2**19)
        print(idle_bytes() >> 18)
        block(2**22)
        print(idle_bytes() >> 18)
    """
    assert run_python(program, PLAIT_POOL_BYTES=str(6 * 2**18)).split() == ["3", "3"]


def test_the_pool_is_bounded_in_count_and_can_be_off(run_python):
    program = f"""{PRELUDE}
        [block(2**16) for _ in range(1000)]
        print(idle_bytes() >> 16)
    """
    assert (run_python(program), run_python(program, PLAIT_POOL_BYTES="0")) == ("256", "0")


def test_a_repeated_call_takes_no_page_faults(run_python):
    program = f"""{PRELUDE}
        import resource
        for size in range(40):
            if size == 1:
                before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            block(40_000_000 - size * 1000).fill(1)
        survivor = block(10**6)  # Freed as the interpreter exits.
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """
    assert int(run_python(program)) < 40
