"""What `ids`, `nn` and `grad` add to the same work through `jit`. See also graphs.py, tensors.py and engine.py."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import plait
from benchmarks.measure import median_seconds
from benchmarks.report import duration, table
from plait import ids, nn

SIZES = (1_000, 4_000_000)
ROUNDS = 3


def sort(a):
    order = np.argsort(a, kind="stable")
    return a[order], order


def kron(a, b):
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)


def loss(x):
    return np.log1p(np.exp(x[x > 0])).sum()


def cases(n: int) -> Iterator[tuple[str, Callable, Callable, tuple]]:
    """A name, the interface, the function to decorate in its place, and their arguments."""
    rng = np.random.default_rng(0)
    keys, x = rng.integers(0, n, n), rng.standard_normal(n)
    yield "ids.take", ids.take, lambda a, index: a[index], (keys, keys[::-1].copy())
    yield "ids.cumsum", ids.cumsum, lambda a: np.cumsum(a), (keys,)
    yield "ids.sort", ids.sort, sort, (keys,)
    yield "ids.relabel", ids.relabel, lambda a: ids.relabel(a), (keys,)
    yield "ids.arange", ids.arange, lambda low, high: np.arange(low, high), (3, n)
    yield "nn.token_mean", nn.token_mean, lambda x: x.mean(axis=-2), (x.reshape(-1, 10, 50),)
    yield "nn.batched_kron", nn.batched_kron, kron, (x[: n // 10].reshape(-1, 10),) * 2
    yield "grad", plait.grad(loss), lambda x: plait.grad(loss)(x), (x,)
    yield "jvp", lambda x: plait.jvp(loss, (x,), (x,)), lambda x: plait.jvp(loss, (x,), (x,)), (x,)


def main() -> None:
    rows = []
    for n in SIZES:
        for name, interface, function, arguments in cases(n):
            calls = [partial(partial, f, *arguments) for f in (plait.jit(function, strict=True), interface)]
            direct, through = np.min([list(map(median_seconds, calls)) for _ in range(ROUNDS)], axis=0)
            within = "yes" if through <= 1.1 * direct + 5e-6 else "NO"
            rows.append([name, f"{n:,}", duration(direct), duration(through), within])
    print(table(["interface", "elements", "jit", "through it", "within 10% + 5 µs"], rows))


if __name__ == "__main__":
    main()
