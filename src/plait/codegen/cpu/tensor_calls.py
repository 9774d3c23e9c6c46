"""A builtin that makes a replayed call on CPU tensors: it puts arrays for them, and tensors for the result's arrays.

`Tensor.numpy`, `torch.from_numpy` and a walk in Python take ten times as long.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plait.codegen.builder import Builder, Module, Variable
from plait.codegen.cpu import dlpack
from plait.codegen.cpu.nested_objects import Refuse, refuse_if_changed, replace_parts, shallow_copy
from plait.codegen.cpu.objects import (
    ArrayObject,
    call_object,
    field,
    has_type,
    known_object,
    new_reference,
    release,
    tuple_item,
)
from plait.codegen.values import INT32, Operand, Pointer, Value, where
from plait.ir.primitives import INT64
from plait.runtime import abi
from plait.runtime.loader import load
from plait.runtime.trees import ATOMS

MOST_PARTS = 1024  # each is looked for among the earlier ones
MOST_LEVELS = 16  # which ends a cycle
_ATOMS: list[Any] = sorted(ATOMS, key=str)

# The table of a call is a count and then a row for each leaf and container, which comes after those of its own parts.
# A row owns its references: to the part as the caller sees it, as the function does, and to a snapshot or None.
_OUTSIDE, _INSIDE, _SNAPSHOT = _COLUMNS = range(3)


class Hooks(NamedTuple):
    """What the builtin leaves to Python."""

    miss: object  # what a replay gives when it misses
    plain_base: type  # whose instances pass as numbers do
    decline: Callable[..., Any]  # (twin, args, kwargs), if it cannot view the arguments or they hold no tensor
    finish: Callable[..., Any]  # (twin, viewed args, kwargs, result, rows), for a miss, an odd result or a change
    convert: Callable[[Any], Any]  # an array with an odd layout or dtype, or that may view a tensor
    keep: Callable[[Any, Any], Any]  # (tensor, array), if the array outlives the call


def compile_call(torch: Any, hooks: Hooks) -> Callable[..., Any]:
    """`call(twin, args, kwargs)` runs `twin._replay`. It is never freed, since its tensors call its module."""
    if not (exchange := dlpack.exchange_of(torch.Tensor)):
        return hooks.decline
    writer = _Writer(torch, hooks, exchange)
    writer.define_walk(_OUTSIDE, _INSIDE)
    writer.define_walk(_INSIDE, _OUTSIDE)
    writer.define_call()
    call = abi.builtin(load(str(writer.module)), "plait_call_on_tensors", objects=tuple(writer.kept))
    abi.keep_forever(call)
    return call


class _Writer:
    _self: Value  # these two are of the function that is being written
    _table: Pointer

    def __init__(self, torch: Any, hooks: Hooks, exchange: dlpack.Exchange) -> None:
        self.module, self._torch, self._hooks, self._exchange = Module(), torch, hooks, exchange
        self.kept: dict[Any, int] = {}  # with the place of each in the builtin's `self`

    def _object(self, wanted: Any) -> Value:
        return tuple_item(self._self, self.kept.setdefault(wanted, len(self.kept)))

    def _address(self, address: int) -> Value:
        """It is no constant in the code, which is cached for other processes."""
        return self._self.builder.call("PyLong_AsVoidPtr", self._object(address))

    def _row(self, at: Operand) -> Pointer:
        return self._table + (at * len(_COLUMNS) + 1)

    # The call

    def define_call(self) -> None:
        with self.module.function("plait_call_on_tensors", [INT64] * 3, INT64) as (b, (self._self, argv, _)):
            twin, args, kwargs = (argv.pointer(INT64)[at] for at in range(3))
            self._table = b.stack(INT64, 1 + len(_COLUMNS) * MOST_PARTS)
            self._table[0] = 0
            viewed, result, given_rows = (b.variable(0), b.variable(0)), b.variable(0), b.variable(0)
            with b.block() as done:
                with b.block() as declined:
                    self._refuse_transforms(b, declined.when)
                    for new, old in zip(viewed, (args, kwargs), strict=True):
                        with b.when(b.call("PyObject_Size", old) == 0):
                            new.value = new_reference(old)
                        with b.otherwise():
                            new.value = self._walk(_OUTSIDE, old, 0)
                        declined.when(new.value == 0)
                    declined.when((viewed[0].value == args) & (viewed[1].value == kwargs))
                    given_rows.value = self._table[0]
                    replay = self._call_method(twin, "_replay", viewed[0].value, viewed[1].value)
                    done.when(replay == 0)
                    self._finish(replay, result, twin, viewed[0].value, viewed[1].value)
                    release(replay)
                    done.now()
                done.when(self._is_interrupted(b))
                result.value = call_object(self._object(self._hooks.decline), twin, args, kwargs)
            for each in viewed:
                release(each.value)
            self._leave(result.value, given_rows.value)

    def _refuse_transforms(self, b: Builder, refuse_if: Refuse) -> None:
        torch = self._torch
        level = b.call("PyObject_GetAttr", self._object(torch.autograd.forward_ad), self._object("_current_level"))
        _refuse_unless(level, self._object(-1), refuse_if)
        is_active = call_object(self._object(torch._C._are_functorch_transforms_active))
        _refuse_unless(is_active, known_object(b, False), refuse_if)

    def _finish(self, replayed: Value, result: Variable, *call: Value) -> None:
        b, count = replayed.builder, self._table[0]
        with b.block() as done:
            with b.block() as slowly:
                slowly.when(replayed == self._object(self._hooks.miss))
                with b.loop(0, count) as at, b.when((row := self._row(at))[_SNAPSHOT] != known_object(b, None)):
                    refuse_if_changed(row[_INSIDE], row[_SNAPSHOT], slowly.when)
                result.value = self._walk(_INSIDE, replayed, 0)
                done.when((result.value != 0) | self._is_interrupted(b))
            done.when((rows := b.call("PyTuple_New", count * len(_COLUMNS))) == 0)
            with b.loop(0, count * len(_COLUMNS)) as at:
                (rows + abi.TUPLE_ITEMS).pointer(INT64)[at] = new_reference(self._row(0)[at])
            result.value = call_object(self._object(self._hooks.finish), *call, replayed, rows)
            release(rows)

    def _leave(self, result: Value, given_rows: Value) -> None:
        """Empties the table backward, so that no container of its own still holds an array when that is reached."""
        b = result.builder
        error = b.variable(b.call("PyErr_GetRaisedException"))
        with b.loop(self._table[0] - 1, -1, -1) as at:
            outside, inside, snapshot = (self._row(at)[column] for column in _COLUMNS)
            is_view = (at < given_rows) & (inside != outside) & ArrayObject(inside).is_ndarray
            with b.when(is_view & (field(inside, abi.REFERENCES, INT32) != 1)):
                release(kept := call_object(self._object(self._hooks.keep), outside, inside))
                with b.when(kept == 0):
                    release(error.value)
                    error.value = b.call("PyErr_GetRaisedException")
            for each in (snapshot, inside, outside):
                release(each)
        with b.when(error.value == 0):
            b.leave(result)
        release(result)
        b.call("PyErr_SetRaisedException", error.value, returns=None)
        b.leave(b.constant(0))

    # The walks

    def _walk(self, source: int, value: Value, level: Value | int) -> Value:
        """A new reference to `value` as the other side sees it, or 0."""
        return value.builder.call(f"plait_walk_from_{source}", self._self, self._table, value, level)

    def define_walk(self, source: int, target: int) -> None:
        with self.module.function(f"plait_walk_from_{source}", [INT64] * 4, INT64) as (b, arguments):
            self._self, table, value, level = arguments
            self._table, made, snapshot = table.pointer(INT64), b.variable(0), b.variable(known_object(b, None))
            is_container = has_type(value, tuple) | has_type(value, list) | has_type(value, dict)
            with b.when(self._has_type_among(value, *_ATOMS)):
                b.leave(new_reference(value))
            with b.loop(0, self._table[0]) as at, b.when(self._row(at)[source] == value):
                b.leave(new_reference(self._row(at)[target]))
            with b.block() as refusal:
                refusal.when(level > MOST_LEVELS)
                with b.when(is_container):
                    replace_parts(value, made, lambda part: self._walk(source, part, level + 1), refusal.when)
                with b.otherwise():
                    (self._to_array if source == _OUTSIDE else self._to_tensor)(value, made, refusal.when)
                with b.when(level > 0):  # nothing refers to the root
                    refusal.when(self._table[0] == MOST_PARTS)
                    if source == _OUTSIDE:
                        with b.when(is_container & ~has_type(value, tuple)):
                            snapshot.value = shallow_copy(made.value)
                            refusal.when(snapshot.value == 0)
                    row = self._row(self._table[0])
                    row[source], row[target] = new_reference(value), new_reference(made.value)
                    row[_SNAPSHOT] = snapshot.value  # None is immortal
                    self._table[0] += 1
                b.leave(made.value)
            release(made.value)
            b.leave(b.constant(0))

    def _to_array(self, value: Value, made: Variable, refuse_if: Refuse) -> None:
        b, torch = value.builder, self._torch
        with b.when(~self._has_type_among(value, torch.Tensor, torch.nn.Parameter)):
            with b.when(self._inherits(value, self._hooks.plain_base, np.number, np.bool_)):
                b.leave(new_reference(value))
            refuse_if(~ArrayObject(value).is_ndarray)
            made.value = new_reference(value)
        with b.otherwise():
            refuse_if((boxed := call_object(self._object(torch.Tensor.storage_offset), value)) == 0)
            offset = b.call("PyLong_AsLong", boxed)
            release(boxed)
            is_float = dlpack.view_as_array(self._address(self._exchange.describe), value, offset, made, refuse_if)
            # DLPack says nothing of gradients, or of a negation that has been put off.
            false = known_object(b, False)
            with b.when(is_float):
                release(requires_grad := b.call("PyObject_GetAttr", value, self._object("requires_grad")))
                refuse_if(requires_grad == 0)
                with b.when(requires_grad != false):
                    _refuse_unless(call_object(self._object(torch.is_grad_enabled)), false, refuse_if)
            _refuse_unless(call_object(self._object(torch.Tensor.is_neg), value), false, refuse_if)

    def _to_tensor(self, value: Value, made: Variable, refuse_if: Refuse) -> None:
        b = value.builder
        array = b.variable(0)
        with b.when(ArrayObject(value).is_ndarray):
            array.value = new_reference(value)
        with b.otherwise():
            with b.when(self._inherits(value, self._hooks.plain_base)):
                b.leave(new_reference(value))
            refuse_if(~self._inherits(value, np.number, np.bool_))
            array.value = call_object(self._object(np.array), value)
            refuse_if(array.value == 0)
        with b.block() as odd:
            base = field(array.value, abi.ARRAY_BASE)
            odd.when(~(owner := ArrayObject(where(base == 0, array.value, base))).is_ndarray)
            odd.when(owner.flags & abi.OWNS_DATA == 0)
            dlpack.view_as_tensor(self._address(self._exchange.adopt), ArrayObject(array.value), made, odd.when)
        release(array.value)
        with b.when(made.value == 0):
            refuse_if(self._is_interrupted(b))
            made.value = call_object(self._object(self._hooks.convert), value)
            refuse_if(made.value == 0)

    # Objects

    def _call_method(self, receiver: Value, name: str, *arguments: Value) -> Value:
        b = receiver.builder
        result = b.variable(0)
        with b.when((method := b.call("PyObject_GetAttr", receiver, self._object(name))) != 0):
            result.value = call_object(method, *arguments)
            release(method)
        return result.value

    def _has_type_among(self, value: Value, *kinds: type) -> Value:
        return functools.reduce(operator.or_, [field(value, abi.OBJECT_TYPE) == self._object(x) for x in kinds])

    def _inherits(self, value: Value, *bases: type) -> Value:
        b, kind = value.builder, field(value, abi.OBJECT_TYPE)
        answers = [b.call("PyType_IsSubtype", kind, self._object(base), returns=INT32) != 0 for base in bases]
        return functools.reduce(operator.or_, answers)

    def _is_interrupted(self, b: Builder) -> Value:
        """Whether an exception such as Ctrl-C's is set. It clears any other, which the slower way will meet again."""
        with b.when(b.call("PyErr_ExceptionMatches", self._object(Exception), returns=INT32) != 0):
            b.call("PyErr_Clear", returns=None)
        return b.call("PyErr_Occurred") != 0


def _refuse_unless(answer: Value, expected: Value, refuse_if: Refuse) -> None:
    """`answer` is a new reference or 0, and `expected` is an object of which there is only one."""
    release(answer)
    refuse_if(answer != expected)
