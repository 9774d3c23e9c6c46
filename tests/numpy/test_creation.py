import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back
from samples import function, layouts, values


@pytest.mark.parametrize("layout", layouts())
def test_copies_and_likes_keep_numpys_memory_order(layout):
    copies = "x.copy(), np.copy(x), np.array(x, order='F'), x.astype('i2'), x.astype(float, copy=False)"
    likes = "np.zeros_like(x), np.full_like(x, 2.5, int), np.ones_like(x, order='C')"
    aliases = "np.asarray(x), np.ascontiguousarray(x), np.asfortranarray(x), np.asarray(x, np.float32)"
    agrees(function(f"{copies}, {likes}, {aliases}"), layouts()[layout])


@pytest.mark.parametrize(
    "source",
    [
        "np.zeros((k, 2), order='F'), np.ones(k, bool), np.full([2, k], k), np.full((k, 3), x[0])",
        "e = np.empty(k, 'f4'); e[:] = 1; e",
        "np.arange(k), np.arange(2, k), np.arange(k, -3, -2), np.arange(k, dtype=np.float32)",
        "np.array([k, 1.5]), np.array([[x[0, 0], 1], [2, k]]), np.array([x[0], x[1]]), np.array(k), np.asarray([])",
        "np.float32(x), np.int32(x[0, 0]), np.float32([1, 0.1]), np.uint8(k), np.array([1.5], int)",
        "np.zeros(int(x.max()) + k), np.ones((x > k).sum()), np.arange((x > k).sum())",
        "np.copyto(x, k); float(x[0, 0]), x[:1, 0].item(), bool(x[0, :1])",
        "np.where(x > k, x, 0), np.where(x[0], 1, 0.5), x.clip(0, k), np.clip(x, None, x[0]), x.clip(max=2, out=x)",
        "np.shape(x), x.size, x.nbytes, np.ndim(k), np.result_type(x, k), np.isscalar(x[0, 0])",
        "np.finfo(x.dtype).eps + x, x.flags.c_contiguous, x.T.flags.f_contiguous, x[:, :k].flags.c_contiguous",
    ],
)
def test_functions_of_a_run_time_size(source):
    agrees_on(function(source, "x, k"), [(values((5, 3)) + 0.5, k) for k in (4, 7, 1, 0)])


def test_clip_ignores_a_bound_beyond_the_dtype():
    agrees(function("np.clip(x, -1, 300), x.clip(-1, 3)"), values(9, "u1"))


def test_a_negative_length_raises():
    agrees_on(
        function("x += 1; np.zeros(x.min()), np.zeros(k)", "x, k"),
        [(np.arange(n, 9), k) for n in (2, -5) for k in (2, -1)],
    )


@pytest.mark.parametrize(
    "source",
    [
        "np.zeros(2.0)",
        "np.zeros(2**61); x",
        "np.zeros(3, np.float16)",
        "np.arange(300, dtype=np.int8)",
        "np.array([1, [2]])",
        "np.array([300], np.int8)",
        "np.array(['a'])",
        "x.astype(int, casting='safe')",
        "np.asarray(x, int, copy=False)",
        "float(x)",
        "bool(x)",
        "len(x.sum())",
    ],
)
def test_the_rest_runs_or_raises_in_numpy(source):
    falls_back(function(source), values((5, 3)))
