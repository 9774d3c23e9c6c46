"""How the algorithms split their work: into chunks for the threads, and into vectors within a chunk."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from plait.codegen.builder import Builder
from plait.codegen.values import UINT64, Operand, Value, intrinsic
from plait.ir.primitives import DType
from plait.runtime.workers import num_threads

type Array = np.ndarray[Any, Any]
UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
LANES = 16
GRAIN = 2**14  # The fewest elements that are worth a chunk.
NARROW_INDEX_LIMIT = 2**32


def chunks_for(elements: int, per_thread: int = 8) -> int:
    """Several chunks for each thread let the quicker ones take over from the slower."""
    return 1 if elements < 2 * GRAIN else min(elements // GRAIN, per_thread * num_threads())


def index_dtype(most: int) -> DType:
    """The dtype for scratch that holds numbers from 0 to `most`."""
    return UNSIGNED[4 if most < NARROW_INDEX_LIMIT else 8]


def vectors(b: Builder, start: Operand, stop: Value, lanes: int = LANES) -> Iterator[tuple[Value, int]]:
    """Writes the body of a `for` twice, given an index and a number of lanes: for whole vectors, then for the rest."""
    whole = stop - ((stop - start) & (lanes - 1))
    with b.loop(start, whole, lanes) as i:
        yield i, lanes
    with b.loop(whole, stop) as i:
        yield i, 1


def bit_length(number: Value) -> Value:
    return 64 - intrinsic("ctlz", number.to(UINT64))
