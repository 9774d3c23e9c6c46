"""Scans in one pass: each block takes a tile of the rows, and learns from the earlier tiles what comes before it.

Tiles are the leaves of a tree in which a node has 32 children. The last tile under a node publishes the node's total,
and what precedes a tile is the sum of its ancestors' earlier siblings. Unlike a look-back that stops at the first
finished prefix, this adds the same terms in the same order on every run, and no chain of waits is longer than the
tree is high.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from plait.codegen.cuda.teams import Running, Team, choose, nothing
from plait.codegen.cuda.threads import BLOCK, RELAXED, UINT32, WARP, Thread
from plait.codegen.reductions import Reducer, State
from plait.codegen.values import UINT64, Pointer, Value
from plait.ir.primitives import INT64

# A word holds half of a total and says that it is there, so that no fence need order a flag behind a value.
_HALVES, _PUBLISHED = 2, 1 << 32
_BITS_OF_A_LEVEL = WARP.bit_length() - 1


@dataclass(frozen=True)
class Tree:
    """A parameter: the address of `tree_words` words that start as zeros. The first counts the tickets."""

    carry: Hashable


def tree_words(tiles: int) -> int:
    return 1 + 2 * tiles * _HALVES


def take_ticket(thread: Thread, tree: Pointer) -> Value:
    """The block's tile. Blocks start in any order, but one that has a ticket waits only for blocks that are running."""
    ticket = thread.shared("ticket", INT64, 1)
    with thread.b.when(thread.number == 0):
        ticket[0] = tree.atomic("add", 1, RELAXED)
    thread.wait_for_block()
    return ticket[0]


class LookBack:
    def __init__(self, thread: Thread, tree: Pointer, reducer: Reducer, tile: Value) -> None:
        self._thread, self._tree, self._reducer, self._tile = thread, tree, reducer, tile

    def before_warp(self, of_warp: State) -> State:
        """Given the total of each warp's rows, that of all earlier rows. All threads of the block must call it."""
        thread, reducer, block = self._thread, self._reducer, Team(self._thread, BLOCK)
        in_tile, total = block.scan(reducer, choose(thread.lane == WARP - 1, of_warp, nothing(thread.b, reducer)))
        with thread.b.when(thread.warp == 0):
            self._publish(total)
        return reducer.merge(block.reduce(reducer, self._earlier_sibling(level=thread.warp)), in_tile)

    def _ancestor(self, level: Value) -> Value:
        return self._tile >> level * _BITS_OF_A_LEVEL

    def _words(self, level: Value, node: Value) -> list[Pointer]:
        """Each level gets half of the room that is left."""
        room = 2 * self._thread.blocks
        first = self._tree.view(UINT64) + (1 + (room - (room >> level) + node) * _HALVES)
        return [first + half for half in range(-(-self._reducer.dtype.itemsize // 4))]

    def _publish(self, total: State) -> None:
        thread, b = self._thread, self._thread.b
        level, subtree = b.variable(0), Running(b, self._reducer, total)
        with b.forever() as done:
            node, [value] = self._ancestor(level.value), subtree.state
            bits = (value.view(f"u{value.dtype.itemsize}") if value.dtype.kind == "f" else value).to(UINT64)
            with b.when(thread.lane == 0):
                for half, word in enumerate(self._words(level.value, node)):
                    word.atomic_store((bits >> 32 * half).to(UINT32).to(UINT64) | _PUBLISHED, RELAXED)
            done.when(node & (WARP - 1) != WARP - 1)
            earlier = Team(thread, WARP).reduce(self._reducer, self._earlier_sibling(level.value))
            subtree.state = self._reducer.merge(earlier, subtree.state)
            level.value += 1

    def _earlier_sibling(self, level: Value) -> State:
        """Each lane waits for the total of one, if there are that many."""
        b, own, dtype = self._thread.b, self._ancestor(level), self._reducer.dtype
        sibling, total = (own & -WARP) + self._thread.lane, Running(b, self._reducer)
        with b.when(sibling < own), b.forever() as found:
            halves = [word.atomic_load(RELAXED) for word in self._words(level, sibling)]
            bits = halves[0].to(UINT32).to(UINT64) | (halves[1] << 32 if halves[1:] else 0)
            total.state = (bits.to(f"u{dtype.itemsize}").view(dtype) if dtype.kind == "f" else bits.to(dtype),)
            found.when(halves[0] & halves[-1] >= _PUBLISHED)
        return total.state
