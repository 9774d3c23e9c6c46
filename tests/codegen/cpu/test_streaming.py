import numpy as np
import pytest
from differential import agrees_on

import plait
from plait.compiler import executable
from plait.runtime import host
from plait.runtime.machine_code import assembly, host_features

pytestmark = pytest.mark.skipif("sse2" not in host_features(), reason="only x86 streams")
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _tiny_cache(monkeypatch):
    monkeypatch.setattr(host, "cache_bytes", lambda: 1024)
    executable._compile.cache_clear()
    yield
    executable._compile.cache_clear()


def fill(x, out):
    out[:] = x * 2


def smooth(x, _):
    for _ in range(3):
        x[1:-1, 1:-1] = x[2:, 1:-1] + x[:-2, 1:-1] - x[1:-1, 2:]


def rolled(x, _):
    return np.roll(x, 3, axis=1) + x, x.T.copy()


def with_totals(x, _):
    y = x[:, 1:] + 1
    return y, y.max(axis=1), y.argmin(), np.cumsum(y > 5, axis=1)


@pytest.mark.parametrize("dtype", ["f8", "i2"])
@pytest.mark.parametrize("function", [fill, smooth, rolled, with_totals])
def test_rows_may_start_anywhere_in_a_line(function, dtype):
    def arguments(rows, columns):
        return rng.integers(0, 9, (2, rows, columns)).astype(dtype)

    agrees_on(function, [tuple(arguments(*shape)) for shape in [(67, 1111), (3, 1111), (5, 40_001), (40, 2048)]])


@pytest.mark.parametrize("shift", range(9))
def test_an_argument_may_start_anywhere_in_a_line(shift):
    x, memory = rng.random(50_001), np.zeros(50_020)
    plait.jit(fill, strict=True)(x, memory[shift : shift + len(x)])
    assert np.array_equal(memory, np.pad(x * 2, (shift, 19 - shift)))


def test_a_float_sum_has_the_same_bits_wherever_its_terms_are_stored():
    @plait.jit(strict=True)
    def kept_and_summed(x, out):
        out[:] = terms = x * 3
        return terms.sum()

    x, memory = rng.standard_normal(9001) * 10.0 ** rng.integers(-9, 9, 9001), np.zeros(9010)
    assert len({kept_and_summed(x, memory[shift : shift + len(x)]) for shift in range(8)}) == 1


def test_only_what_is_not_read_first_streams():
    def in_place(x, y):
        y += x

    arrays = rng.random((2, 9999))
    assert "nontemporal" in plait.explain(fill, *arrays).text(code=True)
    assert "nontemporal" not in plait.explain(in_place, *arrays).text(code=True)


def test_flags_are_stored_without_being_taken_apart():
    flags = rng.random((2, 9999)) < 0.5
    [kernel] = plait.explain(lambda a, b: a & b, *flags).kernels
    assert "pextrb" not in assembly(kernel.code) and "pinsrb" not in assembly(kernel.code)
