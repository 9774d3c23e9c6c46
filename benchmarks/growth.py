"""Times the first call of functions of up to 5,000 operations, to show how compile time grows."""

import os
import tempfile
from time import perf_counter

import numpy as np

import plait
from benchmarks.report import table

COUNTS = (625, 1250, 2500, 5000)
# Each line is five operations. `{c}` differs from line to line, so that no two share a kernel.
SHAPES = {
    "one chain": "x = np.abs(x * {c} + y) - 0.5 * y",
    "transcendental": "x = np.tanh(x * {c} + y) - np.sin(y)",
    "totals": "x = (x - x.mean()) * {c} + 0.5 * y",
    "many results": "kept.append(np.sqrt(x * {c} + y) - 2 * x)",
    "writes": "x[1:] = y[:-1] * {c} + x[1:]",
    "irregular": "x = x[ids] * {c} + y[y > {c}].sum()",
}


def first_call(line: str, operations: int) -> float:
    body = [line.format(c=0.5 + (at + operations) / 1e5) for at in range(operations // 5)]
    scope = {"np": np, "__name__": "generated"}
    exec("\n    ".join(["def long(x, y, ids):", "kept = []", *body, "return x, kept"]), scope)
    rng = np.random.default_rng(0)
    arguments = rng.random(10_000), rng.random(10_000), rng.permutation(10_000)
    start = perf_counter()
    plait.jit(scope["long"], strict=True)(*arguments)
    return perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as empty:
        os.environ["PLAIT_CACHE_DIR"] = empty
        first_call(SHAPES["irregular"], 5)
        rows = [[name, *(f"{1e3 * first_call(line, n) / n:.2f}" for n in COUNTS)] for name, line in SHAPES.items()]
    print(table(["ms for each operation", *map(str, COUNTS)], rows))


if __name__ == "__main__":
    main()
