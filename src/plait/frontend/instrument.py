"""Rewrites a function's bytecode so that nothing it does escapes the trace.

An instruction that could run foreign code becomes a call of the function that means the same: `a + b` becomes
`operator.add(a, b)`, and `a.b` becomes `getattr(a, "b")`. A hook picks what is really called, and the call itself stays
in the user's frame, so that tracebacks, warnings and `super()` see the user's line. A function with an instruction that
is not listed here is not instrumented.

A function with a loop is followed by a plain copy of its own bytecode. Once tracing has stopped, the head of a loop
jumps there, so the rest of the call runs at Python's own speed.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from bytecode import BinaryOp, Bytecode, Instr, Label
from bytecode.instr import CellVar

from plait.frontend import hooks, standard_library, versions
from plait.frontend.iteration import delegate, iterate
from plait.ir.graph import Source
from plait.tracing.context import Declined, require

_HARMLESS = frozenset(
    """NOP NOT_TAKEN POP_TOP COPY SWAP LOAD_CONST LOAD_SMALL_INT LOAD_COMMON_CONSTANT LOAD_ASSERTION_ERROR LOAD_CLOSURE
    LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_AND_CLEAR LOAD_FAST_LOAD_FAST STORE_FAST STORE_FAST_LOAD_FAST DELETE_FAST
    STORE_FAST_STORE_FAST COPY_FREE_VARS BUILD_TUPLE BUILD_SLICE LIST_APPEND FOR_ITER END_FOR
    POP_ITER JUMP_FORWARD JUMP_BACKWARD_NO_INTERRUPT RETURN_VALUE RETURN_CONST RETURN_GENERATOR YIELD_VALUE POP_EXCEPT
    RERAISE CHECK_EXC_MATCH WITH_EXCEPT_START SET_FUNCTION_ATTRIBUTE
    MATCH_MAPPING SEND END_SEND CLEANUP_THROW""".split()  # noqa: SIM905
)
_READS_ITS_FRAME = frozenset({"eval", "exec", "_getframe", "currentframe", "breakpoint"})
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE

_BINARY = {
    **{"ADD": "add", "SUBTRACT": "sub", "MULTIPLY": "mul", "TRUE_DIVIDE": "truediv", "FLOOR_DIVIDE": "floordiv"},
    **{"REMAINDER": "mod", "POWER": "pow", "MATRIX_MULTIPLY": "matmul", "SUBSCR": "getitem"},
    **{"AND": "and", "OR": "or", "XOR": "xor", "LSHIFT": "lshift", "RSHIFT": "rshift"},
}
_CALLS: dict[str, tuple[Any, int]] = {
    "INTRINSIC_UNARY_POSITIVE": (operator.pos, 1),
    "UNARY_NEGATIVE": (operator.neg, 1),
    "UNARY_INVERT": (operator.invert, 1),
    "TO_BOOL": (operator.truth, 1),
    "BINARY_SUBSCR": (operator.getitem, 2),
    "FORMAT_SIMPLE": (format, 1),
    "FORMAT_WITH_SPEC": (format, 2),
}
_CONVERSIONS = {1: str, 2: repr, 3: ascii}


class Instrumented(NamedTuple):
    code: CodeType
    literals: frozenset[Any]
    catches: bool  # whether it has an exception handler
    hooks: int


def instrument(code: CodeType) -> Instrumented:
    """Raises `Declined` for code that must run as it is."""
    outcome = _cached(code, code.co_filename)  # equal code objects may come from different files
    if isinstance(outcome, str):
        raise Declined(outcome)
    return outcome


@functools.lru_cache(1024)
def _cached(code: CodeType, filename: str) -> Instrumented | str:
    try:
        return _Rewriter(code).run()
    except Declined as refusal:
        return f"{code.co_qualname} cannot be traced: {refusal}"


def _numbers(constants: tuple[Any, ...]) -> Iterator[Any]:
    for value in constants:
        if isinstance(value, slice | tuple):
            yield from _numbers(value if isinstance(value, tuple) else (value.start, value.stop, value.step))
        elif isinstance(value, int | float):
            yield value


def _resizes_in_place(ops: list[Instr]) -> bool:
    loads = ((owner, op) for owner, op in itertools.pairwise(ops) if op.name == "LOAD_ATTR")
    return any(versions.name_in(op) == "resize" and owner.name != "LOAD_GLOBAL" for owner, op in loads)


def _loop_heads(program: Bytecode) -> dict[int, bool]:
    """The place of each loop's first instruction, and whether the stack holds nothing there but iterators and exits."""
    backward = [op for op in program if isinstance(op, Instr) and "BACKWARD" in op.name and "INTERRUPT" not in op.name]
    targets = {op.arg for op in backward}
    heads: dict[int, bool] = {}
    is_head, depth, comprehension = False, 0, None  # a comprehension runs in the middle of an expression
    for at, op in enumerate(program):
        is_head |= isinstance(op, Label) and op in targets
        if isinstance(op, Instr):
            if is_head and op.name != "END_SEND":
                heads[at] = comprehension is None
            is_head = False
            depth += {"FOR_ITER": 1, "END_FOR": -1}.get(op.name, 0)
            if op.name == "LOAD_FAST_AND_CLEAR" and comprehension is None:
                comprehension = depth
            elif op.name == "END_FOR" and depth == comprehension:
                comprehension = None
    return heads


