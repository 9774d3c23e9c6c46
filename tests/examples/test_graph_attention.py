import numpy as np
import torch
from torch.nn import functional as F

import plait
from examples.graph_attention import LEARNING_RATE, held_out_accuracy, new_layers, planted_graph, train, train_step

NODES = 900


def twin_losses(layers, graph, labelled, steps):
    """The same network in PyTorch, with a dense softmax in which an edge counts as often as it occurs."""
    features, source, target, community = map(torch.from_numpy, graph)
    parameters = [[torch.tensor(array, requires_grad=True) for array in layer] for layer in layers]
    log_edges = torch.zeros(NODES, NODES).index_put((target, source), torch.ones(()), accumulate=True).log()

    def attend(x, weight, as_source, as_target):
        h = (x @ weight).unflatten(1, as_source.shape).transpose(0, 1)
        score = F.leaky_relu(h @ as_target[..., None] + (h @ as_source[..., None]).mT, 0.2)
        return ((score + log_edges).softmax(-1) @ h).transpose(0, 1).flatten(1)

    optimizer = torch.optim.Adam([*parameters[0], *parameters[1]], LEARNING_RATE)
    for _ in range(steps):
        logits = attend(F.elu(attend(features, *parameters[0])), *parameters[1])
        loss = F.cross_entropy(logits[labelled], community[labelled])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def test_it_learns_the_communities_step_for_step_with_pytorch():
    rng = np.random.default_rng(1)
    graph, layers, labelled = planted_graph(rng, NODES), new_layers(rng), rng.random(NODES) < 0.3
    expected = list(twin_losses(layers, graph, labelled, 10))
    assert held_out_accuracy(layers, graph, labelled) < 0.5
    losses = list(train(layers, graph, labelled, 100))
    np.testing.assert_allclose(losses[:10], expected, rtol=1e-5)
    assert held_out_accuracy(layers, graph, labelled) >= 0.9
    assert plait.stats(train_step).traces == 1
