import functools

import numpy as np
import pytest
import torch
from differential import agrees, outcome

import plait
from plait import nn

RNG = np.random.default_rng(0)
CALLS = {
    "chunk": (lambda x: nn.chunk(x, 3, axis=1), (2, 6, 5)),
    "flatten_spatial": (lambda x: nn.flatten_spatial(x), (2, 3, 4, 5)),
    "token_mean": (lambda x: nn.token_mean(x), (2, 7, 3)),
    "batched_kron": (lambda x: nn.batched_kron(x, x[:, :2], x), (4, 3)),
}


@pytest.mark.parametrize("axis", [0, 1, -1, -3])
@pytest.mark.parametrize("n", [1, 2, 3])
def test_chunks_are_equal_views(n, axis):
    x = RNG.random((6, 12, 18))
    for _ in range(2):
        chunks = nn.chunk(x, n, axis)
        assert type(chunks) is tuple and {chunk.shape for chunk in chunks} == {np.split(x, n, axis)[0].shape}
        assert all(chunk.base is x for chunk in chunks)
        np.testing.assert_array_equal(np.concatenate(chunks, axis), x)


def test_a_write_to_a_chunk_reaches_its_array():
    def clear_the_middle(x):
        nn.chunk(x, 3)[1][...] = 0

    agrees(clear_the_middle, x := np.arange(1, 7))
    plait.jit(clear_the_middle)(x)
    assert x.tolist() == [1, 2, 0, 0, 5, 6]


def test_a_replay_still_refuses_a_remainder():
    halves = plait.jit(lambda x: np.add(*nn.chunk(x, 2)), strict=True)
    assert halves(np.arange(4)).tolist() == [2, 4] and halves(np.arange(6)).tolist() == [3, 5, 7]
    assert plait.stats(halves).traces == 1
    with pytest.raises(ValueError, match=r"axis -1 of the shape \(7,\) cannot be cut into 2 equal chunks"):
        halves(np.arange(7))


def test_tokens_are_pixels_row_by_row():
    images = RNG.random((2, 3, 4, 5))
    tokens = nn.flatten_spatial(images)
    assert tokens.shape == (2, 20, 3) and np.shares_memory(tokens, images)
    for row, column in np.ndindex(4, 5):
        np.testing.assert_array_equal(tokens[:, 5 * row + column], images[:, :, row, column])


def test_the_mean_is_over_tokens():
    assert nn.token_mean(np.arange(12).reshape(2, 3, 2)).tolist() == [[2, 3], [8, 9]]
    assert nn.token_mean(np.ones((3, 2), np.float32)).dtype == np.float32


@pytest.mark.parametrize("widths", [(3,), (2, 3), (3, 1, 4), (2, 0)])
def test_each_row_is_a_kronecker_product(widths):
    factors = [RNG.integers(-9, 9, (5, width)) for width in widths]
    product = nn.batched_kron(*factors)
    assert product.tolist() == [functools.reduce(np.kron, rows).tolist() for rows in zip(*factors, strict=True)]
    assert not np.shares_memory(product, factors[0])


@pytest.mark.parametrize("batch", [None, 0, 1])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", CALLS)
def test_each_helper_compiles_whole(name, order, batch):
    call, shape = CALLS[name]
    agrees(call, np.asarray(RNG.random(shape), order=order)[:batch], exact=name != "token_mean")


@pytest.mark.parametrize("name", CALLS)
def test_each_helper_gives_the_same_on_a_gpu(gpu, name):
    call, shape = CALLS[name]
    x = RNG.random(shape)
    np.testing.assert_allclose(plait.to_device(plait.jit(call)(plait.to_device(x, "cuda")), "cpu"), call(x), 1e-14)


@pytest.mark.parametrize("name", CALLS)
def test_each_helper_works_under_nested_jvp(name):
    call, shape = CALLS[name]
    x, direction = RNG.random((2, *shape))

    def derivative(f):
        return lambda x: plait.jvp(f, (x,), (direction,))[1]

    def at(step):
        return np.asarray(call((x + step * direction) ** 2))

    second = derivative(derivative(lambda x: call(x**2)))(x)
    np.testing.assert_allclose(second, (at(1e-4) - 2 * at(0) + at(-1e-4)) / 1e-8, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", CALLS)
def test_each_helper_takes_tensors(name):
    call, shape = CALLS[name]
    x = torch.tensor(RNG.random(shape), requires_grad=True)
    arrays = call(x.detach().numpy())
    expected = tuple(map(torch.from_numpy, arrays)) if name == "chunk" else torch.from_numpy(arrays)
    torch.testing.assert_close((call(x), call(x.detach())), (expected, expected))


def test_the_helpers_fuse_into_one_kernel_with_no_temporary():
    def pooled(images):
        value, gate = nn.chunk(nn.flatten_spatial(images), 2)
        return nn.token_mean(value * gate)

    report = plait.explain(pooled, np.ones((32, 16, 14, 14)))
    assert (report.level, len(report.kernels), report.peak_bytes) == ("replay", 1, 0)


@pytest.mark.parametrize("join", [np.concatenate, np.stack])
def test_what_is_joined_is_computed_straight_into_the_result(join):
    def joined(x, y):
        return join([np.sqrt(x)[None], (x * y)[..., None].T, y[None] + 1])

    x, y = RNG.random((2, 100_000))
    agrees(joined, x, y)
    assert plait.explain(joined, x, y).peak_bytes == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nn.chunk(x, 0), ValueError, "into 0 equal chunks"),
        (lambda x: nn.chunk(x, 2.0), TypeError, "integer"),
        (lambda x: nn.chunk(x, 2, axis=2), np.exceptions.AxisError, "axis 2 is out of bounds"),
        (lambda x: nn.flatten_spatial(x), ValueError, r"\(N, C, H, W\), not \(2, 4\)"),
        (lambda x: nn.token_mean(x[0]), ValueError, r"tokens, C\), not \(4,\)"),
        (lambda x: nn.batched_kron(), TypeError, "at least one factor"),
        (lambda x: nn.batched_kron(x, x[:1]), ValueError, r"one B, not \[\(2, 4\), \(1, 4\)\]"),
        (lambda x: nn.batched_kron(x, x[0]), ValueError, r"one B, not \[\(2, 4\), \(4,\)\]"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((2, 4)))
    assert outcome(plait.jit(call, strict=True), [np.ones((2, 4))])[0] is error
