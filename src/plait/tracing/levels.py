"""Derivatives during a trace. Each running `jvp` or `vjp` is a level.

A level waits until the graph is about to be launched, or its function returns. It then differentiates what the graph
holds, and carries the tangents of the live arrays over to the next graph. So Python may branch on data at any point.
"""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.derivatives.tangents import DerivativeError, Missing, Tangent, variable
from plait.ir import ops
from plait.ir.graph import Node, Source
from plait.ir.sizes import Shape
from plait.runtime.imports import late_import
from plait.tracing.array import LazyArray
from plait.tracing.context import current
from plait.tracing.journal import leaves
from plait.tracing.layout import Order
from plait.tracing.losses import Losses, is_inexact, may_spell_a_float
from plait.tracing.program import Known
from plait.tracing.scalar import NUMBERS, Scalar
from plait.tracing.storage import Storage

_NUMPY_RAN = "a launch failed, so NumPy ran the work before this point, and NumPy cannot differentiate"


def _refuse() -> None:
    raise DerivativeError(_NUMPY_RAN) from current().compile_error


def derived(node: Node, order: Order | None = None, *, is_scalar: bool = False) -> LazyArray:
    """An array that no call of NumPy could make instead."""
    trace = current()
    trace.journal.record(_refuse, (), {}, None)
    trace.segment.may_fail = True
    return LazyArray.result(node) if is_scalar else LazyArray.new(node, order)


def node_of(array: Any, shape: Shape) -> Node:
    """The contents of a lazy or real array, under sizes that are known to be its own."""
    return ops.broadcast_to(current().graph, current().lazy(array).node, shape)


class Level[Carrier]:
    """A carrier stands for a tangent between one graph and the next."""

    def __init__(self) -> None:
        self.losses = Losses()
        self.texts = Losses()  # that spell lost numbers; any code may be handed one
        self.leaked = False  # whether code that plait cannot see may have got hold of an active value
        self.has_stored = False  # whether an active value has been put into an object outside the function
        self._variables: dict[Node, Carrier] = {}  # of the current graph
        self._carried: dict[Known, Carrier | Missing] = {}
        self._in_transit: dict[Storage, Carrier | Missing] = {}
        self._unfinished_launches: list[Source] = []

    def _seed(self, node: Node, carrier: Carrier) -> Node:
        raise NotImplementedError

    def _carriers(self, tangents: Sequence[Node]) -> list[Carrier]:
        """Ends the work on the current graph."""
        raise NotImplementedError

    def watch(self, array: LazyArray, carrier: Carrier) -> None:
        """Makes a new array one of the variables."""
        array.storage.write(node := variable(current().graph, array.storage.read()))
        self._variables[node] = carrier

    def is_active(self, storage: Storage) -> bool:
        """As of the last launch."""
        return storage.held is not None and storage.held.array in self._carried

    def _tangents(self, nodes: Sequence[Node]) -> list[Tangent]:
        late_import("plait.derivatives.forward")  # only a process that differentiates waits for the rules
        from plait.derivatives.forward import tangents_of

        trace, incoming = current(), dict[Node, Carrier | Missing | None](self._variables)
        for known, parameter in trace.segment.parameters.items():
            incoming[parameter] = self._carried[known] if known in self._carried else self.losses.of(known.value)
        seeds = {n: x if isinstance(x, Missing) else self._seed(n, x) for n, x in incoming.items() if x is not None}
        return tangents_of(trace.graph, nodes, seeds)

    def _carry(self, tangents: Sequence[Tangent]) -> list[Carrier | Missing | None]:
        carriers = iter(self._carriers([tangent for tangent in tangents if isinstance(tangent, Node)]))
        return [next(carriers) if isinstance(tangent, Node) else tangent for tangent in tangents]

    def before_launch(self, storages: Iterable[Storage]) -> None:
        self._unfinished_launches.append(current().source)
        changed, moving = [], dict[Storage, Carrier | Missing | None]()
        for storage in storages:
            if storage.changed:
                changed.append(storage)
            elif storage.held:
                moving[storage] = self._carried.get(storage.held.array)
        moving.update(zip(changed, self._carry(self._tangents([storage.read() for storage in changed])), strict=True))
        self._in_transit = {storage: carrier for storage, carrier in moving.items() if carrier is not None}
        self._variables, self._carried = {}, {}

    def after_launch(self) -> None:
        self._carried = {storage.held.array: x for storage, x in self._in_transit.items() if storage.held}
        self._in_transit = {}
        self._unfinished_launches.pop()

    def close(self, nodes: Sequence[Node]) -> list[Carrier | None]:
        """The carriers of the results' tangents."""
        if self._unfinished_launches:
            file, line = self._unfinished_launches[0]
            raise DerivativeError(f"{file}:{line}: {_NUMPY_RAN}") from current().compile_error
        tangents = self._tangents(nodes)
        for tangent in tangents:
            if isinstance(tangent, Missing):
                raise tangent.error()
        return self._carry(tangents)  # type: ignore[return-value]


class Forward(Level[LazyArray]):
    def _seed(self, node: Node, carrier: LazyArray) -> Node:
        return node_of(carrier, node.shape)

    def _carriers(self, tangents: Sequence[Node]) -> list[LazyArray]:
        return list(map(derived, tangents))


