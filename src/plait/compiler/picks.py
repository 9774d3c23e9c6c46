"""Spares a sort that is read at only a few ranks, as by a median or `np.argsort(x)[:10]`, by picking just those."""

import itertools
from typing import NamedTuple

from plait.compiler.payloads import count_sorts, is_sort
from plait.compiler.rewrite import rewrite
from plait.ir import ops, sizes
from plait.ir.graph import Graph, Node, users_among
from plait.ir.sizes import Atom, Index, Quotient, Size, positions, product

_MOST_FOR_EACH_ROW = 64  # ranks of a gather; more are likelier to be one for each row


class _Steps(NamedTuple):
    """A view's index along the sorted axis, as `first + step * at`, where `at` stays below `length`."""

    first: Size
    step: Size
    at: Size
    length: Size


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
            vectors = {reader: ops.flatten(new, copies[ranks]) for reader, ranks in plans[sort].items()}
            parts = list(dict.fromkeys(vectors.values()))
            earlier = parts[: parts.index(vectors[original])]
            pick = new.add("pick", copies[sort].inputs[0], ops.concatenate(new, parts, 0))
            result = new.add("result", pick, position=sort.attributes.get("like_sort", node.inputs[0]["position"]))
            node = _reread(new, node, result, sum(part.shape[0] for part in earlier))
        copies[original] = node
        return node

    # Each sort waits for all that can be computed without it.
    return rewrite(graph, picking, order=sorted(graph.nodes, key=sorts_before.__getitem__)) if picked else graph


def _readers(graph: Graph) -> dict[Node, list[Node]]:
    """For each sort that is read at only a few ranks, the views and gathers that do so."""
    users, roots, found = users_among(graph.nodes), set(graph.roots()), {}
    for sort in filter(is_sort, graph.nodes):
        reads = [(reader, result) for result in users[sort] for reader in users[result]]
        if roots.isdisjoint(users[sort]) and all(itertools.starmap(_reads_few, reads)):
            found[sort] = [reader for reader, _ in reads]
    return found


def _reads_few(reader: Node, result: Node) -> bool:
    if result["position"] > 1 or result in reader.inputs[1:]:
        return False
    if reader.op == "view" and (steps := _steps(reader)):
        count = steps.length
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


def _steps(view: Node) -> _Steps | None:
    rank = view["index"][-1]
    if not (moving := _moving(rank)):
        return _Steps(rank, 0, 0, 1)
    step, at = sizes.split(rank, moving[0])[0], moving[0].size
    widths = [atom.denominator for atom in sizes.atoms(rank) if isinstance(atom, Quotient)]  # of flattened rows
    for along, length in [(at, moving[0].extent), *((sizes.remainder(at, width), width) for width in widths)]:
        if not _moving(step, first := rank - step * along):
            return _Steps(first, step, along, length)
    return None


def _moving(*used: Size) -> list[Index]:
    return [atom for atom in sizes.atoms(*used) if isinstance(atom, Index)]


def _behind_view(index: Node) -> Node:
    """Never all of a call's result: if that is picked too, the view will be of another array."""
    return index.inputs[0] if index.op == "view" and index.inputs[0].op != "result" else index


def _ranks(graph: Graph, reader: Node) -> Node:
    """Those that `reader` reads, in any shape: to flatten them here could give a sort a reader with no plan."""
    graph.source = reader.source
    if reader.op == "view" and (steps := _steps(reader)):
        return graph.add(
            "iota", shape=(steps.length,), value=steps.first + steps.step * sizes.position(0, steps.length)
        )
    return _behind_view(reader.inputs[-1])


def _reread(graph: Graph, reader: Node, picks: Node, start: Size) -> Node:
    """What `reader` gives, from `picks` among which its ranks begin at `start`."""
    if reader.op == "view" and (steps := _steps(reader)):
        return ops.view(graph, picks, reader.shape, (*reader["index"][:-1], start + steps.at))
    _, *rows, index = reader.inputs
    shape = (ranks := _behind_view(index)).shape
    place = graph.add("iota", shape=shape, value=start + sizes.ravel(positions(shape), shape))
    return graph.add("gather", picks, *rows, place if ranks is index else ops.view(graph, place, **index.attributes))
