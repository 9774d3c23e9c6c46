"""Seeded random graphs over every kernel primitive, with arguments that fit them.

Floats hold small whole numbers, so that sums are exact in any order and results can be compared bit for bit.
"""

import random

import numpy as np

from plait.ir import ops, sizes
from plait.ir.graph import Graph, Output
from plait.ir.primitives import BOOL, INT64
from plait.ir.sizes import Symbol, positions, product

N, M = Symbol("n", 2), Symbol("m", 0)
SHAPES = [(N.size,)] * 3 + [(N.size, M.size), (N.size, 3), (N.size, 20), (M.size,), (N.size, 2, M.size)]
SHAPES += [(M.size, N.size), (N.size, 1), (9, N.size), (N.size, 9, 8), (N.size, 17), (N.size, 4), (9, 9), ()]
DTYPES = ["i8", "i8", "i4", "u1", "i2", "f8", "f4", "?", "i1", "u2"]
HEAVIEST = 2_000_000  # elements in one array
LENGTHS = [(2, 2), (7, 5), (67, 33), (9001, 3), (1500, 70), (3, 9001), (5, 0), (3, 1)]


class RandomGraph:
    def __init__(self, seed):
        self.random, self.graph = random.Random(seed), Graph()
        self.pool = [self.parameter(number) for number in range(self.random.randint(1, 3))]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")] + [self.add_map] * 4
        steps = self.random.sample(steps, self.random.choice([3, 5, len(steps)]))  # few kinds meet more often
        for _ in range(self.random.choice([2, 4, 6, 9, 16])):
            node = self.random.choice(steps)(self.pick())
            if node is not None and self.weight(node.shape) <= HEAVIEST:
                self.pool.append(node)
        for node in [self.pool[-1], *self.random.choices(self.pool, k=self.random.randint(0, 2))]:
            axes = self.random.sample(range(len(node.shape)), len(node.shape)) if self.random.random() < 0.2 else ()
            self.graph.outputs.append(Output(node, tuple(axes)))
        for parameter in self.graph.parameters:
            fitting = [node for node in self.pool if node.shape == parameter.shape]
            if self.random.random() < 0.4:
                self.graph.writes[parameter] = self.small(self.random.choice(fitting[-2:]), parameter.dtype)

    def parameter(self, number):
        shape = self.random.choice(SHAPES if number else SHAPES[:-1])
        layout = self.random.choice(["contiguous"] * 4 + [1, -2, "strided"])
        return self.graph.parameter(f"x{number}", shape, self.random.choice(DTYPES), layout)

    def arguments(self, lengths, seed):
        """Each argument is a view; its `.base` shows stray writes."""
        rng, known = np.random.default_rng(seed), dict(zip((N, M), lengths, strict=True))
        made = []
        for parameter in self.graph.parameters:
            shape = [sizes.substitute(size, known) for size in parameter.shape]
            if parameter["layout"] == "contiguous" or not shape:
                made.append(np.array(rng.integers(0, 9, (3, *shape)) - 2, order="C").astype(parameter.dtype)[1, ...])
            else:
                whole = (rng.integers(0, 9, [2 * extent + 2 for extent in shape]) - 2).astype(parameter.dtype)
                last = slice(shape[-1]) if parameter["layout"] == 1 else slice(-3, None, -2)
                made.append(whole[(*[slice(2, None, 2)] * (len(shape) - 1), last)])
        return made

    # Helpers

    def weight(self, shape):
        size = product(shape)
        values = [dict(zip((N, M), lengths, strict=True)) for lengths in LENGTHS]
        return max(sizes.substitute(size, {s: known.get(s, 20_000) for s in sizes.symbols(size)}) for known in values)

    def pick(self):
        return self.pool[-1] if self.random.random() < 0.5 else self.random.choice(self.pool)

    def common(self, op, *operands):
        return ops.insert_common(self.graph, op, *operands)

    def small(self, x, dtype):
        """Values that every dtype holds, and that floats can sum exactly."""
        return x if x.dtype == dtype else ops.convert(self.graph, self.numbers(x, 8), dtype)

    def numbers(self, x, limit):
        return self.common("remainder", ops.convert(self.graph, x, INT64), limit)

    def like(self, shape):
        """Some node with this shape."""
        fitting = [x for x in self.pool if x.shape == shape[len(shape) - len(x.shape) :]]
        rows = [x for x in self.pool if len(x.shape) == 1 and x.shape == shape[:1]]
        if rows and self.random.random() < 0.4:
            return ops.view(self.graph, self.random.choice(rows), shape, positions(shape)[:1])
        if fitting and self.random.random() < 0.9:
            return ops.broadcast_to(self.graph, self.random.choice(fitting), shape)
        return self.graph.add("iota", shape=shape, value=sum(3 * at for at in positions(shape)))

    def exact(self, x):
        return self.small(ops.convert(self.graph, x, INT64), x.dtype) if x.dtype.kind == "f" else x

    def combiner(self, x):
        extra = {"b": ["logical_or", "logical_and"], "f": ["fmax"]}.get(x.dtype.kind, ["bitwise_xor", "multiply"])
        return self.random.choice(["add", "add", "maximum", "minimum", *extra])

    def window(self, shape):
        """The shape and the index map of a basic slice."""
        kept, starts = [], []
        for extent in shape:
            shorter, half = sizes.maximum(extent - 1, 0), sizes.divide(extent + 1, 2)
            choices = [(extent, 0, 1)] * 3 + [(shorter, 1, 1), (shorter, 0, 1), (extent, extent - 1, -1), (half, 0, 2)]
            choices += [(sizes.minimum(extent, 1), shorter, 1), (sizes.divide(extent, 3), extent - 1, -3)]
            length, start, step = self.random.choice(choices + [(None, extent - 1, 0)] * sizes.nonnegative(extent - 1))
            starts.append(start if length is None else start + step * sizes.position(len(kept), length))
            kept += [length] * (length is not None)
        return tuple(kept), tuple(starts)

    def index(self, extent):
        x = self.random.choice([node for node in self.pool if len(node.shape) <= 2] or self.pool)
        limit = ops.size_value(self.graph, extent)
        wild = self.common("multiply", self.common("equal", x, 6), 1 << 40) if self.random.random() < 0.1 else 1
        return ops.checked_index(self.graph, self.common("subtract", self.numbers(x, limit), wild), extent)

    def indices(self, x):
        """Index arrays of one shape for some leading axes, or none if they would select too much."""
        first = self.index(x.shape[0])
        if len(x.shape) == 1 or self.random.random() < 0.7:
            return [first] * (self.weight(first.shape + x.shape[1:]) <= HEAVIEST)
        second = self.numbers(self.like(first.shape), ops.size_value(self.graph, x.shape[1]))
        both = [first, ops.checked_index(self.graph, second, x.shape[1])]
        return both * (self.weight(first.shape + x.shape[2:]) <= HEAVIEST)

    # Steps

    def add_map(self, x):
        other = self.like(x.shape)
        op = self.random.choice(["add", "add", "maximum", "less", "select", "convert"])
        if op == "convert":
            return self.small(x, np.dtype(self.random.choice(DTYPES)))
        if op == "select":
            return self.common("select", self.common("greater", self.like(x.shape), 1), x, other)
        return self.common(op, x, other)

    def add_costly_map(self, x):
        return self.common("floor_divide", ops.convert(self.graph, x, INT64), self.numbers(self.like(x.shape), 5))

    def add_literal(self, x):
        return ops.literal(self.graph, self.random.choice([3, [1, 0, 2], [[4, 1, 0]] * 2]), x.dtype)

    def add_slice(self, x):
        return ops.view(self.graph, x, *self.window(x.shape))

    def add_transpose(self, x):
        return ops.transpose(self.graph, x, self.random.sample(range(len(x.shape)), len(x.shape)))

    def add_reshape(self, x):
        return ops.reshape(self.graph, x, self.random.choice([(product(x.shape),), x.shape[::-1], (1, *x.shape)]))

    def add_head(self, x):
        shape = tuple(sizes.minimum(extent, self.random.choice([1, 2, 5])) for extent in x.shape)
        return ops.view(self.graph, x, shape, positions(shape))

    def add_outer(self, x):
        other = self.pick()
        if len(x.shape) + len(other.shape) <= 3:
            padded = ops.reshape(self.graph, x, x.shape + (1,) * len(other.shape))
            return self.common("add", padded, other)
        return None

    def reduced(self, x, combiner):
        axes = tuple(axis for axis in range(len(x.shape)) if self.random.random() < 0.6)
        if x.dtype.kind == "f" and combiner != "add":  # an infinity has no whole number to become
            self.graph.assume(product(x.shape[axis] for axis in axes) - 1)
        return self.graph.add("reduce", self.exact(x), combiner=combiner, axes=axes), axes

    def add_reduce(self, x):
        combiner = self.random.choice([self.combiner(x)] * 3 + ["argmax", "argmin"])
        return self.reduced(x, combiner)[0]

    def add_centered(self, x):
        total, axes = self.reduced(x, self.random.choice(["add", "maximum"]))
        kept = tuple(at for axis, at in enumerate(positions(x.shape)) if axis not in axes)
        return self.common("add", x, ops.view(self.graph, total, x.shape, kept))

    def add_update(self, x):
        shape, index = self.window(x.shape)
        elsewhere = next(w for w in [*(self.window(x.shape) for _ in range(9)), (shape, index)] if w[0] == shape)
        value = self.common("add", ops.view(self.graph, x, *elsewhere), self.like(shape))
        value = self.random.choice([value, value, self.like(shape)])
        return self.graph.add("update", x, self.small(value, x.dtype), index=index)

    def add_concatenate(self, x):
        if x.shape:
            parts = [x, self.small(self.like(x.shape), x.dtype)]
            return ops.concatenate(self.graph, parts, self.random.randrange(len(x.shape)))
        return None

    def mask(self, x):
        values = self.like(x.shape[: self.random.randint(1, len(x.shape))])
        if self.random.random() < 0.2:  # few or none, so that whole vectors and chunks are skipped
            values = self.graph.add(
                "iota", shape=values.shape, value=sizes.ravel(positions(values.shape), values.shape)
            )
            return self.common("equal", self.numbers(values, 5003), 4)
        return self.common("greater", values, 2)

    def add_compress(self, x):
        if x.shape:
            mask = self.mask(x)
            self.pool.append(ops.expand(self.graph, mask))
            return ops.compress(self.graph, x, mask)
        return None

    def add_repeat(self, x):
        return ops.compress(self.graph, x, self.numbers(self.like(x.shape[:1]), 4)) if x.shape else None

    def add_masked_update(self, x):
        if x.shape:
            mask = self.common("greater", self.like(x.shape[:1]), 2)
            chosen = ops.compress(self.graph, x, mask)
            values = self.small(self.common("add", chosen, self.like(chosen.shape)), x.dtype)
            return self.graph.add("scatter", x, values, ops.expand(self.graph, mask), combiner="assign")
        return None

    def add_gather(self, x):
        return self.graph.add("gather", x, *indices) if x.shape and (indices := self.indices(x)) else None

    def add_scatter(self, x):
        if not x.shape or not (indices := self.indices(x)):
            return None
        base = self.random.choice([self.exact(x), ops.full(self.graph, x.shape, self.random.randint(0, 1), x.dtype)])
        values = self.exact(self.small(self.like(indices[0].shape + x.shape[len(indices) :]), x.dtype))
        combiner = self.random.choice(["assign", self.combiner(x)])
        return self.graph.add("scatter", base, values, *indices, combiner=combiner)

    def add_sort(self, x):
        if not x.shape:
            return None
        keys, order = self.results(self.graph.add("sort", x))
        if len(x.shape) > 1:
            return self.random.choice([keys, order])
        other = self.like(x.shape)
        moved = self.graph.add("gather", other, order)
        return self.random.choice([keys, moved, self.graph.add("scatter", other, moved, order, combiner="assign")])

    def add_relabel(self, x):
        if len(x.shape) != 1:
            return None
        distinct, numbers, first, counts = self.results(self.graph.add("relabel", x, order="sorted"))
        self.pool.append(self.random.choice([distinct, self.graph.add("gather", self.like(x.shape), first)]))
        return self.graph.add("gather", counts, numbers)

    def results(self, node):
        return [self.graph.add("result", node, position=position) for position in range(len(node.types))]

    def add_tile(self, x):
        shape = list(x.shape)
        shape.insert(axis := self.random.randint(0, len(shape)), self.random.choice([2, 9, *self.pick().shape]))
        at = positions(tuple(shape))
        return ops.flatten(self.graph, ops.view(self.graph, x, tuple(shape), at[:axis] + at[axis + 1 :]))

    def add_scan(self, x):
        x = self.random.choice([x, x, ops.flatten(self.graph, x)])
        if x.shape:
            return self.graph.add(
                "scan", self.exact(x), combiner=self.combiner(x), axis=self.random.randrange(len(x.shape))
            )
        return None

    def add_segments(self, x):
        vectors = [node for node in self.pool if len(node.shape) == 1 and node.dtype != BOOL]
        if not x.shape or not vectors:
            return None
        lengths = self.numbers(self.random.choice(vectors), 23)
        starts = self.common("subtract", ops.arange(self.graph, lengths.shape[0]), 3)
        bounds, axis = (starts, self.common("add", starts, lengths)), self.random.randrange(len(x.shape))
        return self.graph.add("reduce_segments", self.exact(x), *bounds, combiner=self.combiner(x), axis=axis)
