import gc
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from plait.codegen.cpu.tensor_calls import MOST_PARTS, Hooks, compile_call
from plait.ir.primitives import DTYPES

MISS, kept = object(), []


class Plain:
    pass


@pytest.fixture(scope="module")
def call():
    hooks = Hooks(MISS, Plain, lambda *_: "declined", lambda *_: "slow", lambda _: "odd", lambda x, _: kept.append(x))
    builtin = compile_call(torch, hooks)
    return lambda f, *args, **kwargs: builtin(types.SimpleNamespace(_replay=lambda a, k: f(*a, **k)), args, kwargs)


@pytest.mark.parametrize("dtype", sorted(dtype.name for dtype in DTYPES))
def test_an_array_is_the_one_that_pytorch_would_give(call, dtype):
    x = torch.arange(24).reshape(2, 3, 4).to(getattr(torch, dtype))
    for tensor in x, x[1, 2, 3], x[1:, ::2].mT, x[0, 1].expand(5, 4), x.permute(2, 0, 1):
        described = call(lambda array: (array.__array_interface__, id(array.base)), tensor)
        assert described == (tensor.numpy().__array_interface__, id(tensor))


@pytest.mark.parametrize("dtype", sorted(dtype.name for dtype in DTYPES))
def test_a_tensor_is_the_one_that_pytorch_would_give(call, dtype):
    x = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for array in x, x[1, 2, 3, ...], x[1:, ::2].mT, x[:0], x[:, None], np.empty((3, 0), dtype), x.T.copy("K"):
        tensor, expected = call(lambda _, array=array: array, torch.ones(1)), torch.from_numpy(array)
        assert tensor.equal(expected) and tensor.dtype == expected.dtype
        assert (tensor.data_ptr(), tensor.stride()) == (expected.data_ptr(), expected.stride())


def test_a_tensor_keeps_its_array_until_any_thread_drops_it(call):
    arrays = []
    held = [call(lambda x: arrays.append(weakref.ref(y := x + 1)) or y, torch.ones(2))[1:]]
    assert arrays[0]() is not None and held[0].tolist() == [2]
    with ThreadPoolExecutor() as pool:
        pool.submit(held.clear).result()
    assert arrays[0]() is None


def test_containers_are_copied_only_above_a_tensor_and_what_was_shared_still_is(call):
    x, numbers, array, plain = torch.ones(2), [1, 2.0, np.float32(3)], np.ones(2), Plain()
    nest = {"x": [x, (x, "text")], "numbers": numbers}

    def look(first, second, *, more):
        assert first is second is not nest and first["numbers"] is numbers and first["x"][0] is first["x"][1][0]
        assert type(first["x"][0]) is np.ndarray and more[0] is array and more[1] is plain
        return first, first["x"][0], more[0], more[1]

    assert list(map(id, call(look, nest, nest, more=(array, plain)))) == list(map(id, (nest, x, array, plain)))


def test_new_arrays_and_scalars_become_tensors(call):
    def make(x):
        return [
            y := x + 1,
            {"again": y, "part": (x + 2)[1:], "sum": x.sum(), "length": 2},
            x[1:],
            y[::-1],
            y.astype(">f4"),
        ]

    y, parts, *odd = call(make, torch.ones(2))
    assert parts.pop("again") is y and parts.pop("length") == 2 and odd == ["odd"] * 3
    assert [each.tolist() for each in (y, *parts.values())] == [[2, 2], [3], 2]


def test_a_parameter_passes_only_without_gradients(call):
    weight = torch.nn.Parameter(torch.ones(2))
    assert call(np.sum, weight) == "declined"
    with torch.no_grad():
        assert call(np.sum, weight) == 2


def rename(held):
    held[0]["y"] = held[0].pop("x")


def replace(held):
    held[0]["x"] = 1


@pytest.mark.parametrize("function", [lambda _: MISS, lambda _: {1}, list.pop, list.reverse, rename, replace])
def test_a_miss_an_odd_result_and_a_change_are_left_to_python(call, function):
    assert call(function, [{"x": torch.ones(2)}, 1]) == "slow"


def test_an_array_that_outlives_the_call_is_reported_even_if_that_raises(call):
    def hold(first, nest):
        held.append(nest)
        del first
        raise KeyError

    held, x, y = [], torch.ones(2), torch.ones(2)
    kept.clear()
    call(lambda *given: given, x, [y])
    assert not kept
    call(lambda first, nest: held.append(nest), x, [y])
    assert list(map(id, kept)) == [id(y)]
    with pytest.raises(KeyError):
        call(hold, y, [x])
    assert id(x) in map(id, kept)
    kept.clear()


def test_anything_else_is_declined_and_nothing_leaks(call):
    x, cycle = torch.ones(2), []
    cycle.append(cycle)
    odd = [x.bfloat16(), x.cfloat(), x.cfloat().conj().imag, x.to_sparse(), x.to("meta"), torch.ones(0), {1}, cycle]
    odd.append([x.clone() for _ in range(MOST_PARTS)])
    references, nest = sys.getrefcount(x), {"x": [(x,)]}
    assert {call(print, nest, other) for other in odd} == {call(print), call(print, 1, [np.ones(2)])} == {"declined"}
    results = [weakref.ref(call(lambda nest, y: {"y": [y + 1]}, nest, y=x)["y"][0])]
    assert call(lambda nest: (nest, results.append(weakref.ref(y := np.ones(2))), y, {1}), nest) == "slow"
    del nest
    gc.collect()
    assert sys.getrefcount(x) == references and [result() for result in results] == [None, None]
