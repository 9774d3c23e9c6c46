"""How far ahead of an access to ask for memory.

Hardware prefetchers lose a stream that is read in bursts, between stretches of arithmetic or one row at a time.
Asking ahead makes such kernels two to three times as fast.
"""

from collections.abc import Sequence

from plait.codegen.cpu.lanes import Place
from plait.ir import sizes
from plait.ir.kernel import Chunk, Loaded, Loop, Span
from plait.ir.sizes import Index, Size

CACHE_LINE = 64
_STREAM_DISTANCE = 4096  # bytes


def distance_ahead(offset: Size, nest: Sequence[Loop], place: Place) -> Size | None:
    """In elements, for a vector access at `offset` inside the loops of `nest`; None if it is no stream."""
    used = set(sizes.atoms(offset))
    if any(isinstance(atom, Loaded | Chunk) for atom in used):
        return None
    if nest[0].variable not in used and not any(isinstance(atom, Span) for atom in used):
        return None  # every row reads it, so it is in the cache
    remaining = _STREAM_DISTANCE // place.memory.dtype.itemsize
    for loop in reversed(nest):
        if loop.variable in used:
            short = isinstance(loop.variable, Index) and isinstance(loop.extent, int) and loop.extent <= remaining
            if not short or loop is nest[0]:
                step = sizes.split(offset, loop.variable)[0]
                return None if any(isinstance(atom, sizes.Varying) for atom in sizes.atoms(step)) else step * remaining
            assert isinstance(loop.extent, int)
            remaining = -(-remaining // max(loop.extent, 1))
    return None
