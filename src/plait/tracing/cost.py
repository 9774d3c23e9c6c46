"""The cost rule. It counts operations and elements, and never looks at a clock.

The unit is half a nanosecond: about what NumPy takes for one element of a typical operation.
"""

from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from plait.ir.graph import Graph, Node
from plait.ir.ops import constant_of
from plait.ir.primitives import PRIMITIVES, is_elementwise
from plait.ir.sizes import Shape, product, symbols
from plait.tracing.extents import estimate

HOOK = 6_000  # one instrumented instruction
OPERATION = 120_000  # recording one array operation
LAUNCH = 300_000  # finding a graph's machine code
STEP = 40  # one read, guard or scalar operation in a replay
SMALL_CALL = 600  # what a replay saves by not calling NumPy
SLACK = 6_000  # what a replay may lose
SAVING_A_TWISTER = 150_000  # reading the state of a Mersenne Twister, which a replay does before it draws
FEW_HOOKS = 12  # for each operation; with more, a replay gains by skipping the Python
SMALL_COPY = 4_096  # elements that cost no more to copy than a few NumPy calls do to start

# How far a call may fall behind NumPy before tracing stops. A replay repays much, and a retrace nothing.
PATIENCE_FOR_REPLAY = 2_000 * OPERATION
PATIENCE_FOR_RETRACE = 200 * OPERATION
SPARE_LAUNCHES = 8


class _Loop(NamedTuple):
    length: int
    done: int
    loss_at_start: int


@dataclass
class Ledger:
    spent: int = 0
    elements: int = 0  # those that NumPy would have visited
    saved: int = 0  # at the least, by kernels that have run or are pending
    launches: int = 0
    twisters: int = 0
    array_operations: int = 0  # those on more than scalars
    delegated_operations: int = 0  # those of them that a kernel cannot do faster
    pending_operations: int = 0  # since the last commit
    pending_savings: int = 0
    unlaunched_elements: int = 0  # since the last launch
    longest_pass: int = 0  # the next launch must go through this much memory itself
    launched_pending: bool = False  # whether some of the work since the last commit has run, for a value
    rounded_differently: bool = False  # whether a kernel may have given other bits than NumPy would
    # Enough to stop tracing at any point, and to run the instrumented code to the end of each frame or iteration.
    reserve: int = OPERATION + 3 * LAUNCH
    _as_fast_in_blas: set[Node] = field(default_factory=set)
    _entered: set[int] = field(default_factory=set)
    _loops: WeakKeyDictionary[object, _Loop] = field(default_factory=WeakKeyDictionary)  # outermost first

    def iterate(self, iterator: object, length: int) -> None:
        """A loop over about `length` items has reached its head."""
        loop = self._loops.get(iterator)
        done, start = (loop.done + 1, loop.loss_at_start) if loop else (0, self.spent - self.elements)
        self._loops[iterator] = _Loop(length, done, start)

    @property
    def hopeless(self) -> bool:
        """Whether the running loops would outlast all patience at this rate. Their pieces need then not be compiled."""
        loss = self.spent - self.elements
        for depth, loop in enumerate(reversed(list(self._loops.values()))):
            begun = max(loop.done + bool(depth), 1)
            loss += max(loss - loop.loss_at_start, 0) * max(loop.length - begun, 0) // begun
        return loss > 1.25 * PATIENCE_FOR_REPLAY

    def enter(self, code: object, hooks: int) -> None:
        if id(code) not in self._entered:
            self._entered.add(id(code))
            self.reserve += hooks * HOOK

    def concede(self, product: Node) -> None:
        """Notes that a kernel for `product` gains nothing over BLAS, unless other work fuses with it."""
        self._as_fast_in_blas.add(product)

    def record(self, nodes: list[Node]) -> None:
        """Counts one operation, which added `nodes` to the graph."""
        visits = [(node, shape, estimate(product(shape))) for node in nodes for shape in _visited(node)]
        elements = max((count for *_, count in visits), default=0)
        one_pass = max((_streaming(node, count) for node, _, count in visits), default=0)
        saving = max((_least_time(node, count) for node, _, count in visits), default=0)
        saving -= max(one_pass - self.longest_pass, 0)
        self.longest_pass = max(self.longest_pass, one_pass)
        if delegated := _is_delegated(nodes) or not self._as_fast_in_blas.isdisjoint(nodes):
            saving = 0
        self.spent += OPERATION
        self.elements += elements
        self.saved += saving
        self.array_operations += any(shape for _, shape, _ in visits)
        self.delegated_operations += delegated
        self.pending_operations += 1
        self.pending_savings += saving
        self.unlaunched_elements += elements

    def launch(self, graph: Graph) -> None:
        self.rounded_differently = self.rounded_differently or any(map(rounds_differently, graph.nodes))
        self.spent += LAUNCH
        self.launches += 1
        self.unlaunched_elements, self.longest_pass, self.launched_pending = 0, 0, True

    def commit(self, *, launched: bool) -> None:
        self.saved -= 0 if launched else self.pending_savings
        self.pending_operations = self.pending_savings = self.unlaunched_elements = self.longest_pass = 0
        self.launched_pending = False
        self._as_fast_in_blas.clear()

    def launch_pays(self, graph: Graph) -> bool:
        """Whether to launch the pending work of a call that cannot be replayed.

        Equal calls must give equal bits, so a call that once rounds differently from NumPy must always be traced. It
        may do that only when it is already sure to pay, whatever follows.
        """
        if self.rounded_differently:
            return self.launched_pending or self.pending_savings > LAUNCH
        if self.pending_savings < self.pending_operations * OPERATION + LAUNCH:
            return False
        return self.solvent or not any(map(rounds_differently, graph.nodes))

    @property
    def pays(self) -> bool:
        """Whether the call has repaid being traced."""
        return self.saved > self.spent

    @property
    def solvent(self) -> bool:
        """Whether it would in the end, if tracing stopped here."""
        return self.saved > self.spent + self.reserve

    def replay_pays(self, steps: int) -> bool:
        """A launch costs about as much as one NumPy call on a small array, and much more than one on scalars."""
        operations = self.delegated_operations
        if 0 < operations == self.array_operations and self.spent <= operations * (OPERATION + FEW_HOOKS * HOOK):
            return False
        gain = self.elements + self.array_operations * SMALL_CALL + SLACK
        few_launches = self.launches < self.array_operations or self.elements > self.spent
        return few_launches and gain >= steps * STEP + self.twisters * SAVING_A_TWISTER

    def exhausted(self, *, replayable: bool) -> bool:
        if self.rounded_differently and not (replayable or self.solvent):
            return True
        if self.launches > self.array_operations + SPARE_LAUNCHES and self.elements < self.spent:
            return True
        if replayable:
            return self.spent - self.elements > PATIENCE_FOR_REPLAY
        return self.spent - self.saved > PATIENCE_FOR_RETRACE


