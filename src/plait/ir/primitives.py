"""The primitives and their type rules. Any other op is elementwise: a NumPy ufunc, by name, or in `OF_FLOATS`.

A rule takes the types of the inputs and the attributes, and gives the type of the result or raises `GraphError`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from plait.ir.pairs import complex_dtype, real_dtype
from plait.ir.sizes import Expr, Index, Shape, Size, atoms, product

type DType = np.dtype[Any]
BOOL, INT64, FLOAT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
DTYPES = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]))
COMPLEX_DTYPES = frozenset(map(np.dtype, ["c8", "c16"]))  # the first pass splits them, so kernels have none

# How a parameter arrives: a C-contiguous array, any aligned array, a Python bool, int or float, or, as a number,
# an array whose last axis has that stride in elements.
type Layout = Literal["contiguous", "strided", "python"] | int

COMBINERS = frozenset(
    {"add", "multiply", "maximum", "minimum", "fmax", "fmin"}
    | {f"{kind}_{op}" for kind in ("logical", "bitwise") for op in ("and", "or", "xor")}
)
LOCATORS = frozenset({"argmax", "argmin"})
# With their numbers of operands: a multiply-add that rounds once, and a product in which 0 times anything is 0.
OF_FLOATS = {"fma": 3, "scale": 2}

# Past these limits a call fails, and is left to NumPy. Below them no size can overflow.
LONGEST_ARRAY = 1 << 42
LONGEST_RUN = 1 << 31


class GraphError(ValueError):
    """An instruction does not fit its inputs."""


class Type(NamedTuple):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


PRIMITIVES: dict[str, Callable[..., Type | list[Type]]] = {}

# These take a `length` attribute, which the graph fills with a new symbol: its value depends on the data.
DEFINE_A_LENGTH = frozenset({"measure", "relabel"})
# Their parts are read with `result`.
GIVE_SEVERAL_RESULTS = frozenset({"sort", "pick", "relabel", "call"})
# They work on whole arrays in memory, outside any kernel.
RUN_AS_CALLS = GIVE_SEVERAL_RESULTS | {"search", "member"}


def primitive[Rule: Callable[..., Type | list[Type]]](rule: Rule) -> Rule:
    PRIMITIVES[rule.__name__] = rule
    return rule


def is_elementwise(op: str) -> bool:
    return op not in PRIMITIVES or op in ("convert", "bitcast", "select")


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise GraphError(complaint)


def infer(op: str, inputs: list[Type], attributes: dict[str, Any]) -> Type | list[Type]:
    """The type of an instruction; a list for those whose parts are read with `result`."""
    if op in PRIMITIVES:
        return PRIMITIVES[op](*inputs, **attributes)
    return Type(_common_shape(*inputs), _ufunc_result(op, tuple(x.dtype for x in inputs)))


@functools.cache
def _ufunc_result(op: str, dtypes: tuple[DType, ...]) -> DType:
    if count := OF_FLOATS.get(op):
        require(dtypes == dtypes[:1] * count and dtypes[0].kind == "f", f"needs {count} floats of one dtype")
        return dtypes[0]
    ufunc = getattr(np, op, None)
    if not isinstance(ufunc, np.ufunc) or ufunc.nout != 1 or ufunc.signature:
        raise GraphError("not a primitive or an elementwise ufunc with one result")
    require(ufunc.nin == len(dtypes), f"takes {ufunc.nin} inputs")
    *loop, result = ufunc.resolve_dtypes((*dtypes, None))
    require(tuple(loop) == dtypes, f"needs inputs of dtypes {', '.join(map(str, loop))}")
    return result


def _common_shape(*inputs: Type) -> Shape:
    require(len({x.shape for x in inputs}) == 1, "needs inputs of one shape")
    return inputs[0].shape


def _require_index_map(index: Shape, source: Shape, target: Shape) -> None:
    require(len(index) == len(target), "needs one index for each axis")
    for atom in atoms(*index):
        if isinstance(atom, Index) and source[atom.level : atom.level + 1] != (atom.extent,):
            raise GraphError(f"{atom} is not an axis of {source}")


def _selected(table: Type, indices: tuple[Type, ...]) -> Type:
    require(0 < len(indices) <= len(table.shape), "needs one index array for each leading axis")
    require(all(at.dtype == INT64 for at in indices), "needs int64 indices")
    return Type(_common_shape(*indices) + table.shape[len(indices) :], table.dtype)


@primitive
def parameter(*, name: str, shape: Shape, dtype: DType, layout: Layout, paired: bool = False) -> Type:
    """An argument. The first dimension that is a lone symbol defines that symbol.

    If `paired`, the argument is a complex array of that layout, and the last axis here is for its two parts.
    """
    require(layout != "python" or (not shape and dtype in (BOOL, INT64, FLOAT64)), "is not a Python scalar")
    return Type(shape, dtype)


@primitive
def literal(*, data: bytes, shape: Shape, dtype: DType) -> Type:
    require(product(shape) * dtype.itemsize == len(data), "data does not fill the shape")
    return Type(shape, dtype)


@primitive
def empty(*, shape: Shape, dtype: DType) -> Type:
    """Unspecified values."""
    return Type(shape, dtype)


@primitive
def iota(*, shape: Shape, value: Size) -> Type:
    """Each element is `value` at its own position. With no axes, this is a size as a number."""
    _require_index_map((value,), shape, (1,))
    return Type(shape, INT64)


@primitive
def convert(x: Type, *, dtype: DType) -> Type:
    require(x.dtype.kind != "c" or dtype.kind in "bc", "discards the imaginary part")
    return Type(x.shape, dtype)


@primitive
def bitcast(x: Type, *, dtype: DType) -> Type:
    require(dtype.itemsize == x.dtype.itemsize and BOOL not in (dtype, x.dtype), "needs numbers of one width")
    return Type(x.shape, dtype)


@primitive
def pair(real: Type, imaginary: Type) -> Type:
    """The complex numbers with these parts."""
    require(real == imaginary and real.dtype.kind == "f", "needs floats of one type")
    return Type(real.shape, complex_dtype(real.dtype))


@primitive
def component(z: Type, *, position: int) -> Type:
    """The real part, at position 0, or the imaginary part."""
    require(z.dtype.kind == "c" and position in (0, 1), "needs a part of complex numbers")
    return Type(z.shape, real_dtype(z.dtype))


@primitive
def select(condition: Type, chosen: Type, otherwise: Type) -> Type:
    require(condition.dtype == BOOL and chosen.dtype == otherwise.dtype, "needs a mask and two values of one dtype")
    return Type(_common_shape(condition, chosen, otherwise), chosen.dtype)


@primitive
def view(x: Type, *, shape: Shape, index: Shape) -> Type:
    """Element `p` is `x[index(p)]`, which the builder promises is in range: slices, transposes, reshapes..."""
    _require_index_map(index, shape, x.shape)
    return Type(shape, x.dtype)


@primitive
def update(base: Type, value: Type, *, index: Shape) -> Type:
    """`base` with `value[p]` at `index(p)`. The builder promises that these are distinct and in range."""
    require(base.dtype == value.dtype, "needs one dtype")
    _require_index_map(index, value.shape, base.shape)
    return base


@primitive
def assemble(*parts: Type, shape: Shape, corners: tuple[Shape, ...]) -> Type:
    """The array that `parts` tile, each with its first element at its corner."""
    require(len(parts) == len(corners) and len({part.dtype for part in parts}) == 1, "needs corners and one dtype")
    require(all(len(part.shape) == len(shape) for part in parts), "needs one rank")
    require(sum(product(part.shape) for part in parts) == product(shape), "parts do not fill the shape")
    return Type(shape, parts[0].dtype)


@primitive
def stored(x: Type) -> Type:
    """`x` again, in memory of its own."""
    return x


@primitive
def variable(x: Type, *, number: int, frozen: bool) -> Type:
    """`x` again, as an instruction that no equal one is merged with, so that it can have a tangent of its own."""
    return x


@primitive
def reduce(x: Type, *, combiner: str, axes: tuple[int, ...]) -> Type:
    """Combines along `axes`. No elements give the identity. A locator counts across `axes`, row-major."""
    require(combiner in COMBINERS | LOCATORS, f"cannot reduce with {combiner}")
    require(list(axes) == [axis for axis in range(len(x.shape)) if axis in axes], "needs increasing axes in range")
    require(not combiner.startswith("logical") or x.dtype == BOOL, "needs booleans")
    kept = tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes)
    return Type(kept, INT64 if combiner in LOCATORS else x.dtype)


@primitive
def reduce_segments(x: Type, starts: Type, stops: Type, *, combiner: str, axis: int) -> Type:
    """Combines `x[start:stop]` along `axis` for each pair of bounds, which are clipped to the axis."""
    require(combiner in COMBINERS and 0 <= axis < len(x.shape), "needs a combiner and an axis in range")
    require(starts == stops and len(starts.shape) == 1 and starts.dtype == INT64, "needs two equal int64 vectors")
    return Type(x.shape[:axis] + starts.shape + x.shape[axis + 1 :], x.dtype)


@primitive
def scan(x: Type, total: Type | None = None, *, combiner: str, axis: int) -> Type:
    """The running combination along `axis`, each element included. Given the reduction `total`, it runs in parallel."""
    require(combiner in COMBINERS and 0 <= axis < len(x.shape), "needs a combiner and an axis in range")
    return x


@primitive
def gather(table: Type, *indices: Type) -> Type:
    """`table[indices]`. An index out of range gives an unspecified value, so the builder adds a `check`."""
    return _selected(table, indices)


@primitive
def scatter(base: Type, values: Type, *indices: Type, combiner: str, unordered: bool = False) -> Type:
    """`base` with `values` combined into `base[indices]`. With "assign", the last duplicate wins.

    If `unordered`, duplicates may take their turns in any order. That is for targets whose stores can be atomic.
    """
    require(combiner == "assign" or combiner in COMBINERS, f"cannot scatter with {combiner}")
    require(values == _selected(base, indices), "values do not match what the indices select")
    return base


@primitive
def deal(values: Type, *indices: Type, shape: Shape, combiner: str) -> Type:
    """Scatters into `shape[0]` tables that start as the identity. Which table takes which values is unspecified.

    With no indices, each row of `values` is combined with a whole table.
    """
    require(combiner in COMBINERS, f"cannot combine with {combiner}")
    table = Type(shape[1:], values.dtype)
    rows = len(values.shape) - len(table.shape)
    fits = values == _selected(table, indices) if indices else values.shape[rows:] == table.shape
    require(fits, "values do not match the tables")
    return Type(shape, values.dtype)


@primitive
def measure(x: Type, *checks: Type, length: Expr) -> Type:
    """Makes the number `x` the value of the symbol `length`, once `checks` hold. The call fails if it is negative."""
    require(x == ((), INT64), "needs one int64")
    return x


@primitive
def expand(counts: Type, total: Type, *, length: Expr) -> Type:
    """The row-major number of each element of `counts`, repeated by its count. `total` measures their sum."""
    require(counts.shape and counts.dtype in (BOOL, INT64), "needs a mask or int64 counts")
    return Type((length,), INT64)


@primitive
def check(condition: Type) -> Type:
    """The call fails, before any argument is written, unless every element is true."""
    require(condition.dtype == BOOL, "needs booleans")
    return Type((), BOOL)


@primitive
def sort(keys: Type, *payloads: Type) -> list[Type]:
    """The keys in order along the last axis, NaN last; the stable permutation; and the payloads under it.

    Payloads are vectors, which the builder promises are at least as long as the keys.
    """
    require(keys.shape and all(len(keys.shape) == len(x.shape) == 1 for x in payloads), "needs an axis, or vectors")
    return [keys, *(Type(keys.shape, dtype) for dtype in (INT64, *(payload.dtype for payload in payloads)))]


@primitive
def pick(keys: Type, ranks: Type) -> list[Type]:
    """The two results of `sort` at `ranks` along the last axis. A rank out of range gives an unspecified value."""
    require(keys.shape and len(ranks.shape) == 1 and ranks.dtype == INT64, "needs an axis and an int64 vector")
    return [Type((*keys.shape[:-1], *ranks.shape), dtype) for dtype in (keys.dtype, INT64)]


@primitive
def relabel(keys: Type, *, order: Literal["sorted", "first"], length: Expr) -> list[Type]:
    """The distinct keys, each key's number among them, and where each first appears and how often. NaNs are one key."""
    require(len(keys.shape) == 1, "needs a vector")
    return [Type((length,), keys.dtype), Type(keys.shape, INT64), Type((length,), INT64), Type((length,), INT64)]


@primitive
def search(table: Type, values: Type, *, side: Literal["left", "right"], dtype: DType = INT64) -> Type:
    """`np.searchsorted`. The builder promises that `dtype` holds the table's length."""
    require(len(table.shape) == 1 and table.dtype == values.dtype, "needs a vector, and one dtype")
    return Type(values.shape, dtype)


@primitive
def member(values: Type, table: Type) -> Type:
    """`np.isin`."""
    require(len(table.shape) == 1 and table.dtype == values.dtype, "needs a vector, and one dtype")
    return Type(values.shape, BOOL)


@primitive
def call(
    *inputs: Type,
    function: Callable[..., Any],
    results: tuple[Type, ...],
    checks: bool = False,
    like_sort: int | None = None,
) -> list[Type]:
    """A library's pure `function` of arrays, which gives a tuple of new C-contiguous arrays, or False to fail the call.

    One that `checks` its data runs even if its results are unused. With `like_sort`, that result of sorting the first
    input would do as well as the function's own.
    """
    return list(results)


@primitive
def result(*parts: Type, position: int) -> Type:
    """One part of an instruction with several results."""
    require(0 <= position < len(parts), "has no such result")
    return parts[position]
