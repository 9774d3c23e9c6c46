import os
import subprocess
import sys
import tempfile
import textwrap

import pytest


def pytest_configure(config):
    """Before any test module is imported, so that no test reads or fills the user's own cache."""
    folder = tempfile.TemporaryDirectory(prefix="plait-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ["PLAIT_CACHE_DIR"] = folder.name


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
