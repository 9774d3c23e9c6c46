"""Seeded random use of `plait.Graph`: any op on any inputs with any attributes, and edits in between.

`python tests/graph_edits.py 0 5000` runs those seeds.
"""

import contextlib
import ctypes
import mmap
import random
import sys

import numpy as np

import plait
from plait.ir import sizes
from plait.ir.interpreter import CheckFailed, interpret

DTYPES = ["i8", "i8", "i8", "f8", "f4", "?", "?", "u1", "i4", "u8", "i1", "c16"]
DIMENSIONS = ["n", "n", "n", "m", None, 0, 1, 2, 3, 9]
COMBINERS = ["add", "add", "maximum", "fmin", "logical_or", "bitwise_xor", "argmax", "assign"]
UFUNCS = ["add", "subtract", "less", "maximum", "bitwise_and", "not_equal", "left_shift", "negative", "isnan"]
JUNK = [
    None,
    -1,
    99,
    -99,
    2**31 - 1,
    2**40,
    2**63,
    2**70,
    1.5,
    True,
    "",
    "n",
    "a b",
    (),
    [[1]],
    ("q",),
    (2**21,) * 3,
    {},
]
TRACED = [
    lambda x: (x[1:] - x[:-1], x[::-2].T),
    lambda x: np.concatenate([x[x > 1], x.ravel()])[1:] + 1,
    lambda x: np.unique(x, return_counts=True)[1][::-1].cumsum(),
    lambda x: np.pad(x, 1).take(x.astype(int).ravel()),
    lambda x: np.repeat(x.ravel(), x.ravel() > 2)[:3] * len(x),
]
MOST_ELEMENTS = 200_000


class RandomEdits:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.graph = plait.Graph()
        if seed % 4 == 0:
            with contextlib.suppress(plait.GraphError):
                self.graph = plait.trace(self.random.choice(TRACED), (self.shape(), self.random.choice(DTYPES)))
        for name in "abc"[: self.random.randint(1, 3)]:
            self.graph.parameter(name, self.shape(), self.random.choice(DTYPES))
        self.seen = list(self.graph)
        for _ in range(self.random.choice([10, 25, 50])):
            before = str(self.graph)
            try:
                self.random.choice([self.add] * 6 + [self.add_common] * 2 + [self.edit])()
            except plait.GraphError:
                assert str(self.graph) == before
        values = [x for x in self.graph if x.op not in ("sort", "relabel", "call")]
        self.graph.returns(*values[-2:], *self.random.choices(values, k=2 * bool(values)))
        if self.random.random() < 0.7:
            self.graph.prune()

    def shape(self):
        return self.random.choices(DIMENSIONS, k=self.random.choice([0, 1, 1, 1, 1, 2, 2, 3]))

    def pick(self, kinds="biufc"):
        fitting = [x for x in self.seen if x.dtype.kind in kinds] or self.seen
        return self.random.choice(fitting[-3:] if self.random.random() < 0.4 else fitting)

    def like(self, x):
        return self.random.choice([y for y in (*self.seen, x) if (y.shape, y.dtype) == (x.shape, x.dtype)])

    def add(self):
        choose, x, index = self.random.choice, self.pick(), self.pick("iu")
        axis, combiner = self.random.randint(-1, 1), choose(COMBINERS)
        bounds = {name: choose([None, 0, 1, 2, -1, -3, 7]) for name in ("start", "stop")}
        op, inputs, attributes = choose(
            [
                ("literal", [], {"value": np.arange(choose([0, 1, 3, 2000])).astype(choose(DTYPES))}),
                ("iota", [x], {"shape": choose([x.shape, self.shape()])}),
                ("convert", [x], {"dtype": choose(DTYPES)}),
                ("bitcast", [index], {"dtype": choose(["i8", "u8", "i1", "u1"])}),
                ("broadcast", [x, x], {"shape": (*self.shape()[:1], *x.shape)}),
                ("reshape", [x], {"shape": choose([(-1,), (-1, 1), (3, -1), x.shape[::-1], ("n", -1)])}),
                ("transpose", [x], {"axes": self.random.sample(range(len(x.shape)), len(x.shape))}),
                ("squeeze", [x], {"axes": choose([(), axis])}),
                ("unsqueeze", [x], {"axes": [axis, 0]}),
                ("slice", [x], {"axis": axis, "step": choose([1, 1, 2, -1, -3]), **bounds}),
                ("concatenate", [x, choose([x, self.pick()])], {"axis": axis}),
                ("reduce", [x], {"combiner": combiner, "axes": choose([None, axis, ()])}),
                ("scan", [x], {"combiner": combiner, "axis": axis}),
                ("reduce_segments", [x, index, self.like(index)], {"combiner": combiner, "axis": axis}),
                ("matmul", [x, self.pick()], {}),
                ("gather", [x, *[index] * choose([1, 1, 2])], {}),
                ("scatter", [x, self.like(index), index], {"combiner": combiner}),
                ("scatter", [x, self.pick(), index], {}),
                ("expand", [self.pick("bi")], {}),
                ("compress", [x, self.pick("bi")], {}),
                ("sort", [x], {}),
                ("relabel", [x], {"order": choose(["sorted", "first"])}),
                ("result", [self.seen[-1]], {"position": choose([0, 1, 2, 3])}),
                ("search", [x, self.like(x)], {"side": choose(["left", "right"])}),
                ("member", [self.like(x), x], {}),
                ("component", [x], {"position": 1}),
                (x.op, [self.like(given) for given in x.inputs], dict(x.attributes)),
            ]
        )
        if attributes and self.random.random() < 0.15:
            attributes[choose(list(attributes))] = choose(JUNK)
        if self.random.random() < 0.05:
            inputs = [self.pick() for _ in range(self.random.randrange(4))]
        self.seen.append(self.graph.add(op, *inputs, **attributes))
        if op in ("sort", "relabel"):
            self.seen.append(self.graph.add("result", self.seen[-1], position=choose([0, 1])))

    def add_common(self):
        op = self.random.choice([*UFUNCS, "select"])
        operands = [self.pick(), self.random.choice([self.pick(), self.pick(), 2, -1, 1.5, np.int8(3)]), self.pick()]
        operands = operands[: getattr(getattr(np, op), "nin", 3)]
        if self.random.random() < 0.3:
            self.seen.append(self.graph.insert_common(self.pick(), op, *operands))
        else:
            self.seen.append(self.graph.add_common(op, *operands))

    def edit(self):
        x = self.random.choice([*self.graph, self.pick()])
        if self.random.random() < 0.3:
            self.graph.remove(x)
        else:
            self.graph.replace(x, self.like(x))

    def arguments(self, lowered, wild):
        """Small numbers, which are exact in any order and often in range as indices. If `wild`, some are any bits."""
        rng = np.random.default_rng(self.random.randrange(2**32))
        usual = self.random.choice([0, 1, 3, 3, 9, 9, 21])
        used = sizes.symbols(*(size for p in lowered.parameters for size in p.shape))
        known = {s: usual if self.random.random() < 0.8 else self.random.choice([0, 1, 2, 6]) for s in used}
        made = []
        for parameter in lowered.parameters:
            shape = [sizes.substitute(size, known) for size in parameter.shape]
            values = rng.integers(self.random.choice([0, 0, 0, -2]), self.random.choice([1, 2, 3, 3, 12]), shape)
            if parameter.dtype.kind in "iu" and self.random.random() < 0.1:
                values = np.where(values == 1, self.random.choice([-(2**63), 2**63 - 1, 2**32]), values)
            array = beside_a_guard_page(np.asarray(values).astype(parameter.dtype), self.random.random() < 0.7)
            if wild and (parameter.dtype.kind in "bfc" or parameter.dtype.itemsize == 8):
                spoiled = array.reshape(-1).view(f"u{min(array.itemsize, 8)}")[:: self.random.choice([1, 3])]
                spoiled[:] = rng.integers(0, np.iinfo(spoiled.dtype).max, len(spoiled), spoiled.dtype)
                spoiled[::2] |= ~spoiled.dtype.type(0) >> 1  # NaN, or the largest integer
            made.append(array)
        return made


