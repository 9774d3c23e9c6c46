"""What a launcher knows as it goes: in registers, or in memory once several threads run its steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, NamedTuple

from plait.codegen.builder import Builder
from plait.codegen.values import Pointer, Value
from plait.ir.graph import Node
from plait.ir.plan import Buffer, Plan
from plait.ir.primitives import INT64
from plait.ir.sizes import Atom

_FUNCTIONS, _OWNED, _TABLES = range(3)


class Scope(NamedTuple):
    functions: Value  # the tuple with a function for each call
    owned: Pointer  # a slot for each buffer, with the reference that the launcher must give up
    known: MutableMapping[Atom, Value]
    data: MutableMapping[Buffer, Pointer]
    objects: MutableMapping[Buffer, Value]
    partials: MutableMapping[Node, Pointer]


class SharedScope:
    """A copy of a scope on the stack, with room for all that the rest of the plan adds."""

    def __init__(self, b: Builder, scope: Scope, plan: Plan) -> None:
        buffers = dict.fromkeys(plan.buffers.values())
        keys = [*scope.known, *plan.graph.definitions], buffers, buffers, scope.partials
        self._places: list[dict[Any, int]] = []
        self._filled: list[set[Any]] = [set() for _ in keys]
        words = _TABLES
        for table in keys:
            self._places.append({key: word for word, key in enumerate(table, words)})
            words += len(table)
        self.words = b.stack(INT64, words)
        self.words[_FUNCTIONS], self.words[_OWNED] = scope.functions, scope.owned.address
        for shared, own in zip(self.at(self.words)[_TABLES:], scope[_TABLES:], strict=True):
            shared.update(own)  # type: ignore[arg-type, union-attr]

    def at(self, words: Pointer) -> Scope:
        """The scope as a function sees it that has the address of its words."""
        decoders: list[Callable[[Any, Value], Any]] = [
            lambda _, word: word,
            lambda buffer, word: word.pointer(buffer.dtype),
            lambda _, word: word,
            lambda _, word: word.pointer(INT64),
        ]
        tables = (_Table(words, *parts) for parts in zip(self._places, self._filled, decoders, strict=True))
        return Scope(words[_FUNCTIONS], words[_OWNED].pointer(INT64), *tables)


class _Table(MutableMapping[Any, Any]):
    """Each use of an item is a load or a store."""

    def __init__(
        self, words: Pointer, places: dict[Any, int], filled: set[Any], decode: Callable[[Any, Value], Any]
    ) -> None:
        self._words, self._places, self._filled, self._decode = words, places, filled, decode

    def __getitem__(self, key: Any) -> Any:
        if key not in self._filled:
            raise KeyError(key)
        return self._decode(key, self._words[self._places[key]])

    def __setitem__(self, key: Any, value: Value | Pointer) -> None:
        self._filled.add(key)
        self._words[self._places[key]] = value.address if isinstance(value, Pointer) else value

    def __delitem__(self, key: Any) -> None:
        self._filled.remove(key)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._filled)

    def __len__(self) -> int:
        return len(self._filled)
