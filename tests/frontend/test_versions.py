"""What is new in Python 3.15."""

import sys
import types

import numpy as np
import pytest
from differential import agrees
from samples import function

import plait

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")
X = np.arange(5.0)


def test_lazy_imports():
    module = types.ModuleType("lazy_sample")
    exec("lazy import numpy as np\nlazy from numpy import sin\ndef own(x): return sin(x)", vars(module))
    jitted = plait.jit(lambda x: module.np.floor(module.own(x)), strict=True)
    for _ in range(4):
        assert jitted(X).tolist() == np.floor(np.sin(X)).tolist()
    assert plait.stats(jitted).traces == 2


@pytest.mark.parametrize(
    "source",
    [
        "x * table['a'] + table.get('c', len(table)) + ('b' in table)",
        "[x * value for _, value in table.items()], [*table], {**table}, type(table.keys())",
        "[*(v, v + 1) for v in (x, x * 2)], {**m for m in ({'a': x + 1}, {'b': -x})}",
    ],
)
def test_frozen_dicts_and_unpacking_replay(source):
    jitted = agrees(function(source, "x, table"), X, eval("frozendict(a=2.0, b=3)"))
    assert plait.stats(jitted).traces == 1
