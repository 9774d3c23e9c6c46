import numpy as np
import pytest
from differential import agrees, agrees_on
from samples import function, values

VIEW = "rows = x.view(np.dtype((np.void, x.itemsize * x.shape[1]))); "


@pytest.mark.parametrize("dtype", ["?", "i2", "i8", "f4", "f8"])
@pytest.mark.parametrize(
    "source",
    [
        "np.unique(rows, True, True, True)[1:]",
        "np.unique(rows.ravel(), return_inverse=True)[1]",
        "np.unique(rows.reshape(-1)).view(x.dtype).reshape(-1, x.shape[1])",
        "rows.view(x.dtype)[0] = 1; np.unique(rows, return_counts=True)[1]",
    ],
)
def test_distinct_rows_are_in_the_order_of_their_bytes(source, dtype):
    agrees(function(VIEW + source), (values((300, 2), dtype) * np.array([1, 100])).astype(dtype))


def test_zeros_and_nans_are_compared_as_bytes():
    x = np.array([[0.0, np.nan], [-0.0, np.nan], [0.0, np.nan]])
    agrees(function(VIEW + "np.unique(rows, return_counts=True)[1]"), x)


@pytest.mark.parametrize(
    "source",
    [
        "rows",
        "np.unique(rows)",
        "rows.shape, rows.dtype, len(rows), rows[1], rows == rows[0], [row for row in rows], type(rows)",
        "rows[0] = rows[1]; np.unique(rows, return_counts=True)[1]",
        "np.argsort(rows.ravel(), kind='stable'), rows.view(np.uint8), rows.reshape(1, -1), np.asarray(rows) is rows",
        "x.T.view(rows.dtype)",
    ],
)
def test_any_other_use_gets_the_real_array(source):
    agrees_on(function(VIEW + source), [(values((5, 2)),)], strict=False)
