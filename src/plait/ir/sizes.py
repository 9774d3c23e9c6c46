"""Sizes and indices as integer polynomials in normal form, so that equal quantities compare equal.

A remainder is written `a - b * (a // b)`. Splitting an index for a reshape and joining it again for an
address then cancels, with no rule of its own.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

# An array whose index would be nested deeper than this is put in memory, where indexing starts afresh.
DEEPEST_INDEX = 3
_RECENT_PROOFS = 4096
_HARDEST_PROOF = 12  # atoms other than symbols; each may triple the cases
_LONGEST_TEXT = 400


class Atom:
    """An integer that polynomial arithmetic cannot look into."""

    @property
    def parts(self) -> tuple[Size, ...]:
        """The sizes that this atom's value is computed from."""
        return ()

    @property
    def lower_bounds(self) -> tuple[Size, ...]:
        return (0,)

    @property
    def upper_bounds(self) -> tuple[Size, ...]:
        return ()

    def substitute(self, values: Mapping[Atom, Size]) -> Size:
        """This atom with `values` put into its parts."""
        return self.size

    @property
    def size(self) -> Expr:
        return Expr({(self,): 1})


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
            whole = _exact_quotient(largest + 1, self.denominator)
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
        gains = _normal({monomial: factor for monomial, factor in self.value.terms.items() if factor > 0})
        return (gains,) if nonnegative(gains) and nonnegative(gains - self.value) else ()

    def substitute(self, values: Mapping[Atom, Size]) -> Size:
        return maximum(substitute(self.value, values), 0)

    def __str__(self) -> str:
        return f"max({self.value}, 0)"


type Monomial = tuple[Atom, ...]


class Expr:
    """A polynomial over atoms that is not a constant; constants are plain `int`.

    A part may occur many times in it, so nothing may walk it as a tree.
    """

    __slots__ = ("_atoms", "_hash", "_kind", "_text", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self._kind = object()  # shared with those that were found equal to it
        self._atoms: tuple[Atom, ...] = ()
        self._text = ""

    @property
    def atoms(self) -> tuple[Atom, ...]:
        if not self._atoms:
            outermost = (atom for monomial in self.terms for atom in monomial)
            self._atoms = tuple(dict.fromkeys(each for atom in outermost for each in (*atoms(*atom.parts), atom)))
        return self._atoms

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Expr) or self._hash != other._hash:
            return False
        if equal := self._kind is other._kind or self.terms == other.terms:
            self._kind = other._kind
        return equal

    def __add__(self, other: Size) -> Size:
        total = dict(self.terms)
        for monomial, factor in terms(other).items():
            total[monomial] = total.get(monomial, 0) + factor
        return _normal(total)

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        product: dict[Monomial, int] = {}
        for left, left_factor in self.terms.items():
            for right, right_factor in terms(other).items():
                monomial = tuple(sorted(left + right, key=repr)) if left and right else left + right
                product[monomial] = product.get(monomial, 0) + left_factor * right_factor
        return _normal(product)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __repr__(self) -> str:
        self._text = self._text or self._spelled()
        return self._text

    def _spelled(self) -> str:
        words = []
        for monomial, factor in sorted(self.terms.items(), key=lambda term: (not term[0], list(map(str, term[0])))):
            factors = [abs(factor)] * (abs(factor) != 1 or not monomial)
            words += ["+" if factor > 0 else "-", "*".join(map(str, [*factors, *monomial]))]
        text = ("" if words[0] == "+" else "-") + " ".join(words[1:])
        return text if len(text) <= _LONGEST_TEXT else f"<{hashlib.sha256(text.encode()).hexdigest()[:16]}>"


type Size = int | Expr
type Shape = tuple[Size, ...]


def terms(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Expr) else {(): size}


def _normal(raw: dict[Monomial, int]) -> Size:
    kept = {monomial: factor for monomial, factor in raw.items() if factor}
    return Expr(kept) if any(kept) else kept.get((), 0)


def _grouped(size: Size) -> str:
    return str(size) if isinstance(size, int) or as_atom(size) else f"({size})"


