"""The lazy array: a view of a storage, through an index map."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from plait.ir import ops, sizes
from plait.ir.graph import Node
from plait.ir.pairs import real_dtype
from plait.ir.primitives import DType
from plait.ir.sizes import Atom, Expr, Shape, Size, positions
from plait.tracing import layout
from plait.tracing.context import current, require
from plait.tracing.extents import extent
from plait.tracing.journal import Pending, leaves, map_leaves
from plait.tracing.layout import Order, c_order, inverse, permute
from plait.tracing.program import Known, slots
from plait.tracing.storage import Storage
from plait.tracing.table import Method, rule_for


class Origin(NamedTuple):
    """How NumPy makes the real view: `function(parent, argument)`. The argument may hold sizes."""

    parent: LazyArray
    function: Callable[[Any, Any], Any]
    argument: Any


class LazyArray(Pending, NDArrayOperatorsMixin):
    """An ndarray or, with `is_scalar`, a NumPy scalar. Inside a rule, operators and NumPy's functions work on it."""

    __slots__ = (
        "_known",
        "dtype",
        "index",
        "is_scalar",
        "origin",
        "part",
        "settled",
        "shape",
        "storage",
        "strides",
        "writeable",
    )

    def __init__(self, storage: Storage, shape: Shape, index: Shape, strides: Shape) -> None:
        super().__init__()
        self.storage, self.shape, self.index, self.strides = storage, shape, index, strides
        self.dtype: DType = storage.dtype
        self.origin: Origin | None = None
        self.part: int | None = None  # 0 or 1 in a view of the real or the imaginary parts of a complex storage
        self.is_scalar = self.settled = False
        self.writeable = True
        self._known: Known | None = None

    @staticmethod
    def whole(storage: Storage) -> LazyArray:
        shape = permute(storage.shape, inverse(storage.order))
        index = permute(positions(shape), storage.order)
        return LazyArray(storage, shape, index, layout.dense_strides(shape, storage.order))

    @staticmethod
    def new(node: Node, order: Order | None = None) -> LazyArray:
        """An array that owns its data. With an `order`, the axes of `node` are already in that order."""
        shape = tuple(map(extent, node.shape))
        storage = Storage(shape, node.dtype, order or c_order(len(shape)))
        storage.write(_refit(node, shape))
        return LazyArray.whole(storage)

    @staticmethod
    def result(node: Node, order: Order | None = None) -> LazyArray:
        """Like `new`, but with no axes it is a NumPy scalar, as from a ufunc."""
        array = LazyArray.new(node, order)
        array.is_scalar, array.writeable = not node.shape, bool(node.shape)
        return array

    @property
    def kind(self) -> type:
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return sizes.product(self.shape)

    @property
    def spacing(self) -> tuple[int, ...]:
        return layout.spacing(self.shape, self.strides)

    @property
    def order(self) -> Order:
        return layout.kept_order(self.shape, self.spacing) if self.ndim > 1 else c_order(self.ndim)

    def is_dense(self, order: Order) -> bool:
        self.storage.require_strides()
        return layout.is_dense(self.shape, self.strides, order)

    # Contents

    @property
    def node(self) -> Node:
        """The contents now."""
        return self._read(self.shape, self.index)

    def _read(self, shape: Shape, index: Shape) -> Node:
        node = ops.view(current().graph, self.storage.read(), shape, index)
        if self.part is not None:
            return current().graph.add("component", node, position=self.part)
        return _reinterpreted(node, self.dtype)

    def node_in(self, order: Order) -> Node:
        """The contents, given leading axes of length 1 up to the rank of `order`, with the axes in that order."""
        if order == c_order(len(order)):
            return self.node
        return self._read(*self._map_in(order))

    def _map_in(self, order: Order) -> tuple[Shape, Shape]:
        if order == c_order(self.ndim):
            return self.shape, self.index
        added = len(order) - self.ndim
        shape = permute((1,) * added + self.shape, order)
        return shape, sizes.compose(self.index, self.shape, permute(positions(shape), inverse(order))[added:])

    def write(self, node: Node) -> None:
        """Assigns `node`, converted and broadcast. A rule writes last: nothing may decline after it."""
        require(self.writeable, "it writes a read-only array")
        graph, storage, order = current().graph, self.storage, self.order
        value = ops.broadcast_to(graph, ops.convert(graph, node, self.dtype), self.shape)
        value = value if order == c_order(self.ndim) else ops.transpose(graph, value, order)
        shape, index = self._map_in(order)
        if self.part is not None:
            other = graph.add("component", ops.view(graph, storage.read(), shape, index), position=1 - self.part)
            value = graph.add("pair", *((other, value) if self.part else (value, other)))
        value = _reinterpreted(value, storage.dtype)
        if (shape, index) != (storage.shape, positions(shape)):
            value = graph.add("update", storage.read(), value, index=index)
        current().check_assumptions()
        storage.write(value)

    def copy(self, order: Order, dtype: DType | None = None) -> LazyArray:
        return LazyArray.new(ops.convert(current().graph, self.node_in(order), dtype or self.dtype), order)

    # Views

    def view(self, shape: Shape, at: Shape, strides: Shape, function: Any, argument: Any) -> LazyArray:
        """The view whose element `p` is `self[at(p)]`, and which `function(self, argument)` makes of a real array.

        Each dimension of `shape` must have been through `extent`.
        """
        require(shape or not self.is_scalar, "it views a scalar as a scalar")
        base = self.copy(()) if self.is_scalar else self
        view = LazyArray(base.storage, shape, sizes.compose(base.index, base.shape, at), strides)
        view.origin, view.writeable = Origin(base, function, argument), base.writeable
        view.dtype, view.part = base.dtype, base.part
        return view

    def component(self, part: int) -> LazyArray:
        """The view of the real parts, for 0, or the imaginary parts."""
        strides = tuple(2 * stride for stride in self.strides)
        view = self.view(self.shape, positions(self.shape), strides, getattr, ("real", "imag")[part])
        view.dtype, view.part = real_dtype(self.dtype), part
        return view

    def transposed(self, axes: Sequence[int]) -> LazyArray:
        order = tuple(axes)
        shape = permute(self.shape, order)
        at = permute(positions(shape), inverse(order))
        return self.view(shape, at, permute(self.strides, order), np.ndarray.transpose, order)

    def reshaped(self, new: Shape) -> LazyArray:
        """A view where NumPy gives one, and otherwise a view of a copy."""
        shape = tuple(map(extent, new))
        current().graph.equate(self.size, sizes.product(shape))
        current().check_assumptions()
        kept = [axis for axis, size in enumerate(self.shape) if size != 1]
        placed = [axis for axis, size in enumerate(shape) if size != 1]
        if permute(self.shape, tuple(kept)) == permute(shape, tuple(placed)):
            moved = dict(zip(placed, kept, strict=True))
            strides: Shape | None = tuple(self.strides[moved[a]] if a in moved else 1 for a in range(len(shape)))
        else:
            self.storage.require_strides()
            strides = layout.reshaped_strides(self.shape, self.strides, shape)
        if strides is None:
            return self.copy(c_order(self.ndim)).reshaped(shape)
        at = sizes.unravel(sizes.ravel(positions(shape), shape), self.shape)
        return self.view(shape, at, strides, np.ndarray.reshape, shape)

    def __getitem__(self, key: Any) -> LazyArray:
        return rule_for(operator.getitem)(self, key)  # type: ignore[no-any-return]

    def __setitem__(self, key: Any, value: Any) -> None:
        rule_for(operator.setitem)(self, key, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            return rule_for(ufunc)(*inputs, **kwargs)
        return rule_for(Method(method))(ufunc, *inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return rule_for(function)(*args, **kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray[Any, Any]:
        """For a library that finds a variable by looking at its caller's frame. Work is committed before any call."""
        require(self.settled, "NumPy needs the values of a lazy array")
        return np.asarray(self.reveal(), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(rule_for(operator.truth)(self))

    def __index__(self) -> int:
        return operator.index(rule_for(operator.index)(self))

    __iter__ = None

    # Real values

    @property
    def known(self) -> Known:
        """The real array as of the last launch. It is current if the storage has not changed since."""
        if self._known:
            return self._known
        known = self._find_real()
        if levels := current().levels:
            levels.note_read(self.storage, known.value)
        return known

    def _find_real(self) -> Known:
        program = current().program
        if self.origin:
            parent, function, argument = self.origin
            return program.apply(function, parent.known, _evaluate(argument), role="pure", shared=False)
        assert self.storage.held is not None
        array = self.storage.held.array
        if not self.is_scalar:
            return array
        array = current().readable(array)
        return program.let(array.value[()], "{}[()]", array, role="pure", shared=False)

    def element(self) -> Any:
        """The only element, as a NumPy number or its proxy."""
        trace = current()
        if not self.settled and self.storage.changed:
            trace.get_values()
        known = self.known if self.is_scalar else trace.readable(self.known)
        return trace.heap.admit(
            known if self.is_scalar else trace.program.let(known.value.flat[0], "{}.flat[0]", known)
        )

    def reveal(self) -> Any:
        return self.ticket.value

    def sizes(self) -> list[Size]:
        argument = [x for x in leaves(self.origin.argument) if isinstance(x, Expr)] if self.origin else []
        return [*self.shape, *self.index, *self.strides, *argument]

    def rename(self, measured: Mapping[Atom, Size]) -> None:
        def renamed(value: Any) -> Any:
            return map_leaves(lambda x: sizes.substitute(x, measured) if isinstance(x, Expr) else x, value)

        shape, self.strides = renamed((self.shape, self.strides))
        self.shape = tuple(map(extent, shape))
        self.index = sizes.compose(renamed(self.index), shape, positions(self.shape))
        if self.origin:
            self.origin = self.origin._replace(argument=renamed(self.origin.argument))
        else:
            self.storage.shape = permute(self.shape, self.storage.order)

    def settle(self, *, launched: bool) -> None:
        self._known = self.known if launched else Known(self.ticket.value)
        self.ticket.value, self.settled, self.origin = self._known.value, True, None
        self.storage = None  # type: ignore[assignment]


def _reinterpreted(node: Node, dtype: DType) -> Node:
    """For a view in another dtype. A boolean's byte is 0 or 1."""
    if node.dtype == dtype:
        return node
    return current().graph.add("convert" if node.dtype == bool else "bitcast", node, dtype=dtype)


def _refit(node: Node, shape: Shape) -> Node:
    """`node` under a shape that is assumed equal to its own."""
    return node if node.shape == shape else ops.view(current().graph, node, shape, positions(shape))


def _evaluate(argument: Any) -> Any:
    """An origin's argument with Python ints for its sizes."""
    program = current().program
    if not any(isinstance(x, Expr) for x in leaves(argument)):
        return argument
    if isinstance(argument, Expr):
        return current().symbols.evaluate(argument)
    if isinstance(argument, slice):
        return program.apply(slice, *map(_evaluate, (argument.start, argument.stop, argument.step)), role="pure")
    parts = [_evaluate(part) for part in argument]
    value = tuple(x.value if type(x) is Known else x for x in parts)
    return program.let(value, f"({slots(len(parts))})", *parts, role="pure")
