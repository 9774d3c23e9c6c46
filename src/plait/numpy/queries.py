"""Questions about an array that its shape and dtype answer. They cost nothing at run time."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.ir.sizes import Shape, Size
from plait.numpy.operands import as_array, as_axis
from plait.tracing.array import LazyArray
from plait.tracing.context import current, kind_of, require
from plait.tracing.layout import c_order
from plait.tracing.scalar import Scalar
from plait.tracing.table import Attribute, implements


@implements(np.shape, Attribute("shape"))
def shape(a: Any) -> Shape:
    return as_array(a).shape


@implements(np.ndim, Attribute("ndim"))
def ndim(a: Any) -> int:
    return as_array(a).ndim


@implements(np.size, Attribute("size"))
def size(a: Any, axis: Any = None) -> Size:
    x = as_array(a)
    return x.size if axis is None else x.shape[as_axis(axis, x.ndim)]


@implements(len)
def length(a: LazyArray, /) -> Size:
    return a.shape[0]


implements(Attribute("dtype"))(lambda a: a.dtype)
implements(Attribute("flags.c_contiguous"))(lambda a: a.is_dense(c_order(a.ndim)))
implements(Attribute("flags.f_contiguous"))(lambda a: a.is_dense(c_order(a.ndim)[::-1]))
implements(Attribute("itemsize"))(lambda a: a.dtype.itemsize)
implements(Attribute("nbytes"))(lambda a: a.size * a.dtype.itemsize)


@implements(Attribute("flags.writeable"))
def writeable(a: LazyArray) -> bool:
    """A lazy array also refuses some writes that NumPy would allow, so only a yes is sure."""
    require(a.writeable, "the array may be read-only")
    if a.storage.home:
        current().program.check("not {}.__array_interface__['data'][1]", a.storage.home.array)
    return True


@implements(np.iscomplexobj)
def iscomplexobj(x: Any) -> bool:
    return bool(as_array(x).dtype.kind == "c")


@implements(np.isscalar)
def isscalar(element: Any) -> bool:
    return element.is_scalar if isinstance(element, LazyArray) else isinstance(element, Scalar) or np.isscalar(element)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    def described(x: Any) -> Any:
        return x.dtype if isinstance(x, LazyArray) else kind_of(x)() if isinstance(x, Scalar) else x

    require(len(arrays_and_dtypes) > 1 or not isinstance(arrays_and_dtypes[0], Scalar), "the value decides the dtype")
    return np.result_type(*map(described, arrays_and_dtypes))
