"""Random keys that mix arrays, masks, integers, slices, `None` and `...`."""

import random

import numpy as np
import pytest
from awkward import integers
from differential import agrees
from samples import function, layouts, values

import plait

SHAPE = (4, 6, 3)
SLICES = ["None", "None", "1, None", "None, None, -1", "None, None, 2", "1, 2"]


def random_key(rng):
    """A key's source, and the arrays that it names. Those that broadcast together end in an axis of length 2."""
    arrays, entries, axis = {}, [], 0

    def named(array):
        arrays[name := f"i{len(arrays)}"] = array
        return name

    has_ellipsis = False
    while axis < len(SHAPE) and (not arrays or rng.random() < 0.85):
        length, taken, seed = SHAPE[axis], 1, rng.randrange(100)
        match rng.choice(
            ["array", "array", "array", "list", "mask", "int", "computed", "slice", "slice", "new", "..."]
        ):
            case "array":
                index = integers(
                    -length, length, rng.choice([(2,), (3, 2), (3, 1), ()]), rng.choice(["i1", "i8"]), seed
                )
                entries.append(named(np.asarray(index, order=rng.choice("CF"))))
            case "list":
                entries.append(str(integers(-length, length, 2, seed=seed).tolist()))
            case "mask":
                taken = rng.randint(1, len(SHAPE) - axis)
                mask = np.zeros(SHAPE[axis : axis + taken], bool)
                mask.flat[rng.sample(range(mask.size), 2)] = True
                entries.append(named(mask))
            case "int":
                entries.append(str(rng.randrange(-length, length)))
            case "computed":
                entries.append(f"{named(integers(-length, length, 3, seed=seed))}.max()")
            case "slice":
                entries.append(f"slice({rng.choice(SLICES)})")
            case "..." if not has_ellipsis:
                entries.append("...")
                has_ellipsis, taken = True, rng.randint(0, len(SHAPE) - axis - 1)
            case _:
                entries.append("None")
                taken = 0
        axis += taken
    entries += ["slice(None)"] * (len(SHAPE) - axis) * has_ellipsis
    return f"({', '.join(entries)},)", arrays


@pytest.mark.parametrize("seed", range(80))
def test_reading_assigning_and_adding(seed):
    rng = random.Random(seed)
    key, arrays = random_key(rng)
    x, y, z = (rng.choice(list(layouts(SHAPE).values())) for _ in range(3))
    parameters = ", ".join(["x, y, z, v", *arrays])
    shape = function(f"x[{key}].shape", parameters)(x, y, z, None, *arrays.values())
    v = values([rng.choice([length, length, 1]) for length in shape[rng.randint(0, 1) :]], seed=seed)
    # Which duplicate wins is specified only along one axis, so the assigned values depend on the place alone.
    source = f"y[{key}] = x[{key}] + 100; np.add.at(z, {key}, v); x[{key}]"
    agrees(function(source, parameters), x, y, z, v, *arrays.values())


@pytest.mark.parametrize(
    "target",
    [
        "x.ravel()[i]",
        "x.reshape(6, 12)[i % 6, 1:]",
        "x.T[1, i % 6]",
        "x[1:, ::-2][:, i % 3, 2]",
        "x[0, 0, 0, None][i * 0]",
    ],
)
def test_writing_through_a_view(target):
    agrees(function(f"{target} = 50; {target} += 1; x", "x, i"), values(SHAPE), integers(-72, 72, 9))


@pytest.mark.parametrize("target", ["x[i]", "x[i, 1]", "x[i, 1:]", "x.T[:, i]", "x[::2][i]"])
def test_a_few_writes_do_not_copy_the_array(target):
    x = values((100_000, 4))
    report = plait.explain(agrees(function(f"{target} = 7; None", "x, i"), x, np.arange(5)), x, np.arange(5))
    assert report.peak_bytes < 10_000
