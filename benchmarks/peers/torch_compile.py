"""torch.compile, for fixed shapes. It gets the eager program, unless another form compiles better."""

import torch

from benchmarks.peers.torch import Torch

# Results whose size depends on the data stay inside the graph.
torch._dynamo.config.capture_dynamic_output_shape_ops = True
torch._dynamo.config.capture_scalar_outputs = True

compiled = torch.compile(dynamic=False)


class TorchCompile(Torch):
    def program(self, name):
        return globals().get(name) or compiled(super().program(name))


@compiled
def adam_step(weights, grad, m, v, step):
    m.mul_(0.9).add_(0.1 * grad)
    v.mul_(0.999).add_(0.001 * grad * grad)
    weights.sub_(1e-3 * (m / (1 - 0.9**step)) / (torch.sqrt(v / (1 - 0.999**step)) + 1e-8))


@compiled
def heat_step(u, inner):
    inner.copy_(u[1:-1, 1:-1] + 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]))


def heat_steps(u):
    # One step at a time, between two buffers: all four in one graph take minutes to compile and seconds to run.
    other = torch.empty_like(u)
    down, across = u.shape[0] - 1, u.shape[1] - 1
    other[::down], other[:, ::across] = u[::down], u[:, ::across]
    for _ in range(2):
        heat_step(u, other[1:-1, 1:-1])
        heat_step(other, u[1:-1, 1:-1])
    return u.sum()


@compiled
def nearest_center(points, centers):
    distance, nearest = ((points[:, None, :] - centers[None, :, :]) ** 2).sum(-1).min(1)
    return nearest, distance
