"""Numbers that may differ in the next call: lengths, scalar arguments, and values read from arrays.

Python does their arithmetic, now and in each replay, so its rules hold without being restated. A proxy subclasses
neither `int` nor `float`: C code would read such an object's value without a hook.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from plait.ir import ops, sizes
from plait.ir.graph import Node
from plait.ir.primitives import FLOAT64, INT64, DType
from plait.ir.sizes import Atom, Size
from plait.tracing.context import current, kind_of, require
from plait.tracing.error_mode import error_mode, is_quiet, quietly
from plait.tracing.extents import value_of
from plait.tracing.journal import Pending
from plait.tracing.program import Known

NUMPY_NUMBERS = frozenset(kind for kind in np.sctypeDict.values() if np.dtype(kind).kind in "iufc")
NUMBERS = frozenset({int, float, complex}) | NUMPY_NUMBERS


class Scalar(Pending):
    """A Python or NumPy number. An int that follows from shapes also has a `size`, and may have no value yet."""

    __slots__ = ("_known", "size")

    def __init__(self, known: Known | None = None, size: Size | None = None) -> None:
        self._known, self.size = known, size
        if size is not None:
            super().__init__()

    @staticmethod
    def of(size: Size) -> Scalar | int:
        if isinstance(size, int):
            return size
        return Scalar(None if value_of(size) is None else current().symbols.evaluate(size), size)

    @property
    def kind(self) -> type:
        return int if self._known is None else type(self._known.value)

    @property
    def has_value(self) -> bool:
        return self._known is not None

    @property
    def known(self) -> Known:
        if self._known is None:
            current().get_values()
        assert self._known is not None
        return self._known

    def reveal(self) -> Any:
        return self.known.value

    def entry(self) -> Any:
        return self.ticket if self._known is None else self._known.value

    def sizes(self) -> list[Size]:
        return [] if self.size is None else [self.size]

    def rename(self, measured: Mapping[Atom, Size]) -> None:
        if self._known is None and self.size is not None:
            self.size = sizes.substitute(self.size, measured)
            self._known = current().symbols.evaluate(self.size)

    def settle(self, *, launched: bool) -> None:
        self._known, self.size = self._known or Known(self.ticket.value), None

    def freeze(self) -> Any:
        """The value, which a replay then requires."""
        trace, known = current(), self.known
        require(not (trace.in_rule and trace.levels.has_lost(known.value)), "it needs a number that is differentiated")
        if known.variable is not None and not isinstance(known.value, int | np.integer):
            trace.stop_recording("Python needs the exact value of a float")
        return trace.program.expect(known, "==")

    def as_size(self) -> Size:
        if self.size is not None:
            return self.size
        program = current().program
        known = self.known if self.kind is int else program.apply(operator.index, self.known)
        require(abs(known.value) < 2**62, "a size is too large")
        if program.expect(program.apply(operator.lt, known, 0)):
            return -current().symbols.bind(program.apply(operator.neg, known), 1)
        return current().symbols.bind(known, 0)

    def as_node(self, dtype: DType) -> Node:
        """A Python number as a kernel's operand of `dtype`. It must fit, in this call and in a replay."""
        trace = current()
        graph, program = trace.graph, trace.program
        if self.kind is complex:
            held = program.apply(np.asarray, self.known)
            return ops.convert(graph, trace.segment.parameter(held, (), held.value.dtype, "contiguous"), dtype)
        require(self.kind in (int, float), f"a {self.kind.__name__} does not compile")
        if dtype.kind == "b":
            return ops.literal(graph, bool(self))
        if self._known is None and self.size is not None:
            if dtype.kind in "iu" and dtype != INT64:
                graph.assume(self.size - int(np.iinfo(dtype).min))
                graph.assume(min(int(np.iinfo(dtype).max), 2**62) - self.size)
            node = ops.size_value(graph, self.size)
            node = ops.convert(graph, node, FLOAT64) if dtype.kind in "fc" else node
        elif dtype.kind in "fc":
            known = self.known if self.kind is float else program.apply(float, self.known)
            node = trace.segment.parameter(known, (), FLOAT64, "python")
        else:
            known = self.known if self.kind is int else program.apply(int, self.known)
            require(Scalar(known).fits(dtype), "an int is out of bounds for the dtype")
            if dtype == np.uint64:
                node = trace.segment.parameter(program.apply(np.array, known, dtype), (), dtype, "contiguous")
            else:
                node = trace.segment.parameter(known, (), INT64, "python")
        return ops.convert(graph, node, dtype)

    def fits(self, dtype: DType) -> bool:
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        program, known = current().program, self.known
        return bool(program.expect(program.let(low <= known.value <= high, "{} <= {} <= {}", low, known, high)))

    # Rules and Python's own containers use these. Instrumented code goes through `compute` directly.

    def __index__(self) -> int:
        return operator.index(self.freeze())

    def __hash__(self) -> int:
        return hash(self.freeze())

    def __bool__(self) -> bool:
        return bool(compute(operator.truth, self))

    def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Scalar, Any], Any]:  # type: ignore[misc]
        def method(self: Scalar, other: Any) -> Any:
            simple = is_number(other) or other is None or type(other) is str
            return compute(compare, self, other) if simple else compare(self.freeze(), other)

        return method

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


