import os

import pytest

from plait.runtime import host
from plait.runtime import settings as module


@pytest.fixture
def read(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("PLAIT_", "OMP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(host, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)

    def read(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return module.settings.__wrapped__()

    return read


def test_defaults(read):
    found = read(PLAIT_FORCE="")
    assert (found.num_threads, found.debug, found.disable, found.force) == (12, 0, False, False)
    assert (found.gpu_streams, found.memory_colors) == (2, 1)
    assert found.cache_dir.name == "plait"


def test_given_values(read, tmp_path):
    variables = {"NUM_THREADS": "30", "POOL_BYTES": "0", "CACHE_DIR": str(tmp_path), "DEBUG": "2"}
    variables |= {"DISABLE": "1", "FORCE": "1", "GPU_STREAMS": "4", "MEMORY_COLORS": "3"}
    found = read(OMP_NUM_THREADS="2", **{f"PLAIT_{name}": value for name, value in variables.items()})
    assert found == (30, 4, 3, 0, tmp_path, 2, True, True)


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("PLAIT_NUM_THREADS", "0", "from 1 to 1024"),
        ("PLAIT_NUM_THREADS", "many", "from 1 to 1024"),
        ("PLAIT_POOL_BYTES", "-1", "from 0 to"),
        ("PLAIT_FORCE", "yes", "0 or 1"),
        ("PLAIT_DISABLE", "2", "0 or 1"),
        ("PLAIT_DEBUG", "1.0", "from 0 to 9"),
        ("PLAIT_GPU_STREAMS", "0", "from 1 to 32"),
        ("PLAIT_GPU_STREAMS", "33", "from 1 to 32"),
        ("PLAIT_MEMORY_COLORS", "0", "from 1 to 1024"),
        ("PLAIT_MEMORY_COLORS", "²", "from 1 to 1024"),
        pytest.param("PLAIT_POOL_BYTES", "9" * 5000, "from 0 to", id="more digits than int reads"),
    ],
)
def test_a_bad_value_names_the_variable(read, name, value, allowed):
    with pytest.raises(ValueError, match=f"{name} must be .*{allowed}.*{value}"):
        read(**{name: value})


@pytest.mark.parametrize(("value", "expected"), [("3", 3), ("4,2", 4), ("64", 12), ("0", 12), ("auto", 12)])
def test_openmp_limit(read, value, expected):
    assert read(OMP_NUM_THREADS=value).num_threads == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 12),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 12),
    ],
)
def test_container_limit(read, tmp_path, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert read().num_threads == expected


def test_light_modules_do_not_import_llvm(run_python):
    program = "import sys, plait.runtime.counters, plait.runtime.workers; print('llvmlite' in sys.modules)"
    assert run_python(program) == "False"
