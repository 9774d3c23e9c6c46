import ctypes

import numpy as np
import pytest

from plait.codegen.builder import Builder, Module
from plait.runtime.loader import load


def call(body, *arguments, module=None):
    """Compiles and runs `body`, which gets an int64 for each number and a pointer for each array."""
    module = module or Module()
    with module.function("main", [np.int64] * len(arguments), returns=np.int64) as (b, values):
        pairs = zip(values, arguments, strict=True)
        b.leave(b.coerce(body(b, *(v.pointer(x.dtype) if np.ndim(x) else v for v, x in pairs)), np.dtype(np.int64)))
    library = load(str(module))
    main = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (len(arguments) + 1))(library.address("main"))
    return main(*(x.ctypes.data if np.ndim(x) else x for x in arguments))


@pytest.mark.parametrize(("start", "stop", "step"), [(0, 10, 1), (3, 11, 4), (5, 5, 1), (7, 2, 1), (9, 0, -2)])
def test_loops_count_like_range(start, stop, step):
    def body(b, start, stop):
        total = b.variable(0)
        with b.loop(start, stop, step) as i:
            total.value += i
        return total.value

    assert call(body, start, stop) == sum(range(start, stop, step))


def test_branches_and_early_exits():
    def collatz_steps(b, start):
        n, steps = b.variable(start), b.variable(0)
        with b.forever() as way_out:
            way_out.when(n.value == 1)
            with b.when(n.value & 1 == 0):
                n.value >>= 1
            with b.otherwise():
                n.value = 3 * n.value + 1
            steps.value += 1
        return steps.value

    assert call(collatz_steps, 27) == 111


def test_otherwise_must_follow_when():
    b = Builder(Module())
    with b.loop(0, 3):
        pass
    b.variable(0)
    with pytest.raises(SyntaxError), b.otherwise():
        pass


def test_an_instruction_is_reused_only_while_in_scope():
    def body(b, x):
        assert (x + 1).name == (x + 1).name
        with b.when(x < 0):
            b.leave(x * 3)
        return x * 3 + 1

    assert (call(body, -2), call(body, 2)) == (-6, 7)


def test_masked_and_gathered_memory():
    def body(b, source, target):
        lane = b.vector(range(4))
        target.store(0, source.load(0, 4, lane < 3), lane > 0)
        target[7 - lane] = source[lane // 2]
        return 0

    target = np.full(9, -1)
    call(body, np.array([10, 20, 30]), target)
    assert target.tolist() == [-1, 20, 30, 0, 20, 20, 10, 10, -1]


def test_calls_tables_and_the_stack():
    module = Module()
    with module.function("square", [np.int64], returns=np.int64) as (b, (x,)):
        b.leave(x * x)

    def body(b, index):
        cells = b.stack(np.int64, 2)
        cells[0] = b.call("square", b.table(np.array([2, 3, 5]))[index])
        cells[1] = b.call(b.symbol("square"), 10)
        return cells[0] + cells[1]

    assert call(body, 2, module=module) == 125


def test_atomics_give_the_old_value():
    cell = np.array([5])
    assert call(lambda b, cell: cell.atomic("add", 2), cell) == 5
    assert call(lambda b, cell: cell.compare_and_swap(5, 0), cell) == 7
    assert call(lambda b, cell: cell.compare_and_swap(7, 1), cell) == 7
    assert cell == 1
