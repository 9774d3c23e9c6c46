"""Tensors that need no gradient. A test that takes `device` also runs on a GPU, if there is one."""

import contextlib
import dataclasses
import types
import weakref

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import plait

strict = plait.jit(strict=True)


def test_results_are_tensors_with_numpys_values_and_dtypes(device):
    def summary(x, ids, scale=1):
        kept = x[ids][x[ids] > 1] * scale
        return kept, ids / 2, x.sum(), len(kept)

    x, ids, jitted = torch.arange(5.0, device=device), torch.tensor([4, 0, 2], device=device), strict(summary)
    for _ in range(3):
        *tensors, count = jitted(x, ids, scale=2)
        assert [(t.tolist(), t.dtype) for t in tensors] == [
            ([8, 4], torch.float32),
            ([2, 0, 1], torch.float64),
            (10, torch.float32),
        ]
        assert count == 2 and {t.device for t in tensors} == {x.device}
    assert plait.stats(jitted).traces == 1


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "int64", "float16", "float64", "complex64"])
def test_each_dtype_passes(dtype):
    x, square = torch.tensor([0, 1, 1]).to(getattr(torch, dtype)), plait.jit(lambda x: x * x)
    for _ in range(3):
        assert square(x).dtype == x.dtype and square(x).tolist() == x.tolist()


def test_one_function_serves_arrays_and_tensors_in_turn():
    double = strict(lambda x: x * 2)
    for x in [np.ones(3, "f4"), torch.ones(3), torch.ones(2, 2).T, 1.0] * 3:
        assert type(double(x)) is type(x)


def test_arguments_and_their_views_come_back_without_a_copy(device):
    jitted, whole = strict(lambda x: (x, x[1:, ::2].T, np.broadcast_to(x[0], (2, 4)), x[::-1])), torch.rand(4, 4)
    x = whole.to(device)[1:]
    for _ in range(3):
        same, part, stretched, backward = jitted(x)
        assert same is x and part.equal(x[1:, ::2].T) and part.data_ptr() == x[1].data_ptr()
        assert stretched.equal(x[0].expand(2, 4)) and backward.equal(x.flip(0))
    version = x._version
    part.zero_()
    assert x[1, 0] == 0 and (x._version > version or device != "cpu")


def test_results_that_pytorch_cannot_share_are_copied_or_left():
    frozen = np.arange(3.0)
    frozen.flags.writeable = False
    jitted = plait.jit(lambda x: (frozen, x.view(np.int32), x.astype("U1"), x.astype(np.longdouble)))
    copied, bits, text, long = jitted(x := torch.ones(2))
    assert copied.tolist() == [0, 1, 2] and copied.data_ptr() != frozen.ctypes.data
    assert bits.equal(x.view(torch.int32)) and type(text) is type(long) is np.ndarray


def test_an_array_that_outlives_the_call_keeps_its_memory():
    def remember(x):
        kept.last = x[1:]

    kept, jitted = types.SimpleNamespace(last=None), strict(remember)
    for _ in range(3):
        jitted(x := torch.arange(3.0))
    storage = weakref.ref(x.untyped_storage())
    with pytest.raises(RuntimeError, match="not resizable"):
        x.resize_(1000)
    x.data = torch.zeros(1)
    assert storage() is not None and kept.last.tolist() == [1, 2]
    kept.last = None
    assert storage() is None


def test_what_was_one_object_still_is():
    def same(x, y):
        z = x + y
        return x is y, z, z

    jitted, x = strict(same), torch.ones(2)
    for y in [x, x.clone()] * 3:
        answer, first, second = jitted(x, y)
        assert answer == (x is y) and first is second


def test_containers_hold_tensors_before_and_after(device):
    @dataclasses.dataclass
    class State:
        total: object
        parts: dict

    def step(state, log):
        state.total = state.total + state.parts["x"]
        log.append(state.total * 2)
        return [state]

    state, log, jitted = State(torch.zeros(2, device=device), {"x": torch.ones(2, device=device)}), [], strict(step)
    x = state.parts["x"]
    with pytest.warns(plait.FallbackWarning) if device != "cpu" else contextlib.nullcontext():
        assert all(jitted(state, log)[0] is state for _ in range(3))
    assert state.total.equal(3 * x) and state.parts["x"] is x and torch.stack(log)[:, 0].tolist() == [2, 4, 6]


def compiled_write(x, y):
    x[1:] += y[1:]


def write_after_an_effect(x, y):
    print(y[0])
    x[1:] += y[1:]


def foreign_write(x, y):
    memoryview(x)[-1] += float(y[0])


def many_small_writes(x, y):
    for at in range(900):
        x[at] += y[at]


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("n", [1000, 20_001])
@pytest.mark.parametrize("write", [compiled_write, write_after_an_effect, foreign_write, many_small_writes])
def test_a_write_bumps_the_version_and_a_read_does_not(device, write, n):
    if device != "cpu" and write is many_small_writes:
        pytest.skip("on a GPU every call compiles")
    x, y, jitted = torch.zeros(n + 1, device=device)[1:], torch.ones(n, device=device), plait.jit(write)
    expected = np.zeros(n, "f4")
    for _ in range(3):
        version = x._version
        jitted(x, y)
        write(expected, np.ones(n, "f4"))
        assert x._version > version and y._version == 0 and x.tolist() == expected.tolist()