class _Loan(NamedTuple):
    """An active array, and the real one that was handed out for it."""

    real: Any
    array: LazyArray
    version: int  # of the contents that the real one has
    checksum: int
    source: Source

    @staticmethod
    def of(real: Any, array: LazyArray) -> _Loan:
        return _Loan(real, array, array.storage.version, zlib.crc32(real.tobytes()), current().source)

    @property
    def is_intact(self) -> bool:
        return zlib.crc32(self.real.tobytes()) == self.checksum

    @property
    def is_stale(self) -> bool:
        return not self.array.settled and self.array.storage.version != self.version


class Levels(list[Level[Any]]):
    """Those that are running, outermost first, and their watch on the values that leave the graph."""

    def __init__(self) -> None:
        self._lent: dict[int, _Loan] = {}  # by the real array's identity

    @contextlib.contextmanager
    def running(self, level: Level[Any]) -> Iterator[None]:
        trace = current()
        trace.program.observer = self.note_step
        self.append(level)
        try:
            yield
            for loan in self._lent.values() if len(self) == 1 else ():
                if not loan.is_intact:
                    raise Missing(loan.source, "it hands an array to code that later writes it unseen").error()
        finally:
            self.pop()
            if not self:
                trace.program.observer = None
                if any(loan.is_stale for loan in self._lent.values()):
                    trace.commit()
                self._lent = {}

    def stays_lazy(self, array: LazyArray) -> bool:
        """A real array has no tangent, so one that is active, or may become so, outlasts a commit if it can."""
        if array.settled or array.storage.home:
            return False
        return array.storage.dtype.kind == "f" or self._is_active(array.storage)

    def _is_active(self, storage: Storage) -> bool:
        return any(level.is_active(storage) for level in self)

    def update_lent(self) -> None:
        """After a launch, so that whoever keeps a real array sees the writes that followed its loan."""
        stale = {key: loan for key, loan in self._lent.items() if loan.is_stale and loan.is_intact}
        for loan in stale.values():
            if loan.real.flags.writeable:
                loan.real[...] = loan.array.known.value
        self._lent |= {key: _Loan.of(loan.real, loan.array)._replace(source=loan.source) for key, loan in stale.items()}

    def may_need(self, sequence: Any) -> bool:
        """Whether derivatives might be lost if NumPy took it."""
        return bool(self) and any(type(self.recovered(x)) is LazyArray for x in leaves(sequence))

    def note_read(self, storage: Storage, real: Any) -> None:
        what = "an array to code that plait cannot see" if type(real) is np.ndarray else "a value into a Python number"
        missing = Missing(current().source, f"it {'hands' if type(real) is np.ndarray else 'turns'} {what}")
        for level in self:
            if level.is_active(storage):
                level.losses.add(real, missing)

    def note_stored(self, values: Any) -> None:
        """Just after a launch."""
        arrays = [x for x in map(self.recovered, leaves(values)) if type(x) is LazyArray and not x.settled]
        for level in self:
            level.has_stored |= any(level.is_active(x.storage) for x in arrays)

    def note_handover(self, stand_in: Any, real: Any) -> None:
        for level in self:
            level.leaked |= bool(level.losses.of(real))
        if type(stand_in) is LazyArray and self.stays_lazy(stand_in):
            if self._is_active(stand_in.storage):
                self._lent[id(real)] = _Loan.of(real, stand_in)
            else:
                current().settle_late(stand_in.storage)

    def note_step(self, value: Any, operands: Sequence[Any]) -> None:
        given = [x.value if type(x) is Known else x for x in operands]
        for level in self:
            if level.losses and (missing := next(filter(None, map(level.losses.of, given)), None)):
                if type(value) is not np.ndarray and any(type(x) is np.ndarray for x in given):
                    missing = Missing(current().source, "it turns a value into a Python number")
                for made in value if type(value) is tuple else (value,):
                    if is_inexact(made) and not any(made is x for x in given):
                        level.losses.add(made, missing)
                    elif is_inexact(made) and not level.losses.of(made):  # as from `max`
                        current().stop_recording("a differentiated number might be chosen in another call")
                if type(value) in (tuple, list):  # of a draw's arguments
                    level.losses.add(value, missing)

    def note_text(self, made: Iterable[Any], given: Sequence[Any]) -> None:
        """Follows a lost number into text and out again, as in `float(str(x))`."""
        for level in self:
            spelled = next(filter(None, map(level.texts.of, given)), None)
            if missing := spelled or next(filter(None, map(level.losses.of, given)), None):
                made, old = list(made), set(map(id, given))
                for value in (x for x in made if id(x) not in old):
                    if may_spell_a_float(value):
                        level.texts.add(value, missing)
                    elif spelled and is_inexact(value):
                        level.losses.add(value, missing)

    def has_lost(self, real: Any) -> bool:
        return any(level.losses.of(real) for level in self)

    def is_lent(self, real: Any) -> bool:
        return id(real) in self._lent

    def recovered(self, value: Any) -> Any:
        """The active array that was handed out as `value`, if any. A lost number must not be compiled in."""
        real = value.known.value if type(value) is Scalar and value.has_value else value
        if self.is_lent(real):
            return self._lent[id(real)].array
        return Scalar(Known(value)) if type(value) in NUMBERS and self.has_lost(value) else value
