import itertools

import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back
from samples import function, layouts, values


def whole(shape, dtype="c16", seed=0):
    return (values(shape, seed=seed) + 1j * values(shape, seed=seed + 1)).astype(dtype)


def normal(shape, dtype="c16", seed=0):
    return (np.random.default_rng(seed).standard_normal((*shape, 2)) @ [1, 1j]).astype(dtype)


def special(dtype):
    limits = np.finfo(dtype)
    parts = [0, 1, 2.5, limits.max, limits.smallest_subnormal, np.inf]
    parts = [*parts, *(-float(part) for part in parts), np.nan]
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)


def by_parts(source, parameters="x"):
    """Real results are compared bit for bit, the signs of zeros too."""
    return function(f"results = {source},; [part for z in results for part in (z.real, z.imag)]", parameters)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize(
    "source",
    [
        "x + y, x - y, x * y, x / y, -x, x.conj(), abs(x), x == y, x != y, np.isnan(x), np.isinf(x), np.isfinite(x)",
        "x**2, x**-1, np.power(x, 2), x**3, x**0, x**1, x**5.0, x**-2, np.rint(x), x.astype(bool)",
        "x * 2, 1.5 - x, x / 3, x * 1j, y.real * (2 - 1j), x * y.imag, y.real / x, np.where(x.real > 0, x, 2j)",
    ],
)
def test_arithmetic_is_bit_for_bit(source, dtype):
    edges = special(dtype)
    x = np.concatenate([normal((500,), dtype), np.repeat(edges, len(edges))])
    y = np.concatenate([normal((500,), dtype, 1), np.tile(edges, len(edges))])
    agrees(by_parts(source, "x, y"), x, y)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_scalars_multiply_in_their_own_way(dtype):
    calls = [(normal((3,), dtype, seed), complex(seed, 0.3)) for seed in range(20)]
    agrees_on(function("x[0] * x[1], np.multiply(x[0], x[1]), x[0] ** 2, c * x[2], x[0] / c, x * c", "x, c"), calls)


def test_python_takes_a_float64_for_its_own():
    agrees(function("1j * x.sum(), x.sum() * 1j, (x * 1j).sum().item(), complex(x[0]), np.complex64(x)"), values(5))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "angle"])
