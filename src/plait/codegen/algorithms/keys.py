"""Keys of any dtype as codes: unsigned integers of the same width, in the same order."""

from __future__ import annotations

import functools

import numpy as np

from plait.codegen.algorithms.loops import LANES, UNSIGNED, Array, chunks_for, vectors
from plait.codegen.builder import Builder
from plait.codegen.cpu.routines import Buffer, Chunk, routine
from plait.codegen.values import UINT64, Value, high_product, larger, smaller, where
from plait.ir.primitives import INT64, DType

GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio.


def code_of(key: Value) -> Value:
    """Both zeros have one code, and every NaN has the last."""
    unsigned, sign = UNSIGNED[key.dtype.itemsize], 1 << (8 * key.dtype.itemsize - 1)
    if key.dtype.kind != "f":
        return key.to(unsigned) ^ sign if key.dtype.kind == "i" else key.to(unsigned)
    bits = key.view(unsigned)
    magnitude = bits & (sign - 1)
    infinity = int(np.array(np.inf, key.dtype).view(unsigned))
    return where(magnitude > infinity, -1, where(bits >= sign, sign - magnitude, sign + magnitude))


def precedes(key: Value, other: Value) -> Value:
    """`code_of(key) < code_of(other)`, in fewer steps."""
    return ~(key >= other) & (key == key) if key.dtype.kind == "f" else key < other


def wide_code_of(key: Value) -> Value:
    return code_of(key).to(UINT64)


def keys_of(codes: Array, dtype: DType) -> Array:
    """Undoes `code_of`, in NumPy."""
    sign = codes.dtype.type(1 << (8 * dtype.itemsize - 1))
    if dtype.kind == "f":
        codes = np.where(codes >= sign, codes - sign, sign - codes | sign).view(dtype)
    elif dtype.kind == "i":
        codes = codes ^ sign
    return codes.astype(dtype)


class Extremes:
    """The lowest and highest of the uint64 codes that a loop has seen."""

    def __init__(self, b: Builder) -> None:
        self._low, self._high = (b.variable(b.constant(start, UINT64, LANES)) for start in (-1, 0))

    def see(self, code: Value) -> None:
        self._low.value, self._high.value = smaller(self._low.value, code), larger(self._high.value, code)

    def result(self) -> tuple[Value, Value]:
        return self._low.value.across_lanes("umin"), self._high.value.across_lanes("umax")


@routine
def _survey(b: Builder, chunk: Chunk, keys: Buffer, found: Buffer) -> None:
    extremes, varying = Extremes(b), b.variable(b.constant(0, UINT64, LANES))
    first = wide_code_of(keys[0])
    for i, lanes in vectors(b, *chunk.span(keys.size)):
        code = wide_code_of(keys.load(i, lanes))
        extremes.see(code)
        varying.value |= code ^ first
    for row, finding in enumerate([*extremes.result(), varying.value.across_lanes("or")]):
        found[row * chunk.total + chunk.number] = finding


def survey(keys: Array) -> tuple[int, int, int]:
    """The lowest and the highest code of one or more keys, and the bits in which any two codes differ."""
    chunks = chunks_for(keys.size)
    found = np.empty((3, chunks), UINT64)
    _survey(chunks, keys, found)
    lows, highs, varying = found.tolist()
    return min(lows), max(highs), functools.reduce(int.__or__, varying)


@routine
def _sample(b: Builder, chunk: Chunk, keys: Buffer, codes: Buffer) -> None:
    stride = (keys.size // codes.size).to(UINT64)
    with b.loop(*chunk.span(codes.size)) as i:
        # One key from each stretch, at an irregular place so that no period in the keys is followed.
        turn = i.to(UINT64)
        codes[i] = code_of(keys[(turn * stride + high_product(turn * turn * GOLDEN, stride)).to(INT64)])


def sorted_sample(keys: Array, count: int) -> Array:
    """The codes of up to `count` of the keys, spread over all of them."""
    codes = np.empty(min(count, keys.size), UNSIGNED[keys.itemsize])
    _sample(chunks_for(8 * len(codes)), keys, codes)
    codes.sort()
    return codes
