"""PyTorch's forward plus backward passes. Where the best way to write one is not clear, there are several."""

from functools import partial

import numpy as np
import torch

from benchmarks.answers import as_tuple
from benchmarks.peers import torch as forward
from benchmarks.workloads import WORKLOADS


def scattered_bags(table, ids, offsets):
    lengths = offsets.diff()
    bag = torch.repeat_interleave(lengths, output_size=len(ids))
    return (
        table.new_zeros(len(lengths), table.shape[1]).index_add(0, bag, table.index_select(0, ids)) / lengths[:, None]
    )


def message_passing(features, src, dst, weight):
    return torch.zeros_like(features).index_add_(0, dst, features.index_select(0, src) * weight[:, None]).relu_()


def edge_softmax(logits, dst, nodes):
    # The peak cancels, so it needs no gradient.
    peak = logits.new_full((nodes,), -torch.inf).scatter_reduce_(0, dst, logits.detach(), "amax")
    e = (logits - peak.gather(0, dst)).exp_()
    return e / e.new_zeros(nodes).scatter_add_(0, dst, e).gather(0, dst)


FORMS = {
    "residual_layer_norm": [forward.residual_layer_norm],
    "masked_softmax": [forward.masked_softmax],
    "lstm_gates": [forward.lstm_gates],
    "embedding_bag": [forward.embedding_bag, scattered_bags],
    "message_passing": [message_passing],
    "edge_softmax": [edge_softmax],
}


def as_tensors(values):
    return tuple(torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in values)


def through_autograd(task, function, dtype=None):
    inputs, cotangents = list(as_tensors(task.inputs)), [x.to(dtype) for x in as_tensors(task.cotangents)]
    for at in task.places:
        inputs[at] = inputs[at].to(dtype).requires_grad_()

    @torch.enable_grad()
    def call():
        results = as_tuple(function(*inputs))
        gradients = torch.autograd.grad(results, [inputs[at] for at in task.places], cotangents)
        return *(y.detach() for y in results), *gradients

    return call


def in_float64(task):
    return [x.numpy() for x in through_autograd(task, FORMS[task.name][0], torch.float64)()[len(task.results) :]]


def eager_calls(task):
    return [through_autograd(task, form) for form in FORMS[task.name]]


def compiled_calls(task):
    """With the two passes compiled apart, as usual, and as one graph."""
    torch.compiler.reset()  # all the programs share one code object, which may be compiled only so often
    compiled, calls = torch.compile(dynamic=False, fullgraph=True), []
    for form in FORMS[task.name]:
        whole = compiled(task.forward_and_back(torch.func.vjp, form))
        calls.append(through_autograd(task, compiled(form)))
        calls.append(partial(whole, as_tensors(task.cotangents), *as_tensors(task.inputs)))
    return calls


def plait_calls(task):
    import plait

    return [through_autograd(task, plait.jit(WORKLOADS[task.name].function, strict=True))]
