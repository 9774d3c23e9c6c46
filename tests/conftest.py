import os
import subprocess
import sys
import tempfile
import textwrap

import pytest


def pytest_addoption(parser):
    parser.addoption("--every-call", action="store_true", help="differentiate all the calls of the table, not a sample")
    parser.addoption("--device", choices=["emulated", "cuda"], help="move the arguments of every jitted call there")


def pytest_configure(config):
    """Before any test module is imported, so that no test reads or fills the user's own cache."""
    folder = tempfile.TemporaryDirectory(prefix="plait-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ["PLAIT_CACHE_DIR"] = folder.name


@pytest.fixture
def machine(monkeypatch):
    """Emulated GPUs in CuPy's place."""
    from emulator import cupy

    from plait.runtime.gpu import gpu_at

    yield cupy.install(monkeypatch)
    gpu_at.cache_clear()


@pytest.fixture(params=["emulated", "cuda"])
def gpu(request):
    """Runs a test on the emulator, and again on a real GPU if there is one."""
    _use_gpu(request, request.param)


def _use_gpu(request, kind):
    import plait

    if kind == "emulated":
        request.getfixturevalue("machine")
    elif "cuda:0" not in plait.devices():
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def _on_the_chosen_device(request):
    if kind := request.config.getoption("--device"):
        from on_gpu import divert_calls, skip_if_for_the_cpu

        skip_if_for_the_cpu(request.node)
        _use_gpu(request, kind)
        divert_calls(request.getfixturevalue("monkeypatch"))


@pytest.fixture
def threads():
    """`set_num_threads`, undone after the test."""
    from plait.runtime.workers import num_threads, set_num_threads

    before = num_threads()
    yield set_num_threads
    set_num_threads(before)


@pytest.fixture
def run_python():
    """Runs a program in a new process, with more environment variables, and gives what it printed."""

    def run(program, **environment):
        command = [sys.executable, "-c", textwrap.dedent(program)]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Where a test puts its tensors."""
    import torch

    if request.param == "cuda":
        _use_gpu(request, "cuda")
        if not torch.cuda.is_available():
            pytest.skip("PyTorch has no GPU")
    return request.param
