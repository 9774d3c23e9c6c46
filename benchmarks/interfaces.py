"""What `ids`, `nn` and `grad` add to the same work through `jit`. See also graphs.py, tensors.py and engine.py."""

from collections.abc import Callable, Iterator
from functools import partial
from timeit import timeit

import numpy as np

import plait
from benchmarks.report import duration, table
from plait import ids, nn

SIZES = (1_000, 4_000_000)
HEADS = ["jit", "through it", "added", "within 10% + 5 µs"]
ROUNDS, ROUND_SECONDS = 41, 0.002
MOST_CALLS_A_ROUND = 100  # before the values that a program writes can drift to infinity or subnormals


def compare(make_direct: Callable[[], Callable], make_through: Callable[[], Callable]) -> list[str]:
    """A row under `HEADS`, of medians. The two take turns, so that each meets the same machine."""
    makers = make_direct, make_through
    for make in makers * 2:
        make()()
    number = min(int(ROUND_SECONDS / timeit(make_direct(), number=1)) + 1, MOST_CALLS_A_ROUND)
    rounds = [[timeit(call := make(), setup=call, number=number) / number for make in makers] for _ in range(ROUNDS)]
    direct, through = np.median(rounds, axis=0)
    within = "yes" if through <= 1.1 * direct + 5e-6 else "NO"
    return [duration(direct), duration(through), f"{(through - direct) * 1e6:,.1f} µs", within]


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
    yield "ids.cumsum, int32", ids.cumsum, lambda a: np.cumsum(a, dtype=a.dtype), ((keys % 99).astype(np.int32),)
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
            rows.append([name, f"{n:,}", *compare(*calls)])
    print(table(["interface", "elements", *HEADS], rows))


if __name__ == "__main__":
    main()
