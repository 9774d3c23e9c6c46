"""Routines: functions written with the builder and called from Python, with their chunks spread over the workers.

    @routine
    def fill(b: Builder, chunk: Chunk, out: Buffer, number: Value) -> None:
        with b.loop(*chunk.span(out.size)) as i:
            out[i] = number.to(out.dtype)

    fill(4, array, 7)  # In four chunks.

A C-contiguous array arrives as a `Buffer` and an int as an int64 `Value`. None, False and True arrive as themselves.
There is one variant for each combination of dtypes and of those constants, compiled on first use.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plait.codegen.builder import Module
from plait.codegen.cpu.linker import UNOPTIMIZED, Linker
from plait.codegen.cpu.objects import ALIGNED, C_CONTIGUOUS, ArrayObject, has_type, known_object, new_reference
from plait.codegen.cpu.support import ensure_support, parallel
from plait.codegen.values import INT32, Pointer, Value, smaller
from plait.ir.primitives import DTYPES, INT64, DType
from plait.runtime.abi import builtin

_PLAIN = C_CONTIGUOUS | ALIGNED
_WORTH_RELEASING_THE_GIL = 2**17  # Elements.


class Buffer(Pointer):
    """The elements of an array of any rank."""

    __slots__ = ("size",)

    def __init__(self, address: Value, dtype: DType, size: Value) -> None:
        super().__init__(address.builder, address.pointer(dtype).name, dtype)
        self.size = size

    def fill_bytes(self, byte: int) -> None:
        self.builder.call("memset", self, self.builder.constant(byte, INT32), self.size * self.dtype.itemsize)


class Chunk(NamedTuple):
    number: Value
    total: Value

    def span(self, length: Value) -> tuple[Value, Value]:
        """The bounds of this chunk's part of `range(length)`. Parts start at multiples of 64."""
        step = (length // self.total + 64) & -64
        return smaller(step * self.number, length), smaller(step * (self.number + 1), length)

    def share(self, count: Value) -> tuple[Value, Value]:
        """Like `span` but as even as can be, for items that are large."""
        return count * self.number // self.total, count * (self.number + 1) // self.total

    def row(self, rows: Buffer) -> Buffer:
        """This chunk's row of an array that has one for each."""
        length = rows.size // self.total
        return Buffer((rows + length * self.number).address, rows.dtype, length)


def routine(body: Callable[..., None]) -> Callable[..., None]:
    """Makes `body(b, chunk, *arguments)` callable as `(chunks, *arguments)`."""
    variants: list[Callable[..., Any]] = []

    def run(*arguments: Any) -> None:
        # A variant refuses other arguments sooner than Python could work out a key for them.
        for variant in variants:
            if variant(*arguments) is None:
                return
        variant = _compile(body, [_kind(body, argument) for argument in arguments])
        variants.append(variant)
        variant(*arguments)

    run.__name__, run.__doc__ = body.__name__, body.__doc__
    return run


def _kind(body: Callable[..., None], argument: Any) -> Any:
    if argument is None or type(argument) is bool:
        return argument
    if type(argument) is int:
        return int
    plain = type(argument) is np.ndarray and argument.flags.num & _PLAIN == _PLAIN
    if plain and argument.dtype in DTYPES and argument.dtype.metadata is None:
        return argument.dtype
    raise TypeError(f"{body.__name__} takes ints and aligned, C-contiguous arrays of plain dtypes, not {argument!r}")


def _compile(body: Callable[..., None], kinds: list[Any]) -> Callable[..., Any]:
    """The frame has two words for each argument, of which the first is the number of chunks."""
    module, linker = Module(), Linker()
    with module.function("chunk", [INT64, INT64], attributes="noinline") as (b, (address, number)):
        chunks, *arguments = (_read(address.pointer(INT64) + 2 * k, kind) for k, kind in enumerate(kinds))
        body(b, Chunk(number, chunks), *arguments)
    linker.add(module)
    name = f"plait_{body.__name__}"
    with module.function(name, [INT64] * 3, INT64, UNOPTIMIZED) as (b, (_, argv, argc)):
        frame = b.stack(INT64, 2 * len(kinds))
        with b.block() as mismatch:
            mismatch.when(argc != len(kinds))
            for k, kind in enumerate(kinds):
                _write(frame + 2 * k, kind, argv.pointer(INT64)[k], mismatch.when)
            elements = sum(frame[2 * k + 1] for k, kind in enumerate(kinds) if isinstance(kind, np.dtype))
            parallel(b, b.symbol("chunk"), frame, frame[0], (frame[0] > 1) | (elements > _WORTH_RELEASING_THE_GIL))
            b.leave(new_reference(known_object(b, None)))
        b.leave(new_reference(known_object(b, NotImplemented)))
    ensure_support()
    return builtin(linker.link(module), name)


def _write(words: Pointer, kind: Any, argument: Value, refuse_if: Callable[[Value], None]) -> None:
    b = argument.builder
    if isinstance(kind, np.dtype):
        array = ArrayObject(argument)
        refuse_if(~array.is_ndarray)
        refuse_if(~array.has_dtype(kind) | (array.flags & _PLAIN != _PLAIN))
        words[0], words[1] = array.data(kind).address, b.call("PyArray_Size", argument)
    elif kind is int:
        refuse_if(~has_type(argument, int))
        words[0] = b.call("PyLong_AsUnsignedLongLongMask", argument)
    else:
        refuse_if(argument != known_object(b, kind))


def _read(words: Pointer, kind: Any) -> Any:
    return Buffer(words[0], kind, words[1]) if isinstance(kind, np.dtype) else words[0] if kind is int else kind
