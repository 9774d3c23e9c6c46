"""Makes a call one node of PyTorch's autograd graph, whose backward pass is the call's pullback.

The function gets copies of its float tensors, which cost nothing unless they are written. New contents come back as
results, and `Tensor.copy_` puts them in place: so PyTorch itself applies its rules for leaves, views and versions.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from plait.derivatives.tangents import DerivativeError
from plait.frontend import nests, pure_calls
from plait.frontend.differentiate import Tape
from plait.frontend.jit import Jitted
from plait.frontend.pure_calls import Copy, Pattern
from plait.frontend.transforms import Pullback
from plait.runtime import trees

_FLOATS = (torch.float32, torch.float64)


def call(twin: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    pattern, values = _taken_apart(args, kwargs)
    floats, others = values[: pattern.floats], values[pattern.floats :]
    # Gradients stay enabled, so that PyTorch refuses to let the function read a parameter from anywhere else.
    given = [x.detach() for x in floats]
    forward = _compiled(twin, pure_calls.forward)
    outputs, tape, saved, result, returned, copies = forward(*given, *others, pattern=pattern)
    if trees.holds(_is_float, others):
        raise TypeError("the function puts floats into a container, where autograd would lose them: return them")
    active = {at: outputs[at] for at, slot in enumerate(tape.outputs) if slot}
    written = [copy for copy in copies if _is_written(copy, floats[copy.number])]
    inputs = list(floats)
    for number, _, _ in written:
        _refuse_aliases(floats[number], floats)
        inputs[number] = floats[number].clone()

    # PyTorch watches the tensors among the saved values. Nobody would watch an argument that is an array.
    as_given = {id(x): old for x, old in zip(given, inputs, strict=True)}
    saved = [as_given.get(id(x), x) if isinstance(x, Tensor | int) else x.copy() for x in saved]
    joined = _Compiled.apply(_Node(twin, pattern, others, Pullback(tape, saved), active), *inputs) if active else ()
    made = {id(old): (old, new) for old, new in zip(returned, outputs, strict=True)}
    made |= {id(returned[at]): (returned[at], new) for at, new in zip(active, joined, strict=True)}
    for number, contents, _ in written:
        floats[number].copy_(made[id(contents)][1])
    for number, contents, _ in copies:
        made |= {
            id(x): (x, _as_view_of(floats[number], contents, x, made[id(x)][1]))
            for x in returned
            if _views(x, contents)
        }
    return trees.replaced(result, lambda leaf: leaf, made)


def _is_written(copy: Copy, original: Tensor) -> bool:
    if copy.is_written is None:
        return bool(original.requires_grad or not copy.contents.equal(original))
    return copy.is_written


def _views(part: Any, whole: Tensor) -> bool:
    is_alike = isinstance(part, Tensor) and part.dtype == whole.dtype
    return part is whole or (is_alike and 0 <= part.data_ptr() - whole.data_ptr() < whole.nbytes)


def _as_view_of(original: Tensor, copy: Tensor, view: Tensor, apart: Tensor) -> Tensor:
    """What is to `original` as `view` is to its `copy`. `apart` has the same values in memory of its own."""
    if view is copy:
        return original
    if original.stride() != copy.stride() and not (original.is_contiguous() and copy.is_contiguous()):
        return apart[None].unbind()[0]  # PyTorch refuses to write this, and a write would miss the original
    offset = (view.data_ptr() - copy.data_ptr()) // view.itemsize
    return original.as_strided(view.shape, view.stride(), original.storage_offset() + offset)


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
        if any(x is not None and torch._C._functorch.is_legacy_batchedtensor(x) for x in given):
            raise TypeError("a decorated function takes no batch of gradients: drop vectorize or is_grads_batched")
        saved = [other if x is None else x for other, x in zip(pullback.saved, kept, strict=False)]
        by_position = {at: x.to_dense() for at, x in zip(positions, given, strict=True) if x is not None}
        cotangents = tuple(map(by_position.get, range(len(pullback.tape.outputs))))
        if torch.is_grad_enabled():  # the gradients will be differentiated in turn
            values = (*kept[len(saved) :], *others)
            _require_the_same_again(twin, pattern, values, Pullback(pullback.tape, saved), cotangents)
            gradients = _compiled(twin, pure_calls.forward_and_back)(cotangents, *values, pattern=pattern)
        else:
            gradients = _pull(twin, pullback.tape, saved, cotangents)
        return None, *gradients, *[None] * (pattern.floats - pattern.variables)


def _pull(twin: Jitted[..., Any], tape: Tape, saved: Sequence[Any], cotangents: Sequence[Any]) -> Any:
    return twin._twin(pure_calls.back, pure_calls.back)(*saved, *cotangents, tape=tape, count=len(saved))


def _require_the_same_again(
    twin: Jitted[..., Any], pattern: Pattern, values: Sequence[Any], first: Pullback, cotangents: Sequence[Any]
) -> None:
    """Compares the pullback of a new run with the `first`. The cotangents could all be zero, so it makes its own."""
    with torch.no_grad():
        probes = [x if x is None else torch.arange(x.numel()).cos().reshape(x.shape).to(x) for x in cotangents]
        _, tape, saved, *_ = _compiled(twin, pure_calls.forward)(*values, pattern=pattern)
        then, now = _pull(twin, first.tape, first.saved, probes), _pull(twin, tape, saved, probes)
        if not all(map(_agree, then, now)):
            raise DerivativeError(
                "with create_graph=True the function runs again, and this time its derivative is another: "
                "pass its random numbers and its state as tensors"
            )


def _agree(first: Tensor, second: Tensor) -> bool:
    """A GPU may order its sums differently in each run."""
    tolerance = 256 * torch.finfo(first.dtype).eps
    typical = first.nan_to_num(0, 0, 0).abs().mean().nan_to_num(0).item()
    return bool(first.allclose(second, tolerance, tolerance * typical, equal_nan=True))