def test_transcendentals_are_accurate_in_each_part(name, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    wide = normal((2000,)).view(float) * 2.0 ** rng.integers(limits.minexp - 20, limits.maxexp - 3, 4000)
    circle = np.exp(1j * rng.uniform(-4, 4, 500)) * (1 + 10 ** rng.uniform(-9, -1, 500) * rng.choice([-1, 1], 500))
    large = np.log(float(limits.max)) + rng.uniform(-1, 9, 200) + 1j * 10 ** rng.uniform(-9, 0, 200)
    x = np.concatenate([special(dtype), normal((500,)), wide.view(complex), circle, large]).astype(dtype)
    jitted = agrees_on(function(f"np.{name}(x)"), [(x[1:2],)], exact=False)
    with np.errstate(all="ignore"):
        got, want = jitted(x), getattr(np, name)(x.astype(np.clongdouble))
        want = want.astype(got.dtype)
    for part in (np.real, np.imag):
        tolerance = {"rtol": 3 * limits.eps, "atol": 2 * limits.smallest_subnormal}
        if name == "sqrt":  # NaN hides the sign of the infinite root of -inf + NaN j
            got, want = (np.where(np.isnan(x), abs(z), z) for z in (got, want))
        np.testing.assert_allclose(part(got), part(want), **tolerance)
        assert np.all((np.signbit(part(got)) == np.signbit(part(want))) | (part(want) != 0) | ~np.isfinite(x))


@pytest.mark.parametrize("layout", layouts())
def test_any_layout_is_read_and_written(layout):
    source = "y = x * x.T.T[::-1]; x[1:, ::2] += 1j; x.imag[0] = 7; y, x.real, x.imag.T, x.sum(1), x.copy()"
    agrees(function(source), layouts(dtype="c16")[layout])


@pytest.mark.parametrize(
    "source",
    [
        "x.real[...] = x.imag; x",
        "y = np.empty_like(x); y.real = x.imag[0]; y.imag = 2; x.real = y.imag; y",
        "x *= x[::-1].copy(); x[1:] += x[:-1]; x[:, 1:] -= x[:, :2].copy(); x",
        "x *= x; x",
        "x[...] = x.imag + 1j * x.real; x",
        "x[...] = x[::-1] * 1j; x",
        "np.eye(3, dtype=complex), np.roll(x, 1, 0), np.tile(x, 2), np.diag(x[0]), np.diag(x), np.tril(x), np.triu(x)",
        "np.fliplr(x), np.array_equal(x, x), np.take(x, [1, 4]), np.split(x, 3, 1), np.average(x, 0, [1, 0, 2, 1, 4])",
        "v = x.real; v *= 2; w = x.imag; w[w > 2] = 0; w[[0, 1], [1, 1]] = v[0, 0]; v, w",
        "y = x + 1; r = y.real; y *= 1j; r, y, r.reshape(-1), r.ravel()",
        "x[1:] = x[:-1] * 1j; x[0, 0] = 2 + 3j; x[2] = 1.5; x",
        "x.real.imag, x[0, 0].imag, x[0, 0].real.imag, x.real.conj(), np.conj(x.real), np.imag(x.real.T)",
        "x.sum(), x.sum(0), x.mean(1), x.cumsum(), np.cumsum(x, 0), np.diff(x), np.add.reduceat(x, [0, 2])",
        "x.prod(1), x[:2].prod(), x[:0].prod(0), x.any(), x.all(0), np.count_nonzero(x), np.flatnonzero(x)",
        "x[x.real > 0], x[abs(x[:, 0]) > 3] * 2, x[[3, 0, 0]], x[:, [2, 1]] + 1, np.repeat(x, [1, 0, 2], 1)",
        "x[x.imag > 0] = 1j; x[x.real > 3] *= 2; x[[0, 2]] = x[1] + 1; x",
        "y = np.zeros(4, complex); np.add.at(y, [0, 3, 3], x[0]); np.subtract.at(x, [1, 1], 1j); y",
        "np.concatenate([x, x.real, x * 2]), np.stack([x, -x], -1), np.array([x[0, 0], 1j, 2]), np.append(x, 1j)",
        "x.astype('c8'), x.real.astype('f4') * 1j, np.full(2, 1 + 2j), np.ones_like(x), np.array([1j, 2]), x[:0] + 1",
        "y = x.real + 1j * x.imag; y, np.sort(np.stack([y.real, y.imag], -1))",
        "np.iscomplex(x), np.isreal(x), np.iscomplex(x.real), np.isrealobj(x), np.iscomplexobj(x), x.dtype, x.itemsize",
        "np.asarray(x.sum()), x.T * 2, np.multiply.outer(x[0], x[1]), bool(x[0, 0])",
    ],
)
def test_views_reductions_and_indexing(source):
    agrees(function(source), whole((5, 3)))


def test_long_products_and_variances():
    calls = [(np.exp(1j * values((length, 2))),) for length in (1, 7, 9, 64, 65)]
    agrees_on(function("x.prod(0), x.var(), x.std(0), np.angle(x, deg=True)"), calls, exact=False)


@pytest.mark.parametrize(
    "source",
    [
        "x.astype(float)",
        "y = np.zeros(3); y[:] = x[0]; y",
        "x.max(), np.sort(x)",
        "x < 1",
        "x**1.5, 2**x",
        "np.sin(x)",
        "x.cumprod()",
        "np.clip(x, 0, 1)",
        "np.multiply.at(x, [0, 0], 2)",
        "x.real.imag[0] = 1; x",
    ],
)
def test_the_rest_runs_in_numpy(source):
    falls_back(function(source), whole((5, 3)))
