"""The cost rule. It counts operations and elements, and never looks at a clock.

The unit is one element of one NumPy operation: about the half nanosecond that fusing it saves.
"""

from dataclasses import dataclass, field

from plait.ir.graph import Graph, Node
from plait.ir.primitives import PRIMITIVES
from plait.ir.sizes import Shape, product
from plait.tracing.extents import estimate

HOOK = 6_000  # one instrumented instruction
OPERATION = 120_000  # recording one array operation
LAUNCH = 300_000  # finding a graph's machine code
SAVING_A_TWISTER = 150_000  # reading the state of a Mersenne Twister, which a replay does before it draws
SMALL_COPY = 4_096  # elements that cost no more to copy than a few NumPy calls do to start

# How far a call may fall behind NumPy before tracing stops. A replay repays much, and a retrace nothing.
PATIENCE_FOR_REPLAY = 2_000 * OPERATION
PATIENCE_FOR_RETRACE = 200 * OPERATION
SPARE_LAUNCHES = 8


@dataclass
class Ledger:
    spent: int = 0
    saved: int = 0  # by kernels that have run, or are pending
    launches: int = 0
    twisters: int = 0
    array_operations: int = 0  # those on more than scalars
    pending_operations: int = 0  # since the last commit
    pending_elements: int = 0
    unlaunched_elements: int = 0  # since the last launch
    rounded_differently: bool = False  # whether a kernel may have given other bits than NumPy would
    # Enough to stop tracing at any point, and to run the instrumented code to the end of each frame or iteration.
    reserve: int = OPERATION + 3 * LAUNCH
    _entered: set[int] = field(default_factory=set)

    def enter(self, code: object, hooks: int) -> None:
        if id(code) not in self._entered:
            self._entered.add(id(code))
            self.reserve += hooks * HOOK

    def record(self, nodes: list[Node]) -> None:
        """Counts one operation, which added `nodes` to the graph."""
        shapes = [shape for node in nodes for shape in _visited(node)]
        elements = max((estimate(product(shape)) for shape in set(shapes)), default=0)
        self.spent += OPERATION
        self.saved += elements
        self.array_operations += any(shapes)
        self.pending_operations += 1
        self.pending_elements += elements
        self.unlaunched_elements += elements

    def launch(self, graph: Graph) -> None:
        self.rounded_differently = self.rounded_differently or any(map(_rounds_differently, graph.nodes))
        self.spent += LAUNCH
        self.launches += 1
        self.unlaunched_elements = 0

    def commit(self, *, launched: bool) -> None:
        self.saved -= 0 if launched else self.pending_elements
        self.pending_operations = self.pending_elements = self.unlaunched_elements = 0

    def launch_pays(self, graph: Graph) -> bool:
        """Whether to launch the pending work of a call that cannot be replayed.

        Equal calls must give equal bits, so a call that once rounds differently from NumPy must always be traced. It
        may do that only when it is already sure to pay, whatever follows.
        """
        if self.rounded_differently:
            return self.pending_elements > min(LAUNCH, self.unlaunched_elements)
        if self.pending_elements < self.pending_operations * OPERATION + LAUNCH:
            return False
        return self.solvent or not any(map(_rounds_differently, graph.nodes))

    @property
    def pays(self) -> bool:
        """Whether the call has repaid being traced."""
        return self.saved > self.spent

    @property
    def solvent(self) -> bool:
        """Whether it would in the end, if tracing stopped here."""
        return self.saved > self.spent + self.reserve

    @property
    def replay_pays(self) -> bool:
        """A launch costs about as much as one NumPy call on a small array, and much more than one on scalars."""
        return (self.launches < self.array_operations or self.pays) and self.saved >= self.twisters * SAVING_A_TWISTER

    def exhausted(self, *, replayable: bool) -> bool:
        if self.rounded_differently and not (replayable or self.solvent):
            return True
        if self.launches > self.array_operations + SPARE_LAUNCHES and not self.pays:
            return True
        return self.spent - self.saved > (PATIENCE_FOR_REPLAY if replayable else PATIENCE_FOR_RETRACE)


_EXACT = {"add", "subtract", "multiply", "divide", "floor_divide", "remainder", "sqrt", "square", "reciprocal"}
_EXACT |= {"negative", "positive", "absolute", "maximum", "minimum", "floor", "ceil", "trunc", "rint", *PRIMITIVES}


def _rounds_differently(node: Node) -> bool:
    if node.dtype.kind == "c":  # NumPy's own bits depend on strides and sizes
        return True
    return node.dtype.kind == "f" and (node.op not in _EXACT or node.attributes.get("combiner") in ("add", "multiply"))


def _visited(node: Node) -> list[Shape]:
    """The shapes that NumPy would loop over for this instruction."""
    if node.op in ("update", "scatter"):
        return [node.inputs[1].shape]
    if node.op in ("view", "gather"):
        return [node.shape]
    return [] if node.op == "parameter" else [node.shape, *(given.shape for given in node.inputs[:1])]
