import numpy as np
import pytest
from differential import agrees


@pytest.mark.parametrize(("wide", "narrow"), [("i8", "i4"), ("i8", "i2"), ("i4", "u1")])
@pytest.mark.parametrize("width", [9, 17, 33])
def test_a_tail_of_one_narrowed_lane_leaves_its_neighbor_alone(width, wide, narrow):
    def transposed(x):
        return x.transpose(0, 2, 1).astype(narrow, order="C")

    agrees(transposed, np.arange(1, 1 + 2 * width * 40, dtype=wide).reshape(2, width, 40))
