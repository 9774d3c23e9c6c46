"""Sums of products over labeled axes: what `dot`, `matmul` and `einsum` have in common."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from plait.ir import ops, sizes
from plait.ir.graph import Node
from plait.ir.kernel import SHORT_AXIS
from plait.ir.primitives import BOOL, DType
from plait.ir.products import Labels, Product
from plait.ir.sizes import Shape, Size
from plait.numpy.library import like, order_of
from plait.numpy.operands import as_dtype, as_node, graph
from plait.numpy.ufuncs import elementwise
from plait.tracing.array import LazyArray
from plait.tracing.extents import estimate, value_of
from plait.tracing.layout import permute

_LONG_AXIS = 64
_FEW_TERMS = 28  # over several axes, as in the tensors of mechanics, for which BLAS would need copies


class Factor(NamedTuple):
    array: LazyArray
    labels: Sequence[Hashable]  # one for each axis; None where an axis of length 1 is broadcast


def _is_evenly_spaced(x: LazyArray) -> bool:
    """Whether NumPy can view it as a vector, in this call."""
    steps = list(map(estimate, x.strides))
    return all(steps[axis - 1] == steps[axis] * estimate(x.shape[axis]) for axis in range(1, x.ndim))


class Contraction:
    """Axes with the same label run together. Those whose label is not `kept` are summed."""

    def __init__(self, factors: Sequence[Factor], kept: Sequence[Hashable]) -> None:
        self.factors, self.kept = factors, kept
        self.extents: dict[Hashable, Size] = dict.fromkeys(kept, 1)
        seen: set[Hashable] = set()
        for array, labels in factors:
            for label, size in zip(labels, array.shape, strict=True):
                if label is not None:
                    self.extents[label] = ops.common_size(graph(), self.extents[label], size) if label in seen else size
                    seen.add(label)
        self.summed = [label for label in self.extents if label not in kept]

    @property
    def shape(self) -> Shape:
        return tuple(self.extents[label] for label in self.kept)

    @property
    def suits_a_kernel(self) -> bool:
        """BLAS gains by using each element many times, which takes a long sum and no operand that spans all axes."""
        return self._is_short() or self._spanning() is not None

    @property
    def streams_in_blas(self) -> bool:
        """Whether BLAS would read these vectors, or this matrix and vector, as they lie and as fast as a kernel."""
        arrays = [factor.array for factor in self.factors]
        alike = len({x.dtype for x in arrays}) == 1 and arrays[0].dtype.kind == "f"
        if not alike or min(map(estimate, self.extents.values()), default=0) < _LONG_AXIS:
            return False
        if not self.kept and len({tuple(factor.labels) for factor in self.factors}) == 1:
            return all(map(_is_evenly_spaced, arrays))
        dense = all(x.node_in(x.order).attributes.get("layout") == "contiguous" for x in arrays if x.ndim > 1)
        return dense and sum(x.ndim for x in arrays) <= 3

    def _small_extents(self) -> dict[Hashable, int]:
        """The leading axis of a 3 by 3 matrix is a symbol like any other, but its kernel should know the length."""
        small = {}
        among_long = max(map(estimate, self.extents.values()), default=0) >= _LONG_AXIS
        for label, size in self.extents.items():
            if (value := value_of(size)) is not None and value < SHORT_AXIS:
                square = any(label in labels and array.shape == (size, value) for array, labels in self.factors)
                small.update({label: value} if among_long or square else {})
        return small

    def _is_short(self) -> bool:
        extents = self.extents | self._small_extents()
        terms = sizes.product(extents[label] for label in self.summed)
        return isinstance(terms, int) and terms < (SHORT_AXIS if len(self.summed) == 1 else _FEW_TERMS)

    def _spanning(self) -> Factor | None:
        moving = {label for label, size in self.extents.items() if size != 1}
        return next((factor for factor in self.factors if moving.issubset(factor.labels)), None)

    def by_pairs(self, sample: Any) -> LazyArray:
        """The result as library calls that have derivatives. Each step takes the pair whose product is smallest."""
        dtype, stored = as_dtype(sample.dtype.str), permute(self.kept, order_of(sample))
        stored_moving = tuple(label for label in stored if self.extents[label] != 1)
        terms = [self._term(factor, dtype) for factor in self.factors]

        def needed(labels: Sequence[Hashable], without: Sequence[int]) -> Labels:
            wanted = set(self.kept).union(*(term[1] for at, term in enumerate(terms) if at not in without))
            return tuple(label for label in dict.fromkeys(labels) if label in wanted)

        def outcome(pair: tuple[int, int]) -> Labels:
            return needed(terms[pair[0]][1] + terms[pair[1]][1], pair) if len(terms) > 2 else stored_moving

        for at, (node, labels) in enumerate(terms):  # a label that no other operand has is summed first
            if lone := tuple(axis for axis, label in enumerate(labels) if label not in needed(labels, [at])):
                terms[at] = graph().add("reduce", node, combiner="add", axes=lone), needed(labels, [at])
        while len(terms) > 1:
            pairs = itertools.combinations(range(len(terms)), 2)
            pair = min(pairs, key=lambda pair: estimate(sizes.product(map(self.extents.__getitem__, outcome(pair)))))
            (a, left), (b, right), labels = terms[pair[0]], terms[pair[1]], outcome(pair)
            others = [term for at, term in enumerate(terms) if at not in pair]
            terms = [*others, (Product(left, right, labels).of(graph(), a, b), labels)]
        return like(sample, ops.reshape(graph(), terms[0][0], tuple(self.extents[label] for label in stored)))

    def _term(self, factor: Factor, dtype: DType) -> tuple[Node, Labels]:
        """A factor in memory order, with one axis for each label that moves."""
        own = permute(factor.labels, factor.array.order)
        labels = tuple(label for label in dict.fromkeys(own) if label is not None and self.extents[label] != 1)
        shape = tuple(self.extents[label] for label in labels)
        at = dict(zip(labels, sizes.positions(shape), strict=True))
        node = as_node(factor.array, dtype, factor.array.order)
        return ops.view(graph(), node, shape, tuple(at.get(label, 0) for label in own)), labels

    def fused(self, sample: Any) -> LazyArray:
        """The result as a product and a reduction, with the dtype and the memory order of `sample`."""
        dtype, stored = as_dtype(sample.dtype.str), list(permute(self.kept, order_of(sample)))
        loops = [*stored, *self.summed]
        if not self._is_short() and (spanning := self._spanning()):  # its memory is read in order
            loops = [*permute(spanning.labels, spanning.array.order), *loops]
            loops = [label for label in dict.fromkeys(loops) if label is not None]
        for label, value in self._small_extents().items():
            graph().equate(self.extents[label], value)
            self.extents[label] = value
        shape = tuple(self.extents[label] for label in loops)
        at = {None: 0, **dict(zip(loops, sizes.positions(shape), strict=True))}

        def spread(factor: Factor) -> Node:
            node = as_node(factor.array, dtype, factor.array.order)
            return ops.view(
                graph(), node, shape, tuple(at[label] for label in permute(factor.labels, factor.array.order))
            )

        node = functools.reduce(functools.partial(elementwise, "multiply"), map(spread, self.factors))
        if axes := tuple(axis for axis, label in enumerate(loops) if label in self.summed):
            node = graph().add("reduce", node, combiner="logical_or" if dtype == BOOL else "add", axes=axes)
        remaining = [label for label in loops if label in stored]
        return like(sample, ops.transpose(graph(), node, [remaining.index(label) for label in stored]))