def test_a_write_before_an_exception_counts():
    def fail(x):
        x += 1
        raise KeyError

    with pytest.raises(KeyError):
        plait.jit(fail)(x := torch.zeros(2))
    assert x._version and x.tolist() == [1, 1]


def test_pytorch_refuses_a_backward_pass_through_a_written_tensor(device):
    weight, x = torch.ones(3, device=device, requires_grad=True), torch.ones(3, device=device)
    loss = (weight * x).sum()
    strict(compiled_write)(x, x.clone())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_optimizer_may_write_parameters_without_gradients(device, mode):
    weight, jitted = torch.nn.Parameter(torch.zeros(3, device=device)), strict(compiled_write)
    with mode():
        for _ in range(3):
            jitted(weight, torch.ones(3, device=device))
    assert weight.tolist() == [0, 3, 3] and weight._version >= 3 and weight.is_leaf


def test_host_tensors_can_be_sent_to_a_gpu(gpu):
    def update(x):
        x += 1
        return x * 2

    x, jitted = torch.zeros(3), plait.jit(update, device="cuda", strict=True)
    for step in (1, 2, 3):
        version = x._version
        assert jitted(x).equal(torch.full((3,), 2.0 * step)) and x._version > version


def test_plaits_own_transforms_and_explain_take_tensors():
    x = torch.tensor([1.0, 2.0])
    assert plait.grad(lambda x: (x**3).sum())(x).equal(3 * x * x)
    assert plait.explain(strict(compiled_write), x, x.clone()).level == "replay" and x.tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_what_numpy_cannot_view_is_refused():
    double = plait.jit(lambda x: x * 2)
    double(torch.ones(2))
    refused = {
        "BFloat16": torch.ones(2, dtype=torch.bfloat16),
        "Sparse": torch.ones(2).to_sparse(),
        "meta": torch.ones(2, device="meta"),
        "ZeroTensor": torch._efficientzerotensor(4)[2:],
        "resolve_conj": torch.ones(2, dtype=torch.cfloat).conj(),
    }
    for cause, tensor in refused.items():
        with pytest.raises((TypeError, RuntimeError), match=cause):
            double(tensor)
    with forward_ad.dual_level(), pytest.raises(TypeError, match=r"plait\.jvp"):
        double(forward_ad.make_dual(torch.ones(2), torch.ones(2)))


def test_torch_func_is_refused_only_where_it_would_have_to_see_inside():
    total, x = plait.jit(lambda x: np.sin(x).sum()), torch.ones(2, 3)
    leaf = x.clone().requires_grad_()
    for _ in range(2):
        for transform in torch.func.grad, torch.func.vmap, torch.func.jacrev, torch.func.functionalize:
            for function in total, lambda y: total(y[1:]), lambda y: total.submit(y[1:]).result():
                with pytest.raises(TypeError, match=r"torch\.func transform"):
                    transform(function)(x)
        for constant in x, leaf:
            gradient = torch.func.grad(lambda y, constant=constant: y.sum() * total(constant))(x)
            assert gradient.allclose(total(x) * x) and gradient.requires_grad == constant.requires_grad
    with pytest.raises(TypeError, match="no batch of gradients"):
        torch.autograd.functional.jacobian(total, x, vectorize=True)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda layer, x: x * layer.bias,
        lambda layer, x: np.exp(layer.bias) * x,
        lambda layer, x: sum((p * x).sum() for p in layer.parameters()),
        lambda layer, x: layer(x),
    ],
)
def test_an_error_from_a_modules_tensors_says_how_to_pass_them(function, requires_grad):
    with pytest.raises((TypeError, RuntimeError), match="named_parameters") as caught:
        plait.jit(function)(torch.nn.Linear(2, 2), torch.ones(2, requires_grad=requires_grad))
    assert len(caught.value.__notes__) == 1


def test_other_errors_get_no_advice():
    with pytest.raises(TypeError) as caught:
        plait.jit(lambda x: x + None)(torch.ones(2))
    assert not hasattr(caught.value, "__notes__")


def test_a_replayed_store_reaches_the_callers_dict():
    def step(state, x, rate):
        state["total"] = state["total"] + x * rate
        return state["total"], rate

    jitted, state = strict(step), {"total": torch.zeros(2)}
    for count in (1, 2, 3):
        total, rate = jitted(state, x=torch.ones(2), rate=np.float32(2))
        assert total is state["total"] and total.tolist() == [2 * count] * 2 and rate.equal(torch.tensor(2.0))
    assert plait.stats(jitted).traces == 1


def test_plait_never_imports_pytorch(run_python):
    program = """
        import sys, numpy as np, plait
        plait.grad(plait.jit(lambda x: plait.nn.token_mean(x).sum()))(np.ones((2, 2)))
        print("torch" in sys.modules)
    """
    assert run_python(program) == "False"


def test_a_dataclass_gets_the_attribute_that_the_call_adds():
    @dataclasses.dataclass
    class State:
        x: object

    state = State(torch.ones(2))
    plait.jit(lambda state: setattr(state, "doubled", state.x * 2))(state)
    assert torch.equal(state.doubled, state.x * 2)
