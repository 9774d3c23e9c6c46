import platform
import re
from pathlib import Path

import numpy as np
import pytest
from differential import agrees, agrees_on

import plait
from plait.codegen.cpu.lanes import register_bytes

rng = np.random.default_rng(0)

ON_ANOTHER_CPU = """
    import hashlib, sys, llvmlite.binding as llvm
    if {cpu!r}:
        features = llvm.get_host_cpu_features()
        features.update({{name: False for name in features if name.startswith({lacking!r})}})
        llvm.get_host_cpu_name, llvm.get_host_cpu_features = lambda: {cpu!r}, lambda: features
    sys.path[:0] = {paths!r}
    import numpy as np, plait, test_random_graphs
    from benchmarks.workloads import WORKLOADS
    for seed in range(1000, 1040) if {cpu!r} else ():
        test_random_graphs.test_passes_and_machine_code_agree_with_the_interpreter(seed)
    for name in ("residual_layer_norm", "masked_softmax", "heat_steps", "filtered_revenue", "select_particles"):
        _, function, inputs = WORKLOADS[name]
        result = plait.jit(function, strict=True)(*inputs(np.random.default_rng(0), 50_001))
        print(hashlib.sha256(np.hstack([result]).tobytes()).hexdigest())
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="takes features away from an x86 CPU")
def test_narrower_vectors_give_the_same_bits(run_python):
    tests = Path(__file__).parents[2]
    paths = [str(tests), str(tests / "compiler"), str(tests.parent)]
    cpus = {
        "": (),
        "haswell": ("avx512", "avx10", "evex"),
        "sandybridge": ("avx512", "avx10", "evex", "avx2", "avxv", "vaes", "vpcl"),
    }
    printed = {
        run_python(ON_ANOTHER_CPU.format(cpu=cpu, lacking=lacking, paths=paths)) for cpu, lacking in cpus.items()
    }
    assert len(printed) == 1


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f4", "f8"])
def test_every_tail_length(dtype):
    calls = [(rng.integers(0, 3, n).astype(dtype),) for n in range(2, 140)]
    agrees_on(lambda x: (x + x, x[::-1].copy(), x[::3].max(), x[x != 0]), calls)


@pytest.mark.parametrize("shape", [(3, 40_000), (40_000, 3), (70, 65), (512, 256)])
def test_transposes_and_long_rows(shape):
    agrees(lambda x, y: (x.T.copy(), x + y.T, x[:, 1:] - x[:, :1]), rng.random(shape), rng.random(shape[::-1]))


@pytest.mark.parametrize("dtype", ["?", "u1", "f4", "i8"])
@pytest.mark.parametrize("columns", [2, 3, 4])
def test_interleaved_columns(dtype, columns):
    calls = [(rng.integers(0, 3, (n, columns)).astype(dtype),) for n in (2, 64, 131)]
    agrees_on(lambda x: np.stack([x[:, k] + x[:, k - 1] for k in range(columns)], axis=1), calls)


def test_rows_too_long_for_the_stack_are_kept_on_the_heap():
    def normalized(x):
        roots = np.sqrt(x)
        return roots / roots.max(axis=1, keepdims=True)

    agrees_on(normalized, [(rng.random((9, columns)),) for columns in (20_000, 11, 300_000)])


@pytest.mark.parametrize("search", [lambda x: (x > 7).any(), lambda x: (x > 7).all(-1), lambda x: x[x > 7]])
def test_flags_that_cross_a_branch_fit_one_register(search):
    code = plait.explain(search, rng.integers(0, 9, (300, 300)).astype("u1")).text(code=True)
    assert max(map(int, re.findall(r"<(\d+) x i1>", code))) <= register_bytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_long_step_and_its_narrow_tail_cover_each_length(dtype):
    def roots(x, y):
        y += np.sqrt(np.sqrt(x) / (x + 1)) / (y + 2)
        return y[y > 0.5], np.sqrt(np.sqrt(x[1:] + 1) / 3) / 7

    agrees_on(roots, [tuple(rng.random((2, n), dtype)) for n in range(1, 140, 3)])