def as_atom(size: Size) -> Atom | None:
    """The atom that `size` consists of, if it is just that."""
    if isinstance(size, Expr) and len(size.terms) == 1:
        [(monomial, factor)] = size.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def atoms(*sizes: Size) -> list[Atom]:
    """Every atom that the values of `sizes` depend on, inner ones first."""
    return [atom for size in sizes if isinstance(size, Expr) for atom in size.atoms]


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


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def position(level: int, extent: Size) -> Size:
    return 0 if extent == 1 else Index(level, extent).size


def positions(shape: Shape) -> Shape:
    """The identity index map of `shape`."""
    return tuple(position(axis, extent) for axis, extent in enumerate(shape))


def substitute(size: Size, values: Mapping[Atom, Size]) -> Size:
    """Replaces atoms, all at once, and simplifies. With a value for every symbol, the result is an `int`."""
    if isinstance(size, int):
        return size
    results = values if isinstance(values, _Results) else _Results(values)
    total: dict[Monomial, int] = {}
    for monomial, factor in size.terms.items():
        for changed, scale in terms(product(results[atom] for atom in monomial)).items():
            total[changed] = total.get(changed, 0) + factor * scale
    return _normal(total)


class _Results(dict[Atom, Size]):
    """What each atom has become in one substitution."""

    def __init__(self, given: Mapping[Atom, Size]) -> None:
        self._given = given

    def __missing__(self, atom: Atom) -> Size:
        self[atom] = result = self._given[atom] if atom in self._given else atom.substitute(self)
        return result


def compose(index: Shape, shape: Shape, at: Shape) -> Shape:
    """What the index map `index`, written over the positions of `shape`, gives at the position `at`."""
    values: dict[Atom, Size] = {Index(axis, shape[axis]): value for axis, value in enumerate(at)}
    return tuple(substitute(size, values) for size in index)


def split(size: Size, atom: Atom) -> tuple[Size, Size]:
    """`(factor, rest)` such that `size == factor * atom + rest`. The atom may remain inside other atoms."""
    factor, rest = {}, {}
    for monomial, coefficient in terms(size).items():
        if atom in monomial:
            at = monomial.index(atom)
            factor[monomial[:at] + monomial[at + 1 :]] = coefficient
        else:
            rest[monomial] = coefficient
    return _normal(factor), _normal(rest)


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
    leading = max(gap.terms, key=_degree_order)
    return b + Excess(gap).size if gap.terms[leading] > 0 else maximum(b, a)


def minimum(a: Size, b: Size) -> Size:
    return a + b - maximum(a, b)


def _degree_order(monomial: Monomial) -> tuple[int, list[str]]:
    return len(monomial), sorted(map(repr, monomial), reverse=True)


def _exact_quotient(numerator: Size, denominator: Size) -> Size | None:
    divisor = max(terms(denominator), key=_degree_order)
    quotient: Size = 0
    while numerator != 0:
        leading = max(terms(numerator), key=_degree_order)
        factor, left = divmod(terms(numerator)[leading], terms(denominator)[divisor])
        remaining = list(leading)
        for atom in divisor:
            if atom not in remaining:
                return None
            remaining.remove(atom)
        if left:
            return None
        step = _normal({tuple(remaining): factor})
        quotient, numerator = quotient + step, numerator - step * denominator
    return quotient


def divide(numerator: Size, denominator: Size) -> Size:
    """Floor division by a positive size."""
    if isinstance(denominator, int):
        if denominator <= 1:
            return numerator
        whole = _normal({m: f // denominator for m, f in terms(numerator).items() if not m or f % denominator == 0})
    else:
        by_index: dict[Monomial, Size] = {}
        for monomial, factor in terms(numerator).items():
            key = tuple(atom for atom in monomial if any(isinstance(a, Varying) for a in atoms(atom.size)))
            by_index[key] = by_index.get(key, 0) + _normal({monomial: factor})
        whole = sum(_exact_quotient(group, denominator) or 0 for group in by_index.values())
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