def beside_a_guard_page(array, at_the_end):
    """A copy, a read past whose end, or else before whose start, stops the process."""
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (0, mmap.PAGESIZE + room):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), mmap.PAGESIZE, 0)
    copy = np.ndarray(array.shape, array.dtype, memory, mmap.PAGESIZE + (room - array.nbytes) * at_the_end)
    copy[...] = array
    return copy


def is_modest(lowered):
    shapes = [sizes.product(node.shape) for node in lowered.nodes]
    return all(sizes.substitute(n, dict.fromkeys(sizes.symbols(n), 21)) <= MOST_ELEMENTS for n in shapes)


def run(seed):
    """Compares the machine code with the interpreter. Gives how many calls had results."""
    case = RandomEdits(seed)
    try:
        lowered = case.graph._lower().graph
    except plait.GraphError:
        return 0
    if not (lowered.outputs and is_modest(lowered)):
        return 0
    compiled, compared = case.graph.compile(), 0
    # These leave their results open for some data, so they only have to stay in range.
    is_exact = not any(x.op == "search" or (x.op == "convert" and x.inputs[0].dtype.kind == "f") for x in case.graph)
    for call in range(7):
        arguments = case.arguments(lowered, wild=call > 4)
        if call == 4:  # through the public call, which compiles anew for these layouts and explains a failure
            arguments = [case.random.choice([x.copy("F"), x[::-1] if x.ndim else x]) for x in arguments]
            results = _called(compiled, arguments)
        else:
            results = compiled._launch(*arguments) or ()
        if is_exact and call <= 4:
            _compare(results, lowered, arguments)
            compared += bool(results)
    return compared


def _called(compiled, arguments):
    try:
        results = compiled(*arguments)
    except (IndexError, ValueError) as error:
        assert str(error).startswith(("%", "the traced function")), error
        return ()
    return results if type(results) is tuple else (results,)


def _compare(results, lowered, arguments):
    try:
        expected = interpret(lowered, *arguments)
    except CheckFailed:
        expected = ()
    for got, want in zip(results, expected, strict=True):
        if got.dtype.kind in "fc":
            np.testing.assert_allclose(got, want, rtol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


if __name__ == "__main__":
    print(sum(map(run, range(int(sys.argv[1]), int(sys.argv[2])))), "calls agree")
