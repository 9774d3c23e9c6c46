"""Runs a kernel's LLVM IR on the CPU. Each thread of a block is a fiber, which runs until it has to wait for others.

The order is as unkind as the hardware's may be: blocks run scrambled, lanes run up in one block and down in the next,
a warp runs as far ahead of the others as it can, and every compare-and-swap first lets its neighbors in. Threads that
wait for each other at different instructions are an error, and shared memory starts as garbage.
"""

import ctypes
import functools
import re

import numpy as np

from plait.codegen.builder import Module
from plait.codegen.cuda.threads import BLOCK, ENTRY, WARP
from plait.ir.primitives import BOOL, INT64
from plait.runtime import loader

_STACK_BYTES, _CONTEXT_WORDS, _JUMP_WORDS = 1 << 16, 1024, 64
_READY, _DONE, _AT_BARRIER, _WITH_LANES = range(4)
_SCHEDULER = BLOCK  # the number of its jump buffer
_KERNEL, _WORDS, _BLOCK, _BLOCKS, _THREAD = range(5)
_FAULTS = {1: "lanes wait for others that never come", 2: "a block's threads do not meet at one barrier"}


class _Memory:
    """The scheduler's state. A thread's `site` is the instruction that it waits at."""

    def __init__(self, b):
        self.b, self.now = b, b.static("now", INT64, 5)
        names = ("state", "site", "members", "offer", "source", "answer")
        self.state, self.site, self.members, self.offer, self.source, self.answer = (
            b.static(name, INT64, BLOCK) for name in names
        )
        self.jumps = b.static("jumps", INT64, (BLOCK + 1) * _JUMP_WORDS)

    def switch(self, here, there):
        self.b.call("switch", self.jumps + here * _JUMP_WORDS, self.jumps + there * _JUMP_WORDS, returns=None)


def _define_switching(module):
    """libc makes the fibers. Its `_longjmp` moves between them without the system call that `swapcontext` takes."""
    for name, leave, more in (("switch", "_longjmp", [1]), ("enter", "setcontext", [])):
        with (
            module.function(name, [INT64, INT64], attributes="noinline") as (b, (here, there)),
            b.when(b.call("_setjmp", here, returns=np.int32) == 0),
        ):
            b.call(leave, there, *more, returns=None)
    module.declarations["_setjmp"] += " returns_twice"

    with module.function("emulated_wait", [INT64] * 5, INT64) as (b, details):
        m = _Memory(b)
        thread = m.now[_THREAD]
        for column, value in zip((m.state, m.site, m.members, m.offer, m.source), details, strict=True):
            column[thread] = value
        m.switch(thread, _SCHEDULER)
        b.leave(m.answer[thread])
    with module.function("emulated_register", [INT64], INT64) as (b, (number,)):
        b.leave(_Memory(b).now[number])
    with module.function("fiber", []) as (b, _), b.forever():
        b.call("emulated_wait", _DONE, 0, 0, 0, 0)
        now = _Memory(b).now
        b.call(now[_KERNEL], now[_WORDS], returns=None)

    with module.function("start", [INT64, INT64]) as (b, (contexts, stacks)), b.loop(0, BLOCK) as thread:
        m, context = _Memory(b), contexts.pointer(INT64) + thread * _CONTEXT_WORDS
        b.call("getcontext", context, returns=None)
        context[1], context[2], context[4] = 0, stacks + thread * _STACK_BYTES, _STACK_BYTES  # uc_link and uc_stack
        b.call("makecontext", context, b.symbol("fiber"), 0, returns=None)
        m.now[_THREAD] = thread
        b.call("enter", m.jumps + _SCHEDULER * _JUMP_WORDS, context, returns=None)


def _release_lanes(m, first):
    """Lets each group of lanes go on whose members are all at one instruction."""
    b = m.b
    with b.loop(first, first + WARP) as thread, b.when(m.state[thread] == _WITH_LANES):
        members, complete, votes = m.members[thread], b.variable(True, BOOL), b.variable(0)
        with b.when(members & -members == 1 << (thread - first)):
            with b.loop(first, first + WARP) as other, b.when(members >> (other - first) & 1 != 0):
                there = (m.state[other] == _WITH_LANES) & (m.site[other] == m.site[thread])
                reads_a_member = (m.source[other] < 0) | (members >> (m.source[other] & 31) & 1 != 0)
                complete.value &= there & (m.members[other] == members) & reads_a_member
                votes.value |= (m.offer[other] & 1) << (other - first)
            with b.loop(first, first + WARP) as other, b.when(complete.value & (members >> (other - first) & 1 != 0)):
                m.state[other], m.answer[other] = _READY, votes.value
                with b.when(m.source[other] >= 0):
                    m.answer[other] = m.offer[first + m.source[other]]


def _run_warp(m, first, flip):
    b = m.b
    with b.forever() as stuck:
        ran = b.variable(False, BOOL)
        with b.loop(first, first + WARP) as turn, b.when(m.state[turn ^ flip] == _READY):
            m.now[_THREAD], ran.value = turn ^ flip, True
            m.switch(_SCHEDULER, turn ^ flip)
        stuck.when(~ran.value)
        _release_lanes(m, first)


