"""Keys of many kinds, and a way to reach with a few hundred of them what otherwise takes millions."""

import numpy as np
import pytest

from plait.codegen.algorithms import loops, partition, relabeling, searching, slots, sorting
from plait.ir.graph import Graph
from plait.ir.interpreter import interpret
from plait.ir.primitives import DTYPES


def special_values(dtype):
    if dtype.kind == "f":
        info, odd_nan = np.finfo(dtype), np.array(-1, f"i{dtype.itemsize}").view(dtype)
        return np.array(
            [0.0, -0.0, np.nan, odd_nan, np.inf, -np.inf, info.min, info.max, info.smallest_subnormal], dtype
        )
    if dtype.kind == "b":
        return np.array([False, True])
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([low, low + 1, 0, 1, high // 2, high // 2 + 1, high - 1, high], dtype)


def kinds_of_keys(random, dtype, n):
    def from_bits(bits):
        return bits & 1 == 1 if dtype.kind == "b" else bits.astype(f"u{dtype.itemsize}").view(dtype)

    def sprinkled(keys, share):
        return np.where(random.random(n) < share, random.choice(special_values(dtype), n), keys)

    def below(limit):
        return random.integers(0, limit, n, np.uint64)

    bits, uniform = 8 * dtype.itemsize, from_bits(below(2**64))
    yield uniform
    yield np.sort(uniform)
    yield np.sort(uniform)[::-1].copy()
    yield np.unique(uniform)[::-1].copy()
    yield np.sort(sprinkled(uniform, 0.5), kind="stable")
    yield np.full(n, random.choice(special_values(dtype)))
    yield sprinkled(uniform, 1)
    yield sprinkled(uniform, 0.3)
    yield sprinkled(from_bits(below(4 * n + 1)), 0.01)  # Neighbors that differ in their lowest bits, and outliers.
    yield (below(n + 1).astype(np.int64) - n // 2).astype(dtype)
    yield from_bits(~below(40))
    yield from_bits(below(n + 1) << bits // 2)
    yield from_bits(below(2**64) & sum(1 << int(bit) for bit in random.choice(bits, 7, replace=False)))
    yield from_bits(below(2**64) >> below(64))
    yield uniform[below(max(n // 40, 1))]
    yield np.where(np.arange(n) == n // 3, uniform, sprinkled(uniform, 1))  # One that a sample is likely to miss.
    yield uniform[np.minimum(random.zipf(1.3, n), n) - 1]


@pytest.fixture(params=sorted(DTYPES, key=str), ids=str)
def dtype(request):
    return request.param


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def samples(random, dtype):
    """Every kind of keys, at each of some lengths. They are read-only, and must be unchanged afterwards."""

    def samples(*lengths):
        for n in lengths:
            for keys in kinds_of_keys(random, dtype, n):
                before = keys.tobytes()
                keys.flags.writeable = False
                yield keys
                assert keys.tobytes() == before

    return samples


@pytest.fixture(params=["usual", "shrunk"])
def thresholds(request, monkeypatch, threads):
    if request.param == "shrunk":
        threads(3)
        monkeypatch.setattr(loops, "GRAIN", 32)
        monkeypatch.setattr(loops, "NARROW_INDEX_LIMIT", 1000)
        monkeypatch.setattr(partition, "MOST_BUCKETS", 32)
        monkeypatch.setattr(searching, "NUMPY_BELOW", 0)
        monkeypatch.setattr(sorting, "NUMPY_BELOW", 0)
        monkeypatch.setattr(sorting, "PARTITION_FROM", 200)
        monkeypatch.setattr(sorting, "BUCKET_SIZE", 64)
        monkeypatch.setattr(slots, "HASH_FROM", 1)
        monkeypatch.setattr(relabeling, "SLOTS_FROM", 1)


@pytest.fixture
def oracle():
    """What the reference interpreter gives for one primitive."""

    def oracle(op, *arrays, **attributes):
        graph = Graph()
        node = graph.add(op, *(graph.parameter(f"x{k}", x.shape, x.dtype) for k, x in enumerate(arrays)), **attributes)
        parts = range(len(node.types))
        graph.returns(*([graph.add("result", node, position=k) for k in parts] if len(parts) > 1 else [node]))
        return interpret(graph, *arrays)

    return oracle


@pytest.fixture
def assert_same():
    """Bit for bit, in arrays of their own. `wanted` says which of the expected arrays to expect."""

    def assert_same(results, expected, wanted=()):
        assert type(results) is tuple
        for position, (result, reference) in enumerate(zip(results, expected, strict=True)):
            if position < len(wanted) and not wanted[position]:
                assert result is None
                continue
            assert (type(result), result.dtype, result.shape) == (np.ndarray, reference.dtype, reference.shape)
            assert result.flags.owndata
            assert result.flags.c_contiguous
            bits = f"u{result.itemsize}"
            assert np.array_equal(result.view(bits), reference.view(bits))

    return assert_same
