"""Tensors that require gradients. A test that takes `device` also runs on a GPU, if there is one."""

import dataclasses
import functools
import gc
import weakref

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import plait

strict = plait.jit(strict=True)


def leaf(*shape, device="cpu"):
    values = np.random.default_rng(shape).standard_normal(shape)
    return torch.tensor(values, device=device, requires_grad=True)


class Box:
    def __init__(self, value):
        self.value = value


def check_two_orders(function, *inputs):
    options = {"nondet_tol": 1e-12 if inputs[0].is_cuda else 0.0}
    assert gradcheck(function, inputs, **options) and gradgradcheck(function, inputs, **options)


def test_gradcheck_through_irregular_code(device):
    @strict
    def attend(features, logits, dst, scale):
        e = np.exp(logits * scale)
        share = e / np.bincount(dst, e, len(features))[dst]
        mixed = features[dst] * share[:, None]
        return mixed[mixed > 0] ** 2, np.sort(share).sum(), share.argmax()

    check_two_orders(
        attend, leaf(3, 2, device=device), leaf(5, device=device), torch.tensor([0, 2, 2, 0, 2]).to(device), 0.5
    )


def test_gradcheck_through_a_branch_on_data(device):
    @strict
    def clipped(x):
        y = np.sin(x)
        return y * x if y.sum() > 0 else y**3

    for sign in (1, -1):
        check_two_orders(clipped, (sign * leaf(4, device=device)).detach().requires_grad_())


def test_gradcheck_through_writes_to_views_and_buffers(device):
    @strict
    def update(x, weight, out):
        x[1:] *= np.tanh(weight)
        out[:2] = x[:2] ** 2
        return x

    def model(x, weight):
        whole, out = x * 2, torch.ones(3, dtype=x.dtype, device=device)
        part = whole[:, 1]
        assert update(part, weight, out) is part and whole._version
        return whole, out

    check_two_orders(model, leaf(3, 2, device=device), leaf(2, device=device))


def test_a_training_loop_replays_and_matches_pytorch(device):
    @dataclasses.dataclass
    class Layer:
        weight: object
        extras: dict

    def loss_of(layer, x, tanh):
        return {"loss": (tanh(x @ layer.weight + layer.extras["bias"]) ** 2).mean(), "rows": len(x)}

    jitted, layer = strict(loss_of), Layer(leaf(3, 2, device=device), {"bias": leaf(2, device=device)})
    parameters = layer.weight, layer.extras["bias"]
    for rows in (4, 5, 6):
        x = leaf(rows, 3, device=device).detach()
        found, expected = jitted(layer, x, tanh=np.tanh), loss_of(layer, x, torch.tanh)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(each["loss"], parameters) for each in (found, expected)))
    assert plait.stats(jitted).traces == 2  # one for each direction


def test_a_replay_tells_which_arguments_need_gradients():
    product, x, y = strict(lambda a, b: a * b), leaf(2), leaf(2) + 1
    for a, b in [(x, y.detach()), (x, x), (x, y), (y.detach(), x), (x, x.detach())] * 2:
        torch.testing.assert_close(
            *(torch.autograd.grad(f(a, b).sum(), x, retain_graph=True) for f in (product, torch.mul))
        )


def test_only_what_depends_on_a_variable_requires_a_gradient():
    jitted = strict(lambda x, c: (x * c, c * 2, x > 0, plait.stop_gradient(x), c))
    results = jitted(leaf(2), c := torch.ones(2))
    assert [result.requires_grad for result in results] == [True, False, False, False, False]
    assert results[-1].equal(c) and c._version == 0


