"""The few types and instruction sequences that are spelled differently from one CPython to the next.

plait requires 3.15. The older spellings let its tests run on GPU images, which ship 3.12.
"""

from __future__ import annotations

import builtins
import ctypes
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import bytecode
from bytecode import Instr

VERSION = sys.version_info[:2]
SUPPORTED = (3, 12) <= VERSION <= (3, 15)

# From 3.13 the compiler converts a condition with an instruction of its own; before, each jump did.
JUMPS_TEST_TRUTH = VERSION < (3, 13)
# Until 3.13, the NULL that marks a call without a receiver lies under the function. Since then it lies on top.
NULL_COMES_FIRST = VERSION < (3, 13)
# From 3.15 a loop keeps an index or a NULL on top of its iterator.
ITERATOR_DEPTH = 2 if VERSION >= (3, 15) else 1

DICTS: tuple[type, ...] = (dict, getattr(builtins, "frozendict", dict))
LAZY_IMPORT = getattr(types, "LazyImportType", None)
PLACEHOLDER = getattr(functools, "Placeholder", object())


def subscript() -> Instr:
    return Instr("BINARY_OP", bytecode.BinaryOp["SUBSCR"]) if VERSION >= (3, 14) else Instr("BINARY_SUBSCR")


def starred_call() -> list[Instr]:
    """Turns a `(kwargs, args, function)` on the stack into `function(*args, **kwargs)`."""
    swaps = (4, 3, 2) if NULL_COMES_FIRST else (3, 2)
    call = Instr("CALL_FUNCTION_EX") if VERSION >= (3, 14) else Instr("CALL_FUNCTION_EX", 1)
    return [Instr("UNPACK_SEQUENCE", 3), Instr("PUSH_NULL"), *(Instr("SWAP", depth) for depth in swaps), call]


def starred_call_operands(op: Any) -> int:
    return 4 if VERSION >= (3, 14) else 3 + int(op.arg & 1)


def delegates(op: Any) -> bool:
    """Whether an instruction gets the iterator of a `yield from`."""
    return bool(op.name == "GET_YIELD_FROM_ITER" or (op.name == "GET_ITER" and VERSION >= (3, 15) and op.arg))


def literal(op: Any) -> Any:
    """The constant that an instruction loads, as far as it is or holds a number."""
    if op.name == "LOAD_COMMON_CONSTANT":
        return -1 if op.arg.name == "CONSTANT_MINUS_ONE" else None
    return op.arg if op.name in ("LOAD_CONST", "LOAD_SMALL_INT") else None


def change_variables(frame: types.FrameType, change: Callable[[Any], Any]) -> None:
    variables = frame.f_locals
    variables.update({name: new for name, old in list(variables.items()) if (new := change(old)) is not old})
    if VERSION < (3, 13):  # `variables` is a copy
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        variables.clear()


def load_cell(variable: Any) -> Instr:
    """Pushes the cell itself."""
    return Instr("LOAD_FAST" if VERSION >= (3, 13) else "LOAD_CLOSURE", variable)


def name_in(op: Any) -> str:
    """The name of the attribute or the module that an instruction loads, without its flags."""
    return str(op.arg if isinstance(op.arg, str) else op.arg[-1])
