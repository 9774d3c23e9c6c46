import numpy as np
import pytest

from examples.expression_language import expand_powers, parse

a, b = np.random.default_rng(0).uniform(0.5, 2, (2, 100))


@pytest.mark.parametrize(
    ("text", "expected", "powers_left"),
    [
        ("a - b - -a^2^3 / 4", a - b + a**8 / 4, 1),
        ("sum(a^7 * sqrt(b) where a > 1 and b < 1.5)", (a**7 * np.sqrt(b))[(a > 1) & (b < 1.5)].sum(), 0),
        ("(a where a > b)^5 - max(b^1 + a^0.5)", a[a > b] ** 5 - (b + a**0.5).max(), 1),
    ],
)
def test_the_pass_keeps_the_meaning(text, expected, powers_left):
    graph = parse(text)
    np.testing.assert_allclose(graph.compile()(a=a, b=b), expected, rtol=1e-12)
    expand_powers(graph)
    assert sum(instruction.op == "power" for instruction in graph) == powers_left
    np.testing.assert_allclose(graph.compile()(a=a, b=b), expected, rtol=1e-12)


@pytest.mark.parametrize("text", ["", "a +", "(a", "a b", "sum a"])
def test_bad_syntax(text):
    with pytest.raises(SyntaxError, match="expected"):
        parse(text)
