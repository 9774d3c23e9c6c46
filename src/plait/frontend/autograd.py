"""Makes a call one node of PyTorch's autograd graph, whose backward pass is the call's pullback.

The function gets copies of its float tensors, which cost nothing unless they are written. New contents come back as
results, and `Tensor.copy_` puts them in place: so PyTorch itself applies its rules for leaves, views and versions.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from plait.derivatives.forward import DerivativeError
from plait.frontend import nests
from plait.frontend.calls import handles, invoke
from plait.frontend.differentiate import copied
from plait.frontend.jit import Jitted
from plait.frontend.transforms import Pullback, stop_gradient, vjp
from plait.runtime import trees
from plait.tracing.array import LazyArray
from plait.tracing.context import Fixed, current, kind_of
from plait.tracing.layout import c_order

type Function = Callable[..., Any]


class _Place(Fixed):
    """Stands for a float tensor among the arguments. Each order of derivative wraps the last, at a greater `depth`."""

    def __init__(self, depth: int, number: int) -> None:
        self.depth, self.number = depth, number


_place = functools.cache(_Place)  # a replay requires the very same one


def _places(tree: Any) -> list[_Place]:
    return [leaf for leaf in trees.leaves(tree) if type(leaf) is _Place]


class _Write(NamedTuple):
    number: int  # of the tensor
    contents: Any
    is_certain: bool  # if not, code that plait cannot see into has had the chance


# PyTorch's side


def call(twin: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    leaves = trees.leaves(arguments := ([*args], kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    variables = [x for x in tensors if x.requires_grad]
    floats = variables + [x for x in tensors if not x.requires_grad and x.dtype in (torch.float32, torch.float64)]
    depth = 1 + max((leaf.depth for leaf in leaves if type(leaf) is _Place), default=0)
    places = {id(x): (x, _place(depth, number)) for number, x in enumerate(floats)}
    skeleton = trees.replaced(arguments, lambda leaf: leaf, places)

    # Gradients stay enabled, so that PyTorch refuses to let the function read a parameter from anywhere else.
    given = [x.detach() for x in floats]
    outputs, pullback, (result, returned, writes) = _beside(twin, _forward)(
        twin.__wrapped__, skeleton, given[: len(variables)], given[len(variables) :]
    )
    active = [at for at, slot in enumerate(pullback.tape.outputs) if slot]
    varying = {id(returned[at]) for at in active}
    writes = [w for w in writes if w.is_certain or id(w.contents) in varying or not w.contents.equal(floats[w.number])]
    inputs = list(floats)
    for write in writes:
        _refuse_aliases(floats[write.number], floats)
        inputs[write.number] = floats[write.number].clone()
    as_given = {id(x): old for x, old in zip(given, inputs, strict=True)}
    pullback.saved = [x.copy() if isinstance(x, np.ndarray) else as_given.get(id(x), x) for x in pullback.saved]

    node = _Recorded(twin, skeleton, len(variables), pullback, [outputs[at] for at in active], active, len(outputs))
    joined = _Compiled.apply(node, *inputs) if active else ()
    made = {id(old): (old, new) for old, new in zip(returned, outputs, strict=True)}
    made |= {id(returned[at]): (returned[at], new) for at, new in zip(active, joined, strict=True)}
    for number, contents, _ in writes:
        made[id(contents)] = contents, floats[number].copy_(made[id(contents)][1])
    return trees.replaced(result, lambda leaf: leaf, made)


def _beside(twin: Jitted[..., Any], function: Function) -> Jitted[..., Any]:
    return twin._twin(function, function)


def _refuse_aliases(written: Tensor, tensors: list[Tensor]) -> None:
    address = written.untyped_storage().data_ptr()
    if written.numel() and any(x is not written and x.untyped_storage().data_ptr() == address for x in tensors):
        raise ValueError(
            "the function writes a tensor that shares its storage with another argument, and autograd could not "
            "follow that: pass their common base, or a clone"
        )


class _Recorded(NamedTuple):
    twin: Jitted[..., Any]
    skeleton: Any
    variables: int  # how many of the inputs, from the first, require a gradient
    pullback: Pullback
    outputs: list[Tensor]  # those that depend on a variable
    positions: list[int]  # theirs among all
    output_count: int


class _Compiled(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, node: _Recorded, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The work is done. Only PyTorch keeps tensors from here on, so that it frees them and its hooks see them."""
        tape, saved = node.pullback.tape, node.pullback.saved
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in saved), *inputs)
        sizes = [None if isinstance(x, Tensor) else x for x in saved]
        ctx.node = node._replace(pullback=Pullback(tape, sizes), outputs=[])
        return tuple(node.outputs)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        twin, skeleton, count, pullback, _, positions, output_count = ctx.node
        kept = ctx.saved_tensors
        saved = [size if x is None else x for size, x in zip(pullback.saved, kept, strict=False)]
        inputs = list(kept[len(saved) :])
        cotangents = list(map(dict(zip(positions, given, strict=True)).get, range(output_count)))
        if torch.is_grad_enabled():  # the gradients will be differentiated in turn
            gradients, saved_again = _beside(twin, _forward_and_back)(
                twin.__wrapped__, skeleton, inputs[:count], inputs[count:], cotangents
            )
            if len(saved) != len(saved_again) or not all(map(_agree, saved, saved_again)):
                raise DerivativeError(
                    "with create_graph=True the function runs again, and this time it computed other values: "
                    "pass its random numbers and its state as tensors"
                )
        else:
            [gradients] = _beside(twin, Pullback.__call__)(Pullback(pullback.tape, saved), cotangents)
        return None, *gradients, *[None] * (len(inputs) - count)