@pytest.mark.parametrize("choose", [lambda x: x, lambda x: x[1:]], ids=["leaf", "view"])
def test_writing_a_leaf_raises_as_in_pytorch(device, choose):
    def scale(x):
        x *= 2

    x, jitted = leaf(3, device=device), strict(scale)
    with pytest.raises(RuntimeError) as in_pytorch:
        scale(choose(x))
    for _ in range(2):
        with pytest.raises(RuntimeError) as in_plait:
            jitted(choose(x))
        assert str(in_plait.value) == str(in_pytorch.value) and x.equal(leaf(3, device=device)) and x._version == 0


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("effect", [False, True])
def test_running_statistics_are_updated_once_a_call(device, effect):
    def center(x, mean, count, rate):
        if effect:
            print(mean)
        mean += rate * (plait.stop_gradient(x) - mean)
        count += 1
        return x * mean

    x, jitted = leaf(2, device=device), plait.jit(center)
    mean, count, rate = torch.zeros_like(x), torch.tensor([0], device=device), torch.full_like(x, 0.5)
    (jitted(x, mean, count, rate) + jitted(x, mean, count, rate)).sum().backward()
    torch.testing.assert_close((mean, x.grad), (0.75 * x, 1.25 * x))
    assert count == 2 and count._version and mean._version and not (rate._version or mean.requires_grad)


def test_results_that_would_overlap_are_apart():
    @strict
    def with_head(x):
        y = x * 2
        return y, y[:1]

    whole, head = with_head(x := leaf(2))
    whole *= 3
    assert head.equal(2 * x[:1]) and torch.autograd.grad(head.sum() + whole.sum(), x)[0].tolist() == [8, 6]


def test_a_view_of_an_argument_is_one(device):
    jitted, x = strict(lambda y: (y, y[1:].T)), leaf(3, 2, device=device)
    for _ in range(2):
        same, view = jitted(y := x * 1)
        view.mul_(2)
        assert same is y and y[1:].equal(2 * x[1:]) and torch.autograd.grad(y.sum(), x)[0][:, 0].tolist() == [1, 2, 2]
    _, view = jitted(leaf(3, 4, device=device).clone()[:, ::2])
    with pytest.raises(RuntimeError, match="is a view and is being modified inplace"):
        view.mul_(2)


@pytest.mark.parametrize("later", [{"on": False}, {"scale": 2.001}])
def test_a_second_derivative_refuses_a_function_that_has_changed(later):
    state = {"on": True, "scale": 2.0}
    y = strict(lambda x: x * state["scale"] if state["on"] else x * 3)(x := leaf(2))
    state.update(later)
    with pytest.raises(plait.DerivativeError, match="runs again"):
        torch.autograd.grad(y, x, torch.zeros_like(y), create_graph=True)


def test_a_sparse_cotangent():
    table = strict(lambda x: x * 2)(x := leaf(3, 2))
    torch.nn.functional.embedding(torch.tensor([2]), table, sparse=True).sum().backward()
    assert x.grad.tolist() == [[0, 0], [0, 0], [2, 2]]


def test_a_third_derivative():
    y = strict(lambda x: (x**4).sum())(x := leaf(2))
    for _ in range(3):
        y = torch.autograd.grad(y, x, create_graph=True)[0].sum()
    torch.testing.assert_close(y, 24 * x.sum())


def test_the_backward_pass_uses_the_same_random_draws():
    rng = np.random.default_rng(0)
    dropout = strict(lambda x: x * (rng.random(len(x)) < 0.5))
    y = dropout(x := leaf(64))
    assert torch.autograd.grad(y.sum(), x, retain_graph=True)[0].equal((y != 0).double())
    with pytest.raises(plait.DerivativeError, match="runs again"):
        torch.autograd.grad(y.sum(), x, create_graph=True)


