"""Checks and times fifteen programs from the sciences, engineering and data work, beside NumPy."""

from functools import partial

import numpy as np

from benchmarks import fields
from benchmarks.workloads import Workload, workload

SCIENCES: dict[str, Workload] = {}
program = partial(workload, registry=SCIENCES)


def side(n):
    return int(n**0.5)


@program(
    "fluids", lambda r, n: (1 + 0.01 * r.random((9, side(n // 9), side(n // 9))), r.random((side(n // 9),) * 2) < 0.05)
)
def lattice_boltzmann(f, solid):
    cx, cy = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1]), np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
    w = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
    rho = f.sum(axis=0)
    ux, uy = (f * cx[:, None, None]).sum(axis=0) / rho, (f * cy[:, None, None]).sum(axis=0) / rho
    cu = 3 * (cx[:, None, None] * ux + cy[:, None, None] * uy)
    out = f + 1.2 * (w[:, None, None] * rho * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2)) - f)
    out[:, solid] = f[[0, 3, 4, 1, 2, 7, 8, 5, 6]][:, solid]
    shifts = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
    return np.stack([np.roll(out[i], shift, axis=(0, 1)) for i, shift in enumerate(shifts)])


@program("chemistry", lambda r, n: (20 * r.random((n // 20, 3)), r.integers(0, n // 20, (n // 3, 2)), 20.0))
def lennard_jones_forces(positions, pairs, box):
    i, j = pairs[:, 0], pairs[:, 1]
    d = positions[i] - positions[j]
    d -= box * np.round(d / box)
    r2 = np.sum(d * d, axis=1)
    close = (r2 > 0.8) & (r2 < 64)
    inverse6 = (1 / r2[close]) ** 3
    pull = (24 * inverse6 * (2 * inverse6 - 1) / r2[close])[:, None] * d[close]
    forces = np.zeros_like(positions)
    np.add.at(forces, i[close], pull)
    np.subtract.at(forces, j[close], pull)
    return forces, np.sum(4 * inverse6 * (inverse6 - 1))


@program("genomics", lambda r, n: (r.choice(np.frombuffer(b"ACGTN", np.uint8), n, p=[0.29, 0.2, 0.2, 0.3, 0.01]), 8))
def kmer_spectrum(sequence, k):
    table = np.full(256, 4, np.int64)
    table[[65, 67, 71, 84]] = [0, 1, 2, 3]
    codes = table[sequence]
    n = len(codes) - k + 1
    forward, reverse, valid = np.zeros(n, np.int64), np.zeros(n, np.int64), np.ones(n, bool)
    for at in range(k):
        base = codes[at : at + n]
        valid &= base < 4
        forward = (forward << 2) | (base & 3)
        reverse |= (3 - (base & 3)) << (2 * at)
    return np.bincount(np.bincount(np.minimum(forward, reverse)[valid], minlength=4**k))


@program("astronomy", lambda r, n: (r.standard_normal((side(n), 3)), r.random(side(n))))
def gravity(positions, masses):
    d = positions[None, :, :] - positions[:, None, :]
    r = np.sqrt((d**2).sum(-1) + 1e-3)
    potential = -np.triu(masses[:, None] * masses[None, :] / r, 1).sum()
    return (d * (masses / r**3)[:, :, None]).sum(axis=1), potential


@program("geography", lambda r, n: (r.standard_normal((side(n), side(n))).cumsum(0).cumsum(1), 30.0))
def hillshade_and_drainage(elevation, cell):
    dy, dx = np.gradient(elevation, cell)
    slope, aspect = np.arctan(np.hypot(dx, dy)), np.arctan2(-dx, dy)
    zenith, azimuth = np.radians(45), np.radians(315)
    shade = np.cos(zenith) * np.cos(slope) + np.sin(zenith) * np.sin(slope) * np.cos(azimuth - aspect)
    p, (h, w) = np.pad(elevation, 1, mode="edge"), elevation.shape
    around = [(i, j) for i in range(3) for j in range(3) if (i, j) != (1, 1)]
    drops = np.stack([(elevation - p[i : i + h, j : j + w]) / np.hypot(i - 1, j - 1) for i, j in around])
    return 255 * shade.clip(0, 1), np.where(drops.max(0) > 0, drops.argmax(0), -1)


@program(
    "weather", lambda r, n: (r.uniform(240, 305, (n // 40, 40)), r.random((n // 40, 40)), np.linspace(1e3, 200, 40))
)
def moist_columns(temperature, humidity, pressure):
    celsius = temperature - 273.15
    vapor = humidity * 6.112 * np.exp(17.67 * celsius / (celsius + 243.5))
    mixing = 0.622 * vapor / (pressure - vapor)
    theta_e = temperature * (1000 / pressure) ** 0.286 * np.exp(2.5e6 * mixing / (1004 * temperature))
    water = -np.trapezoid(mixing, pressure * 100, axis=1) / 9.81
    return water, np.argmax(temperature < 273.15, axis=1), (np.diff(theta_e, axis=1) < 0).mean(axis=1)


@program("graphics", lambda r, n: (r.standard_normal((n // 16, 3)), 4 * r.standard_normal((16, 3)), 1 + r.random(16)))
def cast_rays(directions, centers, radii):
    d = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    b = np.einsum("rk,sk->rs", d, centers)
    discriminant = b**2 - ((centers**2).sum(1) - radii**2)
    t = np.where(discriminant > 0, b - np.sqrt(np.maximum(discriminant, 0)), np.inf)
    t[t < 1e-6] = np.inf
    nearest, distance = t.argmin(1), t.min(1)
    hit = np.isfinite(distance)
    normals = (d[hit] * distance[hit, None] - centers[nearest[hit]]) / radii[nearest[hit], None]
    light = np.zeros(len(d))
    light[hit] = np.clip(normals @ np.array([0.6, 0.0, 0.8]), 0, 1)
    return light


def boxes(rng, count):
    corner = 100 * rng.random((count, 2), np.float32)
    return np.hstack([corner, corner + 5 + 30 * rng.random((count, 2), np.float32)])


@program("vision", lambda r, n: (boxes(r, n // 50), boxes(r, 50)))
def match_anchors(anchors, truth):
    low, high = np.maximum(anchors[:, None, :2], truth[:, :2]), np.minimum(anchors[:, None, 2:], truth[:, 2:])
    overlap = np.prod(np.clip(high - low, 0, None), axis=2)
    size, true_size = anchors[:, 2:] - anchors[:, :2], truth[:, 2:] - truth[:, :2]
    iou = overlap / (size.prod(1)[:, None] + true_size.prod(1) - overlap)
    best, positive = iou.argmax(1), iou.max(1) > 0.5
    shift = (truth[best, :2] - anchors[:, :2]) / size
    return np.where(positive, best, -1), np.hstack([shift, np.log(true_size[best] / size)])[positive]


@program("networks", lambda r, n: (r.integers(0, n // 10, n), r.integers(0, n // 10, n), n // 10))
def page_rank(source, target, nodes):
    degree = np.bincount(source, minlength=nodes)
    rank = np.full(nodes, 1 / nodes)
    for _ in range(5):
        share = rank / np.maximum(degree, 1)
        inflow = np.bincount(target, weights=share[source], minlength=nodes)
        rank = 0.15 / nodes + 0.85 * (inflow + rank[degree == 0].sum() / nodes)
    return rank


@program("analytics", lambda r, n: (r.integers(0, n // 50, n), r.integers(0, 86400, n), r.random(n)))
def sessions(user, time, spent):
    order = np.lexsort((time, user))
    user, time, spent = user[order], time[order], spent[order]
    starts = np.flatnonzero(np.r_[True, (user[1:] != user[:-1]) | (np.diff(time) > 1800)])
    ends = np.r_[starts[1:], len(user)] - 1
    return user[starts], time[ends] - time[starts], np.add.reduceat(spent, starts)


@program("search", lambda r, n: (np.sort(r.integers(0, n // 100, n)), r.zipf(1.3, n) % 20_000, r.random(20_000) < 0.01))
def bm25(document, term, in_query):
    keys, counts = np.unique(document * 20_000 + term, return_counts=True)
    documents, terms = np.divmod(keys, 20_000)
    length = np.bincount(document)
    frequency = np.bincount(terms, minlength=20_000)
    idf = np.log1p((len(length) - frequency + 0.5) / (frequency + 0.5))
    weight = idf[terms] * counts * 2.2 / (counts + 1.2 * (0.25 + 0.75 * length[documents] / length.mean()))
    return np.bincount(documents, weight * in_query[terms], len(length))


@program("neuroscience", lambda r, n: (r.uniform(-80, 20, n // 4), *r.random((3, n // 4)), r.uniform(0, 15, n // 4)))
def hodgkin_huxley(v, m, h, n, current):
    for _ in range(3):
        am, bm = 0.1 * (v + 40) / (1 - np.exp(-(v + 40) / 10)), 4 * np.exp(-(v + 65) / 18)
        ah, bh = 0.07 * np.exp(-(v + 65) / 20), 1 / (1 + np.exp(-(v + 35) / 10))
        an, bn = 0.01 * (v + 55) / (1 - np.exp(-(v + 55) / 10)), 0.125 * np.exp(-(v + 65) / 80)
        v = v + 0.01 * (current - 120 * m**3 * h * (v - 50) - 36 * n**4 * (v + 77) - 0.3 * (v + 54.4))
        m, h, n = (x + 0.01 * (a * (1 - x) - b * x) for x, a, b in ((m, am, bm), (h, ah, bh), (n, an, bn)))
    return v, m, h, n, np.flatnonzero(v > 0)


@program("plasma", lambda r, n: (r.random(n), r.standard_normal(n), 256))
def particle_in_cell(x, v, cells):
    place = x * cells
    left = np.floor(place).astype(int)
    share, right = place - left, (left + 1) % cells
    density = np.bincount(left, 1 - share, cells) + np.bincount(right, share, cells)
    field = np.cumsum(density * cells / len(x) - 1) / cells
    field -= field.mean()
    v = v - 0.1 * (field[left] * (1 - share) + field[right] * share)
    return np.mod(x + 0.1 * v, 1.0), v, 0.5 * np.sum(v**2)


@program("compression", lambda r, n: (np.cumsum(r.integers(-2, 3, n) * (r.random(n) < 0.2)).astype(np.int32),))
def delta_run_length(samples):
    delta = np.diff(samples, prepend=np.int32(0))
    zigzag = ((delta << 1) ^ (delta >> 31)).astype(np.uint32)
    starts = np.concatenate(([0], np.nonzero(zigzag[1:] != zigzag[:-1])[0] + 1))
    values, lengths = zigzag[starts], np.diff(np.append(starts, len(zigzag)))
    p = np.bincount(values) / len(values)
    return values, lengths, -np.sum(p[p > 0] * np.log2(p[p > 0]))


@program("robotics", lambda r, n: (r.random((n // 32, 3)) * [40, 40, 6], r.uniform(1, 9, 32), r.random((512, 512))))
def particle_filter(poses, ranges, nearest_wall):
    angles = poses[:, 2, None] + np.linspace(-1.5, 1.5, len(ranges))
    x, y = poses[:, 0, None] + ranges * np.cos(angles), poses[:, 1, None] + ranges * np.sin(angles)
    row, column = (np.clip((c / 0.1).astype(int), 0, 511) for c in (y, x))
    score = np.log(0.9 * np.exp(-(nearest_wall[row, column] ** 2) / 0.5) + 0.1).sum(axis=1)
    weights = np.exp(score - score.max())
    weights /= weights.sum()
    chosen = np.searchsorted(np.cumsum(weights), (np.arange(len(poses)) + 0.5) / len(poses))
    return poses[chosen], 1 / np.sum(weights**2)


if __name__ == "__main__":
    fields.main(registry=SCIENCES, about=__doc__)
