"""Polars, on the programs that are queries over columns."""

import numpy as np
import polars as pl
from polars import col

from benchmarks.contenders import Contender


class Polars(Contender):
    def program(self, name):
        return globals().get(name)

    def convert(self, argument):
        if not isinstance(argument, np.ndarray):
            return argument
        return pl.Series(argument) if argument.ndim == 1 else pl.DataFrame(argument, schema=["x", "y", "z"])


def frame(**columns):
    return pl.LazyFrame(columns)


def filtered_revenue(price, discount, quantity, day):
    lines = frame(price=price, discount=discount, quantity=quantity, day=day)
    kept = lines.filter(col.day >= 365, col.day < 1825, col.discount >= 0.03, col.quantity < 40)
    return kept.select((col.price * col.discount).sum()).collect().item()


def select_particles(px, py, pz):
    particles = frame(px=px, py=py, pz=pz).with_row_index()
    particles = particles.with_columns(transverse=(col.px * col.px + col.py * col.py).sqrt())
    kept = particles.filter(col.transverse > 1.0, col.pz.abs() < 1.5)
    return kept.select("index", "transverse", col.pz / col.transverse).collect().get_columns()


def relabel_edges(src, dst):
    ends = pl.concat((src, dst))
    nodes = ends.unique().sort()
    labeled = frame(node=ends).join(frame(node=nodes).with_row_index(), on="node", how="left", maintain_order="left")
    local = labeled.select("index").collect().to_series()
    return nodes, local[: len(src)], local[len(src) :]


def edge_softmax(logits, dst, nodes):
    edges = frame(logit=logits, dst=dst).with_columns(e=(col.logit - col.logit.max().over("dst")).exp())
    return edges.select(col.e / col.e.sum().over("dst")).collect().to_series()


def drop_blocked(users, amount, blocked):
    return frame(user=users, amount=amount).filter(~col.user.is_in(blocked.implode())).collect().get_columns()


def voxel_centroids(points, size):
    x, y, z = ((col(axis) / size).floor().cast(pl.Int64) for axis in "xyz")
    voxels = points.lazy().group_by(key=x * 2**40 + y * 2**20 + z).agg(col("x", "y", "z").cast(pl.Float64).mean())
    return voxels.sort("key").drop("key").collect()


def binned_mean(x, y, edges):
    means = frame(x=x, y=y).group_by(bin=pl.lit(edges).search_sorted(col.x, side="left")).agg(col.y.mean()).collect()
    return pl.zeros(len(edges) + 1, eager=True).scatter(means["bin"], means["y"])
