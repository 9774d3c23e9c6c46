"""One pass over keys, which finds their range and about how many are distinct."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from plait.codegen.algorithms.keys import GOLDEN, code_of
from plait.codegen.cuda import atomics
from plait.codegen.cuda.routines import Routine, filled, size_of
from plait.codegen.cuda.teams import Running, Team
from plait.codegen.cuda.threads import BLOCK, RELAXED, UINT32, Thread
from plait.codegen.reductions import Reducer
from plait.codegen.values import UINT64, Pointer, Value, intrinsic, smaller
from plait.ir.primitives import INT64
from plait.runtime.gpu import DeviceArray, Gpu

WORTH_A_SURVEY = 1 << 15  # keys
_AT_ONCE = 8
_REGISTER_BITS = BLOCK.bit_length() - 1


class Survey(NamedTuple):
    lowest: int  # code, as an int64
    span: int  # from there to the highest
    distinct: int  # within about 7%, and at least 180


def hashed(word: Value, seed: Pointer) -> Value:
    """An address seeds the hash: under a fixed one, some keys would always take quadratic time."""
    mixed = (word.to(UINT64) ^ seed.address.to(UINT64)) * GOLDEN
    return (mixed ^ (mixed >> 32)) * GOLDEN


@Routine
def _survey(thread: Thread, threads: Value, count: Value, keys: Pointer, found: Pointer) -> None:
    """`found` gets HyperLogLog's registers, then the highest code, and the highest complement of one."""
    b, highest = thread.b, Reducer("maximum", UINT64)
    ends, registers = [Running(b, highest) for _ in range(2)], thread.shared("registers", UINT32, BLOCK)
    registers[thread.number] = 0
    thread.wait_for_block()
    with thread.across_grid(threads) as i:
        for code in [code_of(keys[smaller(i + k * threads, count - 1)]).to(UINT64) for k in range(_AT_ONCE)]:
            for end, value in zip(ends, (code, ~code), strict=True):
                end.absorb((value,))
            bits = hashed(code, found)
            register = registers + (bits >> 64 - _REGISTER_BITS)
            rank = intrinsic("ctlz", (bits >> 32 - _REGISTER_BITS).to(UINT32)) + 1
            with b.when(register[0] < rank, rare=True):
                register.atomic("umax", rank, RELAXED)
    thread.wait_for_block()
    atomics.combine(found + thread.number, "maximum", registers[thread.number].to(UINT64))
    for number, end in enumerate(ends, BLOCK):
        [value] = Team(thread, BLOCK).reduce(highest, end.state)
        with b.when(thread.number == 0):
            atomics.combine(found + number, "maximum", value)


def survey(gpu: Gpu, keys: DeviceArray) -> Survey:
    """It waits for the GPU."""
    count, found = size_of(keys), filled(gpu, BLOCK + 2, UINT64, 0)
    _survey(gpu, -(-count // _AT_ONCE), count, keys, found)
    registers, highest, lowest = (words := gpu.download(found))[:BLOCK], words[BLOCK], ~words[BLOCK + 1]
    distinct = 0.718 * BLOCK**2 / np.sum(0.5**registers)
    return Survey(int(lowest.astype(INT64)), int(highest - lowest), int(distinct))
