import random

import numpy as np
import pytest
from differential import agrees_on

from plait.codegen.cpu import wavefront
from plait.compiler import executable


@pytest.fixture(autouse=True)
def _tiny_cache(monkeypatch):
    monkeypatch.setattr(wavefront, "LEAST_BYTES", 0)
    monkeypatch.setattr(wavefront, "SLAB_BYTES", 256)
    executable._compile.cache_clear()
    yield
    executable._compile.cache_clear()


def random_stencils(seed):
    """Steps over two grids, with rows set between them, as boundary conditions are."""
    choose, lines = random.Random(seed), []
    for _ in range(choose.randint(3, 7)):
        target, lost = choose.choice("uv"), choose.randint(1, 4)
        rows = [f"[{start}:{start - lost or ''}]" for start in choose.choices(range(lost + 1), k=4)]
        a, b, c = (choose.choice("uv") + each for each in rows[1:])
        value = choose.choice([f"({a} + {b}) / 2 - {c} / 3", f"np.sqrt(abs({a} * {b})) - {c}", f"{a}[..., ::-1] - {b}"])
        lines.append(f"{target}{rows[0]} {choose.choice(['=', '+='])} {value}")
        match choose.randrange(6):
            case 0:
                lines.append(f"{target}[{choose.randint(-3, 2)}] = {choose.choice('uv')}[{choose.randint(-4, 3)}]")
            case 1:
                lines.append(f"{target} = {target} / 2")
    namespace = {"np": np}
    exec("def steps(u, v):\n" + "".join(f"    {line}\n" for line in [*lines, "return u * v"]), namespace)
    return namespace["steps"], choose.choice([(), (3,), (40,), (5, 9)])


@pytest.mark.parametrize("seed", range(16))
def test_random_stencils_agree_with_numpy(seed, threads):
    steps, row = random_stencils(seed)
    threads(1 + seed % 3)
    agrees_on(steps, [tuple(np.random.default_rng(n).random((2, n, *row))) for n in (1501, 333, 12)])
