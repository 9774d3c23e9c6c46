import re

import numpy as np
from differential import agrees

import plait

rng = np.random.default_rng(0)


def two_chains(x, y):
    for _ in range(16):
        x = 1 / (x + 1)
    for _ in range(16):
        y = np.sqrt(y + 1)
    return x + y


def test_independent_chains_take_turns():
    code = plait.explain(two_chains, *rng.random((2, 999))).text(code=True)
    slow = "".join(match[0] for match in re.findall(r"= (fdiv <|call <.*llvm\.sqrt)", code))
    assert "fcfc" in slow and "f" * 8 not in slow


def test_an_index_still_comes_before_its_use():
    def looked_up(x, y, ids):
        near = two_chains(x, y)
        return near + y[(near * 99).astype(int) % len(y)] / x[ids[ids]]

    agrees(looked_up, *rng.random((2, 999)), rng.permutation(999))
