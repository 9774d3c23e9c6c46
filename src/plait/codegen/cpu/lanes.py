"""Memory access and scans across the lanes of a vector."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from plait.codegen import elementwise
from plait.codegen.builder import Builder, Variable
from plait.codegen.values import INT32, Pointer, Value, intrinsic, smaller, where
from plait.ir.primitives import BOOL, INT64
from plait.runtime.machine_code import host_features

WIDEST_SHUFFLED_STRIDE = 4
_PAGE = 4096  # bytes, at the least


def has_mask_registers() -> bool:
    return "avx512bw" in host_features()


def register_bytes() -> int:
    return 64 if has_mask_registers() else 32 if "avx2" in host_features() else 16


class Lanes(NamedTuple):
    """How many elements the code at hand works on, and which of them count; all do if there is no mask."""

    width: int = 1
    mask: Value | None = None

    def narrowed(self, condition: Value) -> Lanes:
        return Lanes(self.width, condition.splat(self.width) if self.mask is None else self.mask & condition)


class Place(NamedTuple):
    """Lane `k` is at `memory[offset + k * stride]`; or, with no stride, at `memory[offset[k]]`."""

    memory: Pointer
    offset: Value
    stride: Value | None

    @property
    def is_uniform(self) -> bool:
        return self.stride is not None and self.stride.literal == 0

    @property
    def dense_stride(self) -> int:
        """The stride, if the lanes lie so close together that whole vectors are moved and shuffled; otherwise 0."""
        stride = None if self.stride is None else self.stride.literal
        return stride if isinstance(stride, int) and abs(stride) <= WIDEST_SHUFFLED_STRIDE else 0


def first_lanes(number: Value, lanes: int) -> Value:
    """The mask of the lanes below `number`, which is not negative."""
    narrow = np.dtype(f"i{min(4, max(1, 64 // lanes))}")
    return number.builder.vector(range(lanes), narrow) < smaller(number, lanes).to(narrow)


def count_lanes(mask: Value) -> Value:
    return intrinsic("ctpop", mask.bitmask()).to(INT64)


def running(value: Value, combine: Callable[[Value, Value], Value], identity: Value) -> Value:
    """Each lane combined with all those before it."""
    lanes, distance = value.lanes, 1
    while distance < lanes:
        value = combine(
            value.shuffle([k - distance if k >= distance else lanes for k in range(lanes)], identity), value
        )
        distance *= 2
    return value


def ranks(mask: Value) -> Value:
    """For each lane, how many before it are on."""
    ones = mask.to(np.int8)
    return (running(ones, Value.__add__, ones.like(0)) - ones).to(INT64)


def _spread(b: Builder, lanes: Lanes, stride: int) -> tuple[int, list[int], Value | None]:
    """For a small stride: where the stretch of memory starts, each lane's place in it, and the mask of those."""
    start = min(0, (lanes.width - 1) * stride)
    places = [lane * stride - start for lane in range(lanes.width)]
    if lanes.mask is None and abs(stride) == 1:
        return start, places, None
    active = b.constant(True, BOOL, lanes.width) if lanes.mask is None else lanes.mask
    return start, places, active.shuffle(_lane_at(places, abs(stride)), False)


def _lane_at(places: list[int], stride: int) -> list[int]:
    return [places.index(place) if place in places else len(places) for place in range(len(places) * stride)]


def _offsets(place: Place, width: int) -> Value:
    if place.stride is None:
        return place.offset
    return place.offset + place.stride * place.offset.builder.vector(range(width))