def is_number(value: object) -> bool:
    return type(value) in NUMBERS or type(value) in (Scalar, bool, np.bool)


_SIZE_ARITHMETIC: dict[Any, Any] = {operator.neg: operator.neg, min: sizes.minimum, max: sizes.maximum}
_SIZE_ARITHMETIC |= dict.fromkeys((operator.add, operator.iadd), operator.add)
_SIZE_ARITHMETIC |= dict.fromkeys((operator.sub, operator.isub), operator.sub)
_SIZE_ARITHMETIC |= dict.fromkeys((operator.mul, operator.imul), operator.mul)
_SIZE_ARITHMETIC |= dict.fromkeys((operator.floordiv, operator.ifloordiv), sizes.divide)
_SIZE_ARITHMETIC |= dict.fromkeys((operator.mod, operator.imod), sizes.remainder)
# The types of the arguments decide the type of the result.
_TYPE_STABLE = {*_SIZE_ARITHMETIC, operator.truediv, float, int, math.sqrt, math.exp, math.log} - {min, max}


def compute(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a pure function of numbers. A number comes back as a proxy; a truth value is guarded."""
    trace = current()
    if function in (int, operator.index) and len(args) == 1 and type(args[0]) is Scalar and args[0].kind is int:
        return args[0]
    if (outcome := trace.suppose(function, args)) is not None:
        return outcome
    size = _size_result(function, args)
    if size is not None and any(type(x) is Scalar and not x.has_value for x in args):
        result = Scalar(None, size)
        trace.journal.record(function, args, {}, result)
        return result
    operands = [x.known if type(x) is Scalar else x for x in args]
    if error_mode() is not trace.error_mode and _uses_numpy(function, args):
        # A replay skips `with np.errstate`.
        if is_quiet():
            function, operands = quietly, [function, *operands]
        else:
            trace.stop_recording("floating-point errors are not quiet")
    infallible = size is not None and _SIZE_ARITHMETIC[function] not in (sizes.divide, sizes.remainder)
    known = trace.program.apply(function, *operands, role="pure" if infallible else "let")
    if not any(type(x) is Scalar for x in args):
        return known.value
    if size is not None or function in _TYPE_STABLE:
        return Scalar(known, size)
    return trace.heap.admit(known)


def _uses_numpy(function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    kinds = map(kind_of, args)
    return type(function) is not type(len) or any(issubclass(kind, np.generic) for kind in kinds)


def _size_result(function: Callable[..., Any], args: tuple[Any, ...]) -> Size | None:
    arithmetic = _SIZE_ARITHMETIC.get(function)
    if arithmetic is None or len(args) != 2 - (arithmetic is operator.neg) or Scalar not in map(type, args):
        return None
    given: list[Any] = [x.size if type(x) is Scalar else x if type(x) is int else None for x in args]
    if None in given or (arithmetic in (sizes.divide, sizes.remainder) and not sizes.nonnegative(given[1] - 1)):
        return None
    size = arithmetic(*given)
    # Kernels hold sizes in 64 bits.
    modest = all(abs(factor) < 2**20 and len(monomial) <= 4 for monomial, factor in sizes.terms(size).items())
    return size if modest else None
