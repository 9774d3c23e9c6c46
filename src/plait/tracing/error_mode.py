"""NumPy's floating-point error mode, read cheaply enough for every replay."""

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy._core import umath

# np.geterr takes a microsecond. This object stays the same for as long as the mode does.
error_mode: Callable[[], object] = umath._extobj_contextvar.get
set_error_mode: Callable[[Any], object] = umath._extobj_contextvar.set
QUIET_MODE = contextvars.Context().run(error_mode)  # NumPy's default


def is_quiet() -> bool:
    """Whether floating-point errors do no more than warn, so that a kernel may ignore them."""
    return error_mode() is QUIET_MODE or {"ignore", "warn"}.issuperset(np.geterr().values())


def quietly(function: Callable[..., Any], *args: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*args)
