"""Spares a sort that is read at only a few ranks, as by a median or `np.argsort(x)[:10]`, by picking just those."""

import itertools
from collections import defaultdict

from plait.compiler.payloads import count_sorts, is_sort
from plait.compiler.rewrite import rewrite
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node
from plait.ir.sizes import Atom, Index, Size, positions, product

_MOST_FOR_EACH_ROW = 64  # ranks of a gather; more are likelier to be one for each row


def pick_ranks(graph: Graph) -> Graph:
    if not any(map(is_sort, graph.nodes)):
        return graph
    graph = rewrite(graph)
    plans = {sort: {reader: _ranks(graph, reader) for reader in readers} for sort, readers in _readers(graph).items()}
    sorts_before = count_sorts(graph, graph.nodes)
    picked = {
        reader: sort
        for sort, plan in plans.items()
        if all(sorts_before[ranks] < sorts_before[sort] for ranks in plan.values())
        for reader in plan
    }
    copies: dict[Node, Node] = {}

    def picking(new: Graph, node: Node, original: Node) -> Node:
        if sort := picked.get(original):
            parts = list(dict.fromkeys(copies[ranks] for ranks in plans[sort].values()))
            earlier = itertools.takewhile(lambda part: part is not copies[plans[sort][original]], parts)
            pick = new.add("pick", copies[sort].inputs[0], ops.concatenate(new, parts, 0))
            result = new.add("result", pick, position=sort.attributes.get("like_sort", node.inputs[0]["position"]))
            node = _reread(new, node, result, sum(part.shape[0] for part in earlier))
        copies[original] = node
        return node

    # Each sort waits for all that can be computed without it.
    return rewrite(graph, picking, order=sorted(graph.nodes, key=sorts_before.__getitem__)) if picked else graph


def _readers(graph: Graph) -> dict[Node, list[Node]]:
    """For each sort that is read at only a few ranks, the views and gathers that do so."""
    users: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for given in node.inputs:
            users[given].append(node)
    roots, found = set(graph.roots()), {}
    for sort in filter(is_sort, graph.nodes):
        reads = [(reader, result) for result in users[sort] for reader in users[result]]
        if roots.isdisjoint(users[sort]) and all(itertools.starmap(_reads_few, reads)):
            found[sort] = [reader for reader, _ in reads]
    return found


def _reads_few(reader: Node, result: Node) -> bool:
    if result["position"] > 1 or result in reader.inputs[1:]:
        return False
    if reader.op == "view" and len(axes := _axes_along(reader)) <= 1:
        count = product(reader.shape[axis] for axis in axes)
    elif reader.op == "gather" and len(reader.inputs) == 1 + len(result.shape):
        count = product(_behind_view(reader.inputs[-1]).shape)
        if len(result.shape) > 1 and not (isinstance(count, int) and count <= _MOST_FOR_EACH_ROW):
            return False
    else:
        return False
    # Sizes that the rows depend on are taken to be large, and others, such as a `k`, small.
    spare, large = result.shape[-1] - 4 * count, sizes.symbols(*result.shape)
    guesses: dict[Atom, Size] = {symbol: 1 << 20 if symbol in large else 4 for symbol in sizes.symbols(spare)}
    return sizes.nonnegative(sizes.substitute(spare, guesses))


def _axes_along(view: Node) -> list[int]:
    """Those that move along the sorted axis."""
    return [atom.level for atom in sizes.atoms(view["index"][-1]) if isinstance(atom, Index)]


def _behind_view(index: Node) -> Node:
    return index.inputs[0] if index.op == "view" else index


def _ranks(graph: Graph, reader: Node) -> Node:
    """The vector of those that `reader` reads."""
    graph.source = reader.source
    if reader.op == "gather":
        return ops.flatten(graph, _behind_view(reader.inputs[-1]))
    axes = _axes_along(reader)
    shape = (product(reader.shape[axis] for axis in axes),)
    at = tuple(positions(shape)[0] if axis in axes else 0 for axis in range(len(reader.shape)))
    return graph.add("iota", shape=shape, value=sizes.compose(reader["index"][-1:], reader.shape, at)[0])


def _reread(graph: Graph, reader: Node, picks: Node, start: Size) -> Node:
    """What `reader` gives, from `picks` among which its ranks begin at `start`."""
    if reader.op == "view":
        along = sum(positions(reader.shape)[axis] for axis in _axes_along(reader))
        return ops.view(graph, picks, reader.shape, (*reader["index"][:-1], start + along))
    _, *rows, index = reader.inputs
    shape = _behind_view(index).shape
    place = graph.add("iota", shape=shape, value=start + sizes.ravel(positions(shape), shape))
    return graph.add(
        "gather", picks, *rows, ops.view(graph, place, **index.attributes) if index.op == "view" else place
    )