def test_only_tensors_are_saved_without_a_copy():
    x, rows, scale, saved = leaf(3), torch.tensor([2, 0]), np.array([2.0, 3.0]), []
    jitted = strict(lambda x, rows, scale: (x[rows] ** 2 * scale).sum())
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.data_ptr()) or t, lambda t: t):
        jitted(x, rows, scale)
    assert rows.data_ptr() in saved and scale.ctypes.data not in saved
    y = jitted(x, rows, scale)
    scale[:] = 0
    torch.testing.assert_close(torch.autograd.grad(y, x, retain_graph=True)[0], x * torch.tensor([6, 0, 4]))
    rows[0] = 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_pytorch_frees_and_recomputes_what_is_saved():
    jitted, x, saved = strict(lambda x: np.exp(np.sort(x)).sum()), leaf(5), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(weakref.ref(t := t.detach())) or t, lambda t: t
    ):
        y = jitted(x * 1)
    assert len(saved) > 1 and all(each() is not None for each in saved)
    y.backward()
    assert all(each() is None for each in saved)
    torch.testing.assert_close(torch.autograd.grad(checkpoint(jitted, x, use_reentrant=False), x)[0], x.grad)


def test_nothing_waits_for_the_garbage_collector():
    jitted = strict(lambda x: x[x > 0] ** 2)
    for _ in range(2):
        jitted(leaf(9)).sum().backward()
    gc.disable()
    try:
        y = jitted(x := leaf(9) * 1)
        y.sum().backward()
        tensors = weakref.WeakSet([x, y])
        del x, y
        assert not tensors
    finally:
        gc.enable()


def test_gradients_come_where_a_call_would_run_in_numpy():
    with np.errstate(all="raise"):
        assert gradcheck(plait.jit(lambda x: x * x), leaf(2))


def test_a_gradient_is_never_silently_lost():
    hidden, x = leaf(2), leaf(2)
    with pytest.raises(RuntimeError, match="requires grad"):
        plait.jit(lambda x: x * np.asarray(hidden))(x)
    with pytest.raises(plait.DerivativeError, match=r"test_autograd\.py:\d+"):
        plait.jit(lambda x: x * float(x[0]))(x)
    with pytest.raises(TypeError, match="changes a dict that holds float tensors"):
        plait.jit(lambda state: state.update(x=state["x"] * 2))({"x": x})
    with pytest.raises(plait.DerivativeError, match="stores a value"):
        plait.jit(lambda x, losses: losses.append(x.sum()))(x, [])
    with pytest.raises(TypeError, match="puts floats into a container"):
        plait.jit(lambda x, losses: losses.append(plait.stop_gradient(x).sum()))(x, [])
    with pytest.raises(TypeError, match="cannot see into a Box"):
        plait.jit(lambda x: Box(x * 2))(x)
    (cycle := [x]).append(cycle)
    with pytest.raises(ValueError, match="a list holds itself"):
        plait.jit(lambda parts: parts[0])(cycle)
    with pytest.raises(ValueError, match="shares its storage"):
        plait.jit(functools.partial(np.multiply, 2))(y := x * 1, y[:])


@pytest.mark.parametrize("store", ["box.value = y", "box.new = y", "box.value = y; print()", "kept.append((y, 1))"])
def test_a_stored_value_cannot_lose_its_gradient_unnoticed(store):
    def stored(made):
        scope = {"plait": plait, "box": Box(None), "kept": [], "__name__": "sample"}
        exec(f"def sample(x):\n    y = {made}; {store}\n    return 2 * x", scope)
        return plait.jit(scope["sample"])(x)

    x = leaf(3)
    with pytest.raises(plait.DerivativeError, match="stores a value"):
        stored("x * x")
    stored("plait.stop_gradient(x * x)").sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_a_dataclass_keeps_its_attributes_that_are_not_fields():
    @dataclasses.dataclass
    class Model:
        weight: object
        gain = 1.0

    model = Model(torch.ones(2, requires_grad=True))
    model.gain, model.bias = 3.0, torch.ones(2, requires_grad=True)
    strict(lambda m: (m.weight * m.gain + m.bias).sum())(model).backward()
    assert model.weight.grad.tolist() == [3, 3] and model.bias.grad.tolist() == [1, 1]
