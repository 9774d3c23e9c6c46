import numpy as np
import pytest
from differential import agrees_on
from on_gpu import divert_calls

from plait import ids
from plait.codegen.cuda import hashing
from plait.codegen.cuda.survey import Survey


@pytest.fixture(autouse=True)
def on_gpu(gpu, monkeypatch):
    divert_calls(monkeypatch)


def keys(dtype, count, seed=0):
    """With many ties, and the values that a table might have set aside."""
    rng, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    special = [0, 1] if kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max, 0] if kind != "f" else []
    special = special or [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    pool = np.concatenate([np.array(special * 9, dtype), rng.integers(-(2**40), 2**40, count // 3).astype(dtype)])
    return rng.choice(pool, count)


def all_algorithms(x, y):
    distinct, *numbers = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
    ordered = np.sort(x, kind="stable")
    places = np.searchsorted(ordered, y), np.searchsorted(ordered, y, side="right")
    return distinct + False, numbers, np.argsort(x, kind="stable"), ordered, places, np.isin(y, x)


@pytest.mark.parametrize("dtype", ["i8", "u4", "i1", "?", "f4", "f8"])
def test_sort_relabel_search_and_member(dtype):
    agrees_on(all_algorithms, [(keys(dtype, n), keys(dtype, 90, seed=n % 2)) for n in (2, 41, 3000)])


@pytest.mark.parametrize(("dtype", "low", "span"), [("i8", -100, 256), ("i8", 2**40, 2**16 + 1), ("u8", 0, 2**64)])
def test_many_keys_are_sorted_by_the_bytes_that_differ(dtype, low, span):
    x = np.random.default_rng(0).integers(low, low + span, 33_000, dtype)
    x[5:7] = low + span - 1, low
    agrees_on(lambda x: np.argsort(x, kind="stable"), [(x,)])


@pytest.mark.parametrize(
    ("dtype", "low", "span"), [("i8", -9, 300_000), ("u8", 2**64 - 50, 50), ("i1", -128, 256), ("i8", -1, 2**40)]
)
def test_many_keys_are_numbered_by_a_bitmap_or_a_table_of_their_size(dtype, low, span):
    x = np.random.default_rng(0).integers(low, low + span, 11_000, dtype).repeat(3)
    x[5:7] = low + span - 1, low
    agrees_on(lambda x: np.unique(x, return_index=True, return_inverse=True, return_counts=True), [(x,)])


def test_a_table_that_overflows_is_made_anew(monkeypatch):
    monkeypatch.setattr(hashing, "survey", lambda gpu, keys: Survey(0, 2**63, distinct=9))
    agrees_on(lambda x: np.unique(x, return_inverse=True), [(np.arange(33_000) % 99 << 50,)])


def test_no_keys():
    agrees_on(lambda x: all_algorithms(x[x > 99], x), [(np.arange(5),)])


def test_rows_and_strided_keys():
    x = keys("f4", 600).reshape(20, 30)
    agrees_on(lambda x: (np.sort(x, kind="stable"), np.argsort(x, 0, kind="stable")), [(x,), (x[::2, ::-3],)])


def test_numbers_follow_first_appearance():
    x = keys("i8", 5000)
    mapping, [numbers] = ids.relabel(x)
    assert mapping.tolist() == list(dict.fromkeys(x.tolist())) and np.array_equal(mapping[numbers], x)