class _Rewriter:
    def __init__(self, code: CodeType) -> None:
        require(versions.SUPPORTED, "this version of Python is not supported")
        require(not code.co_flags & _ASYNCHRONOUS, "it is asynchronous")
        require(_READS_ITS_FRAME.isdisjoint(code.co_names), "it looks at its own frame")
        self.code = code
        self.program = Bytecode.from_code(code)
        self.source = Source(code.co_filename, code.co_firstlineno)
        self.keywords: tuple[str, ...] = ()
        self.hooks = 0
        self.early_cells: list[Any] | None = []  # those made before the function starts; None once it has
        ops = [op for op in self.program if isinstance(op, Instr)]
        self.catches = any(op.name == "PUSH_EXC_INFO" for op in ops)
        self.literals = frozenset(_numbers(tuple(map(versions.literal, ops))))
        # An inlined `any` or `all` marks its iterator with a NULL that belongs to no call.
        self.loop_marks = {id(op) for op, following in itertools.pairwise(ops) if following.name == "FOR_ITER"}
        require(not _resizes_in_place(ops), "`ndarray.resize` counts the references to its array")
        # The collector could run such a handler at any time.
        require(not (self.catches and code.co_flags & inspect.CO_GENERATOR), "it is a generator with a handler")

    def run(self) -> Instrumented:
        heads = _loop_heads(self.program)
        twins = {at: Label() for at, can_leave in heads.items() if can_leave}
        rewritten: list[Any] = []
        for at, op in enumerate(self.program):
            if not isinstance(op, Instr):
                rewritten.append(op)
                continue
            self.source = Source(self.source.file, op.lineno or self.source.line)
            for new in [*(self.loop_head(op, twins.get(at)) if at in heads else ()), *self.translate(op)]:
                rewritten.append(Instr(new.name, new.arg, location=op.location) if isinstance(new, Instr) else new)
        for at, op in enumerate(Bytecode.from_code(self.code) if twins else ()):
            rewritten += [twins[at], op] if at in twins else [op]
        self.program[:] = rewritten
        return Instrumented(self.program.to_code(), self.literals, self.catches, self.hooks)

    def loop_head(self, op: Instr, twin: Label | None) -> list[Any]:
        given = [Instr("COPY", versions.ITERATOR_DEPTH)] * (op.name == "FOR_ITER")
        test = [*given, *self.hook(len(given), hooks.loop_starts_over, twin is not None)]
        if twin is None:
            return [*test, Instr("POP_TOP")]
        stay, swap = Label(), [Instr("SWAP", 2)] * (versions.ITERATOR_DEPTH - 1)
        iterator = [*swap, *self.hook(1, hooks.reveal), *swap] if op.name == "FOR_ITER" else []
        return [*test, Instr("POP_JUMP_IF_FALSE", stay), *iterator, Instr("JUMP_FORWARD", twin), stay]

    def hook(self, count: int, function: Callable[..., Any], *constants: Any) -> list[Instr]:
        """Replaces `count` values on the stack with `function(*constants, *values)`."""
        self.hooks += 1
        hook: Any = hooks.Hook(function, constants, self.source)
        return [Instr("BUILD_TUPLE", count), Instr("LOAD_CONST", hook), Instr("SWAP", 2), versions.subscript()]

    def notify(self, count: int, function: Callable[..., Any], *constants: Any) -> list[Instr]:
        return [*self.hook(count, function, *constants), Instr("POP_TOP")]

    def routed(self, count: int, resolver: Callable[..., Any], *constants: Any) -> list[Instr]:
        """Makes the call that `resolver` picks."""
        return [*self.hook(count, resolver, *constants), *versions.starred_call()]

    def call(self, function: Any, count: int) -> list[Instr]:
        return self.routed(count, hooks.operation, function)

    def store(self, function: Any, *, with_value: bool) -> list[Instr]:
        """Stores or deletes, given the value if any, then the owner, then the key or name."""
        value_last = [Instr("SWAP", 2), Instr("SWAP", 3)] * with_value
        return [*value_last, *self.call(function, 2 + with_value), Instr("POP_TOP")]

    def entry(self, cells: list[Any]) -> list[Instr]:
        loads = [versions.load_cell(cell) for cell in cells]
        if name := inspect.getargs(self.code).varkw:
            loads.append(
                Instr("LOAD_DEREF", CellVar(name)) if name in self.code.co_cellvars else Instr("LOAD_FAST", name)
            )
        return [*loads, *self.notify(len(loads), hooks.enter)]

    def translate(self, op: Any) -> list[Instr]:
        name, arg = op.name.replace("_BORROW", ""), op.arg  # a hook may outlast a borrowed reference
        if name == "CALL_INTRINSIC_1":
            name = arg.name
        if name in _HARMLESS:
            return [Instr(name, arg)]
        if name in _CALLS:
            return self.call(*_CALLS[name])
        for group in (self.variables, self.calls, self.operators, self.containers, self.control):
            if (replacement := group(op, name, arg)) is not None:
                return replacement
        raise Declined(f"it uses the instruction {name}")

    def variables(self, op: Instr, name: str, arg: Any) -> list[Instr] | None:
        null: Any = hooks.NULL
        match name:
            case "LOAD_GLOBAL":
                load = [Instr(name, (False, arg[1])), *self.hook(1, hooks.read_global, arg[1])]
                marker = [Instr("LOAD_CONST", null)] * arg[0]
                return marker + load if versions.NULL_COMES_FIRST else load + marker
            case "LOAD_ATTR" | "LOAD_SUPER_ATTR":
                for_call, attribute = arg[0], versions.name_in(op)
                owner = self.routed(3, hooks.operation) if name == "LOAD_SUPER_ATTR" else []
                load = [Instr("LOAD_CONST", attribute), *self.call(getattr, 2)]
                return owner + load + [Instr("LOAD_CONST", null)] * for_call
            case "STORE_ATTR":
                return [Instr("LOAD_CONST", arg), *self.store(setattr, with_value=True)]
            case "DELETE_ATTR":
                return [Instr("LOAD_CONST", arg), *self.store(delattr, with_value=False)]
            case "STORE_GLOBAL":
                return [*self.hook(1, hooks.write_global, arg), op]
            case "DELETE_GLOBAL" | "DELETE_DEREF":
                return [*self.notify(0, hooks.escape, "it deletes a shared variable"), op]
            case "LOAD_DEREF":
                return [op, versions.load_cell(arg), *self.hook(2, hooks.read_cell)]
            case "STORE_DEREF":
                return [versions.load_cell(arg), *self.hook(2, hooks.write_cell), op]
            case "MAKE_CELL" if self.early_cells is not None:
                self.early_cells.append(arg)
                return [op]
            case "MAKE_CELL":
                return [op, versions.load_cell(arg), *self.notify(1, hooks.adopt)]
            case "IMPORT_NAME":
                notice = self.notify(2, standard_library.importing, versions.name_in(op))
                return [Instr("COPY", 2), Instr("COPY", 2), *notice, op]
            case "IMPORT_FROM":
                return [op, Instr("COPY", 2), *self.hook(2, standard_library.imported, arg)]
        return None

    def calls(self, op: Instr, name: str, arg: Any) -> list[Instr] | None:
        null: Any = hooks.NULL
        match name:
            case "PUSH_NULL":
                return [op] if id(op) in self.loop_marks else [Instr("LOAD_CONST", null)]
            case "KW_NAMES":
                self.keywords = arg
                return []
            case "CALL":
                keywords, self.keywords = self.keywords, ()
                return self.routed(arg + 2, hooks.call, keywords)
            case "CALL_KW":
                return self.routed(arg + 3, hooks.keyword_call)
            case "CALL_FUNCTION_EX":
                return self.routed(versions.starred_call_operands(op), hooks.starred_call)
            case "MAKE_FUNCTION":
                return [op, *self.hook(1, hooks.adopt)]
            case "RESUME":
                cells, self.early_cells = self.early_cells, None
                return [op] if cells is None else [op, *self.entry(cells)]
        return None

    def operators(self, op: Instr, name: str, arg: Any) -> list[Instr] | None:
        negate = [Instr("UNARY_NOT")] * (name in ("IS_OP", "CONTAINS_OP") and bool(arg))
        match name:
            case "BINARY_OP":
                spelled = BinaryOp(arg).name
                prefix = "i" * spelled.startswith("INPLACE_")
                return self.call(getattr(operator, f"__{prefix}{_BINARY[spelled.removeprefix('INPLACE_')]}__"), 2)
            case "COMPARE_OP":
                comparison, _, as_truth = arg.name.lower().partition("_")
                return self.call(getattr(operator, comparison), 2) + (self.call(operator.truth, 1) if as_truth else [])
            case "IS_OP":
                return self.hook(2, hooks.identical) + negate
            case "CONTAINS_OP":
                return [Instr("SWAP", 2), *self.call(operator.contains, 2), *negate]
            case "UNARY_NOT":
                return [*self.call(operator.truth, 1), op]
            case "BUILD_STRING":
                return self.hook(arg, hooks.build_string)
            case "CONVERT_VALUE":
                return self.call(_CONVERSIONS[arg], 1)
            case "FORMAT_VALUE":
                convert = self.call(_CONVERSIONS[arg & 3], 1) if arg & 3 else []
                if arg & 4:
                    return [Instr("SWAP", 2), *convert, Instr("SWAP", 2), *self.call(format, 2)]
                return convert + self.call(format, 1)
        return None

    def containers(self, op: Instr, name: str, arg: Any) -> list[Instr] | None:
        match name:
            case "STORE_SUBSCR" | "STORE_SLICE":
                key = [Instr("BUILD_SLICE", 2)] * (name == "STORE_SLICE")
                return key + self.store(operator.setitem, with_value=True)
            case "DELETE_SUBSCR":
                return self.store(operator.delitem, with_value=False)
            case "BINARY_SLICE":
                return [Instr("BUILD_SLICE", 2), *self.call(operator.getitem, 2)]
            case "BUILD_LIST" | "BUILD_CONST_KEY_MAP":
                return [op, *self.hook(1, hooks.adopt)]
            case "BUILD_MAP":
                return self.hook(2 * arg, hooks.build_dict)
            case "BUILD_SET":
                return self.hook(arg, hooks.build_set)
            case "SET_ADD":
                return [*self.hook(1, hooks.key), op]
            case "SET_UPDATE":
                return [*self.hook(1, hooks.keys), op]
            case "MAP_ADD":
                return [Instr("SWAP", 2), *self.hook(1, hooks.key), Instr("SWAP", 2), op]
            case "DICT_UPDATE" | "DICT_MERGE":
                return [*self.hook(1, hooks.mapping), op]
            case "GET_ITER" | "GET_YIELD_FROM_ITER" | "LIST_EXTEND" | "UNPACK_SEQUENCE":
                return [*self.hook(1, delegate if versions.delegates(op) else iterate), op]
            case "GET_LEN":
                return [Instr("COPY", 1), *self.call(len, 1)]
            case "MATCH_SEQUENCE":
                return [Instr("COPY", 1), *self.hook(1, hooks.match_sequence)]
            case "MATCH_KEYS":
                return [Instr("COPY", 2), Instr("COPY", 2), *self.hook(2, hooks.match_keys)]
            case "MATCH_CLASS":
                return self.hook(3, hooks.match_class, arg)
            case "UNPACK_EX":  # the starred target gets a new list
                return [*self.hook(1, iterate), op, Instr("COPY", (arg & 0xFF) + 1), *self.notify(1, hooks.adopt)]
            case "INTRINSIC_LIST_TO_TUPLE" | "INTRINSIC_STOPITERATION_ERROR":
                return [op]
        return None

    def control(self, op: Instr, name: str, arg: Any) -> list[Instr] | None:
        if name == "JUMP_BACKWARD" or (name.startswith("POP_JUMP") and name.endswith("NONE")):
            return [op]
        if name.startswith("POP_JUMP"):
            return [*(self.call(operator.truth, 1) if versions.JUMPS_TEST_TRUTH else []), op]
        match name:
            case "BEFORE_WITH" | "LOAD_SPECIAL":
                return [*self.hook(1, hooks.manage), op]
            case "PUSH_EXC_INFO":
                return [op, *self.notify(0, hooks.caught)]
            case "RAISE_VARARGS":
                return [*self.notify(0, hooks.escape, "it raises an exception"), op]
        return None
