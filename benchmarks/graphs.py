"""A compiled `plait.Graph` against the same work through `jit`: `python -m benchmarks.graphs [NAME ...]`.

The graphs are one that is built by hand, and those that `plait.trace` gives for the workloads.
"""

import argparse
import functools

import numpy as np

import plait
from benchmarks.interfaces import HEADS, compare
from benchmarks.report import table
from benchmarks.workloads import SIZES, WORKLOADS


def by_hand(length, layout):
    graph = plait.Graph()
    x, k = graph.parameter("x", ("n", 3), "float32"), graph.parameter("k", (3,), "int16")
    graph.returns(graph.add_common("multiply", x, k))
    points = np.ones((length // 3, 6), "float32")[:, ::2]
    arguments = points.copy(layout) if layout else points, np.int16([1, 2, 3])
    return functools.partial(graph.compile(), x=arguments[0], k=arguments[1]), lambda x, k: x * k, arguments


def traced(length, name):
    """The first axis of each array is unknown, and other arguments are constants."""
    function, arguments = WORKLOADS[name].function, WORKLOADS[name].inputs(np.random.default_rng(0), length)
    arrays = [x for x in arguments if isinstance(x, np.ndarray)]
    constants = [None if isinstance(x, np.ndarray) else x for x in arguments]

    def of_arrays(*given):
        remaining = list(given)
        return function(*[remaining.pop(0) if constant is None else constant for constant in constants])

    graph = plait.trace(of_arrays, *(((None, *x.shape[1:]), x.dtype) for x in arrays))
    return functools.partial(graph.compile(), *arrays), function, arguments


CASES = {
    "by_hand": functools.partial(by_hand, layout="C"),
    "by_hand_fortran": functools.partial(by_hand, layout="F"),
    "by_hand_strided": functools.partial(by_hand, layout=None),
    **{name: functools.partial(traced, name=name) for name in WORKLOADS},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=CASES, metavar="NAME")
    rows = []
    for name in parser.parse_args().names or CASES:
        for length in (SIZES["small"], SIZES["large"]):
            try:
                through_graph, function, arguments = CASES[name](length)
            except plait.GraphError as error:
                print(f"{name} has no graph: {str(error).rpartition(': ')[2]}")
                break
            direct = functools.partial(functools.partial, plait.jit(function, strict=True), *arguments)
            rows.append([name, f"{length:,}", *compare(direct, lambda call=through_graph: call)])
    print(table(["program", "elements", *HEADS], rows))


if __name__ == "__main__":
    main()
