import sys

import pytest
import torch

from plait.codegen.cpu.tensor_views import MOST_ARGUMENTS, compile_viewer
from plait.ir.primitives import DTYPES


@pytest.fixture(scope="module")
def viewer():
    return compile_viewer((torch.Tensor, torch.nn.Parameter), (int,), torch.is_grad_enabled)


@pytest.mark.parametrize("dtype", sorted(dtype.name for dtype in DTYPES))
def test_an_array_is_the_one_that_pytorch_would_give(viewer, dtype):
    x = torch.arange(24).reshape(2, 3, 4).to(getattr(torch, dtype))
    tensors = x, x[1, 2, 3], x[1:, ::2].mT, x[0, 1].expand(5, 4), x.permute(2, 0, 1)
    for array, tensor in zip(viewer(*tensors), tensors, strict=True):
        assert array.__array_interface__ == tensor.numpy().__array_interface__ and array.base is tensor


def test_numbers_pass_and_one_tensor_gives_one_array(viewer):
    first, number, second = viewer(x := torch.ones(2), 7, x)
    assert first is second and number == 7


def test_a_parameter_passes_only_without_gradients(viewer):
    weight = torch.nn.Parameter(torch.ones(2))
    assert viewer(weight) is None
    with torch.no_grad():
        assert viewer(weight)[0].tolist() == [1, 1]


def test_anything_else_is_left_to_the_slower_way_and_nothing_leaks(viewer):
    x = torch.ones(2)
    references = sys.getrefcount(x)
    odd = [x.bfloat16(), x.cfloat(), x.cfloat().conj().imag, x.to_sparse(), x.to("meta"), torch.ones(0), "text"]
    assert [viewer(x, other) for other in odd] == [None] * len(odd)
    assert viewer() is viewer(1) is viewer(*[x] * (MOST_ARGUMENTS + 1)) is None
    viewer(x, x)
    assert sys.getrefcount(x) == references
