"""The PTX itself, which needs no GPU: NVIDIA's assembler takes it, and its arithmetic is IEEE's."""

import importlib.metadata
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import plait
from benchmarks.answers import make_inputs
from benchmarks.workloads import WORKLOADS
from plait.codegen import elementwise
from plait.codegen.builder import Module
from plait.codegen.cuda.threads import kernel_in
from plait.ir.primitives import DTYPES
from plait.runtime.ptx import ptx_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel is for Linux")
INEXACT = re.compile(r"\.ftz|\.approx|div\.full|\s(add|sub|mul|mad)\.f(32|64)")  # the driver may fuse the last kind


@pytest.fixture
def assemble(tmp_path):
    [ptxas] = [file.locate() for file in importlib.metadata.files("nvidia-cuda-nvcc-cu12") if file.name == "ptxas"]

    def run(ptx, architectures=("sm_80", "sm_90")):
        assert not INEXACT.search(ptx)
        (path := tmp_path / "kernel.ptx").write_text(ptx)
        for architecture in architectures:
            command = [ptxas, "--warning-as-error", "-arch", architecture, "-o", os.devnull, path]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr

    return run


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_assembles(name, assemble, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    report = plait.explain(WORKLOADS[name].function, *make_inputs(name, 2000), device="cuda")
    assert report.level == "replay" and report.kernels and not report.fallbacks
    for code in {kernel.code for kernel in report.kernels}:
        assert ".entry" in code
        assemble(code)


def test_the_algorithms_assemble(assemble, machine):
    from emulator import cupy

    def use_all(x):
        distinct = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
        return distinct, np.sort(x), np.isin(x, x[::2]), np.searchsorted(x, x), plait.ids.relabel(x.astype(int))

    cupy.sources.clear()
    for dtype in ("f8", "u1"):
        plait.jit(use_all, strict=True, device="cuda")(np.arange(50, dtype=dtype))
    plait.jit(lambda x: (np.sort(x), np.unique_inverse(x)), strict=True, device="cuda")(np.arange(1 << 15))
    assert len(cupy.sources) > 15
    for code in cupy.sources:
        assemble(code, ["sm_90"])


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u1", "?"])
def test_every_ufunc_assembles(dtype, assemble):
    module = Module()
    with kernel_in(module) as thread:
        for ufunc in sorted({x for x in vars(np).values() if isinstance(x, np.ufunc)}, key=repr):
            for loop in ufunc.types if ufunc.nout == 1 else ():
                dtypes = [np.dtype(code) for code in loop.partition("->")[0]]
                if dtypes[0] == dtype and DTYPES.issuperset(dtypes) and elementwise.supports(ufunc.__name__, dtypes):
                    operands = (thread.memory("in", each)[thread.number + k] for k, each in enumerate(dtypes))
                    result = elementwise.apply(ufunc.__name__, *operands)
                    thread.memory("out", result.dtype)[thread.number + 4096 * len(thread.b.lines)] = result
    assemble(ptx_of(str(module)), ["sm_90"])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_users_arithmetic_is_not_fused(dtype):
    x, width = np.ones(9, dtype), 8 * np.dtype(dtype).itemsize
    [kernel] = plait.explain(lambda a, b, c: np.sqrt(a * b + c) / c, x, x + 1, x + 2, device="cuda").kernels
    assert "fma" not in kernel.code and not INEXACT.search(kernel.code)
    assert all(f"{op}.rn.f{width}" in kernel.code for op in ("mul", "add", "sqrt", "div"))
