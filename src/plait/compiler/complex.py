"""Replaces complex values by real ones, so that no later pass and no kernel meets any.

A value that is computed becomes its two parts, held by a `pair` that nothing uses in the end. One that lies in memory
becomes a real array with a last axis of 2. Each form is turned into the other where an instruction needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from plait.codegen import elementwise
from plait.compiler.complex_math import FUNCTIONS, LARGEST_POWER, Complex, power
from plait.compiler.rewrite import rewrite
from plait.ir import ops, sizes
from plait.ir.algebra import Real
from plait.ir.graph import Graph, Node, Output
from plait.ir.pairs import as_pairs, from_pairs, real_dtype
from plait.ir.primitives import BOOL, COMPLEX_DTYPES, DType, Type, require
from plait.ir.sizes import positions


def supports(op: str, dtypes: Sequence[DType]) -> bool:
    """Whether the ufunc's loop over `dtypes` compiles."""
    return op in FUNCTIONS if dtypes[0] in COMPLEX_DTYPES else elementwise.supports(op, dtypes)


def split_complex(graph: Graph) -> Graph:
    if not any(map(_is_complex, graph.nodes)):
        return graph
    result = rewrite(graph, copier=_copy)
    result.paired = frozenset(at for at, (node, _) in enumerate(graph.outputs) if _is_complex(node))
    for at in result.paired:
        node, axes = result.outputs[at]
        result.outputs[at] = Output(_whole(result, node), axes and (*axes, len(axes)))
    result.writes = {parameter: _whole(result, value) for parameter, value in result.writes.items()}
    return result


def _is_complex(node: Node) -> bool:
    return any(part.dtype.kind == "c" for part in node.types)


def _parts(graph: Graph, z: Node) -> Sequence[Node]:
    if z.op == "pair":
        return z.inputs
    return [ops.view(graph, z, z.shape[:-1], (*positions(z.shape[:-1]), part)) for part in (0, 1)]


def _whole(graph: Graph, z: Node) -> Node:
    if z.op != "pair":
        return z
    graph.source, origin = z.source, (0,) * len(z.shape)
    re, im = (ops.view(graph, part, (*z.shape, 1), positions(z.shape)) for part in z.inputs)
    if re is im:
        return ops.broadcast_to(graph, re, (*z.shape, 2))
    return graph.add("assemble", re, im, shape=(*z.shape, 2), corners=((*origin, 0), (*origin, 1)))


def _in_pairs(given: Type) -> Type:
    return Type((*given.shape, 2), real_dtype(given.dtype)) if given.dtype.kind == "c" else given


def _copy(graph: Graph, node: Node, inputs: list[Node], attributes: dict[str, Any]) -> Node:
    if node.op == "result" or not any(map(_is_complex, (node, *node.inputs))):
        return graph.add(node.op, *inputs, **attributes)
    return _in_memory(graph, node, inputs, attributes) or _computed(graph, node, inputs, attributes)


def _in_memory(graph: Graph, node: Node, inputs: list[Node], attributes: dict[str, Any]) -> Node | None:
    """The instruction on whole arrays, if it makes or reads its data in memory."""
    changed: dict[str, Any] = {}
    if "shape" in attributes:
        changed["shape"] = (*attributes["shape"], 2)
    match node.op:
        case "parameter":
            changed |= {"dtype": real_dtype(node.dtype), "paired": True}
        case "empty":
            changed["dtype"] = real_dtype(node.dtype)
        case "view" if inputs[0].op != "pair":
            index = (*attributes["index"], sizes.position(len(node.shape), 2))
            return ops.view(graph, inputs[0], changed["shape"], index)
        case "update":
            changed["index"] = (*attributes["index"], sizes.position(len(node.inputs[1].shape), 2))
        case "assemble":
            changed["corners"] = tuple((*corner, 0) for corner in attributes["corners"])
        case "scatter":
            require(node["combiner"] in ("assign", "add"), f"cannot scatter complex numbers with {node['combiner']}")
        case "call":
            changed["function"] = _OnPairs(node["function"], tuple(map(_is_complex, node.inputs)))
            changed["results"] = tuple(map(_in_pairs, attributes["results"]))
        case "add" | "subtract" | "negative" if all(given.op != "pair" for given in inputs):
            pass  # both parts alike, so that `z[1:] += w` is done in place
        case _ if node.op != "stored":
            return None
    return graph.add(node.op, *(_whole(graph, given) for given in inputs), **attributes | changed)


def _computed(graph: Graph, node: Node, inputs: list[Node], attributes: dict[str, Any]) -> Node:
    operands: list[Any] = [
        Complex(*(Real(graph, part) for part in _parts(graph, copy))) if _is_complex(given) else Real(graph, copy)
        for given, copy in zip(node.inputs, inputs, strict=True)
    ]
    real = real_dtype(node.dtype)
    match node.op, operands:
        case "literal", _:
            return graph.add("pair", *(ops.literal(graph, part) for part in (node.array.real, node.array.imag)))
        case "pair", _:
            return graph.add("pair", *inputs)
        case "component", _:
            return _parts(graph, inputs[0])[node["position"]]  # type: ignore[no-any-return]
        case "convert", [Real()]:
            return graph.add("pair", ops.convert(graph, inputs[0], real), ops.full(graph, inputs[0].shape, 0, real))
        case "convert", [z]:
            re, im = (ops.convert(graph, part.node, real) for part in z)
            return graph.add("logical_or" if real == BOOL else "pair", re, im)
        case "view", [z]:
            return graph.add("pair", *(ops.view(graph, part.node, **attributes) for part in z))
        case "gather" | "reduce" | "reduce_segments" | "scan", [z, *_]:
            require(attributes.get("combiner", "add") == "add", f"{node} does not add complex numbers")
            return graph.add("pair", *(graph.add(node.op, part.node, *inputs[1:], **attributes) for part in z))
        case "power", [z, _]:
            exponent = whole_exponent(node.inputs[1])
            require(exponent is not None, f"{node} has no small whole exponent")
            value = power(z, exponent or 0)
        case _:
            require(node.op in FUNCTIONS, f"{node.op} does not compile for {node.inputs[0].dtype}")
            value = FUNCTIONS[node.op](*operands)
    return graph.add("pair", value.re.node, value.im.node) if isinstance(value, Complex) else value.node


def whole_exponent(exponent: Node) -> int | None:
    """The value of an exponent to which a complex number is raised by multiplying."""
    value = ops.constant_of(exponent)
    if value is None or not abs(value) <= LARGEST_POWER or value != int(value.real):
        return None
    return int(value.real)


@dataclass(frozen=True)
class _OnPairs:
    """A library's function, with its complex operands and results as pairs."""

    function: Callable[..., Any]
    is_complex: tuple[bool, ...]

    @property
    def __name__(self) -> str:
        return self.function.__name__

    def __call__(self, *arrays: Any) -> Any:
        results = self.function(*(from_pairs(x) if z else x for x, z in zip(arrays, self.is_complex, strict=True)))
        return results and tuple(as_pairs(x) if x.dtype.kind == "c" else x for x in results)
