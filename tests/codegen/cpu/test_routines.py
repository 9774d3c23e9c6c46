import sys

import numpy as np
import pytest

from plait.codegen.cpu.routines import routine
from plait.runtime import counters


@routine
def add(b, chunk, out, number, negate):
    with b.loop(*chunk.span(out.size)) as i:
        amount = b.constant(1) if number is None else number
        out[i] += (-amount if negate else amount).to(out.dtype)


@pytest.mark.parametrize("chunks", [1, 3, 50])
@pytest.mark.parametrize("shape", [0, 1, 64, 192, 1000, (7, 33)])
def test_spans_cover_each_element_once(chunks, shape):
    out = np.zeros(shape, np.int64)
    add(chunks, out, 5, False)
    assert (out == 5).all()


def test_each_variant_compiles_once():
    def results():
        for dtype, number, negate in [("f8", 2, False), ("i1", 2, False), ("i8", 2, True), ("i8", None, True)]:
            out = np.zeros(1, dtype)
            add(1, out, number, negate)
            yield out[0]

    assert list(results()) == [2, 2, -2, -1]
    before = counters.compiles
    assert list(results()) == [2, 2, -2, -1]
    assert counters.compiles == before


def test_integers_may_be_signed_or_unsigned():
    out = np.zeros(1, np.uint64)
    add(1, out, 2**64 - 1, False)
    add(1, out, -1, False)
    assert out[0] == 2**64 - 2


@pytest.mark.parametrize(
    ("out", "number"),
    [(np.zeros(4)[::2], 1), (np.zeros(2, ">i8"), 1), (np.zeros(2, complex), 1), ([0], 1), (np.zeros(2), 1.5)],
)
def test_other_arguments_are_refused(out, number):
    with pytest.raises(TypeError, match="add"):
        add(1, out, number, False)


def test_references_are_balanced():
    out = np.zeros(3)
    add(2, out, 1, False)
    before = sys.getrefcount(out), sys.getrefcount(NotImplemented)
    for number in [1, None] * 100:
        add(2, out, number, False)
    assert (sys.getrefcount(out), sys.getrefcount(NotImplemented)) == before
