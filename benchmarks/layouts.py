"""Checks and times programs whose speed depends on how they use memory: short rows, bytes, chains of stencils."""

from functools import partial

import numpy as np

from benchmarks import fields
from benchmarks.sciences import side
from benchmarks.workloads import Workload, normal32, workload

LAYOUTS: dict[str, Workload] = {}
program = partial(workload, registry=LAYOUTS)


@program("short rows", lambda r, n: (normal32(r, n // 3, 3), normal32(r, 3)))
def directions(points, eye):
    rays = points - eye
    return rays / np.sqrt((rays * rays).sum(axis=1, keepdims=True))


@program("short rows", lambda r, n: (r.integers(0, 256, (side(n // 3), side(n // 3), 3), np.uint8), r.random(3, "f")))
def white_balance(image, gains):
    return np.clip(image * (gains + 0.5), 0, 255).astype(np.uint8)


@program("short rows", lambda r, n: (normal32(r, side(n // 4), side(n // 4)),))
def upsample(image):
    return np.repeat(np.repeat(image, 2, axis=0), 2, axis=1)


@program("bytes", lambda r, n: (r.integers(0, 2, (side(n), side(n)), np.uint8),))
def life(board):
    around = sum(np.roll(board, (i, j), axis=(0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
    return ((around == 3) | ((board == 1) & (around == 2))).astype(np.uint8)


@program("stencils", lambda r, n: (r.random(n),))
def diffuse(u):
    for _ in range(6):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])


@program("streams", lambda r, n: (r.random(n), r.random(n)))
def blend(a, b):
    return 0.25 * a + 0.75 * b


if __name__ == "__main__":
    fields.main(registry=LAYOUTS, about=__doc__)
