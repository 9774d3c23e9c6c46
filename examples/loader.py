"""Samples the next batch of a graph while the last one trains a model."""

import time

import numpy as np

import plait


@plait.jit
def sample(neighbors, seeds, rng):
    """Ten neighbors of each seed: the distinct nodes, and each draw's number among them."""
    drawn = neighbors[seeds[:, None], rng.integers(neighbors.shape[1], size=(len(seeds), 10))]
    nodes, local = np.unique(drawn, return_inverse=True)
    return seeds, nodes, local


@plait.jit
def train(weights, features, labels, batch):
    """One step of a linear model on the neighbors' mean. It writes `weights`, and gives the loss."""
    seeds, nodes, local = batch
    hidden = features[nodes][local].mean(axis=1)
    error = (hidden * weights).sum(axis=1) - labels[seeds]
    weights -= (hidden * error[:, None]).mean(axis=0)
    return (error * error).mean()


def in_turn(neighbors, features, labels, batches):
    rng, weights = np.random.default_rng(1), np.zeros(features.shape[1], np.float32)
    return [train(weights, features, labels, sample(neighbors, seeds, rng)) for seeds in batches]


def overlapped(neighbors, features, labels, batches):
    """The samples keep their order because they share `rng`, and the steps because they write `weights`."""
    rng, weights = np.random.default_rng(1), np.zeros(features.shape[1], np.float32)
    losses = [train.submit(weights, features, labels, sample.submit(neighbors, seeds, rng)) for seeds in batches]
    return [loss.result() for loss in losses]


def main(nodes=400_000):
    rng = np.random.default_rng(0)
    neighbors, features = rng.integers(nodes, size=(nodes, 16)), rng.standard_normal((nodes, 8), dtype=np.float32)
    labels = features[:, 0][neighbors].mean(axis=1)
    data = neighbors, features, labels, np.array_split(rng.permutation(nodes), 100)
    expected = in_turn(*data)
    for epoch in (in_turn, overlapped):
        start = time.perf_counter()
        losses = epoch(*data)
        taken = time.perf_counter() - start
        assert losses == expected
        print(f"{epoch.__name__}: {taken * 1e3:.0f} ms; the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}")


if __name__ == "__main__":
    main()
