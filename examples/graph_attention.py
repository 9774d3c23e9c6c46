"""Trains a graph attention network, written in NumPy, to find the communities that are planted in a random graph."""

import argparse
from typing import NamedTuple

import numpy as np

import plait

COMMUNITIES, FEATURES, HEADS, WIDTH = 6, 16, 4, 8
DEGREE, SHARE_INSIDE = 16, 0.6  # a node's edges, and the share of them that is drawn from its own community
LEARNING_RATE = 0.02


class Graph(NamedTuple):
    features: np.ndarray
    source: np.ndarray  # of each edge
    target: np.ndarray
    community: np.ndarray


class Layer(NamedTuple):
    weight: np.ndarray  # (inputs, heads * width)
    as_source: np.ndarray  # (heads, width): what a node adds to the score of an edge that leaves it
    as_target: np.ndarray


def planted_graph(rng, nodes):
    """A node's features only hint at its community, so the network must ask the neighbors."""
    community = np.arange(nodes) % COMMUNITIES
    target = rng.integers(0, nodes, nodes * DEGREE)
    inside = rng.integers(0, nodes // COMMUNITIES, len(target)) * COMMUNITIES + community[target]
    source = np.where(rng.random(len(target)) < SHARE_INSIDE, inside, rng.integers(0, nodes, len(target)))
    features = 0.3 * rng.standard_normal((COMMUNITIES, FEATURES))[community] + rng.standard_normal((nodes, FEATURES))
    loops = np.arange(nodes)
    return Graph(features.astype(np.float32), np.append(source, loops), np.append(target, loops), community)


def new_layers(rng):
    def layer(inputs, heads, width):
        shapes = (inputs, heads * width), (heads, width), (heads, width)
        return Layer(*(rng.standard_normal(shape, np.float32) * (2 / sum(shape)) ** 0.5 for shape in shapes))

    return [layer(FEATURES, HEADS, WIDTH), layer(HEADS * WIDTH, 1, COMMUNITIES)]


def sum_into(nodes, target, values):
    total = np.zeros((nodes, *values.shape[1:]), values.dtype)
    np.add.at(total, target, values)
    return total


def attend(layer, graph, x):
    """Each head gives each node a mean of its neighbors, weighted by a softmax over the edges that come in."""
    nodes, source, target = len(x), graph.source, graph.target
    h = (x @ layer.weight).reshape(nodes, *layer.as_source.shape)
    score = (h * layer.as_source).sum(axis=-1)[source] + (h * layer.as_target).sum(axis=-1)[target]
    score = np.where(score > 0, score, 0.2 * score)
    peak = np.full(h.shape[:2], -np.inf, h.dtype)
    np.maximum.at(peak, target, plait.stop_gradient(score))  # it cancels, and only keeps `exp` in range
    e = np.exp(score - peak[target])
    mixed = sum_into(nodes, target, e[..., None] * h[source]) / sum_into(nodes, target, e)[..., None]
    return mixed.reshape(nodes, -1)


def logits_of(layers, graph):
    hidden = attend(layers[0], graph, graph.features)
    return attend(layers[1], graph, np.where(hidden > 0, hidden, np.expm1(hidden)))


def loss_of(layers, graph, labelled):
    logits = logits_of(layers, graph)[labelled]
    logits = logits - logits.max(axis=1, keepdims=True)
    right = logits[np.arange(len(logits)), graph.community[labelled]]
    return (np.log(np.exp(logits).sum(axis=1)) - right).mean()


@plait.jit(strict=True)
def train_step(layers, means, squares, step, graph, labelled):
    """One step of Adam, in place. It gives the loss before the step."""
    loss, gradients = plait.value_and_grad(loss_of)(layers, graph, labelled)
    for of_layer in zip(layers, gradients, means, squares, strict=True):
        for weight, gradient, mean, square in zip(*of_layer, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            weight -= LEARNING_RATE * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return loss


def train(layers, graph, labelled, steps):
    """Yields the loss of each step."""
    means, squares = ([Layer(*map(np.zeros_like, layer)) for layer in layers] for _ in range(2))
    for step in range(1, steps + 1):
        yield train_step(layers, means, squares, step, graph, labelled)


def held_out_accuracy(layers, graph, labelled):
    return (logits_of(layers, graph).argmax(axis=1) == graph.community)[~labelled].mean()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=6000)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.nodes < 10 * COMMUNITIES or options.seed < 0:
        parser.error(f"it needs at least {10 * COMMUNITIES} nodes, and a seed that is not negative")

    rng = np.random.default_rng(options.seed)
    graph, layers = planted_graph(rng, options.nodes), new_layers(rng)
    labelled = rng.permutation(options.nodes) < options.nodes // 5
    for step, loss in enumerate(train(layers, graph, labelled, options.steps)):
        if step % 10 == 0:
            print(f"step {step:3}  loss {loss:.4f}")
    print(f"accuracy on {np.count_nonzero(~labelled)} held-out nodes: {held_out_accuracy(layers, graph, labelled):.1%}")


if __name__ == "__main__":
    main()