def _agree(first: Any, second: Any) -> bool:
    """Sums may be ordered differently in the two runs."""
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return type(first) is type(second) and bool(first == second)
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return bool(first.allclose(second, 1e-3, 1e-5, True) if first.is_floating_point() else first.equal(second))


# The trace's side. The first two functions are traced like the user's, and the others work on stand-ins.


def _forward(function: Function, skeleton: Any, variables: list[Any], constants: list[Any]) -> Any:
    outputs, pullback, aux = vjp(lambda copies: _run(function, skeleton, copies, constants), variables, has_aux=True)
    _save_without_copying(pullback.saved, (skeleton, variables, constants))
    return outputs, pullback, aux


def _forward_and_back(
    function: Function, skeleton: Any, variables: list[Any], constants: list[Any], cotangents: list[Any]
) -> Any:
    _, pullback, _ = _forward(function, skeleton, variables, constants)
    return pullback(cotangents)[0], stop_gradient(pullback.saved)


def _run(function: Function, skeleton: Any, variables: list[Any], constants: list[Any]) -> Any:
    """Gives the floats that leave the function, none overlapping another; then its result, they and its writes."""
    copies = [*variables, *map(copied, nests.flatten(constants)[0])]
    storages = [copy.storage for copy in copies]
    versions = [storage.version for storage in storages]
    depth, containers = max(place.depth for place in _places(skeleton)), list[Any]()

    def filled(value: Any) -> Any:
        if not any(place.depth == depth for place in _places(value)):
            return value
        if (found := nests.children(value)) is None:
            return copies[value.number]
        kind, parts = found[0], {key: filled(part) for key, part in found[1].items()}
        container = nests.rebuild(nests.Structure(kind, (*parts,), (nests.LEAF,) * len(parts)), iter(parts.values()))
        containers.append((container, trees.children(container)))
        return container

    args, kwargs = filled(skeleton)
    result = invoke(function, *nests.children(args)[1].values(), **nests.children(kwargs)[1])  # type: ignore[index]
    for container, before in containers:
        now = trees.children(container) or {}
        if len(now) != len(before) or not all(map(operator.is_, now.values(), before.values())):
            raise TypeError(
                f"the function changes a {type(container).__name__} that holds float tensors, and autograd could not "
                "follow that: return the new values, or write them into the tensors"
            )

    writes = [
        _Write(number, copy, is_certain)
        for number, copy in enumerate(copies)
        if (is_certain := storages[number].version != versions[number]) or copy.settled
    ]
    leaving = {id(x): x for x in (*nests.flatten(result)[0], *(write.contents for write in writes)) if _is_float(x)}
    sharers = collections.Counter(x.storage for x in leaving.values() if type(x) is LazyArray)
    outputs = [
        copied(x) if type(x) is LazyArray and x.origin and sharers[x.storage] > 1 else x for x in leaving.values()
    ]
    return tuple(outputs), (result, tuple(leaving.values()), tuple(writes))


def _save_without_copying(saved: list[Any], arguments: Any) -> None:
    """Puts arguments in the place of their copies. That is safe for tensors, whose versions PyTorch checks."""
    given = {id(leaf) for leaf in trees.leaves(arguments)}
    originals = {
        storage.node: storage.home.array.value
        for storage in current().homes()
        if storage.home and id(storage.home.array.value) in given
        if not storage.written and storage.order == c_order(len(storage.order))
    }
    for at, value in enumerate(saved):
        if type(value) is LazyArray and not value.settled and (node := value.storage.node):
            saved[at] = originals.get(node.inputs[0] if node.op == "variable" else node, value)


def _is_float(value: Any) -> bool:
    return issubclass(kind_of(value), np.ndarray | np.generic) and invoke(getattr, value, "dtype").kind in "fc"


handles(_run)(_run)
handles(_save_without_copying)(_save_without_copying)
