"""Long programs must not make indices, kernels or the stack grow without bound."""

import subprocess
import sys

import numpy as np
import pytest
from differential import agrees, agrees_on
from plans import plan_of

from plait.compiler import compile_graph
from plait.ir import ops, sizes
from plait.ir.graph import Graph
from plait.ir.kernel import Loop, Run, walk

X = np.arange(1000.0) % 97


def shuffle_views(x):
    for _ in range(5):
        x = x.reshape(8, -1).T.reshape(-1, 5).T.ravel()
    return x


def shuffle_sums(x):
    for _ in range(8):
        x = x.reshape(8, -1).T.reshape(-1, 5).T.ravel() + 1
    return x


@pytest.mark.parametrize("function", [shuffle_views, shuffle_sums])
def test_chained_reshapes_keep_indices_shallow(function):
    loads = [element for kernel in plan_of(function, X).kernels for element in kernel.loads]
    assert max(sizes.nesting(*element.at) for element in loads) <= 2 * sizes.DEEPEST_INDEX


def test_a_transform_in_stages_compiles():
    def hadamard(x):
        for stage in range(9):
            x = x.reshape(-1, 2, 2**stage)
            x = np.stack([x[:, 0] + x[:, 1], x[:, 0] - x[:, 1]], 1).ravel()
        return x

    agrees(hadamard, np.arange(1024.0))


def test_lengths_may_be_made_from_lengths_many_times():
    def thin(x):
        x = x[x > 3]
        for _ in range(6):
            x = np.concatenate([x[::2], x[1::3], x[:9]])
        return x

    agrees_on(thin, [(X,), (X[:6],), (X[:4],)])


def test_a_chain_of_masks_starts_again_from_memory():
    def sieve(x):
        for prime in (2, 3, 5, 7, 11, 13, 17, 19, 23):
            x = x[x % prime != 0]
        return x, np.flatnonzero(x > 50)

    for kernel in plan_of(sieve, np.arange(30_000)).kernels:
        runs = {x.variable for x in walk(kernel.body) if isinstance(x, Loop) and isinstance(x.variable, Run)}
        assert len(runs) <= 4


def test_appending_again_and_again_keeps_few_parts_in_one_join():
    def append(x):
        joined = x
        for step in range(40):
            joined = np.concatenate([joined, x + step])
        return joined

    assert max(len(node.inputs) for node in plan_of(append, X).graph.nodes) <= 32


def test_overlap_is_found_among_many_arguments():
    graph = Graph()
    parameters = [graph.parameter(f"x{number}", (4,), "f8") for number in range(20)]
    for parameter in parameters[5:15]:
        graph.writes[parameter] = ops.insert_common(graph, "add", parameter, 1.0)
    launch = compile_graph(graph).launch
    for one, other, fits in [(0, 19, True), (0, 14, False), (5, 19, False), (13, 14, False)]:
        rows = list(np.zeros((20, 4)))
        rows[one] = rows[other]
        assert launch(*rows) == (() if fits else None)


ON_A_SMALL_STACK = """
import threading, numpy as np, plait

def many_totals(x):
    return [x[x > i].copy() for i in range(12)], [(x * i).sum() for i in range(12)]

def many_rows(x):
    for _ in range(10):
        x = np.exp(x - x.max(1, keepdims=True))
    return x

for function, x in [(many_totals, np.arange(100.0)), (many_rows, np.ones((10, 4000)))]:
    jitted = plait.jit(function, strict=True)
    jitted(x)
    threading.stack_size(1 << 18)
    thread = threading.Thread(target=lambda: print(len(jitted(x))))
    thread.start()
    thread.join()
"""


def test_a_large_plan_runs_on_a_small_stack():
    assert subprocess.check_output([sys.executable, "-c", ON_A_SMALL_STACK], text=True).split() == ["2", "10"]
