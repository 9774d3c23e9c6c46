"""Sizes and indices as polynomials: their atoms, what can be proved of them, and their arithmetic.

A remainder is written `a - b * (a // b)`. Splitting an index for a reshape and joining it again for an
address then cancels, with no rule of its own.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# The rest of plait takes these names from here.
from plait.ir.polynomials import Atom as Atom
from plait.ir.polynomials import Expr as Expr
from plait.ir.polynomials import Monomial, exact_quotient, leading, normal
from plait.ir.polynomials import Size as Size
from plait.ir.polynomials import as_atom as as_atom
from plait.ir.polynomials import atoms as atoms
from plait.ir.polynomials import product as product
from plait.ir.polynomials import split as split
from plait.ir.polynomials import substitute as substitute
from plait.ir.polynomials import terms as terms

type Shape = tuple[Size, ...]

# An array whose index would be nested deeper than this is put in memory, where indexing starts afresh.
DEEPEST_INDEX = 3
_RECENT_PROOFS = 4096
_HARDEST_PROOF = 12  # atoms other than symbols; each may triple the cases


@dataclass(frozen=True)
class Symbol(Atom):
    """A length known only at run time."""

    name: str
    minimum: int = 0

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Varying(Atom):
    """A number in `range(extent)` that differs from element to element."""

    level: int
    extent: Size

    @property
    def upper_bounds(self) -> tuple[Size, ...]:
        return (self.extent - 1,)


@dataclass(frozen=True)
class Index(Varying):
    """The position along axis `level` of an array, or in the loop at depth `level`."""

    def substitute(self, values: Mapping[Atom, Size]) -> Size:
        return position(self.level, substitute(self.extent, values))

    def __str__(self) -> str:
        return f"i{self.level}"


@dataclass(frozen=True)
class Quotient(Atom):
    """Floor division. A denominator below 1 counts as 1: it only arises where an array is empty."""

    numerator: Size
    denominator: Size

    @property
    def parts(self) -> tuple[Size, ...]:
        return self.numerator, self.denominator

    @property
    def lower_bounds(self) -> tuple[Size, ...]:
        if not nonnegative(self.numerator):
            return ()
        if isinstance(self.denominator, int):
            least = substitute(self.numerator, {s: s.minimum for s in symbols(self.numerator)})
            if isinstance(least, int) and nonnegative(self.numerator - least):
                return (least // self.denominator,)
        return (0,)

    @property
    def upper_bounds(self) -> tuple[Size, ...]:
        if not nonnegative(self.numerator):
            return ()
        largest = substitute(self.numerator, {a: a.extent - 1 for a in atoms(self.numerator) if isinstance(a, Varying)})
        if largest != self.numerator and nonnegative(largest - self.numerator):
            whole = exact_quotient(largest + 1, self.denominator)
            return (divide(largest, self.denominator) if whole is None else whole - 1,)
        return (self.numerator,)

    def substitute(self, values: Mapping[Atom, Size]) -> Size:
        return divide(substitute(self.numerator, values), substitute(self.denominator, values))

    def __str__(self) -> str:
        return f"({_grouped(self.numerator)} // {_grouped(self.denominator)})"


@dataclass(frozen=True)
class Excess(Atom):
    """`max(value, 0)`, from which `maximum` and `minimum` are made."""

    value: Expr

    @property
    def parts(self) -> tuple[Size, ...]:
        return (self.value,)

    @property
    def lower_bounds(self) -> tuple[Size, ...]:
        return 0, self.value

    @property
    def upper_bounds(self) -> tuple[Size, ...]:
        gains = normal({monomial: factor for monomial, factor in self.value.terms.items() if factor > 0})
        return (gains,) if nonnegative(gains) and nonnegative(gains - self.value) else ()

    def substitute(self, values: Mapping[Atom, Size]) -> Size:
        return maximum(substitute(self.value, values), 0)

    def __str__(self) -> str:
        return f"max({self.value}, 0)"


def _grouped(size: Size) -> str:
    return str(size) if isinstance(size, int) or as_atom(size) else f"({size})"


def nesting(*sizes: Size) -> int:
    """How deep what varies lies inside other atoms. The cost of simplifying doubles with each level."""
    depths: dict[Atom, int] = {}
    for atom in atoms(*sizes):
        if isinstance(atom, Varying):
            depths[atom] = 0
        elif inside := [depths[inner] for inner in atoms(*atom.parts) if inner in depths]:
            depths[atom] = max(inside) + 1
    return max(depths.values(), default=0)


def symbols(*sizes: Size) -> list[Symbol]:
    return list(dict.fromkeys(atom for atom in atoms(*sizes) if isinstance(atom, Symbol)))


def position(level: int, extent: Size) -> Size:
    return 0 if extent == 1 else Index(level, extent).size


def positions(shape: Shape) -> Shape:
    """The identity index map of `shape`."""
    return tuple(position(axis, extent) for axis, extent in enumerate(shape))


def compose(index: Shape, shape: Shape, at: Shape) -> Shape:
    """What the index map `index`, written over the positions of `shape`, gives at the position `at`."""
    values: dict[Atom, Size] = {Index(axis, shape[axis]): value for axis, value in enumerate(at)}
    return tuple(substitute(size, values) for size in index)


def nonnegative(size: Size) -> bool:
    """Whether `size >= 0` can be proved. False means unknown."""
    return size >= 0 if isinstance(size, int) else _proved_nonnegative(size)


@functools.lru_cache(_RECENT_PROOFS)
def _proved_nonnegative(size: Expr) -> bool:
    """Puts a bound in place of one atom after another, until only symbols are left."""
    outermost = [atom for atom in atoms(size) if not isinstance(atom, Symbol)]
    if not outermost:
        from_zero: dict[Atom, Size] = {s: s.size + s.minimum for s in symbols(size) if s.minimum}
        return all(factor >= 0 for factor in terms(substitute(size, from_zero)).values())
    if len(outermost) > _HARDEST_PROOF:
        return False
    atom = ([atom for atom in outermost if isinstance(atom, Varying) and split(size, atom)[0] != 0] or outermost)[-1]
    factor, rest = split(size, atom)
    bounds = atom.lower_bounds if nonnegative(factor) else atom.upper_bounds if nonnegative(-factor) else ()
    return any(nonnegative(factor * bound + rest) for bound in bounds)


@functools.cmp_to_key
def provable_order(a: Size, b: Size) -> int:
    """A key for sorting. Sizes that cannot be compared come in any order, so the caller must check the outcome."""
    return -1 if nonnegative(b - a) else 1


def maximum(a: Size, b: Size) -> Size:
    gap = a - b
    if nonnegative(gap):
        return a
    if isinstance(gap, int) or nonnegative(-gap):
        return b
    # max(x, 0) and max(-x, 0) differ by x, so only one of them may be an atom.
    return b + Excess(gap).size if gap.terms[leading(gap)] > 0 else maximum(b, a)


def minimum(a: Size, b: Size) -> Size:
    return a + b - maximum(a, b)


def divide(numerator: Size, denominator: Size) -> Size:
    """Floor division by a positive size."""
    if isinstance(denominator, int):
        if denominator <= 1:
            return numerator
        whole = normal({m: f // denominator for m, f in terms(numerator).items() if not m or f % denominator == 0})
    else:
        by_index: dict[Monomial, Size] = {}
        for monomial, factor in terms(numerator).items():
            key = tuple(atom for atom in monomial if any(isinstance(a, Varying) for a in atoms(atom.size)))
            by_index[key] = by_index.get(key, 0) + normal({monomial: factor})
        whole = sum(exact_quotient(group, denominator) or 0 for group in by_index.values())
    rest = numerator - whole * denominator
    if rest == 0 or (nonnegative(rest) and nonnegative(denominator - 1 - rest) and not _clipped(rest, denominator)):
        return whole
    if isinstance(inner := as_atom(rest), Quotient):
        return whole + divide(inner.numerator, inner.denominator * denominator)
    common = math.gcd(*terms(rest).values(), *terms(denominator).values())
    return whole + Quotient(divide(rest, common), divide(denominator, common)).size


def _clipped(index: Size, limit: Size) -> bool:
    """Whether `index` may be below `limit` only by a `minimum`, as in `x[:1]`.

    If its quotient became 0, that element would be read ahead of the loop, even from an empty array.
    """
    extents = [atom.extent for atom in atoms(index) if isinstance(atom, Varying)]
    return any(isinstance(atom, Excess) for atom in set(atoms(*extents)) - set(atoms(limit)))


def remainder(numerator: Size, denominator: Size) -> Size:
    return numerator - denominator * divide(numerator, denominator)


def ravel(index: Sequence[Size], shape: Shape) -> Size:
    """The row-major number of the element at `index`."""
    flat: Size = 0
    for at, extent in zip(index, shape, strict=True):
        flat = flat * extent + at
    return flat


def unravel(flat: Size, shape: Shape) -> Shape:
    """The index of the element with row-major number `flat`."""
    index: list[Size] = []
    for extent in reversed(shape[1:]):
        index.append(remainder(flat, extent))
        flat = divide(flat, extent)
    return (0 if shape[0] == 1 else flat, *reversed(index)) if shape else ()
