"""The Python functions that a launcher calls for the steps that are not kernels."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.codegen.cpu.support import library_context
from plait.ir.pairs import as_pairs, from_pairs
from plait.ir.plan import Call, Plan


def function_for(call: Call, plan: Plan) -> Callable[..., Any]:
    function = _function(call)
    given = [plan.buffers[node].paired for node in call.node.inputs]
    made = [node is not None and plan.buffers[node].paired for node in call.results]

    def on_complex_objects(*arrays: Any) -> Any:
        parts = function(*(as_pairs(x) if paired else x for x, paired in zip(arrays, given, strict=True)))
        return parts and tuple(from_pairs(x) if paired else x for x, paired in zip(parts, made, strict=True))

    return on_complex_objects if any(given + made) else function


def _function(call: Call) -> Callable[..., Any]:
    node = call.node
    if node.op == "call":
        function, context = node["function"], library_context()
        return lambda *arrays: context.copy().run(function, *arrays)
    wanted = tuple(result is not None for result in call.results)
    keywords = {name: value for name, value in node.attributes.items() if name != "length"}
    if node.op == "sort":
        keywords["wanted"] = wanted[:2]
    elif node.op == "relabel":
        keywords["wanted"] = True, *wanted[1:]  # the launcher takes the length from the distinct keys
    # Most plans need none of the algorithms, and they take a while to import.
    algorithm = functools.partial(getattr(importlib.import_module("plait.codegen.algorithms"), node.op), **keywords)
    if all(given.op != "parameter" or given["layout"] == "contiguous" for given in node.inputs):
        return algorithm
    return lambda *arrays: algorithm(*(np.asarray(array, order="C") for array in arrays))
