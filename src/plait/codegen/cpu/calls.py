"""The Python functions that a launcher calls for the steps that are not kernels."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.ir.plan import Call


def function_for(call: Call) -> Callable[..., Any]:
    node = call.node
    if node.op == "call":
        return node["function"]  # type: ignore[no-any-return]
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
