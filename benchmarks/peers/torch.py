"""PyTorch in eager mode: fused library operators where they exist, and in-place steps to save temporaries."""

import numpy as np
import torch
from torch.nn import functional as F
from torch.optim.adam import adam

from benchmarks.contenders import Contender

torch.set_grad_enabled(False)


class Torch(Contender):
    def program(self, name):
        return globals()[name]

    def convert(self, argument):
        return torch.from_numpy(argument) if isinstance(argument, np.ndarray) else argument


def normal_cdf(d):
    k = 1.0 / (1.0 + 0.2316419 * d.abs())
    poly = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = 0.3989422804014327 * torch.exp(-0.5 * d * d) * poly
    return torch.where(d > 0, 1.0 - tail, tail)


def black_scholes(spot, strike, years, rate, vol):
    spread = vol * years.sqrt()
    d1 = (torch.log(spot / strike) + (rate + 0.5 * vol * vol) * years) / spread
    discounted = strike * torch.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    return call, call - spot + discounted


def haversine(lat1, lon1, lat2, lon2):
    lat1, lon1, lat2, lon2 = map(torch.deg2rad, (lat1, lon1, lat2, lon2))
    along = (lat2 - lat1).div_(2).sin_().square_()
    across = lon2.sub_(lon1).div_(2).sin_().square_()
    return along.addcmul_(lat1.cos_().mul_(lat2.cos_()), across).sqrt_().asin_().mul_(12742.0)


def residual_layer_norm(x, residual, gain, bias):
    return F.layer_norm(x + residual, gain.shape, gain, bias, 1e-5)


def masked_softmax(scores, lengths):
    visible = torch.arange(scores.shape[1], device=scores.device) < lengths[:, None]
    return torch.where(visible, scores, -torch.inf).softmax(1)


def lstm_gates(gates, bias, cell):
    i, f, g, o = (gates + bias).chunk(4, 1)
    cell = torch.addcmul(f.sigmoid() * cell, i.sigmoid(), g.tanh())
    return o.sigmoid() * cell.tanh(), cell


def adam_step(weights, grad, m, v, step):
    settings = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0}
    steps_taken = weights.new_full((), step - 1.0)
    adam([weights], [grad], [m], [v], [], [steps_taken], fused=True, amsgrad=False, maximize=False, **settings)


def heat_steps(u):
    inner = u[1:-1, 1:-1]
    change = u.new_empty(inner.shape)
    for _ in range(4):
        torch.add(u[2:, 1:-1], u[:-2, 1:-1], out=change)
        inner.add_(change.add_(u[1:-1, 2:]).add_(u[1:-1, :-2]).sub_(inner, alpha=4), alpha=0.2)
    return u.sum()


def nearest_center(points, centers):
    distance, nearest = torch.cdist(points, centers).min(1)
    return nearest, distance.square_()


def filtered_revenue(price, discount, quantity, day):
    keep = (day >= 365) & (day < 1825) & (discount >= 0.03) & (quantity < 40)
    return torch.where(keep, price * discount, 0.0).sum()


def select_particles(px, py, pz):
    transverse = (px * px).add_(py * py).sqrt_()
    kept = ((transverse > 1.0) & (pz.abs() < 1.5)).nonzero().squeeze(1)
    transverse = transverse.take(kept)
    return kept, transverse, pz.take(kept).div_(transverse)


def relabel_edges(src, dst):
    nodes, local = torch.unique(torch.cat((src, dst)), return_inverse=True)
    return nodes, local[: len(src)], local[len(src) :]


def neighbor_block(indptr, indices, seeds):
    start = indptr.take(seeds)
    degree = indptr.take(seeds + 1) - start
    owner = torch.repeat_interleave(degree)
    edge = (start - degree.cumsum(0) + degree).take(owner).add_(torch.arange(owner.shape[0], device=owner.device))
    nodes, local = torch.unique(indices.take(edge), return_inverse=True)
    return nodes, local, owner


def pack_sequences(tokens):
    any_pad, first_pad = (tokens == -1).max(1)
    lengths = torch.where(any_pad, first_pad, tokens.shape[1])
    packed = tokens.masked_select(torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None])
    return packed, lengths, lengths.cumsum(0) - lengths


def embedding_bag(table, ids, offsets):
    # The sum has a faster kernel than mode="mean".
    return F.embedding_bag(ids, table, offsets, mode="sum", include_last_offset=True).div_(offsets.diff()[:, None])


def message_passing(features, src, dst, weight):
    messages = features.index_select(0, src).mul_(weight[:, None])
    return torch.zeros_like(features).index_add_(0, dst, messages).relu_()


def edge_softmax(logits, dst, nodes):
    peak = logits.new_full((nodes,), -torch.inf).scatter_reduce_(0, dst, logits, "amax")
    e = (logits - peak.take(dst)).exp_()
    return e.div_(e.new_zeros(nodes).scatter_add_(0, dst, e).take(dst))


def coo_to_csr(row, col, value, rows):
    order = row.argsort(stable=True)
    return F.pad(torch.bincount(row, minlength=rows).cumsum(0), (1, 0)), col.take(order), value.take(order)


def drop_blocked(users, amount, blocked):
    kept = torch.isin(users, blocked, invert=True).nonzero().squeeze(1)
    return users.take(kept), amount.take(kept)


def voxel_centroids(points, size):
    cell = (points / size).floor_().long()
    key = (cell[:, 0] << 40) | (cell[:, 1] << 20) | cell[:, 2]
    _, voxel, count = torch.unique(key, return_inverse=True, return_counts=True)
    sums = points.new_zeros(3, count.shape[0], dtype=torch.float64)
    return sums.scatter_add_(1, voxel.expand(3, -1), points.T.double()).div_(count).T


def binned_mean(x, y, edges):
    bin_of = torch.bucketize(x, edges)
    count = torch.bincount(bin_of, minlength=len(edges) + 1)
    return torch.bincount(bin_of, y, minlength=len(edges) + 1) / count.clamp(min=1)
