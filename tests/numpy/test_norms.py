import pytest
from differential import agrees, agrees_on, falls_back
from samples import function, layouts, values


@pytest.mark.parametrize("dtype", ["i4", "f4", "c16"])
def test_vectors(dtype):
    orders = "(None, 2, 1, 0, np.inf, -np.inf, 3, -1.5)"
    source = f"[np.linalg.norm(x, p, -1) for p in {orders}], np.linalg.norm(x), np.linalg.norm(x[0], 1, keepdims=True)"
    agrees(function(source), (values((5, 4)) + (2j if dtype == "c16" else 0)).astype(dtype), exact=False)


@pytest.mark.parametrize("layout", ["c", "fortran", "backwards"])
@pytest.mark.parametrize("keywords", ["(2, 0)", "(1, 2), True"])
def test_matrices(layout, keywords):
    orders = "(None, 'fro', 'nuc', 1, -1, 2, -2, np.inf, -np.inf)"
    agrees(function(f"[np.linalg.norm(x, p, {keywords}) for p in {orders}]"), layouts()[layout], exact=False)


def test_the_array_apis_names_and_empty_axes():
    source = "L.vector_norm(x), L.vector_norm(x, axis=(0, 2), ord=1, keepdims=True), L.matrix_norm(x, ord=1)"
    agrees(function(f"L = np.linalg; {source}, L.norm(x[:0]), L.norm(x[:0], np.inf, 0)"), values((4, 5, 3)))


def test_the_order_may_vary():
    agrees_on(function("np.linalg.norm(x, p)", "x, p"), [(values(9), p) for p in (1, 2, 3, 4, 2.5)], exact=False)


@pytest.mark.parametrize("arguments", ["x, 'fro', 0", "x, 3", "x[None], 1", "x, axis=(0, 0)", "x[:0], -np.inf, 0"])
def test_errors_are_numpys(arguments):
    falls_back(function(f"np.linalg.norm({arguments})"), values((5, 4)))
