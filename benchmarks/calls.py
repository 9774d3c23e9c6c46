"""The table of NumPy calls in calls.txt. The wide benchmark, the conformance test and the manual all read it."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from plait.numpy.releases import SINCE_2_6

SCOPE = {"np": np, "operator": operator, "scipy": scipy, "__name__": "calls"}
LAYOUTS = ("contiguous", "strided", "fortran")

# The names that SciPy, pandas, scikit-image, trimesh, librosa, scikit-fem, statsmodels and two suites call most.
MOST_USED = """
    array zeros asarray zeros_like arange empty asanyarray ones linspace eye empty_like full ascontiguousarray
    ones_like meshgrid copy identity astype mgrid full_like logspace indices abs sqrt maximum minimum clip ceil floor
    power square round sign mod multiply.outer multiply subtract nextafter subtract.outer divide add.outer sum any max
    all mean prod average min argmin argmax ptp count_nonzero apply_along_axis median percentile nanmedian nanmin cov
    std concatenate vstack tile roll hstack column_stack repeat pad stack r_ append delete insert c_ log exp sin cos
    log2 tanh log10 arctan2 log1p deg2rad tan arctan arccos hypot dot einsum linalg.norm linalg.inv diag cross
    linalg.solve linalg.svd outer linalg.pinv linalg.det linalg.matrix_rank linalg.eig kron trace isnan isfinite
    allclose logical_not logical_and isinf less bitwise_and isclose array_equal logical_or equal isposinf signbit where
    nonzero flatnonzero putmask bincount take place ravel_multi_index unravel_index take_along_axis ix_ add.at
    atleast_1d reshape atleast_2d squeeze broadcast_to moveaxis transpose expand_dims fliplr swapaxes ravel
    broadcast_arrays flip atleast_3d unique sort argsort setdiff1d isin searchsorted union1d lexsort intersect1d diff
    cumsum gradient maximum.accumulate conj real imag angle
"""


class Line(NamedTuple):
    topic: str
    name: str  # "np.sum", or ".sum" for a method or an attribute
    calls: tuple[str, ...]
    exact: bool


def subject(node: ast.expr) -> ast.expr:
    """The innermost of a chain of calls, such as `np.unique(x)` in `np.unique(x).sum()`."""
    inner = node.func.value if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None
    return subject(inner) if isinstance(inner, ast.Call) else node


def name_of(node: ast.expr) -> str:
    named = node.func if isinstance(node, ast.Call) else node.value if isinstance(node, ast.Subscript) else node
    spelled = ast.unparse(named)
    is_method = isinstance(named, ast.Attribute) and spelled.partition(".")[0] not in SCOPE
    return (".flags" * (".flags." in spelled) + f".{named.attr}") if is_method else spelled


def _expanded(text: str) -> Iterator[str]:
    choices = re.search(r"\{([\w,.]+)\}", text)
    for choice in choices[1].split(",") if choices else [""]:
        yield re.sub(r"\{[\w,.]*\}", choice, text)


@cache
def lines() -> list[Line]:
    found, topic = [], ""
    for text in Path(__file__).with_suffix(".txt").read_text().splitlines():
        if text.startswith("## "):
            topic = text[3:]
        elif text and not text.startswith("#") and (SINCE_2_6 or topic != "New in NumPy 2.6"):
            for source in _expanded(text.removeprefix("~")):
                calls = ast.parse(f"{source},", mode="eval").body.elts
                name = name_of(subject(calls[0]))
                found.append(Line(topic, name, tuple(map(ast.unparse, calls)), not text.startswith("~")))
    return found


_AXIS = re.compile(r"\baxis\b(?!=)")


def along_each_axis(call: str) -> list[str]:
    return [_AXIS.sub(axis, call) for axis in ("0", "-1")] if _AXIS.search(call) else [call]


def function_of(calls: list[str]) -> tuple[Callable[..., Any], list[str]]:
    """The function that makes the calls, and the variables that it takes."""
    body = ast.parse(", ".join(calls), mode="eval")
    names = sorted({node.id for node in ast.walk(body) if isinstance(node, ast.Name)} & VARIABLES.keys())
    return eval(f"lambda {', '.join(names)}: ({ast.unparse(body)})", dict(SCOPE)), names


class Inputs(NamedTuple):
    """Seeded values for the variables. Matrices are `rows` by `columns`, and most vectors have as many elements."""

    rows: int
    columns: int
    dtype: str = "f8"
    layout: str = "contiguous"

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def draw(self, seed: int, shape: Any, dtype: str | None = None, high: int = 9) -> np.ndarray:
        """Floats within the domain of most functions, or small integers."""
        rng, kind = np.random.default_rng(seed), np.dtype(dtype or self.dtype)
        if kind.kind in "fc":
            real, imaginary = rng.uniform(0.1, 0.9, shape), rng.uniform(0.1, 0.9, shape) if kind.kind == "c" else 0
            return (real + 1j * imaginary if kind.kind == "c" else real).astype(kind)
        return rng.integers(0, 2 if kind.kind == "b" else max(high, 1), shape).astype(kind)

    def value(self, name: str) -> Any:
        value = VARIABLES[name](self)
        if not isinstance(value, np.ndarray) or self.layout == "contiguous":
            return value
        return np.asfortranarray(value) if self.layout == "fortran" else np.repeat(value, 2, -1)[..., ::2]


VARIABLES: dict[str, Callable[[Inputs], Any]] = {
    # Of the dtype under test
    "x": lambda given: given.draw(0, given.shape),
    "y": lambda given: given.draw(1, given.shape),
    "v": lambda given: given.draw(2, given.size),
    "w": lambda given: given.draw(3, given.size),
    "t": lambda given: given.draw(4, (given.rows, 2, given.columns // 2)),
    "row": lambda given: given.draw(5, given.columns),
    "column": lambda given: given.draw(6, given.rows),
    "s": lambda given: np.sort(given.draw(7, given.columns + 4)),
    "points": lambda given: given.draw(21, (given.size // 3, 3)),
    "heights": lambda given: given.draw(8, given.columns + 4),
    "a": lambda given: given.draw(9, (given.rows, given.rows)) + given.rows * np.eye(given.rows, dtype=given.dtype),
    # Of float64: plain, above 1, with NaN, and two for `out=`
    "f": lambda given: given.draw(10, given.shape, "f8"),
    "g": lambda given: given.draw(11, given.shape, "f8") + 1,
    "q": lambda given: np.where(given.draw(12, given.shape, "f8") < 0.3, np.nan, given.draw(13, given.shape, "f8")),
    "o": lambda given: np.ones(given.shape),
    "orow": lambda given: np.ones(given.columns),
    "z": lambda given: given.draw(14, given.shape, "c16"),
    # Masks
    "m": lambda given: given.draw(15, given.shape, "?"),
    "m2": lambda given: given.draw(16, given.shape, "?"),
    "b": lambda given: given.draw(17, given.size, "?"),
    # Integers: indices into `v`, below 3, below 100, and the starts of segments of `v`
    "i": lambda given: given.draw(18, given.size, "i8", given.size),
    "j": lambda given: given.draw(19, given.shape, "i8", 3),
    "k": lambda given: given.draw(20, given.shape, "i8", 100),
    "starts": lambda given: np.arange(0, given.size, 10),
    "n": lambda given: given.size,
    "side": lambda given: math.isqrt(given.size),
}
