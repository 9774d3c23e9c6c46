"""Makes tests that were written for NumPy arrays run on a GPU, by moving the arguments of every jitted call there."""

import re
import warnings

import numpy as np
import pytest

import plait
from plait.frontend import transfers
from plait.frontend.jit import Jitted
from plait.runtime import trees
from plait.runtime.devices import gpu_named
from plait.runtime.mirrors import Visit, current_visit

# Tests that hold the CPU to more than the contract asks of a GPU, by a pattern in their names.
_FOR_THE_CPU = {
    r"conformance.*(cumsum|cumprod|cumulative_|accumulate)|running_totals\[f|float_sums_keep": "scans are reordered",
    r"any_length.*searchsorted\((s, )?v\)": "NaNs leave the table unsorted",
    r"negative_or_huge|sum_is_too_large": "the MemoryError is CuPy's",
    r"views_reach_blas": "it measures the host's memory",
}


def skip_if_for_the_cpu(test):
    for pattern, reason in _FOR_THE_CPU.items():
        if re.search(pattern, test.nodeid):
            pytest.skip(f"on a GPU, {reason}")


def _can_move(value):
    """A GPU has no read-only or unaligned arrays."""
    is_numbers = type(value) is np.ndarray and value.dtype.kind in "biufc" and value.dtype.isnative
    return is_numbers and value.flags.writeable and value.flags.aligned


def _root(array):
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


def _seen_from_the_host(value, hosts):
    """A result that views a stand-in becomes the same view of the argument that it stands for."""
    for stand_in, host in hosts if type(value) is np.ndarray else ():
        if value is stand_in:
            return host
    for stand_in, host in hosts if type(value) is np.ndarray and value.size else ():
        if _root(value) is _root(stand_in):
            address = host.ctypes.data + value.ctypes.data - stand_in.ctypes.data
            interface = value.__array_interface__ | {"data": (address, not value.flags.writeable)}
            return np.asarray(type("View", (), {"__array_interface__": interface, "of": host})())
    return value


def _call(jitted, /, *args, call_as_it_is=Jitted.__call__, **kwargs):
    if current_visit():
        return call_as_it_is(jitted, *args, **kwargs)
    gpu, results = gpu_named("cuda"), []
    logs, logged = [x for x in args if type(x) is list and not x], []
    arrays = [leaf for leaf in trees.leaves((args, kwargs)) if _can_move(leaf)]
    moved = [gpu.as_cupy(array) for array in Visit(gpu, stay=True).place(arrays)]

    def call(visit, arguments):
        hosts, seen = [(visit.stand_in(there), here) for here, there in zip(arrays, moved, strict=True)], {}

        def converted(tree):
            return trees.replaced(tree, lambda leaf: _seen_from_the_host(leaf, hosts), seen)

        try:
            result = jitted._call_in(visit, arguments)
        finally:
            visit.leave()
            logged.extend(list(map(converted, log)) for log in logs)
        results.append(converted(result))

    made = {id(here): (here, there) for here, there in zip(arrays, moved, strict=True)}
    try:
        transfers.call_on_gpu(call, "cuda", trees.replaced((args, kwargs), lambda leaf: leaf, made))
    finally:
        for here, there in zip(arrays, moved, strict=True):
            here[...] = plait.to_device(there, "cpu")
        back = {id(new): (new, old) for old, new in made.values()}
        for old, new in made.values():
            if old is not new and trees.children(old) is not None:
                trees.refill(old, new, lambda part: trees.replaced(part, transfers.to_host, back))
        for log, contents in zip(logs, logged, strict=False):
            log[:] = contents
    return results[0]


def divert_calls(monkeypatch):
    monkeypatch.setattr(Jitted, "__call__", _call)
    warnings.simplefilter("ignore", plait.FallbackWarning)  # pytest restores the filters after each test
