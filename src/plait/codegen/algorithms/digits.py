"""Sorts words whose leading bits nearly settle their order: two radix passes over those, then insertion."""

from __future__ import annotations

from plait.codegen.algorithms.loops import UNSIGNED, bit_length
from plait.codegen.builder import Builder
from plait.codegen.cpu.routines import Buffer
from plait.codegen.values import UINT64, Pointer, Value, larger, smaller
from plait.ir.primitives import FLOAT64, INT64

DIGITS_FROM = 256  # Words.
_WIDEST_DIGIT = 11  # Bits. Both digits' counts stay in the first-level cache.
_MOST_TIES = 1.0  # For each word, if the two digits are independent.
_MOST_IN_COMMON = 0.125  # More is the mark of an outlier, which crowds all others together.


def sort_by_digits(b: Builder, words: Pointer, spare: Pointer, length: Value, lowest: Value, highest: Value) -> Value:
    """The words are in order by their bits below `lowest`, and have none from `highest` up.

    Gives False, and leaves them in some order, if too many share their leading bits.
    """
    done = b.variable(False, bool)
    with b.block() as giving_up:
        giving_up.when(length < DIGITS_FROM)
        width = smaller(smaller(bit_length(length) + 8, highest - lowest + 1) >> 1, _WIDEST_DIGIT)
        shifts = [start := larger(highest, lowest + 2 * width) - 2 * width, start + width]
        values = (1 << width).to(INT64)
        tables = [Buffer(b.stack(UNSIGNED[4], 1 << _WIDEST_DIGIT).address, UNSIGNED[4], values) for _ in shifts]
        for counts in tables:
            counts.fill_bytes(0)
        with b.loop(0, length) as i:
            word = words[i]
            for counts, shift in zip(tables, shifts, strict=True):
                counts[word >> shift & (1 << width) - 1] += 1

        # The chance that two words share each digit. Equal keys, which do no harm, add to both chances alike.
        count = length.to(FLOAT64)
        first, second = (_to_cursors(b, counts).to(FLOAT64) / (count * count) for counts in tables)
        common = smaller(first, second)
        crowded = (count * common * abs(first - second) > _MOST_TIES) | (common > _MOST_IN_COMMON)
        giving_up.when(crowded & (shifts[0] > lowest))

        for cursors, shift, source, target in zip(tables, shifts, (words, spare), (spare, words), strict=True):
            with b.loop(0, length) as i:
                word = source[i]
                cursor = cursors + (word >> shift & (1 << width) - 1)
                place = cursor[0]
                target[place], cursor[0] = word, place + 1
        done.value = _insert(b, words, length)
    return done.value


def _to_cursors(b: Builder, counts: Buffer) -> Value:
    """Gives the sum of the counts' squares."""
    total, squares = b.variable(0, counts.dtype), b.variable(0, UINT64)
    with b.loop(0, counts.size) as digit:
        count = counts[digit]
        counts[digit], total.value = total.value, total.value + count
        squares.value += count.to(UINT64) * count.to(UINT64)
    return squares.value


def _insert(b: Builder, words: Pointer, length: Value) -> Value:
    """Insertion sort, which gives up once it has moved as many words as there are."""
    moves = b.variable(0)
    with b.block() as giving_up, b.loop(1, length) as i, b.when(words[i] < words[i - 1], rare=True):
        word, place = words[i], b.variable(i)
        with b.forever() as found:
            found.when(place.value == 0)
            found.when(words[place.value - 1] < word)
            words[place.value] = words[place.value - 1]
            place.value -= 1
        words[place.value] = word
        moves.value += i - place.value
        giving_up.when(moves.value > length)
    return moves.value <= length
