"""Holds both modes of differentiation, to first and second order, against differences of plain NumPy's results."""

import numpy as np

import plait

STEP = 1e-5


def difference(function, x, direction, step=STEP):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def derivatives(function, x, u, v, weights):
    """All in one trace, which makes one plan."""

    def weighted(x):
        return np.sum(function(x) * weights)

    def slope(x):
        return plait.jvp(weighted, (x,), (u,))[1]

    value, tangent = plait.jvp(function, (x,), (u,))
    gradient, forward_over_reverse = plait.jvp(plait.grad(weighted), (x,), (v,))
    reverse_over_reverse = plait.grad(lambda x: np.sum(plait.grad(weighted)(x) * v))(x)
    second = [np.sum(forward_over_reverse * u), np.sum(reverse_over_reverse * u), np.sum(plait.grad(slope)(x) * v)]
    return value, tangent, gradient, [*second, plait.jvp(slope, (x,), (v,))[1]]


def check_derivatives(function, x, seed=0):
    """`function` takes one float64 array, which it may write, and gives an array or a number."""
    rng = np.random.default_rng(seed)

    def pure(x):
        return np.asarray(function(x.copy()))

    expected = pure(x)
    u, v, weights = (rng.standard_normal(shape) for shape in (x.shape, x.shape, expected.shape))
    value, tangent, gradient, second = plait.jit(derivatives, strict=True)(function, x, u, v, weights)
    scale = 1 + np.abs(expected).max(initial=0)
    np.testing.assert_allclose(value, expected, rtol=1e-10, atol=1e-12 * scale)
    np.testing.assert_allclose(tangent, difference(pure, x, u), rtol=1e-5, atol=1e-7 * scale)
    assert gradient.shape == x.shape
    for direction in (u, v):
        slope = np.sum(difference(pure, x, direction) * weights)
        np.testing.assert_allclose(np.sum(gradient * direction), slope, rtol=1e-5, atol=1e-6 * scale)
    curvature = np.sum(difference(lambda x: difference(pure, x, u, 1e-4), x, v, 1e-4) * weights)
    np.testing.assert_allclose(second, curvature, rtol=1e-3, atol=1e-5 * scale)
    np.testing.assert_allclose(second, second[0], rtol=1e-8, atol=1e-10 * scale)
