import numpy as np
import pytest
from awkward import awkward

import plait
from plait import ids

da = pytest.importorskip("dask.array")


@pytest.fixture(autouse=True)
def many_buckets(monkeypatch):
    monkeypatch.setattr("plait.frontend.dask_arrays.IDS_PER_BUCKET", 16)


def assert_as_on_one_machine(*arrays):
    mapping, relabeled = da.compute(*ids.relabel(*arrays), scheduler="sync")
    expected_mapping, expected = ids.relabel(*da.compute(*arrays, scheduler="sync"))
    for found, wanted in zip([mapping, *relabeled], [expected_mapping, *expected], strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("dtypes", [["i8"], ["i4", "i4"], ["i4", "i8", "i2"]])
@pytest.mark.parametrize(("length", "block"), [(0, 1), (1, 1), (7, 2), (300, 77), (5000, 2000)])
def test_relabel_gives_the_answer_of_one_machine(dtypes, length, block):
    arrays = [awkward(length // (seed + 1), dtype, seed) for seed, dtype in enumerate(dtypes)]
    assert_as_on_one_machine(*(da.from_array(array, block) for array in arrays))


def test_unknown_lengths_empty_blocks_and_arrays_in_memory():
    x = da.arange(200, chunks=40)
    assert_as_on_one_machine([5, -1], x[x > 90] % 17, np.arange(0), x % 30, x[x < 0])


def test_results_keep_the_chunks():
    x = da.arange(100, chunks=((10, 60, 30),))
    assert [each.chunks for each in ids.relabel(x, x[:65])[1]] == [x.chunks, ((10, 55),)]


def test_bad_input():
    with pytest.raises(TypeError, match="in place"):
        ids.relabel(da.arange(3), inplace=True)
    with pytest.raises(TypeError, match="signed integers"):
        ids.relabel(da.ones(3))
    with pytest.raises(ValueError, match=r"one dimension, not the shape \(2, 2\)"):
        ids.relabel(da.ones((2, 2), dtype=int))
    with pytest.raises(OverflowError, match="8 bits"):
        ids.relabel(da.arange(200).astype("i1"))[1][0].compute()


def test_plait_does_not_import_dask(run_python):
    assert run_python("import sys, plait; plait.ids.relabel([1]); print('dask' in sys.modules)") == "False"


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    from benchmarks.cluster import local_cluster

    with local_cluster() as cluster, Client(cluster) as client:
        yield client


def test_decorated_functions_on_a_cluster(client):
    from plait.runtime.workers import num_threads

    def compiles():
        return client.run(lambda: plait.stats().compiles)

    def smooth(x):
        return x + np.roll(x, 1) * 0.5

    jitted, x = plait.jit(smooth, strict=True), np.arange(4000.0)
    blocks, expected = da.from_array(x, 500), smooth(x)
    for worker in client.nthreads():
        assert np.array_equal(client.submit(jitted, x, workers=[worker], pure=False).result(), expected)
    before = compiles()
    assert np.array_equal(blocks.map_overlap(jitted, depth=1, boundary="periodic").compute(), expected)
    assert np.array_equal(blocks.map_blocks(jitted).compute(), np.concatenate(list(map(smooth, np.split(x, 8)))))
    assert compiles() == before
    assert max(client.run(lambda: plait.stats(jitted).traces).values()) <= 2
    assert set(client.run(num_threads).values()) == {1}


def test_relabel_outlives_a_worker(client):
    from benchmarks.cluster import check_relabel

    check_relabel(client, 40_000, 4000, kill=True)
