import numpy as np
import pytest
from plans import plan_of

from plait.codegen.cpu.kernels import KernelCode
from plait.codegen.cpu.twins import code_of_kernels

RANDOM = np.random.default_rng(0)
X, IDS = RANDOM.integers(-9, 9, (40, 40)), RANDOM.permutation(40)

STEPS = {
    "product": lambda x, ids, k: (x.astype(float) @ x.T.astype(float) % 7).astype(int),
    "total": lambda x, ids, k: x - x.sum() % 5,
    "selection": lambda x, ids, k: x + np.cumsum(x[x > 0])[-1] % 3,
    "scatter": lambda x, ids, k: x + np.bincount(ids, x[:, 0], 40).astype(int)[ids] % 3,
    "repeat": lambda x, ids, k: x + np.sort(np.repeat(x[0], ids))[-1] % 3,
}
# Each step differs from the one before in one detail.
NEAR_MISSES = {
    "constant": lambda x, ids, k: x - x.sum() % (k + 2),
    "offset": lambda x, ids, k: x - x[k].sum() % 5,
    "length": lambda x, ids, k: x - x[: k + 9].sum() % 5,
    "combiner": lambda x, ids, k: x - (np.max, np.min, np.sum)[k % 3](x) % 5,
    "dtype": lambda x, ids, k: x - x.astype("bhi"[k % 3]).max() % 5,
    "operand": lambda x, ids, k: x - (x * (x, x.T, ids)[k % 3]).sum() % 5,
    "order": lambda x, ids, k: x - (x - ids if k % 2 else ids - x).max() % 5,
}


@pytest.mark.parametrize("name", [*STEPS, *NEAR_MISSES])
def test_a_twin_has_the_code_and_the_arguments_that_it_would_get_alone(name):
    step = (STEPS | NEAR_MISSES)[name]

    def steps(x, ids):
        for k in range(6):
            x = np.sort(step(x, ids, k), axis=1)  # so that steps do not fuse
        return x

    plan = plan_of(steps, X, IDS)
    codes = dict(code_of_kernels(plan, ()))
    for kernel in plan.kernels:
        alone = KernelCode(kernel, plan)
        assert (codes[kernel].name, codes[kernel].arguments) == (alone.name, alone.arguments)
    if name in STEPS:
        assert len({code.module for code in codes.values()}) < len(codes)
