"""Finds bands: runs of kernels, such as the steps of a stencil, in which a row needs only nearby rows of the others.

A *sweep* has a loop over rows, and touches what the band writes only at a fixed distance from the row at hand.
Between the sweeps may come *borders*, which touch it only in its first and last rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plait.ir import sizes
from plait.ir.kernel import Accumulate, Keep, Kernel, Load, Store, walk
from plait.ir.plan import Allocate, Buffer, Launch, Plan, Release, Reuse, Step
from plait.ir.sizes import Index, Size

_MOST_SWEEPS, _MOST_KERNELS = 8, 32  # More would gain little, and put off Ctrl-C.
_FURTHEST = 8  # rows


class Band(NamedTuple):
    steps: Sequence[Step]  # It allocates before it releases.
    kernels: list[Kernel]
    sweeps: list[Kernel]
    rows: Size  # the steps of the longest sweep
    row_bytes: Size
    reach: int  # Steps of two sweeps that are further apart than this share no memory that either writes.
    margin: int  # Only so many of the first and last steps share any with a border.


def with_bands(plan: Plan) -> list[Step | Band]:
    """The steps of the first stretch, with each band in place of its own."""
    steps, memory = plan.stretches[0].steps, _memory(plan)
    result: list[Step | Band] = []
    start = 0
    while start < len(steps):
        longest = None
        for end in _possible_ends(steps, start):
            if not (band := _band(steps[start:end], plan, memory)):
                break
            longest = band if _pays(band, plan, memory) else longest
        result.append(longest or steps[start])
        start += len(longest.steps) if longest else 1
    return result


def _pays(band: Band, plan: Plan, memory: dict[Buffer, Buffer]) -> bool:
    """Whether sweeps hand rows on, and the borders, which get one thread, write only rows of the sweeps' arrays."""
    written = {node for sweep in band.sweeps for node in sweep.written}
    read = {element.node for sweep in band.sweeps for element in sweep.loads}
    swept = {memory[plan.buffers[node]] for node in written | read}
    small_borders = all(memory[plan.buffers[node]] in swept for kernel in band.kernels for node in kernel.written)
    return small_borders and not written.isdisjoint(read)


def _memory(plan: Plan) -> dict[Buffer, Buffer]:
    """The buffer for which each one's memory was allocated."""
    owners = {buffer: buffer for buffer in plan.buffers.values()}
    for step in plan.steps:
        if isinstance(step, Reuse):
            owners[step.buffer] = owners[step.donor]
    return owners


def _possible_ends(steps: Sequence[Step], start: int) -> Iterator[int]:
    released = False
    for at in range(start, len(steps)):
        match steps[at]:
            case Launch(kernel) if _has_independent_rows(kernel):
                yield at + 1
            case Release() if at > start:
                released = True
            case Allocate() if at > start and not released:  # so the band needs no more memory at once than they do
                pass
            case Reuse() if at > start:
                pass
            case _:
                return


def _has_independent_rows(kernel: Kernel) -> bool:
    """And cannot run out of scratch memory."""
    folds = kernel.outer and kernel.outer.folds
    return not (folds or kernel.blocks or kernel.chunks or any(isinstance(x, Keep) for x in walk(kernel.body)))


def _band(steps: Sequence[Step], plan: Plan, memory: dict[Buffer, Buffer]) -> Band | None:
    kernels = [step.kernel for step in steps if isinstance(step, Launch)]
    written = {memory[plan.buffers[node]] for kernel in kernels for node in kernel.written}
    pitches: dict[Buffer, Size] = {}
    extents: dict[Kernel, Size] = {}
    shifts: list[Size] = []
    border_rows: list[Size] = []
    for kernel in kernels:
        touched = []
        for node, at in (each.element for each in walk(kernel.body) if isinstance(each, Load | Store)):
            if (owner := memory[buffer := plan.buffers[node]]) in written:
                pitch = sizes.product(buffer.shape[1:]) * buffer.dtype.itemsize
                if not at or pitches.setdefault(owner, pitch) != pitch:
                    return None
                touched.append(at[0])
        row = kernel.outer and kernel.outer.variable
        if isinstance(row, Index) and row in sizes.atoms(*touched):
            extents[kernel] = row.extent
            shifts += [at - row.size for at in touched]
        elif any(isinstance(each, Accumulate) for each in walk(kernel.body)):  # too much for one thread, perhaps
            return None
        else:
            border_rows += touched
    if kernels[0] not in extents or len(extents) > _MOST_SWEEPS or len(kernels) > _MOST_KERNELS:
        return None

    first = extents[kernels[0]]
    tops = [row for row in border_rows if isinstance(row, int) and row <= _FURTHEST]
    bottoms = [row - first for row in border_rows if row not in tops]
    near = _near(shifts), _near([extent - first for extent in extents.values()]), _near(bottoms)
    if near[0] is None or near[1] is None or near[2] is None:
        return None
    low, high, longer = min(near[0]), max(near[0]), max(near[1])
    margin = max([0, *(row + 1 - low for row in tops), *(longer + high - row for row in near[2])])
    return Band(steps, kernels, list(extents), first + longer, sum(pitches.values()), high - low, margin)


def _near(distances: Sequence[Size]) -> list[int] | None:
    """The distances, if each is a small number."""
    small = [distance for distance in distances if isinstance(distance, int) and abs(distance) <= _FURTHEST]
    return small if len(small) == len(distances) else None
