"""Random chains of irregular operations, where fusion and updates in place meet data-dependent lengths."""

import random
import re

import pytest
from awkward import integers
from differential import agrees_on
from samples import function

from plait import ids

# Each makes the vector N from the earlier vectors A and B. x is a vector and y a matrix, and neither is empty.
STEPS = """\
N = A[A % 3 == 0]
N = A[A > 40]
N = A * 3 + 1
N = np.cumsum(A) % 50
N = np.repeat(A, A % 3)
N = np.repeat(A, 2)
N = np.concatenate((A, B))
N = np.sort(A)
N = np.argsort(A, kind='stable')
N = A[np.argsort(-A, kind='stable')]
N = np.unique(A)
N = np.unique(A, return_inverse=True)[1]
u, v, w = np.unique(A, return_inverse=True, return_counts=True); N = w[v] + u[v]
N = np.bincount(A % 70)
N = np.bincount(A % 7, minlength=7)[B % 7]
N = x[A % len(x)]
N = np.diff(A)
N = A[::-1] + 0
N = A[1::2] * 1
N = np.flatnonzero(A % 2)
N = np.searchsorted(np.sort(B), A)
N = A[np.isin(A, B[:5])]
N = A.copy(); N[N % 2 == 0] = -1
N = A.copy(); m = N % 2 == 0; N[m] = N[::-1][m]
m = A % 3 == 1; A[m] += 2; N = A + 0
m = A % 3 == 1; A[m] = np.cumsum(A[m]) % 11; N = A + 0
A[np.argsort(A, kind='stable')] = A; N = A + 0
x[A % len(x)] = A; N = x * 1
np.add.at(x, A % len(x), A); N = x % 99
np.maximum.at(y, (A % len(y), A % 3), A); N = y[:, 1] + 0
N = np.zeros(9, int); np.add.at(N, A % 9, A)
N = y[A % len(y)].sum(1)
N = y[y > 30]
N = y[y[:, 0] > 30].ravel()
N = np.add.reduceat(np.append(A, 1), np.flatnonzero(A % 5 == 0))
N = np.maximum.reduceat(y, np.sort(A % len(y)), 0)[:, 2] + 0
N = np.stack((A, A + 1), 1).cumsum(1).ravel()
N = np.maximum.accumulate(A)
N = np.lexsort((A, A % 4))
N = A - A.sum() % 5
N = np.argwhere(y > 44).sum(1)
y[A % len(y), 1:] = A[:, None]; N = y.sum(1)
y[:, 0][y[:, 1] > 20] = 3; N = y[:, 0] + 0
N = np.take_along_axis(y, np.argsort(y, 1, 'stable')[:, :2], 1).ravel()
N = np.sort(y, 0)[:, 1] + 0
N = ids.relabel(A, B)[1][1] + 0
N = ids.concat_slices(np.arange(4), A % 5)[0]
N = ids.segment_reduce(A, np.append(0, np.flatnonzero(A % 4 == 0)))
N = np.arange(len(A)) + A
A.sort(); N = A + 0
""".splitlines()


def random_program(rng):
    names, statements = ["x", "z"], []
    for number in range(rng.randint(3, 6)):
        chosen = {"A": rng.choice(names[-2:]), "B": rng.choice(names), "N": f"t{number}"}
        statements.append(re.sub(r"\b[ABN]\b", lambda match, chosen=chosen: chosen[match[0]], rng.choice(STEPS)))
        names.append(chosen["N"])
    return "; ".join([*statements, f"{names[-1]}, {rng.choice(names)}"])


@pytest.mark.parametrize("seed", range(30))
def test_random_programs(seed):
    rng = random.Random(seed)
    program = function(random_program(rng), "x, y, z")
    program.__globals__["ids"] = ids
    shapes = [(n, (n + 1, 3), rng.choice([0, 1, n, n + 3])) for n in (rng.choice([2, 3, 40]), 70_001)]
    agrees_on(program, [tuple(integers(0, 50, shape, seed=seed) for shape in call) for call in shapes])
