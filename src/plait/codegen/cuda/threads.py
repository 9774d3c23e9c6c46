"""What a GPU adds to the builder: entry points, thread numbers, address spaces, barriers and shuffles."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from plait.codegen.builder import Builder, Module
from plait.codegen.values import INT32, UINT64, Pointer, Value, intrinsic
from plait.ir.primitives import INT64

WARP, BLOCK = 32, 256  # threads
WARPS = BLOCK // WARP
UINT32 = np.dtype(np.uint32)
RELAXED = 'syncscope("device") monotonic'
ENTRY = "entry"


class Thread:
    """The body of a kernel, which is always launched in blocks of `BLOCK` threads.

    Its parameters are int64 words. Asking for one by a key adds it; `keys` then tells the launcher what to pass.
    """

    def __init__(self, b: Builder, parameters: list[Value]) -> None:
        self.b, self._parameters = b, parameters
        self.keys: list[Any] = []
        self.number, self.block, self.blocks = (
            b.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", returns=UINT32).to(INT64) for name in ("tid", "ctaid", "nctaid")
        )
        self.lane, self.warp = self.number & (WARP - 1), self.number // WARP

    def word(self, key: Hashable) -> Value:
        if key not in self.keys:
            self._parameters.append(Value(self.b, f"%a{len(self.keys)}", INT64))
            self.keys.append(key)
        return self._parameters[self.keys.index(key)]

    def memory(self, key: Hashable, dtype: Any) -> Pointer:
        """A parameter that is an address in global memory."""
        return self._generic(1, self.b.pure(f"inttoptr {self.word(key)} to ptr addrspace(1)"), dtype)

    def shared(self, name: str, dtype: Any, count: int) -> Pointer:
        """Uninitialized memory that the threads of a block share."""
        size = count * np.dtype(dtype).itemsize
        self.b.module.definitions[name] = f"@{name} = internal addrspace(3) global [{size} x i8] undef, align 16"
        return self._generic(3, f"@{name}", dtype)

    def _generic(self, space: int, name: str, dtype: Any) -> Pointer:
        """LLVM follows the cast, and picks the instructions for that space."""
        return Pointer(self.b, self.b.pure(f"addrspacecast ptr addrspace({space}) {name} to ptr"), np.dtype(dtype))

    @contextlib.contextmanager
    def across_grid(self, count: Value) -> Iterator[Value]:
        """A loop over `range(count)` whose steps all threads share, neighbors taking neighbors."""
        with self.b.loop(self.block * BLOCK + self.number, count, self.blocks * BLOCK) as i:
            yield i

    # Waiting. Every thread that is waited for must reach the same call.

    def wait_for_block(self) -> None:
        self.b.call("llvm.nvvm.barrier.cta.sync.aligned.all", self.b.constant(0, INT32), returns=None)

    def wait_for_lanes(self, members: Value) -> None:
        self.b.call("llvm.nvvm.bar.warp.sync", members, returns=None)

    def fence(self) -> None:
        """Other blocks see this thread's earlier accesses before its later ones."""
        self.b.emit('fence syncscope("device") seq_cst')

    def shuffle(self, value: Value, lane: Value, members: Value | None = None) -> Value:
        """The `value` of another lane. `members` has a bit for each lane that takes part; by default all do."""
        b, dtype = self.b, value.dtype
        if dtype.itemsize == 8:
            low, high = (self.shuffle((value.view(UINT64) >> at).to(UINT32), lane, members) for at in (0, 32))
            return (low.to(UINT64) | high.to(UINT64) << 32).view(dtype)
        word = value.view(UINT32) if dtype.itemsize == 4 else value.to(UINT32)
        operands = b.constant(-1, UINT32) if members is None else members, word, lane.to(INT32), b.constant(31, INT32)
        word = b.call("llvm.nvvm.shfl.sync.idx.i32", *operands, returns=UINT32)
        return word.view(dtype) if dtype.itemsize == 4 else word.to(dtype)

    def ballot(self, vote: Value) -> Value:
        """A bit for each lane of the warp."""
        return self.b.call("llvm.nvvm.vote.ballot.sync", self.b.constant(-1, UINT32), vote, returns=UINT32)


def count_bits(bits: Value) -> Value:
    return intrinsic("ctpop", bits).to(INT64)


@contextlib.contextmanager
def kernel_in(module: Module) -> Iterator[Thread]:
    with module.function(ENTRY, [], attributes=f'"nvvm.maxntid"="{BLOCK}"') as (b, parameters):
        yield Thread(b, parameters)
    module.definitions[ENTRY] = module.definitions[ENTRY].replace("define", "define ptx_kernel", 1)
