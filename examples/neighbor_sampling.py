"""Samples two hops of a graph around a batch of nodes and averages their features, with and without plait."""

import timeit

import numpy as np

import plait


def sample_edges(indptr, indices, nodes, fanout, rng):
    """Up to `fanout` distinct edges of each node. Gives their far ends, grouped by node, and each node's count."""
    start = indptr[nodes]
    degree = indptr[nodes + 1] - start
    count = np.minimum(degree, fanout)
    owner = np.repeat(np.arange(len(nodes)), count)
    rank = np.arange(len(owner)) - (np.cumsum(count) - count)[owner]
    # Evenly spaced edges from a random first one: each edge is as likely as any other.
    first = (rng.random(len(nodes)) * degree).astype(np.int64)
    return indices[start[owner] + (first[owner] + rank * degree[owner] // count[owner]) % degree[owner]], owner, count


def embed(indptr, indices, features, seeds, fanouts, rng):
    """Each seed's features, mixed with those of its sampled neighbors and of theirs."""
    nodes, blocks = seeds, []
    for fanout in fanouts:
        neighbors, owner, count = sample_edges(indptr, indices, nodes, fanout, rng)
        reached, local = np.unique(np.concatenate((nodes, neighbors)), return_inverse=True)
        blocks.append((local[: len(nodes)], local[len(nodes) :], owner, count))
        nodes = reached

    hidden = features[nodes]
    for own, source, owner, count in reversed(blocks):
        total = hidden[own]
        np.add.at(total, owner, hidden[source])
        hidden = total / (count + 1).astype(np.float32)[:, None]
    return hidden, nodes


def random_graph(rng, nodes, mean_degree):
    """In CSR form, with a few very popular nodes."""
    indptr = np.concatenate(([0], np.cumsum(rng.geometric(1 / (mean_degree + 1), nodes) - 1)))
    return indptr, rng.permutation(nodes)[(nodes * rng.random(indptr[-1]) ** 3).astype(np.int64)]


def main():
    rng, nodes = np.random.default_rng(0), 500_000
    graph = random_graph(rng, nodes, mean_degree=20)
    features, seeds = rng.standard_normal((nodes, 32), dtype=np.float32), rng.permutation(nodes)[:4096]
    compiled = plait.jit(embed, strict=True)  # or write @plait.jit above the function

    def run(function):
        return function(*graph, features, seeds, (10, 15), np.random.default_rng(1))

    (hidden, reached), (expected_hidden, expected_reached) = run(compiled), run(embed)
    np.testing.assert_array_equal(reached, expected_reached)
    np.testing.assert_allclose(hidden, expected_hidden, atol=1e-5)
    print(f"{len(seeds):,} seeds reach {len(reached):,} of {nodes:,} nodes; their embeddings are as in NumPy.")

    for name, function in (("NumPy", embed), ("plait", compiled)):
        seconds = min(timeit.repeat(lambda function=function: run(function), number=1, repeat=5))
        print(f"{name}: {seconds * 1e3:6.1f} ms")


if __name__ == "__main__":
    main()