def load(place: Place, lanes: Lanes) -> Value:
    memory, offset, stride, b = place.memory, place.offset, place.dense_stride, place.memory.builder
    if place.is_uniform:
        return memory[offset]
    if stride == 1:
        return load_masked(memory, offset, lanes.width, lanes.mask)
    if memory.dtype == BOOL:  # bytes shuffle far faster than bits
        return load(place._replace(memory=memory.view(np.uint8)), lanes) != 0
    if stride:
        start, places, mask = _spread(b, lanes, stride)
        if mask is not None and lanes.mask is None and _lacks_masks(memory):
            return _load_with_gaps(memory + (offset + start), places, mask.lanes // 2)
        return load_masked(memory, offset + start, lanes.width * abs(stride), mask).shuffle(places)
    if place.stride is None or lanes.mask is not None:
        return memory.load(_offsets(place, lanes.width), mask=lanes.mask)
    # Unlike a gather, single loads are followed by the hardware's prefetcher.
    vector, first = b.constant(0, memory.dtype, lanes.width), memory + offset
    for lane in range(lanes.width):
        vector = vector.with_lane(lane, first[place.stride * lane])
    return vector


def _load_with_gaps(first: Pointer, places: list[int], half: int) -> Value:
    """Two overlapping loads that end at the last place. A masked load of narrow elements would take them one by one."""
    second = max(places) + 1 - half
    picks = [place if place < half else half + place - second for place in places]
    return first.load(0, half).shuffle(picks, first.load(second, half))


def _lacks_masks(memory: Pointer) -> bool:
    """Before AVX-512, x86 has none for narrow elements. LLVM would write a branch for each lane, and take seconds."""
    return memory.dtype.itemsize < 4 and "sse2" in host_features() and not has_mask_registers()


def load_masked(memory: Pointer, offset: Value, width: int, mask: Value | None) -> Value:
    """Lanes that are off read as 0."""
    if mask is None or width == 1 or not _lacks_masks(memory):
        return memory.load(offset, width, mask)
    b, first = memory.builder, memory + offset
    source = b.variable(first.address)
    # Where one lane may be read, so may all that are in its page.
    with b.when(~mask.any() | (first.address & (_PAGE - 1) > _PAGE - width * memory.dtype.itemsize), rare=True):
        copy = b.stack(memory.dtype, width)
        copy[0] = b.constant(0, memory.dtype, width)
        _copy_lanes(first, copy, mask)
        source.value = copy.address
    return where(mask, source.value.pointer(memory.dtype).load(0, width), 0)


def _copy_lanes(source: Pointer, target: Pointer, mask: Value) -> None:
    b, itemsize = mask.builder, source.dtype.itemsize
    for start in range(0, mask.lanes, 64):  # as many as a word has bits
        part = mask.shuffle(range(start, min(start + 64, mask.lanes))) if mask.lanes > 64 else mask
        old, new = ((memory + start).view(f"u{itemsize}") for memory in (source, target))
        with b.when(part.bitmask() & (part.bitmask() + 1) == 0):  # the first lanes, as at the end of a row
            old.copy_to(new, count_lanes(part))
        with b.otherwise(), true_lanes(part) as lane:
            new[lane] = old[lane]


def store(place: Place, value: Value, lanes: Lanes, combiner: str = "assign") -> None:
    """Lanes that meet at one element take their turns in order."""
    memory, offset, stride, value = place.memory, place.offset, place.dense_stride, value.splat(lanes.width)
    if lanes.width > 1 and not (stride in (1, -1) or (stride and has_mask_registers())):
        # Scatter instructions are no faster than this, and cannot combine.
        def store_one(at: Value, one: Value) -> None:
            store(Place(memory, at, at.like(0)), one, Lanes(), combiner)

        _for_each_lane(lanes, store_one, _offsets(place, lanes.width), value)
        return
    if combiner != "assign":
        value = elementwise.apply(combiner, load(place, lanes), value)
    if lanes.width == 1 or stride == 1:
        store_masked(memory, offset, value, lanes.mask)
    else:
        start, places, mask = _spread(value.builder, lanes, stride)
        store_masked(memory, offset + start, value.shuffle(_lane_at(places, abs(stride))), mask)


def store_masked(memory: Pointer, offset: Value, value: Value, mask: Value | None) -> None:
    if mask is not None and mask.lanes > 1 and _lacks_masks(memory):
        spilled = memory.builder.stack(memory.dtype, mask.lanes)
        spilled[0] = value.splat(mask.lanes)
        _copy_lanes(spilled, memory + offset, mask)
        return
    if mask is not None and mask.lanes > 1 and memory.dtype.kind != "f" and memory.dtype.itemsize < 8:
        # If LLVM 22 knows that one lane is on, it stores a narrowed integer at its old width (llvm-project#179489).
        mask &= memory.address != 0  # always true, but LLVM cannot know
    memory.store(offset, value, mask)


def _for_each_lane(lanes: Lanes, action: Callable[..., None], *vectors: Value) -> None:
    """Emits `action` for the lanes that are on, in order, with that lane of each vector."""
    b = vectors[0].builder
    spilled = [b.stack(vector.dtype, lanes.width) for vector in vectors]
    for memory, vector in zip(spilled, vectors, strict=True):
        memory[0] = vector.splat(lanes.width)
    if lanes.mask is None:
        group = min(lanes.width, 8)
        with b.loop(0, lanes.width, group) if group < lanes.width else contextlib.nullcontext(0) as first:
            for lane in range(group):
                action(*(memory[first + lane] for memory in spilled))
    else:
        with true_lanes(lanes.mask) as on:
            action(*(memory[on] for memory in spilled))


@contextlib.contextmanager
def true_lanes(mask: Value) -> Iterator[Value]:
    """A loop over the numbers of the lanes in which `mask` holds."""
    b = mask.builder
    left = b.variable(mask.bitmask())
    with b.forever() as way_out:
        bits = left.value
        way_out.when(bits == 0)
        yield intrinsic("cttz", bits).to(INT64)
        left.value = bits & (bits - 1)


def append_lanes(memory: Pointer, length: Variable, value: Value, lanes: Lanes) -> None:
    def append(one: Value) -> None:
        memory[length.value] = one
        length.value += 1

    _for_each_lane(lanes, append, value)


def store_packed(memory: Pointer, offset: Value, value: Value, mask: Value, spare: Value) -> None:
    """Stores the lanes that are on, side by side. If there is `spare` room for all lanes, it may write over it.

    LLVM's own ways are slow on most CPUs, and its generic one miscompiles vectors wider than a register.
    """
    b, wide = memory.builder, np.dtype(f"i{max(memory.dtype.itemsize, 4)}")
    width = register_bytes() // wide.itemsize
    if register_bytes() < 32 or mask.lanes < width:
        append_lanes(memory, b.variable(offset), value, Lanes(mask.lanes, mask))
        return
    narrow = value.dtype.itemsize < 4
    words = (value.to(wide) if narrow else value.view(wide)).splat(mask.lanes)
    pieces = []
    for first in range(0, mask.lanes, width):
        piece, keep = (vector.shuffle(range(first, first + width)) for vector in (words, mask))
        packed = _packed(piece, keep)
        pieces.append((offset, packed.to(value.dtype) if narrow else packed.view(value.dtype), count_lanes(keep)))
        offset += pieces[-1][-1]
    with b.when(spare):
        for at, packed, _ in pieces:
            memory[at] = packed
    with b.otherwise():
        for at, packed, count in pieces:
            store_masked(memory, at, packed, first_lanes(count, width))


def _packed(register: Value, mask: Value) -> Value:
    b = register.builder
    if has_mask_registers():
        name = f"llvm.x86.avx512.mask.compress.v{register.lanes}i{8 * register.dtype.itemsize}"
        return b.call(name, register, register.like(0), mask, returns=register.dtype, lanes=register.lanes)
    return _permuted(register, mask, _packing_orders(register.lanes))


def load_packed(memory: Pointer, offset: Value, mask: Value) -> Value:
    """Gives neighbors in memory to the lanes that are on, in order."""
    width = register_bytes() // memory.dtype.itemsize
    if register_bytes() != 32 or width > min(mask.lanes, 8):
        return memory.load(offset + ranks(mask), mask=mask)
    pieces = []
    for first in range(0, mask.lanes, width):
        count = count_lanes(keep := mask.shuffle(range(first, first + width)))
        packed = memory.load(offset, width, first_lanes(count, width))
        pieces.append(_permuted(packed, keep, _packing_orders(width).argsort().astype(np.uint8)))
        offset += count
    while len(pieces) > 1:
        pieces = [low.shuffle(range(2 * low.lanes), high) for low, high in itertools.batched(pieces, 2)]
    return pieces[0]


def _permuted(register: Value, mask: Value, orders: np.ndarray[Any, Any]) -> Value:
    b = register.builder
    order = b.table(orders).load(mask.bitmask() * 8, 8).to(INT32)
    return b.call("llvm.x86.avx2.permd", register.view(INT32), order, returns=INT32, lanes=8).view(register.dtype)


@functools.cache
def _packing_orders(lanes: int) -> np.ndarray[Any, Any]:
    """For each mask, the order of eight 32-bit words that brings its lanes to the front."""
    dropped = np.arange(1 << lanes)[:, None] >> np.arange(8) * lanes // 8 & 1 == 0
    return np.argsort(dropped, kind="stable").astype(np.uint8)
