import ctypes

import numpy as np
import pytest

from plait.codegen.builder import Module
from plait.codegen.cpu.linker import UNOPTIMIZED, Linker
from plait.ir.primitives import INT64
from plait.runtime import counters
from plait.runtime.loader import LinkError


def step(number, scale):
    """A function that adds `number * scale` to a total, with a helper, a table and memory that all steps share."""
    module = Module()
    with module.function("scaled", [INT64], INT64) as (b, (x,)):
        b.leave(x * scale)
    with module.function(f"step{number}", []) as (b, _):
        b.static("total", INT64)[0] += b.call("scaled", b.table(np.arange(200))[number])
    return module


def total_of_steps(count, scale):
    linker, module = Linker(), Module()
    with module.function("run", [], INT64, UNOPTIMIZED) as (b, _):
        for number in range(count):
            linker.add(step(number, scale))
            b.call(f"step{number}", returns=None)
        b.leave(b.static("total", INT64)[0])
    library = linker.link(module)
    return ctypes.CFUNCTYPE(ctypes.c_int64)(library.address("run"))()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_parts_share_functions_tables_and_memory(threads, count):
    threads(count)
    assert total_of_steps(10, scale=count) == 45 * count


def test_many_functions_make_few_parts():
    before = counters.compiles
    assert total_of_steps(200, scale=7) == 7 * sum(range(200))
    assert counters.compiles - before < 70


def test_a_part_that_is_on_disk_is_not_compiled_again():
    total_of_steps(3, scale=8)
    before = counters.compiles
    assert total_of_steps(3, scale=9) == 27
    assert counters.compiles == before + 1


def test_a_name_that_no_part_defines_is_an_error():
    module = Module()
    with module.function("f", []) as (b, _):
        b.call("nowhere", returns=None)
    with pytest.raises(LinkError, match="nowhere"):
        Linker().link(module)
