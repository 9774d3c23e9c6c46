import pytest
from differential import agrees, agrees_on, falls_back
from samples import function, layouts, values


@pytest.mark.parametrize(
    "source",
    [
        "np.einsum('ij,jk', x, y), np.einsum('ij,jk->ki', x, y), np.einsum('ij,ij->i', x, x), np.einsum('bA,Ab', x, y)",
        "np.einsum('ii', x[:, :9]), np.einsum('ij->', x), np.einsum('ij->j', x), np.einsum('i,j', x[0], y[0])",
        "np.einsum('ji', x), np.einsum('ii->i', x[:, :9]), np.einsum('ij', x), np.einsum('ij->i', x[:, :1])",
        "d = np.einsum('ii->i', x[:, :9]); d += 1; x",
        "np.einsum('...j,...j', x, x[:1]), np.einsum('i...,i->...', x, y[0]), np.einsum('...i, j... -> i...j', x, y)",
        "np.einsum(x, [0, 1], y, [1, 2]), np.einsum(x, [..., 1], y[:, 0], [1], [...]), np.einsum(',ij', 2, x)",
        "np.einsum('ij,jk,kl->li', x, y, x), np.einsum('i,ij,j', y[0], x, x[0]), np.einsum('ii,ij->j', x[:, :9], x)",
        "np.einsum('ij,jk', x, y, optimize=True), np.einsum('ij,jk,kl->li', x, y, x, optimize='optimal')",
        "np.einsum('ij,jk', x.astype('i1'), y.astype('i1'), dtype=float, optimize=True)",
        "np.einsum('ij,jk', x, y, order='F'), np.einsum('ij->i', x, dtype='f4', casting='same_kind')",
        "np.einsum('ij,ji->i', x, y, out=x[:, 0]), np.einsum('ij,jk', x > 9, y > 9), np.einsum('ij,jk', x * 1j + 1, y)",
        "np.einsum('ij,jk', x.astype(int), y.astype('i1')), np.einsum('ij,jk', x[:, :1], y), np.einsum('ij,kl', x, y)",
    ],
)
def test_subscripts(source):
    agrees(function(source, "x, y"), values((9, 10)) + 5, values((10, 9), seed=1) + 5)


@pytest.mark.parametrize("layout", layouts())
@pytest.mark.parametrize("optimize", [False, True])
def test_memory_order(layout, optimize):
    forms = ["bij,bkj->bik", "bij,bij->jb", "bij,cij->cb", "bij,bik->kbj"]
    source = ", ".join(f"np.einsum('{form}', x, x, optimize={optimize})" for form in forms)
    agrees(function(f"x += 5; {source}"), layouts((4, 12, 3))[layout])


def test_the_path_decides_the_memory_order():
    chain = function("np.einsum('ij,jk,kl', a, b, c, optimize=True)", "a, b, c")
    shapes = [(9, 40, 10, 40), (40, 10, 40, 9)]
    agrees_on(chain, [tuple(values(sizes[at : at + 2]) + 5 for at in range(3)) for sizes in shapes])


@pytest.mark.parametrize("subscripts", ["'ij,ij->k', x, x", "'ii', x", "'ij,jk', x, x", "'i', x", "'ii', x[:1]"])
def test_errors_are_numpys(subscripts):
    falls_back(function(f"np.einsum({subscripts})"), values((9, 10)))
