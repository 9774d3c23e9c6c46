"""The parts of NumPy that are more than a call with a rule: its own Python code, and objects that are subscripted."""

from __future__ import annotations

import inspect
import operator
from typing import Any

import numpy as np

from plait.frontend import void_rows  # noqa: F401  # fills the table of handlers
from plait.frontend.calls import handles, handles_instances, invoke, subscripts
from plait.frontend.functions import call_instrumented
from plait.frontend.plain import frozen_keywords
from plait.numpy import special
from plait.numpy.flat import read_flat, write_flat
from plait.numpy.index_tricks import SUBSCRIPTS
from plait.numpy.releases import SINCE_2_6
from plait.numpy.rounding import all_equal
from plait.tracing import dispatch
from plait.tracing.array import LazyArray
from plait.tracing.context import Deferred, current, kind_of, require
from plait.tracing.program import Known
from plait.tracing.table import Attribute, Method

# These need no rule: NumPy writes them in Python, out of calls that have rules.
TRACED_AS_WRITTEN = (
    *(np.allclose, np.atleast_3d, np.fliplr, np.flipud, np.unstack),
    *(np.hsplit, np.vsplit, np.dsplit, np.dstack, np.resize, np.diag_indices),
    *(np.sinc, np.polyval, np.vander, np.asarray_chkfinite, np.apply_over_axes),
    *(np.bartlett, np.blackman, np.hamming, np.hanning),
    *([np.top_k] if SINCE_2_6 else []),
)
_SHORT_LIST = 16
_COPY_MODES = {"ALWAYS": True, "IF_NEEDED": None, "NEVER": False}
_NUMBERS = (int, float, complex, np.number, np.bool)


def _trace_as_written(function: Any) -> None:
    @handles(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        dispatch.prepare(current(), (args, tuple(kwargs.values())))  # declines what could override the function
        return call_instrumented(current().heap.admit(Known(inspect.unwrap(function))), args, kwargs)


for _function in TRACED_AS_WRITTEN:
    _trace_as_written(_function)


@handles_instances(np.ufunc)
def _foreign_ufunc(ufunc: np.ufunc, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    require(special.adopt(ufunc))
    return dispatch.record(current(), ufunc, args, kwargs)


@handles(np.iterable)
def _iterable(y: Any) -> bool:
    if kind_of(y) is np.ndarray:
        return bool(invoke(Attribute("ndim"), y))
    require(kind_of(y) in (tuple, list, dict, set, str, range, type(None)) or issubclass(kind_of(y), _NUMBERS))
    require(kind_of(y).__module__ in ("builtins", "numpy"))
    return hasattr(kind_of(y), "__iter__")


@handles(np.array)
def _array(*args: Any, **kwargs: Any) -> Any:
    """Code that supports NumPy 1 too spells `copy` with an enum."""
    mode: Any = kwargs.get("copy")
    require(type(mode) is np._CopyMode)
    current().program.expect(current().heap.source_of(mode))
    return dispatch.record(current(), np.array, args, {**kwargs, "copy": _COPY_MODES[mode.name]})


@handles(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    """No rule can give a bool that depends on the data: it would have to launch."""
    require(type(equal_nan) is bool)
    return invoke(bool, dispatch.record(current(), all_equal, (a1, a2, equal_nan), {}))


@handles("tolist")
def _tolist(array: Any, /) -> Any:
    """A short vector, such as a shape or some offsets, becomes numbers that a replay reads again."""
    trace = current()
    require(kind_of(array) is np.ndarray and not trace.levels and invoke(Attribute("ndim"), array) == 1)
    length = dispatch.record(trace, len, (array,), {})
    require(length <= _SHORT_LIST)
    elements = [dispatch.record(trace, operator.getitem, (array, at), {}) for at in range(length)]
    return trace.heap.adopt([dispatch.record(trace, Method("item"), (element,), {}) for element in elements])


@handles(np.errstate)
def _errstate(**modes: Any) -> Any:
    """Its effect ends with its block, and each array operation looks at the mode, so a replay may skip it."""
    return current().heap.adopt(np.errstate(**frozen_keywords(modes)))


@handles(np.errstate.__enter__)
def _enter_errstate(state: Any) -> None:
    require(current().heap.is_local(state), "the error state comes from outside")
    state.__enter__()


@handles(np.errstate.__exit__)
def _exit_errstate(state: Any, *exception: Any) -> None:
    require(current().heap.is_local(state), "the error state comes from outside")
    state.__exit__(*exception)


@subscripts(*{type(method.__self__) for method in SUBSCRIPTS.values()}, type(np.s_))
def _index_trick(operation: Any, owner: Any, key: Any, *value: Any) -> Any:
    trace = current()
    require(operation is operator.getitem and (id(owner) in SUBSCRIPTS or owner is np.s_ or owner is np.index_exp))
    trace.program.check("{} is {}", trace.heap.source_of(owner), owner)
    return dispatch.record(trace, SUBSCRIPTS[id(owner)], (key,), {}) if id(owner) in SUBSCRIPTS else owner[key]


class Flat(Deferred):
    """`array.flat`, for as long as it is only subscripted."""

    def __init__(self, array: Any) -> None:
        self.array = array

    @property
    def kind(self) -> type:
        return np.flatiter

    def make(self) -> Any:
        return current().heap.reveal(self.array).flat


@handles(Attribute("flat"))
def _flat(array: Any, /) -> Flat:
    require(type(array) is np.ndarray or (type(array) is LazyArray and not array.is_scalar))
    return Flat(array)


@subscripts(Flat)
def _flat_item(operation: Any, flat: Flat, *args: Any) -> Any:
    require(flat.real is None)  # a subscript rewinds the real iterator
    return dispatch.record(
        current(), read_flat if operation is operator.getitem else write_flat, (flat.array, *args), {}
    )
