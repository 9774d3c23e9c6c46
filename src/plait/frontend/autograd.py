"""Makes a call one node of PyTorch's autograd graph, whose backward pass is the call's pullback.

The function gets copies of its float tensors, which cost nothing unless they are written. New contents come back as
results, and `Tensor.copy_` puts them in place: so PyTorch itself applies its rules for leaves, views and versions.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from plait.derivatives.forward import DerivativeError
from plait.frontend import nests, pure_calls
from plait.frontend.jit import Jitted
from plait.frontend.pure_calls import Pattern
from plait.frontend.transforms import Pullback
from plait.runtime import trees

_FLOATS = (torch.float32, torch.float64)


def call(twin: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    pattern, values = _taken_apart(args, kwargs)
    floats, others = values[: pattern.floats], values[pattern.floats :]
    # Gradients stay enabled, so that PyTorch refuses to let the function read a parameter from anywhere else.
    given = [x.detach() for x in floats]
    outputs, tape, saved, result, returned, writes = _compiled(twin, pure_calls.forward)(
        *given, *others, pattern=pattern
    )
    if trees.holds(_is_float, others):
        raise TypeError("the function puts floats into a container, where autograd would lose them: return them")
    active = [at for at, slot in enumerate(tape.outputs) if slot]
    varying = {id(returned[at]) for at in active}
    writes = [w for w in writes if w.is_certain or id(w.contents) in varying or not w.contents.equal(floats[w.number])]
    inputs = list(floats)
    for write in writes:
        _refuse_aliases(floats[write.number], floats)
        inputs[write.number] = floats[write.number].clone()

    # PyTorch watches the tensors among the saved values. Nobody would watch an argument that is an array.
    as_given = {id(x): old for x, old in zip(given, inputs, strict=True)}
    saved = [as_given.get(id(x), x) if isinstance(x, Tensor | int) else x.copy() for x in saved]
    node = _Node(twin, pattern, others, Pullback(tape, saved), {at: outputs[at] for at in active})
    joined = _Compiled.apply(node, *inputs) if active else ()
    made = {id(old): (old, new) for old, new in zip(returned, outputs, strict=True)}
    made |= {id(returned[at]): (returned[at], new) for at, new in zip(active, joined, strict=True)}
    for number, contents, _ in writes:
        made[id(contents)] = contents, floats[number].copy_(made[id(contents)][1])
    return trees.replaced(result, lambda leaf: leaf, made)


def _compiled(twin: Jitted[..., Any], driver: Callable[..., Any]) -> Jitted[..., Any]:
    return twin._twin(driver, functools.partial(driver, twin.__wrapped__))


def _taken_apart(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Pattern, list[Any]]:
    leaves: list[Any] = []
    structures = tuple(_flatten(value, leaves, ()) for value in (*args, *kwargs.values()))
    floats = {id(x): x for x in leaves if _is_float(x)}
    variables = [x for x in floats.values() if x.requires_grad]
    values = variables + [x for x in floats.values() if not x.requires_grad]
    numbers, sources = {id(x): number for number, x in enumerate(values)}, []
    for leaf in leaves:
        sources.append(numbers.get(id(leaf), len(values)))
        values += () if id(leaf) in numbers else (leaf,)
    return pure_calls.pattern(structures, (*kwargs,), (*sources,), len(variables), len(floats)), values


def _flatten(value: Any, leaves: list[Any], inside: tuple[int, ...]) -> nests.Structure:
    """Adds to `leaves`. A container that holds no float tensor is one."""
    if not isinstance(value, Tensor) and (parts := trees.children(value)):
        if id(value) in inside:
            raise ValueError(f"autograd cannot follow an argument in which a {type(value).__name__} holds itself")
        start = len(leaves)
        structures = tuple(_flatten(part, leaves, (*inside, id(value))) for part in parts.values())
        if any(map(_is_float, leaves[start:])):
            return nests.Structure(dict if isinstance(value, dict) else type(value), (*parts,), structures)
        del leaves[start:]
    leaves.append(value)
    return nests.LEAF


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.requires_grad or value.dtype in _FLOATS)


def _refuse_aliases(written: Tensor, tensors: list[Tensor]) -> None:
    address = written.untyped_storage().data_ptr()
    if written.numel() and any(x is not written and x.untyped_storage().data_ptr() == address for x in tensors):
        raise ValueError(
            "the function writes a tensor that shares its storage with another argument, and autograd could not "
            "follow that: pass their common base, or a clone"
        )


class _Node(NamedTuple):
    twin: Jitted[..., Any]
    pattern: Pattern
    others: list[Any]  # the values that are no float tensors
    pullback: Pullback
    outputs: dict[int, Any]  # by position, those that depend on a variable


class _Compiled(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, node: _Node, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The work is done. Only PyTorch keeps its tensors from here on, so that it frees them and hooks see them."""
        saved = node.pullback.saved
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in saved], *inputs)
        rest = Pullback(node.pullback.tape, [None if isinstance(x, Tensor) else x for x in saved])
        ctx.node = node._replace(pullback=rest, outputs=dict.fromkeys(node.outputs))
        return tuple(node.outputs.values())

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        (twin, pattern, others, pullback, positions), kept = ctx.node, ctx.saved_tensors
        saved = [other if x is None else x for other, x in zip(pullback.saved, kept, strict=False)]
        cotangents = tuple(map(dict(zip(positions, given, strict=True)).get, range(len(pullback.tape.outputs))))
        if torch.is_grad_enabled():  # the gradients will be differentiated in turn
            again = _compiled(twin, pure_calls.forward_and_back)
            gradients, saved_again = again(cotangents, *kept[len(saved) :], *others, pattern=pattern)
            if len(saved) != len(saved_again) or not all(map(_agree, saved, saved_again)):
                raise DerivativeError(
                    "with create_graph=True the function runs again, and this time it computed other values: "
                    "pass its random numbers and its state as tensors"
                )
        else:
            back = twin._twin(pure_calls.back, pure_calls.back)
            gradients = back(*saved, *cotangents, tape=pullback.tape, count=len(saved))
        return None, *gradients, *[None] * (pattern.floats - pattern.variables)


def _agree(first: Any, second: Any) -> bool:
    """Sums may be ordered differently in the two runs."""
    first, second = torch.as_tensor(first), torch.as_tensor(second)
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    second = second.to(first.device)
    return bool(first.allclose(second, 1e-3, 1e-5, True) if first.is_floating_point() else first.equal(second))
