"""What `runtime/trees.py` does, in generated code, for plain tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable

from plait.codegen.builder import Variable
from plait.codegen.cpu.objects import has_type, new_reference, release, tuple_item, tuple_length
from plait.codegen.values import INT32, Value
from plait.ir.primitives import INT64
from plait.runtime import abi

type Refuse = Callable[[Value], None]  # leaves if the condition holds; an exception may be set


def replace_parts(container: Value, made: Variable, change: Callable[[Value], Value], refuse_if: Refuse) -> None:
    """`change` gives a new reference to what takes a part's place, or 0. `made` gets a new reference too: to the
    container if no part changes, and otherwise to a copy. After a refusal it is 0, or a reference to release.
    """
    b = container.builder
    differences = b.variable(0)

    def changed(part: Value) -> Value:
        refuse_if((new := change(part)) == 0)
        differences.value |= new ^ part
        return new

    with b.when(has_type(container, tuple)):
        made.value = copy = b.call("PyTuple_New", tuple_length(container))
        refuse_if(copy == 0)
        with b.loop(0, tuple_length(container)) as at:
            (copy + abi.TUPLE_ITEMS).pointer(INT64)[at] = changed(tuple_item(container, at))
    with b.otherwise():
        made.value = copy = shallow_copy(container)  # which no other thread can change meanwhile
        refuse_if(copy == 0)
        with b.when(has_type(container, list)), b.loop(0, b.call("PyList_Size", copy)) as at:
            b.call("PyList_SetItem", copy, at, changed(b.call("PyList_GetItem", copy, at)), returns=INT32)
        with b.when(has_type(container, dict)):
            entries = _Entries(copy)
            with b.forever() as end:
                end.when(~entries.advance())
                status = b.call("PyDict_SetItem", copy, entries.key, new := changed(entries.value), returns=INT32)
                release(new)
                refuse_if(status != 0)
    with b.when(differences.value == 0):
        release(made.value)
        made.value = new_reference(container)


def shallow_copy(container: Value) -> Value:
    """Of a list or dict: a new reference, or 0."""
    b = container.builder
    copy = b.variable(0)
    with b.when(has_type(container, dict)):
        copy.value = b.call("PyDict_Copy", container)
    with b.otherwise():
        copy.value = b.call("PySequence_List", container)
    return copy.value


def refuse_if_changed(container: Value, copy: Value, refuse_if: Refuse) -> None:
    """Unless a list or dict holds the very objects that its `shallow_copy` does."""
    b = container.builder
    refuse_if((length := b.call("PyObject_Size", copy)) != b.call("PyObject_Size", container))
    with b.when(has_type(container, list)), b.loop(0, length) as at:
        refuse_if(b.call("PyList_GetItem", container, at) != b.call("PyList_GetItem", copy, at))
    with b.when(has_type(container, dict)):
        now, then = _Entries(container), _Entries(copy)
        with b.forever() as end:
            end.when(~(now.advance() & then.advance()))
            refuse_if((now.key != then.key) | (now.value != then.value))


class _Entries:
    """A place in a dict. Its key and value are borrowed references."""

    def __init__(self, mapping: Value) -> None:
        self._mapping, self._words = mapping, mapping.builder.stack(INT64, 3)
        self._words[0] = 0

    def advance(self) -> Value:
        words = self._words
        return words.builder.call("PyDict_Next", self._mapping, words, words + 1, words + 2, returns=INT32) != 0

    @property
    def key(self) -> Value:
        return self._words[1]

    @property
    def value(self) -> Value:
        return self._words[2]
