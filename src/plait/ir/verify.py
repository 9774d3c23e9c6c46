"""Checks that a graph is well formed. Type rules need no check here: an instruction applies them when it is made."""

from plait.ir.graph import Graph, Node
from plait.ir.primitives import COMPLEX_DTYPES, DTYPES, GIVE_SEVERAL_RESULTS, require
from plait.ir.sizes import Symbol, as_atom, symbols


def verify(graph: Graph) -> None:
    """Raises `GraphError`, naming the instruction, if `graph` must not be compiled."""
    known = {atom for p in graph.parameters for size in p.shape if isinstance(atom := as_atom(size), Symbol)}
    earlier: set[Node] = set()
    for node in graph.nodes:
        for given in node.inputs:
            require(given in earlier, f"{node} uses {given}, which is not an earlier instruction of this graph")
            fits = (given.op in GIVE_SEVERAL_RESULTS) == (node.op == "result")
            require(fits, f"{node} uses {given}, but `result` alone reads an instruction with several results")
        for symbol in node.symbols:
            require(symbol in known, f"{node} uses the size {symbol}, which nothing before it defines")
        for part in node.types:
            compiles = part.dtype in DTYPES or part.dtype in COMPLEX_DTYPES
            require(compiles, f"{node} has the dtype {part.dtype}, which does not compile")
        if node.op == "expand":
            require(node.inputs[1].attributes.get("length") == node["length"], f"{node} is not given its measure")
        earlier.add(node)
        known.update(filter(None, [node.defines]))
    for symbol in symbols(*graph.assumptions):
        require(symbol in known, f"an assumption uses the size {symbol}, which nothing defines")
    for node in graph.roots():
        require(node in earlier, f"{node} is returned or written, but is not an instruction of this graph")
    for node, axes in graph.outputs:
        require(not axes or sorted(axes) == list(range(len(node.shape))), f"{axes} does not order the axes of {node}")
    for parameter, value in graph.writes.items():
        writable = parameter in graph.parameters and parameter["layout"] != "python"
        require(writable, f"{parameter} is written, but is not an array parameter")
        require(parameter.types == value.types, f"{value} is written to {parameter}, whose type differs")