_IRREGULAR = {"gather", "scatter", "deal", "expand", "scan", "reduce_segments", "sort", "relabel", "search", "member"}
_EXACT = {"add", "subtract", "multiply", "divide", "floor_divide", "remainder", "sqrt", "square", "reciprocal"}
_EXACT |= {"negative", "positive", "absolute", "maximum", "minimum", "floor", "ceil", "trunc", "rint", *PRIMITIVES}


def _is_delegated(nodes: list[Node]) -> bool:
    """Whether an operation is a library call, or only makes zeros, whose pages NumPy leaves untouched."""
    if any(node.op == "call" for node in nodes):
        return not any(symbols(*node.shape) for node in nodes if is_elementwise(node.op) and node.op != "convert")
    return bool(nodes[-1].shape) and constant_of(nodes[-1]) == 0


def rounds_differently(node: Node) -> bool:
    if node.dtype.kind == "c":  # NumPy's own bits depend on strides and sizes
        return True
    return node.dtype.kind == "f" and (node.op not in _EXACT or node.attributes.get("combiner") in ("add", "multiply"))


def _streaming(node: Node, elements: int) -> int:
    """A pass over memory, at the speed of the last cache."""
    return elements * max(given.dtype.itemsize for given in (node, *node.inputs[:1])) // 32


def _least_time(node: Node, elements: int) -> int:
    """What NumPy takes for this instruction at its best."""
    if node.op in _IRREGULAR:
        return 2 * elements
    return _streaming(node, elements) * (4 if node.op not in _EXACT and rounds_differently(node) else 1)


def _visited(node: Node) -> list[Shape]:
    """The shapes that NumPy would loop over for this instruction."""
    if node.op in ("update", "scatter"):
        return [node.inputs[1].shape]
    if node.op in ("view", "gather"):
        return [node.shape]
    return [] if node.op == "parameter" else [node.shape, *(given.shape for given in node.inputs[:1])]
