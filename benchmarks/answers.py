"""A workload's inputs and NumPy's answer to them, and the check of another answer against it."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from benchmarks.workloads import WORKLOADS, Workload

# Room for reordered sums and other polynomials, but not for computing in a narrower type.
TOLERANCE = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-10}


def make_inputs(program: str, n: int) -> list[Any]:
    return list(WORKLOADS[program].inputs(np.random.default_rng(0), n))


def as_tuple(result: Any) -> tuple[Any, ...]:
    if result is None:
        return ()
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def difference(actual: Any, expected: Any) -> str | None:
    """Says how two arrays differ, if they do. Integers may differ in width: libraries choose their own index types."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return f"has shape {actual.shape}, not {expected.shape}"
    if actual.dtype != expected.dtype and not {actual.dtype.kind, expected.dtype.kind} <= {"i", "u"}:
        return f"has dtype {actual.dtype}, not {expected.dtype}"
    agrees = actual == expected
    if expected.dtype in TOLERANCE and not agrees.all():
        tolerance = TOLERANCE[expected.dtype]
        # A value that cancels to nearly zero keeps the rounding error of its typical neighbor.
        typical = np.abs(expected, where=np.isfinite(expected), out=np.zeros_like(expected)).mean()
        agrees = np.isclose(actual, expected, rtol=tolerance, atol=tolerance * typical, equal_nan=True)
    return None if agrees.all() else f"differs in {np.count_nonzero(~agrees)} of {agrees.size} values"


class Answer:
    """What NumPy returns for some inputs, and what it leaves in them."""

    def __init__(self, program: str, inputs: Sequence[Any], registry: Mapping[str, Workload] = WORKLOADS) -> None:
        self.arguments = deepcopy(inputs)
        self.results = as_tuple(registry[program].function(*self.arguments))
        self.written = [new for old, new in zip(inputs, self.arguments, strict=True) if not np.array_equal(old, new)]

    @property
    def bytes_moved(self) -> int:
        """Argument plus result bytes. An argument that is written counts as both."""
        return sum(getattr(value, "nbytes", 0) for value in (*self.arguments, *self.results, *self.written))

    def fault_in(self, result: Any, arguments: Sequence[Any]) -> str | None:
        """The first way in which a call's result, or its arguments afterwards, differ from NumPy's."""
        results = as_tuple(result)
        if len(results) != len(self.results):
            return f"{len(results)} results, not {len(self.results)}"
        for role, actual, expected in (("result", results, self.results), ("argument", arguments, self.arguments)):
            for position, fault in enumerate(map(difference, actual, expected)):
                if fault:
                    return f"{role} {position} {fault}"
        return None