def _define_scheduler(module):
    with module.function("run_block", [INT64] * 4, INT64) as (b, launch):
        m = _Memory(b)
        for number, value in enumerate(launch):
            m.now[number] = value
        backward = -(launch[_BLOCK] & 1)
        with b.forever():
            with b.loop(0, BLOCK) as thread:
                m.state[thread] = _READY
            with b.loop(0, BLOCK, WARP) as first:
                _run_warp(m, first ^ (backward & (BLOCK - WARP)), backward & (WARP - 1))
            with b.loop(0, BLOCK) as thread:
                with b.when(m.state[thread] == _WITH_LANES):
                    b.leave(b.constant(1))
                with b.when((m.state[thread] != m.state[0]) | (m.site[thread] != m.site[0])):
                    b.leave(b.constant(2))
            with b.when(m.state[0] == _DONE):
                b.leave(b.constant(0))


class _Scheduler:
    def __init__(self):
        module = Module()
        _define_switching(module)
        _define_scheduler(module)
        self._library = library = loader.Library(str(module))
        for name in ("emulated_wait", "emulated_register"):
            loader.define_symbol(name, library.address(name))
        self._memory = np.zeros(BLOCK * _CONTEXT_WORDS, np.int64), np.zeros(BLOCK * _STACK_BYTES, np.uint8)
        self.run_block = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(library.address("run_block"))
        self.restart()

    def restart(self):
        start = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(self._library.address("start"))
        start(*(memory.ctypes.data for memory in self._memory))


_scheduler = functools.cache(_Scheduler)

_STAND_INS = f"""
declare i64 @emulated_wait(i64, i64, i64, i64, i64)
declare i64 @emulated_register(i64)
define internal i32 @emulated.register(i64 %number) noinline {{
  %wide = call i64 @emulated_register(i64 %number)
  %value = trunc i64 %wide to i32
  ret i32 %value
}}
define internal i32 @emulated.shuffle(i64 %site, i32 %members, i32 %value, i32 %lane, i32 %clamp) noinline {{
  %m = zext i32 %members to i64
  %v = zext i32 %value to i64
  %l = sext i32 %lane to i64
  %wide = call i64 @emulated_wait(i64 {_WITH_LANES}, i64 %site, i64 %m, i64 %v, i64 %l)
  %answer = trunc i64 %wide to i32
  ret i32 %answer
}}
define internal i32 @emulated.ballot(i64 %site, i32 %members, i1 %vote) noinline {{
  %v = zext i1 %vote to i32
  %answer = call i32 @emulated.shuffle(i64 %site, i32 %members, i32 %v, i32 -1, i32 0)
  ret i32 %answer
}}
"""
_REGISTERS = {"tid": _THREAD, "ctaid": _BLOCK, "nctaid": _BLOCKS}
_REWRITES = {
    r"^declare .*@llvm\.nvvm.*$": lambda found: "",
    r"@llvm.nvvm.read.ptx.sreg.(\w+).x\(": lambda found: f"@emulated.register(i64 {_REGISTERS[found[1]]}",
    r"@llvm.nvvm.shfl.sync.idx.i32\(": lambda found: f"@emulated.shuffle(i64 {found.start()}, ",
    r"@llvm.nvvm.vote.ballot.sync\(": lambda found: f"@emulated.ballot(i64 {found.start()}, ",
    r"void @llvm.nvvm.bar.warp.sync\((.*)\)": lambda found: (
        f"i32 @emulated.ballot(i64 {found.start()}, {found[1]}, i1 0)"
    ),
    r"void @llvm.nvvm.barrier.*": lambda found: _wait(_AT_BARRIER, found.start()),
    r"^.* = cmpxchg ": lambda found: f"call {_wait(_READY, 0)}\n{found[0]}",
    r"addrspacecast": lambda found: "bitcast",
    r"internal addrspace\(3\) global": lambda found: "global",
    r'addrspace\(\d\)|ptx_kernel|syncscope\("device"\)|^ *fence .*': lambda found: "",
}


def _wait(state, site):
    return f"i64 @emulated_wait(i64 {state}, i64 {site}, i64 0, i64 0, i64 0)"


class Kernel:
    def __init__(self, text):
        _scheduler()
        self.parameters = re.search(f"@{ENTRY}\\((.*?)\\)", text)[1].count("i64")
        shared = re.findall(r"@(\w+) = internal addrspace\(3\) global \[(\d+)", text)
        for pattern, replacement in _REWRITES.items():
            text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
        module = Module()
        with module.function("unpack", [INT64]) as (b, (words,)):
            b.call(ENTRY, *(words.pointer(INT64)[k] for k in range(self.parameters)), returns=None)
        self._library = loader.load("\n".join([text, _STAND_INS, module.definitions["unpack"]]))
        self._shared = [(self._library.address(name), int(size)) for name, size in shared]

    def launch(self, blocks, words):
        assert len(words) == self.parameters and 0 < blocks < 2**31
        words, entry = np.array(words, np.int64), self._library.address("unpack")
        for block in np.random.default_rng(blocks).permutation(blocks).tolist():
            for address, size in self._shared:
                ctypes.memset(address, 0xA5, size)
            if fault := _scheduler().run_block(entry, words.ctypes.data, block, blocks):
                _scheduler().restart()
                raise AssertionError(_FAULTS[fault])
