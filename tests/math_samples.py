"""Arguments for the inexact functions, spread over each one's whole range and crowded where it is hardest."""

import numpy as np
from elementwise_kernels import extreme_values

UNARY = {  # The intervals that matter most.
    "exp": [(-1, 1), (-105, 90), (-750, 712)],
    "exp2": [(-1, 1), (-152, 130), (-1080, 1026)],
    "expm1": [(-1.1, 1.1), (-45, 90), (700, 712)],
    "log": [(0.5, 2), (0, 8)],
    "log2": [(0.5, 2), (0, 8)],
    "log10": [(0.5, 2), (0, 20)],
    "log1p": [(-0.5, 1), (-1, 8)],
    "cbrt": [(-8, 8)],
    "sin": [(-4, 4), (0, 1000), (0, 2**19), (0, 2**41)],
    "cos": [(-4, 4), (0, 1000), (0, 2**19), (0, 2**41)],
    "tan": [(-4, 4), (0, 1000), (0, 2**19), (0, 2**41)],
    "arcsin": [(-1, 1), (0.45, 0.6)],
    "arccos": [(-1, 1), (0.45, 0.6)],
    "arctan": [(-1, 1), (-4, 4)],
    "sinh": [(-2, 2), (0, 91), (700, 712)],
    "cosh": [(-2, 2), (0, 91), (700, 712)],
    "tanh": [(-1, 1), (0, 3), (0, 21)],
    "arcsinh": [(-1, 1), (0, 20)],
    "arccosh": [(1, 2), (1, 20)],
    "arctanh": [(-1, 1)],
}
BINARY = ["power", "hypot", "arctan2", "logaddexp", "logaddexp2"]


def _general(dtype, count, rng):
    """Every exponent, then moderate exponents, then the neighbors of 1 and -1."""
    info, signs = np.finfo(dtype), rng.choice([-1, 1], (4, count))
    anywhere = 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1e-4, count)
    near_one = 1 + signs[3] * 2 ** rng.uniform(-info.nmant, 0, count)
    return (signs[:3] * [anywhere, 2 ** rng.uniform(-60, 60, count), near_one]).ravel()


def arguments(op, dtype, count, rng):
    """One array for each operand, with `count` arguments from each of several families."""
    special, x = extreme_values(dtype), _general(dtype, count, rng)
    if op in UNARY:
        return [np.concatenate([special, x, *(rng.uniform(*ends, count) for ends in UNARY[op])]).astype(dtype)]
    families = [
        [grid.ravel() for grid in np.meshgrid(special, special)],
        [x, rng.permutation(_general(dtype, count, rng))],
        rng.uniform(-4, 4, (2, count)),
    ]
    with np.errstate(all="ignore"):
        if op == "power":  # Results of every size, which magnify the error of the logarithm the most.
            info, base = np.finfo(dtype), np.concatenate([abs(x), rng.uniform(0.5, 2, count)])
            families.append([base, rng.uniform(info.minexp - info.nmant, info.maxexp, len(base)) / np.log2(base)])
            families.append([rng.uniform(-10, 10, count), rng.integers(-40, 40, count)])
        else:
            families += [[x, x * rng.uniform(-3, 3, len(x))], [x, rng.uniform(-60, 0, len(x))]]
        return [np.concatenate(column).astype(dtype) for column in zip(*families, strict=True)]
