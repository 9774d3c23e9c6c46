"""The cost rule. It counts operations and elements, and never looks at a clock.

The unit is one element of one NumPy operation: about the half nanosecond that fusing it saves.
"""

from dataclasses import dataclass

HOOK = 6_000  # one instrumented instruction
OPERATION = 150_000  # recording one array operation
LAUNCH = 300_000  # finding a graph's machine code

# How far a call may fall behind NumPy before tracing stops. A replay repays much, and a retrace nothing.
PATIENCE_FOR_REPLAY = 2_000 * OPERATION
PATIENCE_FOR_RETRACE = 200 * OPERATION


@dataclass
class Ledger:
    spent: int = 0
    saved: int = 0  # by kernels that have run, or are pending
    pending_operations: int = 0
    pending_elements: int = 0

    def record(self, elements: int) -> None:
        self.spent += OPERATION
        self.saved += elements
        self.pending_operations += 1
        self.pending_elements += elements

    def commit(self, *, launched: bool) -> None:
        self.saved -= 0 if launched else self.pending_elements
        self.pending_operations = self.pending_elements = 0

    @property
    def pending_pays(self) -> bool:
        """Whether the work since the last commit would repay being traced on every call."""
        return self.pending_elements >= self.pending_operations * OPERATION + LAUNCH

    @property
    def pays(self) -> bool:
        return self.saved > self.spent

    def exhausted(self, *, replayable: bool) -> bool:
        return self.spent - self.saved > (PATIENCE_FOR_REPLAY if replayable else PATIENCE_FOR_RETRACE)
