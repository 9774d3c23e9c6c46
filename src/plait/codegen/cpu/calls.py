"""The Python functions that a launcher calls for the steps that are not kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.codegen.cpu.support import library_context
from plait.ir.pairs import as_pairs, from_pairs
from plait.ir.plan import Buffer, Call, Plan
from plait.runtime.imports import late_import


def function_for(call: Call, plan: Plan) -> Callable[..., Any]:
    """It takes and gives the buffers' own objects, which the caller may see transposed, as complex or as numbers."""
    function = _function(call)
    given = [plan.buffers[node] for node in call.node.inputs]
    made = [plan.buffers[node] if node else None for node in call.results]

    def on_shown_objects(*arrays: Any) -> Any:
        parts = function(*map(_as_stored, arrays, given))
        return parts and tuple(map(_as_shown, parts, made))

    is_shown_otherwise = (buffer.axes or buffer.paired or not buffer.is_array for buffer in given + made if buffer)
    return on_shown_objects if any(is_shown_otherwise) else function


def _as_stored(array: Any, buffer: Buffer) -> Any:
    array = as_pairs(array) if buffer.paired else np.asarray(array)
    return array.transpose([*map(buffer.axes.index, range(array.ndim))]) if buffer.axes else array


def _as_shown(array: Any, buffer: Buffer | None) -> Any:
    if buffer is None:
        return array
    array = array.transpose(buffer.axes) if buffer.axes else array
    array = from_pairs(array) if buffer.paired else array
    owner = array.base  # a result owns its data where it can
    same = type(owner) is np.ndarray and (owner.dtype, owner.shape, owner.strides) == (
        array.dtype,
        array.shape,
        array.strides,
    )
    return owner if same else array


def _function(call: Call) -> Callable[..., Any]:
    node = call.node
    if node.op == "call":
        function, context = node["function"], library_context()
        return lambda *arrays: context.copy().run(function, *arrays)
    wanted = tuple(result is not None for result in call.results)
    keywords = {name: value for name, value in node.attributes.items() if name != "length"}
    if node.op in ("sort", "pick"):
        keywords["wanted"] = wanted[:2]
    elif node.op == "relabel":
        keywords["wanted"] = True, *wanted[1:]  # the launcher takes the length from the distinct keys
    algorithms = late_import("plait.codegen.algorithms")  # most plans need none
    algorithm = functools.partial(getattr(algorithms, node.op), **keywords)
    if all(given.op != "parameter" or given["layout"] == "contiguous" for given in node.inputs):
        return algorithm
    return lambda *arrays: algorithm(*(np.asarray(array, order="C") for array in arrays))
