"""Integer polynomials over opaque atoms, in a normal form, so that equal ones compare equal."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping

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
        return normal(total)

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        product: dict[Monomial, int] = {}
        for left, left_factor in self.terms.items():
            for right, right_factor in terms(other).items():
                monomial = tuple(sorted(left + right, key=repr)) if left and right else left + right
                product[monomial] = product.get(monomial, 0) + left_factor * right_factor
        return normal(product)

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


def terms(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Expr) else {(): size}


def normal(raw: dict[Monomial, int]) -> Size:
    kept = {monomial: factor for monomial, factor in raw.items() if factor}
    return Expr(kept) if any(kept) else kept.get((), 0)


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


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def substitute(size: Size, values: Mapping[Atom, Size]) -> Size:
    """Replaces atoms, all at once, and simplifies. With a value for every symbol, the result is an `int`."""
    if isinstance(size, int):
        return size
    results = values if isinstance(values, _Results) else _Results(values)
    total: dict[Monomial, int] = {}
    for monomial, factor in size.terms.items():
        for changed, scale in terms(product(results[atom] for atom in monomial)).items():
            total[changed] = total.get(changed, 0) + factor * scale
    return normal(total)


class _Results(dict[Atom, Size]):
    """What each atom has become in one substitution."""

    def __init__(self, given: Mapping[Atom, Size]) -> None:
        self._given = given

    def __missing__(self, atom: Atom) -> Size:
        self[atom] = result = self._given[atom] if atom in self._given else atom.substitute(self)
        return result


def split(size: Size, atom: Atom) -> tuple[Size, Size]:
    """`(factor, rest)` such that `size == factor * atom + rest`. The atom may remain inside other atoms."""
    factor, rest = {}, {}
    for monomial, coefficient in terms(size).items():
        if atom in monomial:
            at = monomial.index(atom)
            factor[monomial[:at] + monomial[at + 1 :]] = coefficient
        else:
            rest[monomial] = coefficient
    return normal(factor), normal(rest)


def leading(size: Size) -> Monomial:
    return max(terms(size), key=lambda monomial: (len(monomial), sorted(map(repr, monomial), reverse=True)))


def exact_quotient(numerator: Size, denominator: Size) -> Size | None:
    divisor = leading(denominator)
    quotient: Size = 0
    while numerator != 0:
        dividend = leading(numerator)
        factor, left = divmod(terms(numerator)[dividend], terms(denominator)[divisor])
        remaining = list(dividend)
        for atom in divisor:
            if atom not in remaining:
                return None
            remaining.remove(atom)
        if left:
            return None
        step = normal({tuple(remaining): factor})
        quotient, numerator = quotient + step, numerator - step * denominator
    return quotient
