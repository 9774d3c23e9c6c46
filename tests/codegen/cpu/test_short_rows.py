import numpy as np
import pytest
from differential import agrees, agrees_on

import plait

rng = np.random.default_rng(0)


def rows_and_columns(x, column, row):
    x += column
    return np.where(x > row, x * row, column), row == np.arange(x.shape[1]) * 2 + np.arange(len(x))[:, None] % 3


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "u1"])
@pytest.mark.parametrize("length", [2, 3, 5, 6, 15])
def test_any_number_of_rows(dtype, length):
    def arguments(rows):
        return tuple(rng.integers(0, 9, shape).astype(dtype) for shape in [(rows, length), length, (rows, 1)])

    agrees_on(rows_and_columns, [arguments(rows) for rows in (1000, 17, 64, 129, 70_001)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / np.sqrt((x * x).sum(axis=-1, keepdims=True)),
        lambda x: x - x[:, :1],  # a column's value changes with the outermost loop
        lambda x: x - x[0, 0, ::-1],
        lambda x: x[:, 1:] * np.array([2.0, 3.0, 5.0]),
        lambda x: x[x[:, 0, 0] > 0.5] - x[1, 1],
        lambda x: x[..., ::-1] - x[..., :1],
        lambda x: np.repeat(np.repeat(x[..., 0], 2, axis=0), 3, axis=1),
        lambda x: x[..., None] * x[..., None, :],
        lambda x: (x - x[..., :1], (x - x[..., :1]).max()),
    ],
)
def test_rows_within_other_loops(function):
    agrees(function, rng.random((9, 301, 3)))


def test_points_are_stored_as_whole_vectors():
    code = plait.explain(lambda x, center: x - center, rng.random((999, 3)), rng.random(3)).text(code=True)
    assert "store <8 x double>" in code and "masked" not in code
